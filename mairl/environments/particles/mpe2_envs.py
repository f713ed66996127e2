"""Observations and rewards of PettingZoo's nine classic particle envs."""

from collections.abc import Sequence

from mairl.environments.particles import paper_envs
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

Blocks = Sequence[tf.Tensor]


class Simple(ParticleEnv):
    def observations(self, state: Particles) -> Blocks:
        return [features(state.vel, offsets(state.pos, state.landmarks))]

    def reward(self, state: Particles) -> tf.Tensor:
        return -tf.reduce_sum(tf.square(state.pos - state.landmarks), axis=1)


class SimpleAdversary(ParticleEnv):
    def observations(self, state: Particles) -> Blocks:
        parts = offsets(state.pos, state.landmarks), offsets_to_others(state.pos)
        to_goal = goal_position(state) - state.pos[1:]
        adversary = features(*(part[:1] for part in parts))
        return adversary, features(to_goal, *(part[1:] for part in parts))

    def reward(self, state: Particles) -> tf.Tensor:
        gaps = length(goal_position(state) - state.pos)
        good = gaps[0] - tf.reduce_min(gaps[1:], axis=0)
        return tf.concat([-gaps[:1], for_agents(gaps.shape[0] - 1, good)], axis=0)


class SimpleCrypto(ParticleEnv):
    def secrets(self, state: Particles) -> Blocks:
        """Return the message and the key, each [1, words, copies]."""
        return [tf.pad(each, [(0, 2), (0, 0)])[None] for each in tf.split(state.goal, 2)]

    def observations(self, state: Particles) -> Blocks:
        (message, key), heard = self.secrets(state), state.word[None, 8:]
        return features(heard), features(key, heard), features(message, key)

    def reward(self, state: Particles) -> tf.Tensor:
        guesses = tf.reshape(state.word[:8], [2, 4, -1])
        errors = tf.reduce_sum(tf.square(guesses - self.secrets(state)[0]), axis=1)
        eve, bob = tf.unstack(tf.where(tf.reduce_any(guesses != 0, axis=1), errors, 0.0))
        return tf.stack([-eve, eve - bob, eve - bob])


class SimplePush(paper_envs.KeepAway):
    def observations(self, state: Particles) -> tuple[tf.Tensor, ...]:
        adversary, agent = super().observations(state)
        return tf.concat([adversary[..., :2], adversary[..., 4:]], axis=-1), agent  # no goal


class SimpleReference(ParticleEnv):
    def observations(self, state: Particles) -> Blocks:
        colours = 0.25 + 0.5 * tf.reshape(state.goal, [2, 3, -1])
        heard = tf.reshape(state.word, [2, 10, -1])[::-1]
        return [features(state.vel, offsets(state.pos, state.landmarks), colours, heard)]

    def reward(self, state: Particles) -> tf.Tensor:
        """Return rewards for the other agent's nearness to the goal that each one sees."""
        own = -length(
            tf.stack([goal_position(state, 0), goal_position(state, 1)]) - state.pos[::-1]
        )
        local = self.args["local_ratio"]
        return local * own + (1 - local) * tf.reduce_mean(own, axis=0)


class SimpleSpeakerListener(paper_envs.Communication):
    def reward(self, state: Particles) -> tf.Tensor:
        return for_agents(2, -tf.square(self.gap(state)))


class SimpleSpread(paper_envs.Navigation):
    def observations(self, state: Particles) -> tuple[tf.Tensor, ...]:
        to_others, to_landmarks = offsets_to_others(state.pos), offsets(state.pos, state.landmarks)
        return (features(state.vel, state.pos, to_landmarks, to_others, tf.zeros_like(to_others)),)

    def reward(self, state: Particles) -> tf.Tensor:
        disc, local = self.particles.agents[0], self.args["local_ratio"]
        collisions = tf.reduce_sum(find_contacts(state.pos, state.pos, disc, disc), axis=1) - 1
        return -local * collisions - (1 - local) * tf.reduce_sum(self.gaps(state), axis=0)


class SimpleWorldComm(paper_envs.PredatorPrey):
    def observations(self, state: Particles) -> Blocks:
        pos, hunters, count = state.pos, self.hunters, len(self.particles.agents)
        forests = state.landmarks[self.args["num_obstacles"] + self.args["num_food"] :]
        reach = tf.constant(
            [[[d.radius + self.particles.landmarks[-1].radius]] for d in self.particles.agents]
        )
        inside = length(offsets(pos, forests)) < reach
        in_the_open = ~tf.reduce_any(inside, axis=1)
        # Agents see each other in one forest, or both in the open. The leader sees all.
        sees = tf.reduce_any(inside[:, None] & inside, axis=2)
        sees |= in_the_open[:, None] & in_the_open
        sees = tf.cast(sees | (tf.range(count) == 0)[:, None, None], tf.float32)[:, :, None]
        to_others = without_self(sees * offsets(pos, pos))
        parts = state.vel, pos, offsets(pos, state.landmarks), to_others
        prey_vel, flags = (sees * state.vel)[:, hunters:], tf.where(inside, 1.0, -1.0)
        hunting = features(
            *(part[:hunters] for part in (*parts, prey_vel, flags)), for_agents(hunters, state.word)
        )
        hunted = features(*(p[hunters:] for p in (*parts, flags)), without_self(prey_vel[hunters:]))
        return hunting[:1], hunting[1:], hunted

    def reward(self, state: Particles) -> tf.Tensor:
        hunters = state.pos[: self.hunters]
        prey = state.pos[self.hunters :]
        first = self.args["num_obstacles"]
        food = state.landmarks[first : first + self.args["num_food"]]
        caught = 5 * tf.reduce_sum(self.catches(state), axis=0)
        eaten = find_contacts(
            prey, food, self.particles.agents[-1], self.particles.landmarks[first]
        )
        hunger = 0.05 * tf.reduce_min(length(offsets(prey, food)), axis=1)
        lag = 0.1 * tf.reduce_min(length(offsets(hunters, prey)), axis=1)
        outside = 2 * paper_envs.boundary_penalty(prey)
        hunted = 2 * tf.reduce_sum(eaten, axis=1) - caught - outside - hunger
        return tf.concat([tf.reduce_sum(caught, axis=0) - lag, hunted], axis=0)
