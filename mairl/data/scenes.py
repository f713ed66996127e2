"""The positions in recorded episodes of a particle env, as far as the recording tells them."""

from typing import NamedTuple

import numpy as np

from mairl.data.demos import Demos
from mairl.environments.particles.discs import MOVES, ObsLayout, ParticleSpec
from mairl.environments.spec import EnvId

STORED = {"positions", "landmarks", "goal"}


class Scene(NamedTuple):
    """One episode of a particle env."""

    # [states, agents, 2]: at the start and after each step (the last only if it was recorded).
    # NaN for an agent whose position is unknown.
    positions: np.ndarray
    landmarks: np.ndarray  # [landmarks, 2]
    goals: tuple[int, ...]
    words: np.ndarray  # [steps, agents]: the message that each agent sent, or -1
    rewards: np.ndarray | None  # [steps, agents]
    absolute: bool  # otherwise the origin is the landmarks' centre

    @property
    def steps(self) -> int:
        return len(self.words)

    def relative(self, particles: ParticleSpec) -> "Scene":
        """Return the scene as observations that hold only relative positions would give it."""
        assert particles.obs_layout is not None
        centre = self.landmarks.mean(axis=0)
        blind = np.array([column is None for column in particles.obs_layout.landmarks])[:, None]
        positions = np.where(blind, np.nan, self.positions - centre)
        return self._replace(positions=positions, landmarks=self.landmarks - centre, absolute=False)


def from_observations(
    particles: ParticleSpec, obs_layout: ObsLayout, obs: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Return the positions, landmarks and goals that an episode's observations show."""
    count, states = len(particles.landmarks), len(obs[0])
    unknown = np.full((states, count, 2), np.nan)
    offsets = [
        unknown if start is None else seen[:, start : start + 2 * count].reshape(unknown.shape)
        for seen, start in zip(obs, obs_layout.landmarks, strict=True)
    ]
    if (start := obs_layout.position) is None:
        positions = np.stack([-each.mean(axis=1) for each in offsets], axis=1)
    else:
        positions = np.stack([seen[:, start : start + 2] for seen in obs], axis=1)
    goals = [
        np.abs(offsets[agent][0] - obs[agent][0, start : start + 2]).sum(axis=1).argmin()
        if obs_layout.goal_as_offset
        else obs[agent][0, start : start + count].argmax()
        for agent, start in obs_layout.goals
    ]
    observer = particles.movable[0]
    return positions, positions[0, observer] + offsets[observer][0], tuple(map(int, goals))


def words_of(env: EnvId, actions: np.ndarray | None, steps: int) -> np.ndarray:
    assert env.particles is not None
    words = np.full([steps, len(env.spec.agents)], -1)
    for agent, disc in enumerate(env.particles.agents):
        if disc.words and actions is not None:
            own = actions[:, env.spec.action_columns[agent]]
            if env.spec.actions[agent].choices:
                words[:, agent] = own[:, 0] // (MOVES if disc.moves else 1)
            else:
                words[:, agent] = own[:, -disc.words :].argmax(axis=1)
    return words


def has_scenes(demos: Demos) -> bool:
    particles = demos.env.particles
    return particles is not None and (demos.scene.keys() == STORED or bool(particles.obs_layout))


def has_positions(demos: Demos) -> bool:
    """Return whether absolute positions are known, and not only those relative to landmarks."""
    layout = demos.env.particles.obs_layout if demos.env.particles else None
    return demos.scene.keys() == STORED or (layout is not None and layout.position is not None)


def scenes_of(demos: Demos) -> list[Scene]:
    particles, stored, scenes = demos.env.particles, demos.scene, []
    assert particles is not None
    absolute, words = has_positions(demos), words_of(demos.env, demos.actions, demos.steps)
    for episode, rows in enumerate(demos.episode_rows):
        if stored.keys() == STORED or particles.obs_layout is None:
            positions = stored["positions"][rows.start + episode : rows.stop + episode + 1]
            goals = tuple(int(goal) for goal in np.ravel(stored["goal"][episode]) if goal >= 0)
            landmarks = stored["landmarks"][episode]
        else:
            obs = [each[rows] for each in demos.obs]
            if demos.final_obs:
                finals = zip(obs, demos.final_obs, strict=True)
                obs = [np.concatenate([seen, final[episode, None]]) for seen, final in finals]
            positions, landmarks, goals = from_observations(particles, particles.obs_layout, obs)
        rewards = None if demos.rewards is None else demos.rewards[rows]
        scenes.append(Scene(positions, landmarks, goals, words[rows], rewards, absolute))
    return scenes
