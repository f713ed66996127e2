"""Transitions as a group's actors learn from them."""

from typing import Any, NamedTuple

import numpy as np

from mairl.algorithms.transitions import Transitions, weighted_mean
from mairl.environments.spec import Spec
from mairl.networks.gru import History
from mairl.networks.network import Network
from mairl.policies.heads import HEADS
from mairl.policies.policy import Policy, actor_inputs, blank_memory, own_memory
from mairl.utils import tf


class ActorBatch(NamedTuple):
    """The share of a batch that is of one group of like agents. Tensors are [agents, rows, ...]."""

    spec: Spec
    group: int
    actor_input: tf.Tensor
    obs: tf.Tensor
    action: tf.Tensor
    alive: tf.Tensor
    history: History | None = None  # for a recurrent actor

    @property
    def agents(self) -> slice:
        return self.spec.groups[self.group].agents

    @property
    def sequences(self) -> int:
        """Return how many sequences the rows hold. Without a memory, each row is one."""
        return (self.history.memory if self.history else self.alive).shape[1]

    def head(self, actor: Network, output: tf.Tensor) -> Any:
        return HEADS[actor.architecture.head](self.spec.groups[self.group].action, output, self.obs)

    def distribution(self, actor: Network) -> Any:
        return self.head(actor, actor(self.actor_input, self.history))

    def mean(self, value: tf.Tensor) -> tf.Tensor:
        """Return each agent's mean over the transitions in which it acted."""
        return weighted_mean(self.alive, value)

    def rows_of(self, sequences: Any) -> tf.Tensor:
        starts = np.arange(0, self.alive.shape[1], self.sequences, dtype=np.int32)
        return tf.reshape(starts[:, None] + sequences, [-1])

    def take(self, sequences: Any) -> "ActorBatch":
        """Return the batch of these whole sequences."""
        rows, history = self.rows_of(sequences), self.history
        if history:
            memory = tf.gather(history.memory, sequences, axis=1)
            history = History(memory, tf.gather(history.age, rows, axis=1))
        tensors = (tf.gather(each, rows, axis=1) for each in self[2:-1])
        return ActorBatch(self.spec, self.group, *tensors)._replace(history=history)

    def part(self, count: int, from_end: bool = False) -> "ActorBatch":
        """Return so many transitions, or the fewest whole sequences that have as many."""
        if self.history:
            wanted = -(-count * self.sequences // self.alive.shape[1])
            return self.take(np.arange(min(wanted, self.sequences), dtype=np.int32))
        rows = slice(-count, None) if from_end else slice(count)
        return ActorBatch(self.spec, self.group, *(each[:, rows] for each in self[2:-1]))


def actor_batches(
    spec: Spec, policy: Policy, batch: Transitions, length: int = 1
) -> list[ActorBatch]:
    """Return each group's share of sequences of `length` steps, which start from any memory."""
    inputs = actor_inputs(policy, batch.obs, batch.action, batch.memory)
    histories: list[History | None] = [None] * len(inputs)
    if policy.is_recurrent:
        count = batch.alive.shape[1] // length
        first = [each[:, :count] for each in batch.memory] or blank_memory(policy, count)[
            : policy.memories
        ]
        histories = [History(each, batch.age) for each in first]
    parts = zip(spec.groups, inputs, batch.obs, batch.action, histories, strict=True)
    return [
        ActorBatch(spec, index, x, obs, action, batch.alive[group.agents, :, 0], history)
        for index, (group, x, obs, action, history) in enumerate(parts)
    ]


def add_memory(spec: Spec, policy: Policy, batch: Transitions, length: int) -> Transitions:
    """Return the sequences, with the memory that this policy's actors would have had in them.

    Of a policy with styles, that is each transition's own, or else the commonest.
    """
    if policy.styles:
        own = own_memory(policy, batch.memory or blank_memory(policy, batch.alive.shape[1]), None)
        return batch._replace(memory=own, next_memory=own)
    if not policy.is_recurrent:
        return batch._replace(memory=(), next_memory=())
    pairs = zip(policy.actors, actor_batches(spec, policy, batch, length), strict=True)
    passes = [actor.forward(own.actor_input, own.history) for actor, own in pairs]
    return batch._replace(
        memory=tuple(each.memory for each in passes),
        next_memory=tuple(each.next_memory for each in passes),
    )
