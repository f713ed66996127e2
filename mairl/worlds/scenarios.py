"""The papers' four particle worlds: what their agents see and what they earn."""

from abc import ABC, abstractmethod

import tensorflow as tf

from mairl.core import graph
from mairl.core.groups import Grouped
from mairl.spec import EnvId
from mairl.stages import PREDATOR, PREY, STAGES
from mairl.worlds.particles import (
    Particles,
    advance,
    direction,
    length,
    offsets,
    offsets_to_others,
)


def features(*parts: tf.Tensor) -> tf.Tensor:
    """Join parts of shape [agents, ..., copies] into observations [agents, copies, features]."""
    flat = [tf.reshape(part, [part.shape[0], -1, part.shape[-1]]) for part in parts]
    return tf.transpose(tf.concat(flat, axis=1), [0, 2, 1])


def goal_position(state: Particles) -> tf.Tensor:
    return tf.reduce_sum(state.goal[:, None] * state.landmarks, axis=0)


class Scenario(ABC):
    landmark_range = 1.0
    words = 0

    def __init__(self, env: EnvId) -> None:
        stage = STAGES[env.name]
        self.agents, self.landmarks, self.has_goal = stage.agents, stage.landmarks, stage.has_goal
        self.spec = env.spec
        self.early_end = env.early_end

    def reset(self, seed: tf.Tensor, copies: int) -> Particles:
        agents, landmarks = len(self.agents), len(self.landmarks)
        draws = graph.uniform(seed, [agents + landmarks + self.has_goal, 2, copies])
        points = 2 * draws[: agents + landmarks] - 1
        goal = tf.zeros([0, copies])
        if self.has_goal:
            goal = tf.one_hot(tf.cast(draws[-1, 0] * landmarks, tf.int32), landmarks, axis=0)
        return Particles(
            pos=points[:agents],
            vel=tf.zeros([agents, 2, copies]),
            landmarks=self.landmark_range * points[agents:],
            goal=goal,
            word=tf.zeros([self.words, copies]),
        )

    def step(self, state: Particles, action: Grouped) -> tuple[Particles, tf.Tensor, tf.Tensor]:
        state = self.apply(state, action)
        return state, self.reward(state), self.solved(state) & self.early_end

    def apply(self, state: Particles, action: Grouped) -> Particles:
        return advance(state, direction(tf.concat(action, axis=0)), self.agents, self.landmarks)

    def solved(self, state: Particles) -> tf.Tensor:
        return tf.zeros(state.pos.shape[-1], tf.bool)

    @abstractmethod
    def observe(self, state: Particles) -> Grouped: ...

    @abstractmethod
    def reward(self, state: Particles) -> tf.Tensor: ...


class Navigation(Scenario):
    def observe(self, state: Particles) -> Grouped:
        to_others = offsets_to_others(state.pos)
        silent_channels = tf.zeros_like(to_others)
        to_landmarks = offsets(state.pos, state.landmarks)
        return (features(state.vel, to_landmarks, to_others, silent_channels),)

    def gaps(self, state: Particles) -> tf.Tensor:
        """Each landmark's distance to its nearest agent."""
        return tf.reduce_min(length(offsets(state.pos, state.landmarks)), axis=0)

    def reward(self, state: Particles) -> tf.Tensor:
        count = len(self.agents)
        # An agent's overlap with itself counts, as it does in the published returns.
        overlaps = tf.minimum(length(offsets(state.pos, state.pos)) - 0.3, 0.0)
        shared = tf.reduce_sum(overlaps, [0, 1]) - count * tf.reduce_sum(self.gaps(state), 0)
        return tf.tile(shared[None], [count, 1])

    def solved(self, state: Particles) -> tf.Tensor:
        return tf.reduce_all(self.gaps(state) <= 0.1, axis=0)


class Communication(Scenario):
    words = 3

    def apply(self, state: Particles, action: Grouped) -> Particles:
        word, move = action
        thrust = tf.pad(direction(move), [(1, 0), (0, 0), (0, 0)])
        moved = advance(state, thrust, self.agents, self.landmarks)
        return moved._replace(word=tf.transpose(word[0]))

    def observe(self, state: Particles) -> Grouped:
        goal_colour = 0.15 + 0.5 * state.goal
        to_landmarks = offsets(state.pos[1:], state.landmarks)
        return features(goal_colour[None]), features(state.vel[1:], to_landmarks, state.word[None])

    def gap(self, state: Particles) -> tf.Tensor:
        return length(goal_position(state) - state.pos[1])

    def reward(self, state: Particles) -> tf.Tensor:
        return tf.tile(-2 * self.gap(state)[None], [2, 1])

    def solved(self, state: Particles) -> tf.Tensor:
        return self.gap(state) <= 0.035


class KeepAway(Scenario):
    landmark_range = 0.8

    def observe(self, state: Particles) -> Grouped:
        own = (state.vel, goal_position(state) - state.pos)
        to_landmarks, to_other = offsets(state.pos, state.landmarks), offsets_to_others(state.pos)
        colour = 0.25 + 0.5 * tf.pad(state.goal, [(1, 0), (0, 0)])
        landmark_colours = tf.broadcast_to(
            tf.constant([0.1, 0.9, 0.1, 0.1, 0.1, 0.9])[:, None], [1, 6, state.pos.shape[-1]]
        )
        return (
            features(*(part[:1] for part in (*own, to_landmarks, to_other))),
            features(
                *(part[1:] for part in own),
                colour[None],
                to_landmarks[1:],
                landmark_colours,
                to_other[1:],
            ),
        )

    def reward(self, state: Particles) -> tf.Tensor:
        adversary, agent = tf.unstack(length(goal_position(state) - state.pos))
        return tf.stack([agent - adversary, -agent])


class PredatorPrey(Scenario):
    landmark_range = 0.9

    def observe(self, state: Particles) -> Grouped:
        pos = state.pos
        parts = (state.vel, pos, offsets(pos, state.landmarks), offsets_to_others(pos))
        prey_vel = tf.tile(state.vel[3:], [3, 1, 1])
        return (
            features(*(part[:3] for part in parts), prey_vel),
            features(*(part[3:] for part in parts)),
        )

    def reward(self, state: Particles) -> tf.Tensor:
        touching = length(state.pos[:3] - state.pos[3]) < PREDATOR.radius + PREY.radius
        caught = 10 * tf.reduce_sum(tf.cast(touching, tf.float32), axis=0)
        out = tf.abs(state.pos[3])
        penalty = tf.where(
            out < 1, 10 * tf.maximum(out - 0.9, 0.0), tf.minimum(tf.exp(2 * out - 2), 10.0)
        )
        return tf.stack([caught, caught, caught, -caught - tf.reduce_sum(penalty, axis=0)])


SCENARIOS: dict[str, type[Scenario]] = {
    "simple_spread": Navigation,
    "simple_speaker_listener": Communication,
    "simple_push": KeepAway,
    "simple_tag": PredatorPrey,
}


def make_env(env: EnvId) -> Scenario:
    return SCENARIOS[env.name](env)
