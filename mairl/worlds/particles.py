"""Batched physics of discs in a plane. Positions are [discs, 2, copies]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.stages import Disc

DT = 0.1
VELOCITY_KEPT = 0.75
CONTACT_FORCE = 100.0
CONTACT_MARGIN = 0.001


class Particles(NamedTuple):
    pos: tf.Tensor
    vel: tf.Tensor
    landmarks: tf.Tensor
    goal: tf.Tensor  # one-hot [landmarks, copies]; no rows in a world without a goal
    word: tf.Tensor  # one-hot [words, copies], said in the previous step


def length(vectors: tf.Tensor) -> tf.Tensor:
    """[..., 2, copies] to [..., copies]."""
    return tf.sqrt(tf.square(vectors[..., 0, :]) + tf.square(vectors[..., 1, :]))


def offsets(observers: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Each target's position relative to each observer, [observers, targets, 2, copies]."""
    return targets[None] - observers[:, None]


def offsets_to_others(pos: tf.Tensor) -> tf.Tensor:
    """`offsets` among agents, leaving out each observer itself."""
    count = pos.shape[0]
    before_self = (tf.range(count - 1) < tf.range(count)[:, None])[..., None, None]
    return tf.where(before_self, pos[None, :-1], pos[None, 1:]) - pos[:, None]


def direction(move: tf.Tensor) -> tf.Tensor:
    """One-hot moves [agents, copies, 5] (none, +x, -x, +y, -y) as unit vectors."""
    return tf.stack([move[..., 1] - move[..., 2], move[..., 3] - move[..., 4]], axis=1)


def contact_forces(
    state: Particles, agents: Sequence[Disc], landmarks: Sequence[Disc]
) -> tf.Tensor:
    solid = [index for index, disc in enumerate(landmarks) if disc.collides]
    discs = [*agents, *(landmarks[index] for index in solid)]
    centres = tf.concat([state.pos, *(state.landmarks[index, None] for index in solid)], axis=0)
    touches = tf.constant([[[float(a.collides and b.collides)] for b in discs] for a in agents])
    reach = tf.constant([[[a.radius + b.radius] for b in discs] for a in agents])

    towards = offsets(state.pos, centres)
    distance = length(towards)
    push = CONTACT_FORCE * CONTACT_MARGIN * tf.nn.softplus((reach - distance) / CONTACT_MARGIN)
    # Discs on one point, a disc and itself among them, have no line to push along.
    per_unit = tf.math.divide_no_nan(touches * push, distance)
    return -tf.reduce_sum(per_unit[:, :, None] * towards, axis=1)


def advance(
    state: Particles, thrust: tf.Tensor, agents: Sequence[Disc], landmarks: Sequence[Disc]
) -> Particles:
    """One step: the velocity first, then the position with the new velocity."""

    def per_agent(field: str) -> np.ndarray:
        return np.array([getattr(disc, field) for disc in agents], np.float32)[:, None, None]

    force = per_agent("acceleration") * thrust
    if any(disc.collides for disc in agents):
        force += contact_forces(state, agents, landmarks)
    vel = VELOCITY_KEPT * state.vel + DT * force / per_agent("mass")
    if np.isfinite(per_agent("top_speed")).any():
        vel /= tf.maximum(length(vel)[:, None] / per_agent("top_speed"), 1.0)
    return state._replace(pos=state.pos + DT * vel, vel=vel)
