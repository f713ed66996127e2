"""Batches of demonstration rows, each seen through a random turn or mirror of the world."""

import tensorflow as tf

from mairl.config import Config
from mairl.core import graph
from mairl.learn.rows import Rows, sample
from mairl.worlds.mirrors import MIRRORS, mirrored_action, mirrored_obs


def draw(config: Config, demos: Rows, mirrors: tf.Tensor, seed: tf.Tensor, count: int) -> Rows:
    """`count` rows. `mirrors` is a tensor, so that trying both values compiles once."""
    if config.settings.symmetries == "none":
        return sample(demos, seed, count)
    row_seed, coin_seed = graph.split(seed, 2)
    rows, env = sample(demos, row_seed, count), config.env
    coins = (graph.uniform(coin_seed, [len(MIRRORS), count, 1]) < 0.5) & mirrors
    seen = rows.obs, rows.action, rows.next_obs
    for mirror, coin in zip(MIRRORS, tf.unstack(coins), strict=True):
        obs, action, next_obs = seen
        images = (
            mirrored_obs(env, mirror, obs),
            mirrored_action(env, mirror, action),
            mirrored_obs(env, mirror, next_obs),
        )
        seen = tf.nest.map_structure(lambda new, old, c=coin: tf.where(c, new, old), images, seen)
    return rows._replace(obs=seen[0], action=seen[1], next_obs=seen[2])
