"""Walls and the ways to the exits, as agents meet them. Vectors are in their areas' axes."""

from typing import NamedTuple

from mairl.environments.tracks.crowd import Crowd, length
from mairl.environments.tracks.spec import MARGIN, NO_WAY, NOWHERE, Areas
from mairl.utils import tf
from mairl.utils.graph import unfused

OVERLAP = 1e-4  # of a wall's length, so that rounding opens no gap at a corner


class Walls(NamedTuple):
    """Each agent's walls, [..., walls]: the offset of one end from it, and on to the other."""

    x: tf.Tensor
    y: tf.Tensor
    dx: tf.Tensor
    dy: tf.Tensor

    def after(self, move: tf.Tensor) -> "Walls":
        return self._replace(x=self.x - move[..., :1], y=self.y - move[..., 1:])

    def offsets(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Return x and y of each wall's nearest point."""
        x, y, dx, dy = self
        along = tf.clip_by_value(-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0, 1.0)
        return x + along * dx, y + along * dy

    def distance(self) -> tf.Tensor:
        x, y = self.offsets()
        return tf.sqrt(tf.reduce_min(x * x + y * y, -1))

    def nearest(self) -> tf.Tensor:
        """Return the offset of the nearest point of any wall."""
        x, y = self.offsets()
        which = tf.one_hot(tf.argmin(x * x + y * y, -1), x.shape[-1])
        return tf.stack([tf.reduce_sum(which * each, -1) for each in (x, y)], -1)

    def free_path(self, move: tf.Tensor) -> tf.Tensor:
        """Return how many times the move fits before it meets a wall."""
        (x, y, dx, dy), u, v = self, move[..., :1], move[..., 1:]
        across = u * dy - v * dx
        inverse = 1 / tf.where(across == 0, 1e-20, across)
        times, along = (x * dy - y * dx) * inverse, (x * v - y * u) * inverse
        hits = (across != 0) & (times >= 0) & (tf.abs(along - 0.5) <= 0.5 + OVERLAP)
        return tf.reduce_min(tf.where(hits, times, NOWHERE), -1)

    def allow(self, move: tf.Tensor) -> tf.Tensor:
        """Return the move, or where a wall is in its way its part along the nearest, or else 0."""
        nearest = unfused(self.nearest())
        gap = length(nearest)
        normal = nearest / gap[..., None]
        slide = unfused(move - normal * tf.reduce_sum(move * normal, -1, keepdims=True))

        def is_free(move: tf.Tensor) -> tf.Tensor:
            keeps_off = self.after(move).distance() >= tf.minimum(0.999 * gap, MARGIN)
            return (keeps_off & (self.free_path(move) > 1) & (gap > MARGIN / 2))[..., None]

        return tf.where(is_free(move), move, tf.where(is_free(slide), slide, 0.0))


def walls_around(areas: Areas, crowd: Crowd) -> Walls:
    ends = (unfused(tf.gather(each, crowd.route.area)) for each in tf.unstack(areas.walls))
    return Walls(*ends).after(unfused(crowd.place))


def way_to_exit(areas: Areas, crowd: Crowd) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the direction and the length of each agent's way. With no exit, 0 and NOWHERE."""
    route, place = crowd.route, tf.stop_gradient(crowd.place)
    cell, counts = tf.split(tf.gather(areas.grids, route.area), [1, 2], axis=-1)
    index = tf.cast(tf.clip_by_value(place / cell, 0.0, counts - 1), tf.int32)
    row = route.way + index[..., 0] * tf.cast(counts[..., 1], tf.int32) + index[..., 1]
    found = tf.gather(areas.ways, tf.where(route.way == NO_WAY, NO_WAY, row))
    return found[..., :2], found[..., 2]
