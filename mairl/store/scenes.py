"""Where everything stood in recorded episodes, as far as the recording tells."""

from typing import NamedTuple

import numpy as np

from mairl.stages import STAGES, Stage
from mairl.store.demos import Demos


class Scene(NamedTuple):
    """One episode of a particle world."""

    # [states, agents, 2]: the start, then after each step, but for a last one that was not
    # recorded. NaN for an agent whose place is unknown.
    positions: np.ndarray
    landmarks: np.ndarray  # [landmarks, 2]
    goal: int | None
    actions: np.ndarray  # [steps, agents]
    rewards: np.ndarray | None  # [steps, agents]
    absolute: bool  # otherwise the origin is the landmarks' centre

    def relative(self, stage: Stage) -> "Scene":
        """The scene as one would know it from observations of offsets alone."""
        centre = self.landmarks.mean(axis=0)
        blind = np.array([column is None for column in stage.landmark_columns])[:, None]
        positions = np.where(blind, np.nan, self.positions - centre)
        return self._replace(positions=positions, landmarks=self.landmarks - centre, absolute=False)


def observed(stage: Stage, obs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Positions and landmarks, from an episode's observations per agent."""
    count, states = len(stage.landmarks), len(obs[0])
    unknown = np.full((states, count, 2), np.nan)
    offsets = [
        unknown if start is None else seen[:, start : start + 2 * count].reshape(unknown.shape)
        for seen, start in zip(obs, stage.landmark_columns, strict=True)
    ]
    if (start := stage.position_column) is None:
        positions = np.stack([-each.mean(axis=1) for each in offsets], axis=1)
    else:
        positions = np.stack([seen[:, start : start + 2] for seen in obs], axis=1)
    seer = stage.movable[0]
    return positions, positions[0, seer] + offsets[seer][0]


def has_positions(demos: Demos) -> bool:
    """Whether a recording tells where the origin is."""
    assert demos.env is not None
    return "positions" in demos.scene or STAGES[demos.env.name].position_column is not None


def scenes_of(demos: Demos) -> list[Scene]:
    assert demos.env is not None
    stage, stored, scenes = STAGES[demos.env.name], demos.scene, []
    absolute = has_positions(demos)
    for episode, (last, length) in enumerate(zip(demos.last_rows, demos.lengths, strict=True)):
        rows = slice(last + 1 - length, last + 1)
        obs = [each[rows] for each in demos.obs]
        if demos.final_obs:
            finals = zip(obs, demos.final_obs, strict=True)
            obs = [np.concatenate([seen, final[episode, None]]) for seen, final in finals]
        positions, landmarks = observed(stage, obs)
        if "positions" in stored:
            known = stored["positions"][rows.start + episode : rows.stop + episode + 1]
            origin = (known[0] - positions[0])[stage.movable[0]]
            positions, landmarks = known, landmarks + origin
        goal = None
        if stage.goal_columns is not None:
            agent, start = stage.goal_columns
            goal = int(obs[agent][0, start : start + len(stage.landmarks)].argmax())
        rewards = None if demos.rewards is None else demos.rewards[rows]
        scenes.append(Scene(positions, landmarks, goal, demos.actions[rows], rewards, absolute))
    return scenes
