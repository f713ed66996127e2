"""Where everything stood in recorded episodes, as far as the recording tells."""

from typing import NamedTuple

import numpy as np

from mairl.data.demos import Demos
from mairl.environments.particles.discs import MOVES, Sight, Stage
from mairl.environments.spec import EnvId

STORED = {"positions", "landmarks", "goal"}


class Scene(NamedTuple):
    """One episode of a particle world."""

    # [states, agents, 2]: the start, then after each step, but for a last one that was not
    # recorded. NaN for an agent whose place is unknown.
    positions: np.ndarray
    landmarks: np.ndarray  # [landmarks, 2]
    goals: tuple[int, ...]
    words: np.ndarray  # [steps, agents]: the word said most strongly, or -1
    rewards: np.ndarray | None  # [steps, agents]
    absolute: bool  # otherwise the origin is the landmarks' centre

    @property
    def steps(self) -> int:
        return len(self.words)

    def relative(self, stage: Stage) -> "Scene":
        """The scene as one would know it from observations of offsets alone."""
        assert stage.sight is not None
        centre = self.landmarks.mean(axis=0)
        blind = np.array([column is None for column in stage.sight.landmarks])[:, None]
        positions = np.where(blind, np.nan, self.positions - centre)
        return self._replace(positions=positions, landmarks=self.landmarks - centre, absolute=False)


def observed(
    stage: Stage, sight: Sight, obs: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Positions, landmarks and goals, from an episode's observations per agent."""
    count, states = len(stage.landmarks), len(obs[0])
    unknown = np.full((states, count, 2), np.nan)
    offsets = [
        unknown if start is None else seen[:, start : start + 2 * count].reshape(unknown.shape)
        for seen, start in zip(obs, sight.landmarks, strict=True)
    ]
    if (start := sight.position) is None:
        positions = np.stack([-each.mean(axis=1) for each in offsets], axis=1)
    else:
        positions = np.stack([seen[:, start : start + 2] for seen in obs], axis=1)
    goals = [
        np.abs(offsets[agent][0] - obs[agent][0, start : start + 2]).sum(axis=1).argmin()
        if sight.goal_as_offset
        else obs[agent][0, start : start + count].argmax()
        for agent, start in sight.goals
    ]
    seer = stage.movable[0]
    return positions, positions[0, seer] + offsets[seer][0], tuple(map(int, goals))


def words_of(env: EnvId, actions: np.ndarray | None, steps: int) -> np.ndarray:
    assert env.stage is not None
    words = np.full([steps, len(env.spec.agents)], -1)
    for agent, disc in enumerate(env.stage.agents):
        if disc.words and actions is not None:
            own = actions[:, env.spec.action_columns[agent]]
            if env.spec.actions[agent].choices:
                words[:, agent] = own[:, 0] // (MOVES if disc.moves else 1)
            else:
                words[:, agent] = own[:, -disc.words :].argmax(axis=1)
    return words


def has_scenes(demos: Demos) -> bool:
    stage = demos.env.stage
    return stage is not None and (demos.scene.keys() == STORED or stage.sight is not None)


def has_positions(demos: Demos) -> bool:
    """Whether a recording tells where the origin is."""
    sight = demos.env.stage.sight if demos.env.stage else None
    return demos.scene.keys() == STORED or (sight is not None and sight.position is not None)


def scenes_of(demos: Demos) -> list[Scene]:
    stage, stored, scenes = demos.env.stage, demos.scene, []
    assert stage is not None
    absolute, words = has_positions(demos), words_of(demos.env, demos.actions, demos.steps)
    for episode, (last, length) in enumerate(zip(demos.last_rows, demos.lengths, strict=True)):
        rows = slice(last + 1 - length, last + 1)
        if stored.keys() == STORED or stage.sight is None:
            positions = stored["positions"][rows.start + episode : rows.stop + episode + 1]
            goals = tuple(int(goal) for goal in np.ravel(stored["goal"][episode]) if goal >= 0)
            landmarks = stored["landmarks"][episode]
        else:
            obs = [each[rows] for each in demos.obs]
            if demos.final_obs:
                finals = zip(obs, demos.final_obs, strict=True)
                obs = [np.concatenate([seen, final[episode, None]]) for seen, final in finals]
            positions, landmarks, goals = observed(stage, stage.sight, obs)
        rewards = None if demos.rewards is None else demos.rewards[rows]
        scenes.append(Scene(positions, landmarks, goals, words[rows], rewards, absolute))
    return scenes
