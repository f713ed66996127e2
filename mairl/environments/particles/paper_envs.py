"""Observations and rewards of the papers' four particle envs."""

from collections.abc import Sequence

from mairl.environments.particles.paper_specs import GOAL_DISTANCES
from mairl.environments.particles.physics import (
    ParticleEnv,
    Particles,
    features,
    find_contacts,
    for_agents,
    goal_position,
    length,
    offsets,
    offsets_to_others,
    without_self,
)
from mairl.utils import tf
from mairl.utils.groups import Grouped


def boundary_penalty(pos: tf.Tensor) -> tf.Tensor:
    """Return a prey's penalty [..., copies] for leaving the square, from [..., 2, copies]."""
    out = tf.abs(pos)
    near, far = 10 * tf.maximum(out - 0.9, 0.0), tf.minimum(tf.exp(2 * out - 2), 10.0)
    return tf.reduce_sum(tf.where(out < 1, near, far), axis=-2)


class Navigation(ParticleEnv):
    def observations(self, state: Particles) -> Grouped:
        to_others = offsets_to_others(state.pos)
        silent_channels = tf.zeros_like(to_others)
        to_landmarks = offsets(state.pos, state.landmarks)
        return (features(state.vel, to_landmarks, to_others, silent_channels),)

    def gaps(self, state: Particles) -> tf.Tensor:
        """Return each landmark's distance to its nearest agent."""
        return tf.reduce_min(length(offsets(state.pos, state.landmarks)), axis=0)

    def reward(self, state: Particles) -> tf.Tensor:
        count = len(self.particles.agents)
        # An agent's overlap with itself counts, as it does in the published returns.
        overlaps = tf.minimum(length(offsets(state.pos, state.pos)) - 0.3, 0.0)
        shared = tf.reduce_sum(overlaps, [0, 1]) - count * tf.reduce_sum(self.gaps(state), 0)
        return tf.tile(shared[None], [count, 1])

    def is_solved(self, state: Particles) -> tf.Tensor:
        return tf.reduce_all(self.gaps(state) <= GOAL_DISTANCES["simple_spread"], axis=0)


class Communication(ParticleEnv):
    def observations(self, state: Particles) -> Grouped:
        goal_colour = 0.15 + 0.5 * state.goal
        to_landmarks = offsets(state.pos[1:], state.landmarks)
        return features(goal_colour[None]), features(state.vel[1:], to_landmarks, state.word[None])

    def gap(self, state: Particles) -> tf.Tensor:
        return length(goal_position(state) - state.pos[1])

    def reward(self, state: Particles) -> tf.Tensor:
        return tf.tile(-2 * self.gap(state)[None], [2, 1])

    def is_solved(self, state: Particles) -> tf.Tensor:
        return self.gap(state) <= GOAL_DISTANCES["simple_speaker_listener"]


class KeepAway(ParticleEnv):
    def observations(self, state: Particles) -> Grouped:
        own = (state.vel, goal_position(state) - state.pos)
        to_landmarks, to_other = offsets(state.pos, state.landmarks), offsets_to_others(state.pos)
        colour = 0.25 + 0.5 * tf.pad(state.goal, [(1, 0), (0, 0)])  # the agent's shows the goal
        landmark_colours = tf.constant([0.1, 0.9, 0.1, 0.1, 0.1, 0.9])[:, None]
        landmarks = to_landmarks[1:], tf.broadcast_to(landmark_colours, [1, 6, colour.shape[-1]])
        return (
            features(*(part[:1] for part in (*own, to_landmarks, to_other))),
            features(*(part[1:] for part in own), colour[None], *landmarks, to_other[1:]),
        )

    def reward(self, state: Particles) -> tf.Tensor:
        adversary, agent = tf.unstack(length(goal_position(state) - state.pos))
        return tf.stack([agent - adversary, -agent])


class PredatorPrey(ParticleEnv):
    @property
    def hunters(self) -> int:
        return len(self.sides[0])

    def catches(self, state: Particles) -> tf.Tensor:
        """Return 1 where a hunter touches a prey, [hunters, prey, copies]."""
        discs, pos = self.particles.agents, state.pos
        return find_contacts(pos[: self.hunters], pos[self.hunters :], discs[0], discs[-1])

    def observations(self, state: Particles) -> Sequence[tf.Tensor]:
        pos, hunters, prey_vel = state.pos, self.hunters, state.vel[self.hunters :]
        parts = state.vel, pos, offsets(pos, state.landmarks), offsets_to_others(pos)
        return (
            features(*(part[:hunters] for part in parts), for_agents(hunters, prey_vel)),
            features(*(part[hunters:] for part in parts), without_self(prey_vel[None])),
        )

    def reward(self, state: Particles) -> tf.Tensor:
        caught = 10 * tf.reduce_sum(self.catches(state), axis=0)
        prey = -caught - boundary_penalty(state.pos[self.hunters :])
        return tf.concat([for_agents(self.hunters, tf.reduce_sum(caught, axis=0)), prey], axis=0)
