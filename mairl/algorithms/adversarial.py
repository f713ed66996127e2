"""Training a discriminator: the rows it sees, their labels, and its loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import discriminator
from mairl.algorithms.acktr import Metrics
from mairl.algorithms.adam import Adam, adam_step, init_adam
from mairl.algorithms.discriminator import END_GAIN, Discriminator, logits, obs_view, outputs, view
from mairl.algorithms.transitions import Transitions, sample
from mairl.config.training import Config
from mairl.policies import networks
from mairl.policies.policy import Policy, sampled
from mairl.utils import graph, prng
from mairl.utils.groups import Grouped

Labelled = dict[float, Transitions]


class Adversary(NamedTuple):
    weights: Discriminator
    adam: Adam
    pool: Transitions  # the learner's rows that it trains on


def init_adversary(rng: np.random.Generator, config: Config, demos: Transitions) -> Adversary:
    weights = discriminator.init_discriminator(rng, config)
    pool = tf.nest.map_structure(
        lambda leaf: tf.zeros([leaf.shape[0], config.settings.disc_batch, leaf.shape[2]]), demos
    )
    return Adversary(weights, init_adam(weights), pool)


def mixed_pairs(config: Config, expert: Transitions, played: Grouped) -> Labelled:
    """The expert's rows, labelled by which of two opponents keeps the expert's action."""

    def with_learner_as(agent: int) -> Transitions:
        parts = zip(config.env.spec.groups, played, expert.action, strict=True)
        chosen = (np.arange(2) == agent)[:, None, None]
        swapped = chosen & (expert.alive > 0)
        return expert._replace(action=tuple(tf.where(swapped[g.agents], a, b) for g, a, b in parts))

    return {1.0: with_learner_as(1), 0.5: expert, 0.0: with_learner_as(0)}


def cross_entropy(logit: tf.Tensor, label: float) -> tf.Tensor:
    return tf.nn.softplus(logit) - label * logit


def row_mean(config: Config, rows: Transitions, value: tf.Tensor) -> tf.Tensor:
    """Each output's mean over the rows whose logit is known."""
    holds = (
        config.method.on_policy_discriminator and config.settings.hold_ends and config.env.early_end
    )
    if not (config.method.shaped or holds):
        return tf.reduce_mean(value, axis=1)
    known = rows.has_next[..., 0] if config.method.shaped else 1.0
    known *= 1 + rows.absorbed[..., 0] * float(holds)
    return tf.reduce_sum(known * value, axis=1) / tf.maximum(tf.reduce_sum(known), 1)


def live_share(config: Config, rows: Transitions) -> tf.Tensor:
    """The rows' share of all steps, once ended episodes are padded to the horizon."""
    return 1 / (1 + tf.reduce_mean(rows.absorbed) * float(config.absorbs))


def gradient_penalty(mlps: Sequence[networks.Mlp], inputs: Grouped) -> tf.Tensor:
    """Each output's mean squared slope in its inputs."""
    penalties = []
    for mlp, x in zip(mlps, inputs, strict=True):
        traced = networks.trace(mlp, x)
        output = traced.preactivations[-1]
        each_output = tf.eye(output.shape[-1])[:, None] * tf.ones_like(output)
        at_first = networks.backward(mlp, traced, each_output)[0]
        slope = tf.matmul(at_first, mlp[0][:, :-1], transpose_b=True)
        penalties.append(tf.reduce_sum(tf.square(slope), [1, 2]) / x.shape[1])
    return tf.concat(penalties, axis=0)


def zero_sum_prior(config: Config, g: tf.Tensor) -> tf.Tensor:
    """Push g to opposite values on the two sides, and by `rew_scale` away from g = 0."""
    first, second = (tf.gather(g, side) for side in config.env.sides)
    imbalance = tf.reduce_sum(tf.square(first[:, None] + second), [0, 1])
    margin = tf.reduce_sum(tf.nn.relu(1 - first[:, None]) + tf.nn.relu(1 + second), [0, 1])
    return tf.reduce_mean(imbalance + config.settings.rew_scale * margin)


def loss(
    config: Config, weights: Discriminator, policy: Policy, labelled: Labelled
) -> tuple[tf.Tensor, Metrics]:
    """The cross-entropy, with equal weight on each label, plus the penalties."""
    settings, method = config.settings, config.method
    live = {label: live_share(config, rows) for label, rows in labelled.items()}
    # Unequal shares shift every logit by this much before a row's content counts.
    even_odds = tf.math.log(live[1] / live[0])
    fit = accuracy = prior = 0.0
    for label, rows in labelled.items():
        output = outputs(weights.mlps, view(method, policy, rows))
        logit = logits(config, weights, policy, rows, output)
        on_rows = row_mean(config, rows, cross_entropy(logit, label))
        on_end = cross_entropy(END_GAIN * weights.end[:, 0], label)
        fit += (live[label] * on_rows + (1 - live[label]) * on_end) / len(labelled)
        if label in (0, 1):
            correct = (logit > even_odds) == bool(label)
            accuracy += row_mean(config, rows, tf.cast(correct, tf.float32)) / 2
        if settings.rew_scale:
            prior += zero_sum_prior(config, output) / len(labelled)

    total = tf.reduce_sum(fit) + prior
    if settings.grad_penalty:
        expert = labelled[1 if method.on_policy_discriminator else 0.5]
        penalty = gradient_penalty(weights.mlps, view(method, policy, expert))
        # Weighted like the expert's rows, so that short episodes are not smoothed more.
        total += settings.grad_penalty * live[1] * tf.reduce_sum(penalty)
    if method.shaped and settings.h_penalty:
        penalty = gradient_penalty(weights.shaping, obs_view(method, policy, labelled[1].obs))
        total += settings.h_penalty * live[1] * tf.reduce_sum(penalty)
    if method.shaped and settings.l2:
        layers = tf.nest.flatten((weights.mlps, weights.shaping))
        total += settings.l2 * tf.add_n([tf.nn.l2_loss(layer) for layer in layers])
    return total, {"disc_loss": fit, "disc_accuracy": accuracy}


def refilled(
    pool: Transitions, rows: Transitions, share: tf.Tensor, seed: tf.Tensor
) -> Transitions:
    """The pool with each row replaced, at chance `share`, by one from `rows`."""
    size = pool.absorbed.shape[1]
    pick_seed, place_seed = prng.split(seed, 2)
    replaced = prng.uniform(place_seed, [size, 1]) < share
    return tf.nest.map_structure(
        lambda new, old: tf.where(replaced, new, old), sample(rows, pick_seed, size), pool
    )


def update(
    config: Config,
    adversary: Adversary,
    policy: Policy,
    draw_demos: Callable[[tf.Tensor, int], Transitions],
    rows: Transitions,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Adversary, Metrics]:
    """`d_iters` Adam steps, each on new demonstration rows."""
    settings = config.settings
    pool_seed, demo_seed, action_seed = prng.split(seed, 3)
    pool = adversary.pool
    if config.method.on_policy_discriminator:
        share = tf.where(adversary.adam.taken == 0, 1.0, settings.pool_refresh)
        pool = refilled(pool, rows, share, pool_seed)

    def step(index: tf.Tensor, carry: tuple[Adversary, Metrics]) -> tuple[Adversary, Metrics]:
        weights, adam, _ = carry[0]
        expert = draw_demos(prng.fold(demo_seed, index), settings.disc_batch)
        labelled = {1.0: expert, 0.0: pool}
        if not config.method.on_policy_discriminator:
            played = sampled(config.env.spec, policy, expert.obs, prng.fold(action_seed, index))
            labelled = mixed_pairs(config, expert, played)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            total, metrics = loss(config, weights, policy, labelled)
        gradients = tape.gradient(total, weights)
        weights, adam = adam_step(adam, weights, gradients, settings.dis_lr * remaining)
        return Adversary(weights, adam, pool), metrics

    zeros = tf.zeros(adversary.weights.end.shape[0])
    return graph.repeat(
        settings.d_iters, step, (adversary, {"disc_loss": zeros, "disc_accuracy": zeros})
    )
