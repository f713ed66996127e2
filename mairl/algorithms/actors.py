"""Transitions as actors learn from them, in behaviour cloning and in ACKTR."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.kfac import KfacNetwork
from mairl.algorithms.transitions import Transitions, weighted_mean
from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.networks.gru import History
from mairl.networks.network import Network
from mairl.policies.distributions import distribution
from mairl.policies.policy import Policy, actor_inputs, blank_memory, is_recurrent


class ActorBatch(NamedTuple):
    """One group's share of a batch, [agents, batch, ...]."""

    action_space: Action
    actor_input: tf.Tensor
    obs: tf.Tensor
    action: tf.Tensor
    alive: tf.Tensor
    history: History | None = None  # for a recurrent actor

    def distribution(self, actor: Network) -> Any:
        return distribution(self.action_space, actor(self.actor_input, self.history), self.obs)

    def mean(self, value: tf.Tensor) -> tf.Tensor:
        """Each agent's mean over the transitions in which it acted."""
        return weighted_mean(self.alive, value)

    def part(self, count: int, from_end: bool = False) -> "ActorBatch":
        """So many transitions, or the fewest whole sequences that have as many."""
        if self.history is None:
            rows = slice(-count, None) if from_end else slice(count)
            return ActorBatch(self.action_space, *(each[:, rows] for each in self[1:-1]))
        memory, age = self.history
        grid = np.arange(age.shape[1]).reshape(-1, memory.shape[1])[
            :, : -(-count * memory.shape[1] // age.shape[1])
        ]
        *parts, age = (tf.gather(each, grid.ravel(), axis=1) for each in (*self[1:-1], age))
        kept = ActorBatch(self.action_space, *parts)
        return kept._replace(history=History(memory[:, : grid.shape[1]], age))


def actor_batches(
    spec: Spec, policy: Policy, batch: Transitions, length: int = 1
) -> list[ActorBatch]:
    """The batch holds sequences of `length` steps. They start from its memory, if it has one."""
    inputs = actor_inputs(policy, batch.obs, batch.action)
    histories: list[History | None] = [None] * len(inputs)
    if is_recurrent(policy):
        count = batch.alive.shape[1] // length
        first = [each[:, :count] for each in batch.memory] or blank_memory(policy, count)
        histories = [History(each, batch.age) for each in first]
    parts = zip(spec.groups, inputs, batch.obs, batch.action, histories, strict=True)
    return [
        ActorBatch(group.action, x, obs, action, batch.alive[group.agents, :, 0], history)
        for group, x, obs, action, history in parts
    ]


def remembered(spec: Spec, policy: Policy, batch: Transitions, length: int) -> Transitions:
    """The sequences, with the memory that this policy's actors would have had in them."""
    if not is_recurrent(policy):
        return batch._replace(memory=(), next_memory=())
    pairs = zip(policy.actors, actor_batches(spec, policy, batch, length), strict=True)
    passes = [actor.forward(own.actor_input, own.history) for actor, own in pairs]
    return batch._replace(
        memory=tuple(each.memory for each in passes),
        next_memory=tuple(each.next_memory for each in passes),
    )


def observe_actor(
    actor: KfacNetwork, batch: ActorBatch, owners: Sequence[int], seed: tf.Tensor
) -> KfacNetwork:
    """Update K-FAC's statistics with the gradient of log pi at actions sampled from pi."""

    def score(output: tf.Tensor) -> tf.Tensor:
        return distribution(batch.action_space, output, batch.obs).sampled_score(seed)

    return kfac.observe(actor, batch.actor_input, score, owners, batch.history)
