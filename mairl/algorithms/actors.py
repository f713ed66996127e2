"""Transitions as actors learn from them, in behaviour cloning and in ACKTR."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.kfac import KfacNetwork
from mairl.algorithms.transitions import Transitions, weighted_mean
from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.policies import networks
from mairl.policies.distributions import distribution
from mairl.policies.policy import Policy, actor_inputs


class ActorBatch(NamedTuple):
    """One group's share of a batch, [agents, batch, ...]."""

    action_space: Action
    actor_input: tf.Tensor
    obs: tf.Tensor
    action: tf.Tensor
    alive: tf.Tensor

    def distribution(self, actor: networks.Mlp) -> Any:
        return distribution(self.action_space, networks.forward(actor, self.actor_input), self.obs)

    def mean(self, value: tf.Tensor) -> tf.Tensor:
        """Each agent's mean over the transitions in which it acted."""
        return weighted_mean(self.alive, value)

    def part(self, which: slice) -> "ActorBatch":
        return ActorBatch(self.action_space, *(each[:, which] for each in self[1:]))


def actor_batches(spec: Spec, policy: Policy, batch: Transitions) -> list[ActorBatch]:
    inputs = actor_inputs(policy, batch.obs, batch.action)
    parts = zip(spec.groups, inputs, batch.obs, batch.action, strict=True)
    return [ActorBatch(g.action, x, o, a, batch.alive[g.agents, :, 0]) for g, x, o, a in parts]


def observe_actor(
    actor: KfacNetwork, batch: ActorBatch, owners: Sequence[int], seed: tf.Tensor
) -> KfacNetwork:
    """Update K-FAC's statistics with the gradient of log pi at actions sampled from pi."""
    traced = networks.trace(actor.mlp, batch.actor_input)
    score = distribution(batch.action_space, traced.preactivations[-1], batch.obs).sampled_score(
        seed
    )
    return actor._replace(kfac=kfac.observe(actor.kfac, actor.mlp, traced, score, owners))
