"""A discriminator's networks: their weights, their inputs and their outputs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from mairl.algorithms.transitions import Transitions
from mairl.config.methods import Method
from mairl.networks.network import Network
from mairl.policies.policy import Memory, Policy, normalize
from mairl.utils.groups import Grouped, joint, others, side_by_side

# The absorbing state's logit is one weight where other logits sum many, so Adam would move it too
# slowly without this factor.
END_GAIN = 10.0


class Discriminator(NamedTuple):
    """A discriminator's weights. Checkpoints store them under these names."""

    mlps: tuple[Network, ...]  # per group, or one for all agents; in AIRL these are g
    end: tf.Tensor  # [outputs, 1]: the absorbing state's logit, over END_GAIN
    shaping: tuple[Network, ...] = ()  # AIRL's h


def obs_inputs(method: Method, policy: Policy, obs: Grouped, memory: Memory = ()) -> Grouped:
    """The observations that each network reads, standardised as the policy's are.

    It also reads recurrent actors' memory, as their belief state (Gangwani et al., 2019).
    """

    def arranged(own: Grouped) -> Grouped:
        if method.outputs != "own_network":
            return (joint(own),)
        return side_by_side(own, others(own)) if method.obs == "all" else own

    return side_by_side(*map(arranged, filter(None, (normalize(policy, obs), memory))))


def inputs(
    method: Method, policy: Policy, batch: Transitions, others_actions: Grouped | None = None
) -> Grouped:
    """All that each network reads. `others_actions` replaces the batch's own a_-i."""
    obs = obs_inputs(method, policy, batch.obs, batch.memory)
    if method.actions == "none":
        return obs
    if method.outputs != "own_network":
        return side_by_side(obs, (joint(batch.action),))
    if method.actions == "own":
        return side_by_side(obs, batch.action)
    return side_by_side(obs, batch.action, others_actions or others(batch.action))


def outputs(mlps: Sequence[Network], inputs: Grouped) -> tf.Tensor:
    """Every output of every network, [outputs, batch]."""
    found = [mlp(x) for mlp, x in zip(mlps, inputs, strict=True)]
    return tf.concat([tf.reshape(tf.transpose(y, [0, 2, 1]), [-1, y.shape[1]]) for y in found], 0)


@tf.custom_gradient
def relu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """TensorFlow's own would send its second derivative, all zeros, back through every layer."""
    return tf.nn.relu(x), lambda gradient: tf.where(x > 0, gradient, 0.0)


def gradient_penalty(mlps: Sequence[Network], inputs: Grouped) -> tf.Tensor:
    """The batch's mean of |dz/dx|^2, summed over the outputs (Mescheder et al., 2018)."""
    penalty = 0.0
    for mlp, x in zip(mlps, inputs, strict=True):
        # A copy of the input for each of a network's outputs gives all their gradients in one pass.
        count = mlp.architecture.outputs
        copies = tf.tile(x, [count, 1, 1])
        with tf.GradientTape() as tape:
            tape.watch(copies)
            own_output = mlp.forward(copies, activation=relu).output * tf.eye(count)[:, None]
        penalty += tf.reduce_sum(tf.square(tape.gradient(own_output, copies))) / x.shape[1]
    return penalty
