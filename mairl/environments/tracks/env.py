"""Point agents that start from recorded moments. Lengths are in mean steps of the tracks.

An action changes the velocity, in the frame of the agent's heading. An agent observes its last
velocities and its nearest neighbours in that frame, and so neither the origin nor the axes.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.base import Env
from mairl.environments.spec import EnvId
from mairl.environments.tracks.spec import GRID, SLOTS, Points, world_of
from mairl.utils import prng, tf
from mairl.utils.groups import Grouped

FAR = 1e12  # a squared distance beyond any
LOOK_AHEAD = 6.0  # steps within which the closest approach is sought
MOST_ACTION = 50.0  # so that an unstable policy cannot speed up exponentially
GOLDEN = (math.sqrt(5) - 1) / 2
# Of augmentation: the range of scales, and the most noise, in units of actions.
SCALES, MOST_NOISE = (0.7, 1.6), 0.6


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


def latents(seed: tf.Tensor, samples: int, shape: tuple[int, ...]) -> tf.Tensor:
    """Return codes [samples, *shape, 2], uniform in the disc, which an agent's cover evenly.

    That is randomised quasi-Monte Carlo, as in NPSN (Bae et al., 2022), on a Fibonacci spiral.
    """
    order_seed, shift_seed = prng.split(seed, 2)
    rank = tf.cast(tf.argsort(prng.uniform(order_seed, [*shape, samples])), tf.float32)
    outward, around = tf.unstack(prng.uniform(shift_seed, [2, *shape, 1]))
    radius, angle = tf.sqrt((rank + outward) / samples), 2 * math.pi * (rank * GOLDEN + around)
    points = radius[..., None] * tf.stack([tf.cos(angle), tf.sin(angle)], -1)
    return tf.experimental.numpy.moveaxis(points, -2, 0)


def repeat_scenes(crowd: Crowd, latent: tf.Tensor) -> Crowd:
    """Return the scenes repeated for each sample on the first axis of `latent`."""
    parts = (tf.tile(x, [latent.shape[0]] + [1] * (x.shape.rank - 1)) for x in crowd[:-1])
    latent = tf.reshape(latent, [-1, *latent.shape[2:]])
    return Crowd._make([*parts, crowd.time])._replace(latent=latent)


def squared_distances(crowd: Crowd, position: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
    """Return [..., scenes, slots, slots], with FAR for itself and those whom it cannot see."""
    x, y = (position[..., :, None, axis] - others[..., None, :, axis] for axis in (0, 1))
    visible = (crowd.moment[:, :, None] == crowd.moment[:, None]) & crowd.present[:, None]
    return tf.where(visible & ~np.eye(x.shape[-1], dtype=bool), x * x + y * y, FAR)


class TracksEnv(Env):
    """Recorded scenes as an env. Its reward, only logged, is minus the distance from them."""

    turn_based = False
    has_absences = False  # a replayed agent ignores its action
    in_step = True

    def __init__(self, env: EnvId) -> None:
        self.spec, self.world = env.spec, world_of(env.args)
        # Variables are arguments of a compiled graph, where constants would be copied into it.
        variable = partial(tf.Variable, dtype=tf.int64)
        self.points: Any = env.points and Points(*map(variable, vars(env.points).values()))

    def reset(self, seed: tf.Tensor, copies: int) -> Crowd:
        slots = min(copies, SLOTS)
        return self.recorded_moments(seed, (copies // slots, slots))

    def recorded_moments(self, seed: tf.Tensor, shape: tuple[int, ...]) -> Crowd:
        world, points, slots, count = self.world, self.points, shape[1], self.points.starts.shape[0]
        start_seed, change_seed, latent_seed, replay_seed = prng.split(seed, 4)
        places = prng.integers(start_seed, shape[0], count)[:, None] + tf.range(slots)
        rows = tf.gather(points.starts, places % count)
        first, last, moment = (
            tf.gather(x, rows) for x in (points.first, points.last, points.moment)
        )
        wanted = rows[..., None] + np.arange(1 - world.observe, world.predict + 1)
        held = tf.clip_by_value(wanted, first[..., None], last[..., None])

        # The first agent of each moment is its anchor.
        leader = tf.argmax(moment[:, :, None] == moment[:, None], axis=-1)
        anchor = tf.gather(points.position, tf.gather(rows, leader, batch_dims=1))
        path = tf.cast(tf.gather(points.position, held) - anchor[:, :, None], tf.float32) / GRID
        if world.augment:
            path = self.augment_paths(path, leader, change_seed)
        trail, future = tf.split(path, [world.observe, world.predict], axis=-2)
        known = tf.cast(tf.minimum(rows - first, world.observe - 1), tf.int32)
        stays = (wanted == held)[..., world.observe :]
        return Crowd(
            trail[..., -1, :],
            tf.cast(anchor, tf.float32) / GRID,
            velocities_of(trail, known),
            known,
            tf.broadcast_to(tf.range(slots) < count, shape),
            tf.cast(moment, tf.int32),
            tf.cast(tf.gather(points.role, rows), tf.int32),
            latents(latent_seed, 1, shape)[0],
            prng.uniform(replay_seed, shape) < world.replay,
            future,
            stays,
            stays & (tf.gather(points.seen, held[..., world.observe :]) > 0),
            tf.constant(0),
        )

    def augment_paths(self, path: tf.Tensor, leader: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Return the paths with noise, and unless `position`, each moment mirrored and scaled."""
        draw_seed, noise_seed = prng.split(seed, 2)
        draws = tf.gather(prng.uniform(draw_seed, [*leader.shape, 3]), leader, batch_dims=1)
        mirror, scale, noise = tf.split(draws[:, :, None], 3, axis=-1)
        if not self.world.position:
            path *= tf.where(mirror < 0.5, [1.0, -1.0], 1.0)
            path *= SCALES[0] * (SCALES[1] / SCALES[0]) ** scale
        deviation = tf.nn.relu(2 * noise - 1) * MOST_NOISE * self.world.acceleration
        return path + deviation * prng.normal(noise_seed, path.shape)

    def restart(self, state: Crowd, ended: tf.Tensor, seed: tf.Tensor) -> Crowd:
        if not self.points:  # a prediction
            return state
        shape = tuple(state.known.shape)
        return tf.cond(ended[0], lambda: self.recorded_moments(seed, shape), lambda: state)

    def acting(self, state: Crowd) -> tf.Tensor:
        return tf.reshape(tf.cast(state.present & ~state.replayed, tf.float32), [1, -1])

    def observe(self, state: Crowd) -> Grouped:
        world, heading = self.world, heading_of(state.velocities)
        velocities = in_frame(state.velocities, heading[..., None, :])
        changes = velocities[..., :-1, :] - velocities[..., -1:, :]
        role = tf.one_hot(state.role, len(world.roles))[..., : world.role_columns]
        parts = [velocities[..., -1, :], tf.reshape(changes, [*state.known.shape, -1]), role]
        parts.append(tf.cast(state.known, tf.float32)[..., None] / (world.observe - 1))
        if world.position:
            parts += [in_frame(state.anchor + state.position, heading), heading]
        if world.has_latent:
            phase = tf.cast(state.time, tf.float32) / world.predict
            is_central = tf.cast(tf.reduce_all(state.latent == 0, -1, keepdims=True), tf.float32)
            parts += [in_frame(state.latent, heading), is_central, tf.fill(is_central.shape, phase)]
        parts.append(tf.reshape(self.neighbours(state, heading, role), [*state.known.shape, -1]))
        obs = tf.concat(parts, -1)
        return (tf.reshape(obs, [1, -1, obs.shape[-1]]),)

    def neighbours(self, state: Crowd, heading: tf.Tensor, role: tf.Tensor) -> tf.Tensor:
        """Return [scenes, slots, neighbours, features], with zeros where there are too few."""
        count, spacing = self.world.neighbours, self.world.spacing
        squares = squared_distances(state, state.position, state.position)
        lacking = [(0, 0), (0, 0), (0, max(count - squares.shape[-1], 0))]
        nearness, which = tf.math.top_k(-tf.pad(squares, lacking, constant_values=FAR), count)
        own = tf.concat([state.position, state.velocities[..., -1, :], role], -1)
        theirs = tf.gather(own, tf.minimum(which, own.shape[1] - 1), batch_dims=1)
        offset, velocity = (
            in_frame(theirs[..., part] - own[..., None, part], heading[..., None, :])
            for part in (slice(2), slice(2, 4))
        )
        soonest = -tf.reduce_sum(offset * velocity, -1) / (tf.square(length(velocity)) + 1e-3)
        closest = offset + tf.clip_by_value(soonest, 0, LOOK_AHEAD)[..., None] * velocity
        # Squashed, so that the near ones differ most and the far ones stay in range.
        squashed = [x / (length(x)[..., None] + spacing) for x in (offset, closest)]
        flag = tf.ones_like(offset[..., :1])
        found = tf.concat([*squashed, velocity, theirs[..., 4:], flag], -1)
        return tf.where(nearness[..., None] > -FAR, found, 0.0)

    def step(self, state: Crowd, action: Grouped, seed: Any = None) -> tuple[Crowd, Any, Any]:
        change = tf.clip_by_value(action[0], -MOST_ACTION, MOST_ACTION) * self.world.acceleration
        change = tf.reshape(change, state.position.shape)
        velocity = state.velocities[..., -1, :] + rotate(change, heading_of(state.velocities))
        recorded, stays = (tf.gather(x, state.time, axis=2) for x in (state.future, state.stays))
        replayed, goes_on = state.replayed[..., None], state.present & stays
        position = tf.where(replayed, recorded, state.position + velocity)
        shift = tf.where(goes_on[..., None], recorded - state.position, 0.0)
        newest = tf.where(replayed, shift, velocity)[..., None, :]
        earlier = tf.where(state.known[..., None, None] > 0, state.velocities[..., 1:, :], newest)
        following = state._replace(
            position=position,
            velocities=tf.concat([earlier, newest], axis=-2),
            known=tf.minimum(state.known + 1, self.world.observe - 1),
            present=tf.where(state.replayed, stays, state.present),
            time=state.time + 1,
        )
        reward = tf.reshape(tf.where(stays, -length(position - recorded), 0.0), [1, -1])
        return following, reward, tf.zeros(reward.shape[1], tf.bool)
