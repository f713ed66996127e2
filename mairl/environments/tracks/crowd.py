"""The state of the env of tracks, and its plane geometry. Lengths are in mean steps."""

import math
from typing import Any, NamedTuple

import numpy as np

from mairl.utils import prng, tf

FAR = 1e12  # a squared distance beyond any
GOLDEN = (math.sqrt(5) - 1) / 2


class Route(NamedTuple):
    """Where each agent is among the `Areas`: at origin + position / scale."""

    origin: tf.Tensor
    scale: tf.Tensor  # of x and y, by augmentation
    area: tf.Tensor
    way: tf.Tensor  # where the grid of its exit begins, or NO_WAY
    simulates: tf.Tensor  # false in a prediction, which knows no exit


class Schedule(NamedTuple):
    """How far each scene has come through the `Arrivals`."""

    agent: tf.Tensor  # [scenes, slots]: the arrival in each slot, or -1 for one who began there
    clock: tf.Tensor
    next: tf.Tensor  # the first who has yet to arrive
    until: tf.Tensor  # the last step of the recording


class Crowd(NamedTuple):
    """Scenes in the same step of their episodes. The leading axes are [scenes, slots]."""

    position: tf.Tensor  # from the anchor, so that float32 holds it
    anchor: tf.Tensor  # from the centre
    velocities: tf.Tensor  # [..., observe - 1, 2], the last one last
    known: tf.Tensor  # how many of them were observed. The first of those fills the rest
    present: tf.Tensor
    moment: tf.Tensor  # a scene may hold several. Agents see only those of their own
    role: tf.Tensor
    latent: tf.Tensor  # in the unit disc
    replayed: tf.Tensor  # whether it follows the recording, and not its actions
    # The recording, [..., predict, 2], and whether the agent is in each step, and was seen there.
    future: tf.Tensor
    stays: tf.Tensor
    seen: tf.Tensor
    time: tf.Tensor  # one number
    route: Any = ()  # a `Route`, unless there are no walls or exits
    schedule: Any = ()  # a `Schedule`, if agents arrive

    @property
    def place(self) -> tf.Tensor:
        """Return the positions in their areas."""
        return self.route.origin + self.position / self.route.scale

    def map_scenes(self, change: Any, *others: "Crowd") -> "Crowd":
        """Return the crowd with `change` applied to all that has an axis of scenes."""
        parts = (each._replace(time=()) for each in (self, *others))
        return tf.nest.map_structure(change, *parts)._replace(time=self.time)


def length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(vectors * vectors, -1) + 1e-12)


def heading_of(velocities: tf.Tensor) -> tf.Tensor:
    """Return a unit vector along the recent velocities, or along x for one who has never moved."""
    weights = 0.5 ** np.arange(velocities.shape[-2], dtype=np.float32)[::-1, None]
    recent = tf.reduce_sum(weights * velocities, axis=-2)
    size = length(recent)[..., None]
    return tf.where(size > 1e-5, recent / size, [1.0, 0.0])


def rotate(vectors: tf.Tensor, by: tf.Tensor) -> tf.Tensor:
    (x, y), (cos, sin) = tf.unstack(vectors, axis=-1), tf.unstack(by, axis=-1)
    return tf.stack([cos * x - sin * y, sin * x + cos * y], -1)


def in_frame(vectors: tf.Tensor, heading: tf.Tensor) -> tf.Tensor:
    return rotate(vectors, heading * [1.0, -1.0])


def velocities_of(trail: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
    """Return the velocities between the last positions, [..., observe, 2]."""
    count = trail.shape[-2] - 1
    which = tf.minimum(tf.maximum(tf.range(count), count - known[..., None]), count - 1)
    steps = tf.gather(trail[..., 1:, :] - trail[..., :-1, :], which, batch_dims=2)
    return tf.where(known[..., None, None] > 0, steps, 0.0)


def in_disc(area: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
    """Return points of the unit disc, which are uniform if both numbers are, from 0 to 1."""
    angle = 2 * math.pi * turns
    return tf.sqrt(area)[..., None] * tf.stack([tf.cos(angle), tf.sin(angle)], -1)


def latents(seed: tf.Tensor, samples: int, shape: tuple[int, ...]) -> tf.Tensor:
    """Return codes [samples, *shape, 2]. Each is uniform in the disc, and the samples' cover it.

    That is randomised quasi-Monte Carlo, as in NPSN (Bae et al., 2022), on a Fibonacci spiral.
    """
    order_seed, shift_seed = prng.split(seed, 2)
    rank = tf.cast(tf.argsort(prng.uniform(order_seed, [*shape, samples])), tf.float32)
    outward, around = tf.unstack(prng.uniform(shift_seed, [2, *shape, 1]))
    points = in_disc((rank + outward) / samples, rank * GOLDEN + around)
    return tf.experimental.numpy.moveaxis(points, -2, 0)


def repeat_scenes(crowd: Crowd, latent: tf.Tensor) -> Crowd:
    """Return the scenes repeated for each sample on the first axis of `latent`."""
    tiled = crowd.map_scenes(lambda x: tf.tile(x, [latent.shape[0]] + [1] * (x.shape.rank - 1)))
    latent = tf.broadcast_to(latent, [latent.shape[0], *crowd.latent.shape])
    return tiled._replace(latent=tf.reshape(latent, [-1, *latent.shape[2:]]))


def squared_distances(crowd: Crowd) -> tf.Tensor:
    """Return [..., slots, slots], with FAR for the agent itself and those whom it cannot see."""
    at, moment = crowd.position, crowd.moment
    x, y = (at[..., :, None, axis] - at[..., None, :, axis] for axis in (0, 1))
    visible = (moment[..., :, None] == moment[..., None, :]) & crowd.present[..., None, :]
    return tf.where(visible & ~np.eye(x.shape[-1], dtype=bool), x * x + y * y, FAR)
