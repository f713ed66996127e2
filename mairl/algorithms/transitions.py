"""Experience as rows without a time axis: what cloning and discriminators train on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.data.demos import Demos
from mairl.environments.base import Steps
from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.policies import networks
from mairl.policies.distributions import distribution
from mairl.policies.policy import Policy, actor_inputs
from mairl.utils import prng
from mairl.utils.groups import Grouped, flatten_time, take_rows


class Transitions(NamedTuple):
    obs: Grouped
    action: Grouped
    next_obs: Grouped  # never from another episode
    # These are [1, rows, 1].
    terminated: tf.Tensor
    absorbed: tf.Tensor  # on a terminating row, the steps left until the horizon; elsewhere 0
    has_next: tf.Tensor  # 0 where an episode goes on, and a recording does not say how
    alive: tf.Tensor  # [agents, rows, 1]: 1 for those that acted


class ActorBatch(NamedTuple):
    """One group's rows as its actor learns from them, [agents, rows, ...]."""

    action_space: Action
    actor_input: tf.Tensor
    obs: tf.Tensor
    action: tf.Tensor
    alive: tf.Tensor

    def distribution(self, actor: networks.Mlp) -> Any:
        return distribution(self.action_space, networks.forward(actor, self.actor_input), self.obs)

    def mean(self, value: tf.Tensor) -> tf.Tensor:
        """Each agent's mean over the rows in which it acted."""
        return mean_where(self.alive, value)

    def part(self, rows: slice) -> "ActorBatch":
        return ActorBatch(self.action_space, *(each[:, rows] for each in self[1:]))


def mean_where(weight: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(weight * value, axis=1) / tf.maximum(tf.reduce_mean(weight, axis=1), 1e-6)


def by_group(spec: Spec, policy: Policy, rows: Transitions) -> list[ActorBatch]:
    parts = zip(spec.groups, actor_inputs(policy, rows.obs), rows.obs, rows.action, strict=True)
    return [ActorBatch(g.action, x, o, a, rows.alive[g.agents, :, 0]) for g, x, o, a in parts]


def column(values: tf.Tensor | np.ndarray) -> tf.Tensor:
    return tf.reshape(tf.cast(values, tf.float32), [1, -1, 1])


def rollout_transitions(steps: Steps, horizon: int) -> Transitions:
    return Transitions(
        tuple(map(flatten_time, steps.obs)),
        tuple(map(flatten_time, steps.action)),
        tuple(map(flatten_time, steps.next_obs)),
        column(steps.terminated),
        column(tf.where(steps.terminated, horizon - steps.age, 0)),
        column(tf.ones_like(steps.age)),
        flatten_time(steps.alive)[..., None],
    )


def demo_transitions(demos: Demos, spec: Spec) -> Transitions:
    def grouped(per_agent: Sequence[np.ndarray]) -> Grouped:
        return tuple(tf.constant(np.stack(per_agent[g.agents])) for g in spec.groups)

    def on_last_rows(values: np.ndarray) -> tf.Tensor:
        per_row = np.zeros(demos.steps)
        per_row[demos.last_rows] = values
        return column(per_row)

    terminated = demos.terminated & demos.env.early_end
    return Transitions(
        grouped(demos.obs),
        grouped(demos.action_vectors),
        grouped(demos.next_obs),
        on_last_rows(terminated),
        on_last_rows(terminated * np.maximum(spec.horizon - demos.lengths, 0)),
        1 - on_last_rows(~terminated & (demos.final_obs is None)),
        tf.constant(demos.present.T[..., None], tf.float32),
    )


def take(rows: Transitions, picks: tf.Tensor) -> Transitions:
    return tf.nest.pack_sequence_as(rows, take_rows(tf.nest.flatten(rows), picks))


def padded(rows: Transitions, size: int) -> Transitions:
    """With rows at the end in which no agent acts, so that one compilation serves many sizes."""
    return tf.nest.map_structure(
        lambda x: tf.pad(x, [[0, 0], [0, size - x.shape[1]], [0, 0]]), rows
    )


def sample(rows: Transitions, seed: tf.Tensor, count: int) -> Transitions:
    """`count` rows, drawn on the device with replacement, and none from the padding."""
    real = tf.reduce_sum(tf.cast(tf.reduce_any(rows.alive > 0, axis=0), tf.int32))
    return take(rows, prng.integers(seed, count, real))
