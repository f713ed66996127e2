"""A discriminator's networks: their sizes, their weights, their inputs and their outputs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mairl.algorithms.transitions import Transitions
from mairl.networks.network import Block, Network
from mairl.networks.team import Networks
from mairl.policies.policy import Memory, Policy, normalize
from mairl.utils import tf
from mairl.utils.groups import Grouped, joint, others, side_by_side

# The absorbing state's logit is one weight where other logits sum many, so Adam would move it too
# slowly without this factor.
END_GAIN = 10.0


class Discriminator(NamedTuple):
    """A discriminator's weights. Checkpoints store them under these names."""

    mlps: tuple[Network, ...]  # per group, or one for all agents; in AIRL these are g
    end: tf.Tensor  # [outputs, 1]: the absorbing state's logit, over END_GAIN
    shaping: tuple[Network, ...] = ()  # AIRL's h


class Stack(NamedTuple):
    """The sizes of discriminator networks that are computed together."""

    size: int
    obs_inputs: int
    inputs: int
    outputs: int
    blocks: tuple[Block, ...]  # of the observations that lead its input


class Reads(NamedTuple):
    """A type of discriminator: whose observations and actions it reads, and its outputs."""

    obs: Literal["own", "all"] = "own"
    actions: Literal["none", "own", "all"] = "own"
    # A network for each agent, one network with an output for each, or one output for all.
    outputs: Literal["own_network", "own_output", "shared"] = "own_network"

    def stacks(self, team: Networks) -> list[Stack]:
        spec, reads_all = team.spec, self.obs == "all"
        all_obs, all_actions = spec.joint_width(team.widths), sum(spec.action_sizes)
        if self.outputs != "own_network":
            outputs = 1 if self.outputs == "shared" else len(spec.agents)
            inputs = all_obs + all_actions * (self.actions != "none")
            return [Stack(1, all_obs, inputs, outputs, team.blocks(None))]
        stacks = []
        for index, (group, width) in enumerate(zip(spec.groups, team.widths, strict=True)):
            obs = all_obs if reads_all else width
            actions = {"none": 0, "own": group.action_size, "all": all_actions}[self.actions]
            stacks.append(Stack(group.size, obs, obs + actions, 1, team.blocks(index, reads_all)))
        return stacks

    def obs_inputs(self, policy: Policy, obs: Grouped, memory: Memory = ()) -> Grouped:
        """Return the observations that each network reads, standardised as the policy's are.

        Recurrent actors' memory is appended, as their belief state (Gangwani et al., 2019).
        """

        def arrange(own: Grouped) -> Grouped:
            if self.outputs != "own_network":
                return (joint(own),)
            return side_by_side(own, others(own)) if self.obs == "all" else own

        return side_by_side(*map(arrange, filter(None, (normalize(policy, obs), memory))))

    def inputs(self, policy: Policy, batch: Transitions, others_actions: Grouped = ()) -> Grouped:
        """Return all that each network reads. `others_actions` replaces the batch's own a_-i."""
        obs = self.obs_inputs(policy, batch.obs, batch.memory)
        if self.actions == "none":
            return obs
        if self.outputs != "own_network":
            return side_by_side(obs, (joint(batch.action),))
        if self.actions == "own":
            return side_by_side(obs, batch.action)
        return side_by_side(obs, batch.action, others_actions or others(batch.action))


def outputs(mlps: Sequence[Network], inputs: Grouped) -> tf.Tensor:
    """Return every output of every network, [outputs, batch]."""
    found = [mlp(x) for mlp, x in zip(mlps, inputs, strict=True)]
    return tf.concat([tf.reshape(tf.transpose(y, [0, 2, 1]), [-1, y.shape[1]]) for y in found], 0)


def relu(x: tf.Tensor) -> tf.Tensor:
    """Return max(x, 0). TensorFlow's own sends its second derivative back through every layer."""
    return tf.custom_gradient(lambda x: (tf.nn.relu(x), lambda g: tf.where(x > 0, g, 0.0)))(x)


def between(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Return a point on the line between each pair of rows, which are in a random order."""
    rows = min(first.shape[1], second.shape[1])
    return first[:, :rows] + tf.linspace([0.0], [1.0], rows) * (second[:, :rows] - first[:, :rows])


def gradient_penalty(mlps: Sequence[Network], inputs: Grouped, unit: bool = False) -> tf.Tensor:
    """Return the batch's mean of |dz/dx|^2, summed over the outputs (Mescheder et al., 2018).

    With `unit`, it is that of (|dz/dx| - 1)^2 (Gulrajani et al., 2017).
    """
    penalty = 0.0
    for mlp, x in zip(mlps, inputs, strict=True):
        # A copy of the input for each of a network's outputs gives all their gradients in one pass.
        count = mlp.architecture.outputs
        copies = tf.tile(x, [count, 1, 1])
        with tf.GradientTape() as tape:
            tape.watch(copies)
            own_output = mlp.forward(copies, activation=relu).output * tf.eye(count)[:, None]
        squares = tf.square(tape.gradient(own_output, copies))
        if unit:
            squares = tf.square(tf.sqrt(tf.reduce_sum(squares, -1) + 1e-8) - 1)
        penalty += tf.reduce_sum(squares) / x.shape[1]
    return penalty
