"""Discriminators: what they read, their loss, and the reward they give. High means expert."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.config import Config
from mairl.core import graph, nets
from mairl.core.groups import Grouped, side_by_side
from mairl.core.policy import Policy, normalize
from mairl.learn.acktr import Metrics
from mairl.learn.adam import Adam, adam_step, init_adam
from mairl.learn.rows import Rows, sample

# The end's logit is one weight where the others sum many, so Adam would move it too slowly.
END_GAIN = 10.0


class Discriminator(NamedTuple):
    mlps: tuple[nets.Mlp, ...]
    end: tf.Tensor  # [agents, 1]: the absorbing state's logit, over END_GAIN


class Adversary(NamedTuple):
    weights: Discriminator
    adam: Adam
    pool: Rows  # the learner's rows that it trains on


def init_adversary(rng: np.random.Generator, config: Config, demos: Rows) -> Adversary:
    spec, settings = config.env.spec, config.settings
    weights = Discriminator(
        tuple(
            nets.init_mlp(
                rng, range(g.size), (g.obs_size + g.action_size, *settings.disc_hidden, 1)
            )
            for g in spec.groups
        ),
        tf.zeros([len(spec.agents), 1]),
    )
    pool = tf.nest.map_structure(
        lambda leaf: tf.zeros([leaf.shape[0], settings.disc_batch, leaf.shape[2]]), demos
    )
    return Adversary(weights, init_adam(weights), pool)


def view(policy: Policy, rows: Rows) -> Grouped:
    """What the discriminators read."""
    return side_by_side(normalize(policy, rows.obs), rows.action)


def logits(weights: Discriminator, inputs: Grouped) -> tf.Tensor:
    """[agents, rows]."""
    pairs = zip(weights.mlps, inputs, strict=True)
    return tf.concat([nets.forward(mlp, x)[..., 0] for mlp, x in pairs], axis=0)


def cross_entropy(
    logit: tf.Tensor, end_logit: tf.Tensor, live: tf.Tensor, label: float
) -> tf.Tensor:
    """Each agent's mean loss, where the rows weigh `live` and the absorbing state the rest."""

    def loss(z: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.softplus(z) - label * z, axis=1)

    return live * loss(logit) + (1 - live) * loss(end_logit)


def live_share(config: Config, rows: Rows) -> tf.Tensor:
    """The rows' share of all steps, once ended episodes are padded to the horizon."""
    return 1 / (1 + tf.reduce_mean(rows.absorbed) * float(config.settings.absorbing))


def gradient_penalty(weights: Discriminator, inputs: Grouped) -> tf.Tensor:
    """Each agent's mean squared slope of the logit in its inputs."""
    penalties = []
    for mlp, x in zip(weights.mlps, inputs, strict=True):
        traced = nets.trace(mlp, x)
        at_first = nets.backward(mlp, traced, tf.ones_like(traced.preactivations[-1]))[0]
        slope = tf.matmul(at_first, mlp[0][:, :-1], transpose_b=True)
        penalties.append(tf.reduce_sum(tf.square(slope), [1, 2]) / x.shape[1])
    return tf.concat(penalties, axis=0)


def loss(
    config: Config, weights: Discriminator, policy: Policy, expert: Rows, learner: Rows
) -> tuple[tf.Tensor, Metrics]:
    expert_live, learner_live = live_share(config, expert), live_share(config, learner)
    # Unequal shares shift every logit by this much before a row's content counts.
    even_odds = tf.math.log(expert_live / learner_live)
    total = accuracy = 0.0
    for rows, live, label in ((expert, expert_live, 1.0), (learner, learner_live, 0.0)):
        logit = logits(weights, view(policy, rows))
        total += cross_entropy(logit, END_GAIN * weights.end, live, label) / 2
        correct = (logit > even_odds) == bool(label)
        accuracy += tf.reduce_mean(tf.cast(correct, tf.float32), axis=1) / 2
    metrics = {"disc_loss": total, "disc_accuracy": accuracy}
    if config.settings.grad_penalty:
        # Weighted like the expert's rows, so that short episodes are not smoothed more.
        penalty = expert_live * gradient_penalty(weights, view(policy, expert))
        total += config.settings.grad_penalty * penalty
    return tf.reduce_sum(total), metrics


def rewards(
    config: Config, weights: Discriminator, policy: Policy, rows: Rows
) -> tuple[tf.Tensor, tf.Tensor]:
    """The learned reward of each row, [agents, rows], and of an absorbing step, [agents, 1]."""
    # log_sigmoid stays finite where log(sigmoid) does not.
    reward = tf.math.log_sigmoid(logits(weights, view(policy, rows)))
    at_end = tf.math.log_sigmoid(END_GAIN * weights.end)
    return reward, at_end * float(config.settings.absorbing)


def refilled(pool: Rows, rows: Rows, share: tf.Tensor, seed: tf.Tensor) -> Rows:
    """The pool with each row replaced, at chance `share`, by one from `rows`."""
    size = pool.absorbed.shape[1]
    pick_seed, place_seed = graph.split(seed, 2)
    replaced = graph.uniform(place_seed, [size, 1]) < share
    return tf.nest.map_structure(
        lambda new, old: tf.where(replaced, new, old), sample(rows, pick_seed, size), pool
    )


def update(
    config: Config,
    adversary: Adversary,
    policy: Policy,
    demos: Rows,
    rows: Rows,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Adversary, Metrics]:
    """`d_iters` Adam steps, each on new demonstration rows and the pool."""
    settings = config.settings
    pool_seed, demo_seed = graph.split(seed, 2)
    share = tf.where(adversary.adam.taken == 0, 1.0, settings.pool_refresh)
    pool = refilled(adversary.pool, rows, share, pool_seed)

    def step(index: tf.Tensor, carry: tuple[Adversary, Metrics]) -> tuple[Adversary, Metrics]:
        weights, adam, _ = carry[0]
        expert = sample(demos, graph.fold(demo_seed, index), settings.disc_batch)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            total, metrics = loss(config, weights, policy, expert, pool)
        gradients = tape.gradient(total, weights)
        weights, adam = adam_step(adam, weights, gradients, settings.dis_lr * remaining)
        return Adversary(weights, adam, pool), metrics

    zeros = tf.zeros(adversary.weights.end.shape[0])
    return graph.repeat(
        settings.d_iters, step, (adversary, {"disc_loss": zeros, "disc_accuracy": zeros})
    )
