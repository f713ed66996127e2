"""Discriminators: what they read, their logit, and the reward they give. High means expert."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms.transitions import Transitions
from mairl.config.methods import Method
from mairl.config.training import Config
from mairl.policies import networks
from mairl.policies.policy import Policy, log_probs, normalize
from mairl.utils.groups import Grouped, joint, others, side_by_side

# The end's logit is one weight where the others sum many, so Adam would move it too slowly.
END_GAIN = 10.0


class Discriminator(NamedTuple):
    mlps: tuple[networks.Mlp, ...]  # per group, or one for all agents; in AIRL these are g
    end: tf.Tensor  # [outputs, 1]: the absorbing state's logit, over END_GAIN
    shaping: tuple[networks.Mlp, ...] = ()  # AIRL's h


def init_discriminator(rng: np.random.Generator, config: Config) -> Discriminator:
    stacks, hidden = config.stacks, config.settings.disc_hidden
    mlps = tuple(
        networks.init_mlp(rng, range(s.size), (s.inputs, *hidden, s.outputs)) for s in stacks
    )
    shaping = tuple(
        networks.init_mlp(rng, range(s.size), (s.obs_inputs, *hidden, 1))
        for s in stacks
        if config.method.shaped
    )
    return Discriminator(mlps, tf.zeros([sum(s.size * s.outputs for s in stacks), 1]), shaping)


def obs_view(method: Method, policy: Policy, obs: Grouped) -> Grouped:
    obs = normalize(policy, obs)
    if method.outputs != "own_network":
        return (joint(obs),)
    return side_by_side(obs, others(obs)) if method.obs == "all" else obs


def view(
    method: Method, policy: Policy, rows: Transitions, guessed: Grouped | None = None
) -> Grouped:
    """What each network reads. `guessed` stands in for the other agents' actions."""
    obs = obs_view(method, policy, rows.obs)
    if method.actions == "none":
        return obs
    if method.outputs != "own_network":
        return side_by_side(obs, (joint(rows.action),))
    if method.actions == "own":
        return side_by_side(obs, rows.action)
    return side_by_side(obs, rows.action, guessed or others(rows.action))


def outputs(mlps: Sequence[networks.Mlp], inputs: Grouped) -> tf.Tensor:
    """Every output of every network, [outputs, rows]."""
    found = [networks.forward(mlp, x) for mlp, x in zip(mlps, inputs, strict=True)]
    return tf.concat([tf.reshape(tf.transpose(y, [0, 2, 1]), [-1, y.shape[1]]) for y in found], 0)


def logits(
    config: Config, weights: Discriminator, policy: Policy, rows: Transitions, output: tf.Tensor
) -> tf.Tensor:
    """z from the networks' output: itself, or in AIRL g + gamma h(o') - h(o) - log pi(a | o)."""
    method = config.method
    if not method.shaped:
        return output
    now, following = (
        outputs(weights.shaping, obs_view(method, policy, obs)) for obs in (rows.obs, rows.next_obs)
    )
    # With h = 0 once an episode has ended, shaping changes no policy's rank.
    shaping = config.settings.gamma * (1 - rows.terminated[..., 0]) * following - now
    log_pi = log_probs(config.env.spec, policy, rows.obs, rows.action)
    return output + shaping - rows.alive[..., 0] * log_pi


def reward_of(config: Config, z: tf.Tensor) -> tf.Tensor:
    """Each agent's reward, from every output's z or g."""
    if config.method.reward == "zero_sum":
        return tf.tanh(z / 2) * [[1.0], [-1.0]]  # 2D - 1
    if config.method.reward == "log_d":
        z = tf.math.log_sigmoid(z)  # finite where log(sigmoid) is not
    return tf.tile(z, [len(config.env.spec.agents) // z.shape[0], 1])


def reward_at_end(config: Config, weights: Discriminator) -> tf.Tensor:
    """The reward of an absorbing step, [agents, 1]."""
    learned = reward_of(config, END_GAIN * weights.end)
    return learned if config.absorbs else tf.zeros_like(learned)


def rewards(
    config: Config,
    weights: Discriminator,
    policy: Policy,
    rows: Transitions,
    guessed: Grouped | None = None,
) -> tf.Tensor:
    """The learned reward of each row, [agents, rows]."""
    output = outputs(weights.mlps, view(config.method, policy, rows, guessed))
    if config.method.reward != "g":
        output = logits(config, weights, policy, rows, output)
    # With absorbing states, an absent agent's row of zeros is its own, and has a learned worth.
    return reward_of(config, output) * (1.0 if config.absorbs else rows.alive[..., 0])
