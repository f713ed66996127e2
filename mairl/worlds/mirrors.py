"""The three mirrors of the square, whose products are its eight turns and mirrors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.core.groups import Grouped
from mairl.spec import EnvId


class Mirror(NamedTuple):
    axes: tuple[int, int]  # which of a vector's coordinates become its x and y
    signs: tuple[int, int]
    moves: tuple[int, ...]  # what the actions none, +x, -x, +y and -y become


MIRRORS = (
    Mirror((0, 1), (-1, 1), (0, 2, 1, 3, 4)),
    Mirror((0, 1), (1, -1), (0, 1, 2, 4, 3)),
    Mirror((1, 0), (1, 1), (0, 3, 4, 1, 2)),
)


def mirrored_vectors(mirror: Mirror, value: tf.Tensor, starts: Sequence[int]) -> tf.Tensor:
    order, signs = np.arange(value.shape[-1]), np.ones(value.shape[-1], np.float32)
    for start in starts:
        order[start : start + 2] = np.add(start, mirror.axes)
        signs[start : start + 2] = mirror.signs
    return tf.gather(value, order, axis=-1) * signs


def mirrored_obs(env: EnvId, mirror: Mirror, obs: Grouped) -> Grouped:
    pairs = zip(obs, env.bodies, strict=True)
    return tuple(mirrored_vectors(mirror, value, body.vectors) for value, body in pairs)


def mirrored_action(env: EnvId, mirror: Mirror, action: Grouped) -> Grouped:
    pairs = zip(action, env.bodies, strict=True)
    return tuple(tf.gather(a, mirror.moves, axis=-1) if body.moves else a for a, body in pairs)
