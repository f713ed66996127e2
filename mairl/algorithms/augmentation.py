"""Data augmentation: each sampled transition goes through a random symmetry of the env."""

import numpy as np
import tensorflow as tf

from mairl.algorithms.transitions import Transitions, sample
from mairl.config.training import Config
from mairl.environments.symmetries import elements
from mairl.utils import prng
from mairl.utils.groups import Grouped, joint


def split_agents(values: tf.Tensor, like: Grouped) -> Grouped:
    """The inverse of `joint`, from [batch, features]."""
    parts = tf.split(values, [each.shape[0] * each.shape[2] for each in like], axis=1)
    return tuple(
        tf.transpose(tf.reshape(part, [-1, each.shape[0], each.shape[2]]), [1, 0, 2])
        for part, each in zip(parts, like, strict=True)
    )


def images(batch: Transitions, sources: tf.Tensor) -> Transitions:
    """Each transition changed by its own row of `sources`, as `symmetries.sources` gives them."""

    def changed(values: Grouped, start: int) -> tuple[Grouped, int]:
        flat = joint(values)[0]
        own = sources[:, start : start + flat.shape[1]]
        moved = tf.gather(flat, tf.abs(own) - 1 - start, batch_dims=1)
        return split_agents(tf.where(own < 0, -moved, moved), values), start + flat.shape[1]

    obs, start = changed(batch.obs, 0)
    action, start = changed(batch.action, start)
    [alive], _ = changed((batch.alive,), start)
    return batch._replace(
        obs=obs, action=action, next_obs=changed(batch.next_obs, 0)[0], alive=alive
    )


def draw(
    config: Config, demos: Transitions, chosen: tf.Tensor, seed: tf.Tensor, count: int
) -> Transitions:
    """A batch. `chosen` has a flag for each symmetry, so that all choices share one graph."""
    spec, names = config.env.spec, config.symmetries
    if not names:
        return sample(demos, seed, count)
    batch_seed, *seeds = prng.split(seed, 1 + len(names))
    batch = sample(demos, batch_seed, count)
    for index, name in enumerate(names):
        table = elements(config.geometry.generators, name, spec.obs_sizes, spec.action_sizes)
        picks = prng.integers(seeds[index], count, len(table)) * tf.cast(chosen[index], tf.int32)
        batch = images(batch, tf.gather(table.astype(np.int32), picks))
    return batch
