"""What an agent observes, in the frame of its heading, and so with neither origin nor axes."""

import numpy as np

from mairl.environments.tracks.crowd import (
    FAR,
    Crowd,
    heading_of,
    in_frame,
    length,
    rotate,
    squared_distances,
)
from mairl.environments.tracks.spec import CROWD_RADII, RAYS, SURROUNDINGS, Areas, World
from mairl.environments.tracks.walls import Walls, walls_around, way_to_exit
from mairl.utils import tf
from mairl.utils.graph import unfused

LOOK_AHEAD = 6.0  # steps within which the closest approach is sought
WALL_RANGE = 12.0  # steps, where agents are further apart than that


def observe(world: World, areas: Areas, state: Crowd) -> tf.Tensor:
    """Return [scenes, slots, features]: its motion, latent code, surroundings and neighbours."""
    heading, shape = heading_of(state.velocities), [*state.known.shape, -1]
    velocities = in_frame(state.velocities, heading[..., None, :])
    changes = velocities[..., :-1, :] - velocities[..., -1:, :]
    role = tf.one_hot(state.role, len(world.roles))[..., : world.role_columns]
    parts = [velocities[..., -1, :], tf.reshape(changes, shape), role]
    parts.append(tf.cast(state.known, tf.float32)[..., None] / (world.observe - 1))
    if world.position:
        parts += [in_frame(state.anchor + state.position, heading), heading]
    if world.has_latent:
        is_central = tf.cast(tf.reduce_all(state.latent == 0, -1, keepdims=True), tf.float32)
        phase = tf.fill(is_central.shape, tf.cast(state.time, tf.float32) / world.predict)
        of_episode = tf.concat([is_central, phase], -1)
        if state.route:  # a simulation has no episodes
            of_episode = tf.where(state.route.simulates[..., None], 0.0, of_episode)
        parts += [in_frame(state.latent, heading), of_episode]
    squares = squared_distances(state)
    if world.navigates and state.route:
        # A run that had no maps has not learned to predict with walls.
        sees = state.route.simulates[..., None] | world.has_maps
        parts += [tf.where(sees, x, 0.0) for x in exit_and_walls(world, areas, state, heading)]
        parts += [wider_crowd(world, state, heading, squares)]
    elif world.navigates:
        parts.append(tf.zeros([*state.known.shape, SURROUNDINGS]))
    parts.append(tf.reshape(neighbours(world, state, heading, role, squares), shape))
    return tf.concat(parts, -1)


def exit_and_walls(world: World, areas: Areas, state: Crowd, heading: tf.Tensor) -> list[tf.Tensor]:
    """Return the way to its exit, and the nearness of the nearest wall and of those around it."""
    scale, near = state.route.scale, min(world.spacing, WALL_RANGE)
    way, walls = way_to_exit(areas, state)[0] * tf.sign(scale), walls_around(areas, state)
    nearest = walls.nearest() * scale
    gap = length(nearest)[..., None]
    turns = np.stack([np.cos(np.radians(RAYS)), np.sin(np.radians(RAYS))], -1, dtype=np.float32)
    rays = unfused(rotate(heading[..., None, :], tf.constant(turns)) / scale[..., None, :])
    free = tf.stop_gradient(Walls(*(x[..., None, :] for x in walls)).free_path(rays))
    towards = in_frame(nearest / gap, heading) * near / (gap + near)
    return [in_frame(way, heading), towards, 2 * near / (unfused(free) + 2 * near)]


def wider_crowd(world: World, state: Crowd, heading: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
    """Return the others' number, mean offset and mean velocity, within each of the CROWD_RADII."""
    ones = tf.ones_like(state.position[..., :1])
    values, parts = tf.concat([ones, state.position, state.velocities[..., -1, :]], -1), [ones]
    for radius in (each * world.spacing for each in CROWD_RADII):
        weights = tf.square(1 / (1 + tf.square(squares / radius**2)))
        count, position, velocity = tf.split(unfused(weights) @ values, [1, 2, 2], axis=-1)
        offset = (position - count * state.position) / radius
        means = (in_frame(each, heading) / (count + 0.1) for each in (offset, velocity))
        parts += [tf.math.log1p(count) / 2, *means]
    # A prediction is trained on parts of a crowd.
    return tf.where(state.route.simulates[..., None], tf.concat(parts, -1), 0.0)


def neighbours(
    world: World, state: Crowd, heading: tf.Tensor, role: tf.Tensor, squares: tf.Tensor
) -> tf.Tensor:
    """Return [scenes, slots, neighbours, features], with zeros where there are too few."""
    count, spacing = world.neighbours, world.spacing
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
