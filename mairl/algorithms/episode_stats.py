"""True returns of the episodes that end during training. They are logged and nothing more."""

from typing import NamedTuple

import tensorflow as tf

from mairl.environments.base import Steps
from mairl.utils import graph


class EpisodeStats(NamedTuple):
    running: tf.Tensor  # [agents, envs]: the return so far of each env's episode
    length: tf.Tensor  # [envs]: the steps counted of it


def init_episode_stats(agents: int, envs: int) -> EpisodeStats:
    return EpisodeStats(tf.zeros([agents, envs]), tf.zeros(envs, tf.int32))


def count(stats: EpisodeStats, steps: Steps) -> tuple[EpisodeStats, dict[str, tf.Tensor]]:
    """Per step and env, the length of any whole episode that ended, and the returns so far."""
    ended = steps.terminated | steps.truncated

    def step(time: tf.Tensor, stats: EpisodeStats) -> tuple[EpisodeStats, EpisodeStats]:
        stats = EpisodeStats(stats.running + tf.gather(steps.reward, time), stats.length + 1)
        now = tf.gather(ended, time)
        return EpisodeStats(
            tf.where(now, 0.0, stats.running), tf.where(now, 0, stats.length)
        ), stats

    stats, so_far = graph.scan(ended.shape[0], step, stats, stats)
    # An env's first episode starts part of the way to the horizon, so it is not a whole one.
    whole = ended & (so_far.length == steps.age)
    return stats, {"lengths": tf.where(whole, steps.age, 0), "returns": so_far.running}
