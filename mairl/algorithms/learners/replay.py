"""A replay buffer of joint steps, in which the newest replace the oldest."""

from typing import NamedTuple

from mairl.environments.base import Steps
from mairl.environments.spec import Spec
from mairl.utils import graph, prng, tf


class Replay(NamedTuple):
    steps: Steps  # each [rows, ...], with any agents second
    added: tf.Tensor


def empty_replay(spec: Spec, rows: int) -> Replay:
    obs = tuple(tf.zeros([rows, g.size, g.obs_size], g.obs_dtype) for g in spec.groups)
    action = tuple(tf.zeros([rows, g.size, g.action_size]) for g in spec.groups)
    by_agent, ended = tf.zeros([rows, len(spec.agents)]), tf.zeros(rows, tf.bool)
    steps = Steps(obs, action, by_agent, obs, ended, ended, tf.zeros(rows, tf.int32), by_agent)
    return Replay(steps, tf.constant(0))


def swap_agents_and_rows(x: tf.Tensor) -> tf.Tensor:
    return tf.transpose(x, [0, 2, 1, *range(3, x.shape.rank)]) if x.shape.rank > 2 else x


def add_steps(replay: Replay, steps: Steps) -> Replay:
    """Return the buffer with a rollout's steps, which must be no more than its rows."""
    count, size = steps.age.shape.num_elements(), replay.steps.age.shape[0]
    rows = (replay.added + tf.range(count)[:, None]) % size

    def write(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        new = tf.reshape(swap_agents_and_rows(new), [count, *old.shape[1:]])
        return tf.tensor_scatter_nd_update(old, rows, tf.cast(new, old.dtype))

    # The count stays below twice the size, so that it cannot overflow.
    added = tf.minimum(replay.added + count, size + (replay.added + count) % size)
    return Replay(tf.nest.map_structure(write, replay.steps, steps), added)


def draw_steps(replay: Replay, seed: tf.Tensor, batches: int, count: int) -> Steps:
    """Return random steps, laid out as a rollout of that many `batches` in `count` copies."""
    filled = tf.minimum(replay.added, replay.steps.age.shape[0])
    rows = graph.unfused(tf.reshape(prng.integers(seed, batches * count, filled), [batches, count]))
    return tf.nest.map_structure(lambda x: swap_agents_and_rows(tf.gather(x, rows)), replay.steps)
