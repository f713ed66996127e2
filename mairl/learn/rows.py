"""Experience as rows without a time axis: what cloning and discriminators train on."""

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
    # [1, rows, 1]: on a terminating row, the steps left until the horizon; elsewhere 0.
    absorbed: tf.Tensor


def rows_of_steps(steps: Steps, horizon: int) -> Rows:
    absorbed = tf.cast(tf.where(steps.terminated, horizon - steps.age, 0), tf.float32)
    return Rows(
        tuple(map(flatten_time, steps.obs)),
        tuple(map(flatten_time, steps.action)),
        tf.reshape(absorbed, [1, -1, 1]),
    )


def rows_of_demos(demos: Demos, spec: Spec) -> Rows:
    absorbed = np.zeros(demos.steps)
    absorbed[demos.last_rows] = demos.terminated * np.maximum(spec.horizon - demos.lengths, 0)
    return Rows(
        tuple(tf.constant(np.stack(demos.obs[g.agents])) for g in spec.groups),
        tuple(tf.one_hot(demos.actions.T[g.agents], g.action_size) for g in spec.groups),
        tf.constant(absorbed[None, :, None], tf.float32),
    )


def sample(rows: Rows, seed: tf.Tensor, count: int) -> Rows:
    """`count` rows, drawn on the device with replacement."""
    picks = graph.integers(seed, count, rows.absorbed.shape[1])
    return tf.nest.pack_sequence_as(rows, take_rows(tf.nest.flatten(rows), picks))
