"""Experience as rows without a time axis: what cloning and discriminators train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.core import graph
from mairl.core.groups import Grouped, flatten_time, take_rows
from mairl.spec import Spec
from mairl.store.demos import Demos
from mairl.worlds.base import Steps


class Rows(NamedTuple):
    obs: Grouped
    action: Grouped
    next_obs: Grouped  # never from another episode
    # These are [1, rows, 1].
    terminated: tf.Tensor
    absorbed: tf.Tensor  # on a terminating row, the steps left until the horizon; elsewhere 0
    has_next: tf.Tensor  # 0 where an episode goes on, and a recording does not say how


def column(values: tf.Tensor | np.ndarray) -> tf.Tensor:
    return tf.reshape(tf.cast(values, tf.float32), [1, -1, 1])


def rows_of_steps(steps: Steps, horizon: int) -> Rows:
    return Rows(
        tuple(map(flatten_time, steps.obs)),
        tuple(map(flatten_time, steps.action)),
        tuple(map(flatten_time, steps.next_obs)),
        column(steps.terminated),
        column(tf.where(steps.terminated, horizon - steps.age, 0)),
        column(tf.ones_like(steps.age)),
    )


def rows_of_demos(demos: Demos, spec: Spec) -> Rows:
    def grouped(per_agent: Sequence[np.ndarray]) -> Grouped:
        return tuple(tf.constant(np.stack(per_agent[g.agents])) for g in spec.groups)

    def on_last_rows(values: np.ndarray) -> tf.Tensor:
        per_row = np.zeros(demos.steps)
        per_row[demos.last_rows] = values
        return column(per_row)

    return Rows(
        grouped(demos.obs),
        tuple(tf.one_hot(demos.actions.T[g.agents], g.action_size) for g in spec.groups),
        grouped(demos.next_obs),
        on_last_rows(demos.terminated),
        on_last_rows(demos.terminated * np.maximum(spec.horizon - demos.lengths, 0)),
        1 - on_last_rows(~demos.terminated & (demos.final_obs is None)),
    )


def take(rows: Rows, picks: tf.Tensor) -> Rows:
    return tf.nest.pack_sequence_as(rows, take_rows(tf.nest.flatten(rows), picks))


def sample(rows: Rows, seed: tf.Tensor, count: int) -> Rows:
    """`count` rows, drawn on the device with replacement."""
    return take(rows, graph.integers(seed, count, rows.absorbed.shape[1]))
