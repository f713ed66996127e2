"""Batches of demonstration rows, each seen through a random one of the chosen symmetries."""

import numpy as np
import tensorflow as tf

from mairl.algorithms.transitions import Transitions, sample
from mairl.config.training import Config
from mairl.environments.symmetries import elements
from mairl.utils import prng
from mairl.utils.groups import Grouped, joint


def apart(values: tf.Tensor, like: Grouped) -> Grouped:
    """The inverse of `joint`, from [rows, features]."""
    parts = tf.split(values, [each.shape[0] * each.shape[2] for each in like], axis=1)
    return tuple(
        tf.transpose(tf.reshape(part, [-1, each.shape[0], each.shape[2]]), [1, 0, 2])
        for part, each in zip(parts, like, strict=True)
    )


def images(rows: Transitions, sources: tf.Tensor) -> Transitions:
    """Each row changed by its own row of `sources`, as `symmetries.sources` gives them."""

    def changed(values: Grouped, start: int) -> tuple[Grouped, int]:
        flat = joint(values)[0]
        own = sources[:, start : start + flat.shape[1]]
        moved = tf.gather(flat, tf.abs(own) - 1 - start, batch_dims=1)
        return apart(tf.where(own < 0, -moved, moved), values), start + flat.shape[1]

    obs, start = changed(rows.obs, 0)
    action, start = changed(rows.action, start)
    [alive], _ = changed((rows.alive,), start)
    return rows._replace(obs=obs, action=action, next_obs=changed(rows.next_obs, 0)[0], alive=alive)


def draw(
    config: Config, demos: Transitions, chosen: tf.Tensor, seed: tf.Tensor, count: int
) -> Transitions:
    """`count` rows. `chosen` has a flag for each symmetry, so that every choice compiles once."""
    spec, names = config.env.spec, config.symmetries
    if not names:
        return sample(demos, seed, count)
    row_seed, *seeds = prng.split(seed, 1 + len(names))
    rows = sample(demos, row_seed, count)
    for index, name in enumerate(names):
        table = elements(config.geometry.generators, name, spec.obs_sizes, spec.action_sizes)
        picks = prng.integers(seeds[index], count, len(table)) * tf.cast(chosen[index], tf.int32)
        rows = images(rows, tf.gather(table.astype(np.int32), picks))
    return rows
