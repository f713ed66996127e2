"""A compiled env as a PettingZoo ParallelEnv."""

import secrets
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from mairl.environments.spaces import Action
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.env_frames import RenderedStepper
from mairl.evaluation.report.video import FRAMES_PER_SECOND
from mairl.rollouts.stepper import per_agent


def space_of(action: Action) -> spaces.Space[Any]:
    if action.choices:
        return (
            spaces.MultiDiscrete([*action.choices])
            if action.shape
            else spaces.Discrete(action.size)
        )
    return spaces.Box(*np.array([action.low, action.high], np.float32))


class PettingZooEnv(ParallelEnv):  # type: ignore[misc]
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": FRAMES_PER_SECOND}

    def __init__(self, env: EnvId, render_mode: str | None) -> None:
        self.metadata = self.metadata | {"name": env.name}  # type: ignore[misc]
        self.render_mode, self._spec, self._stepper = render_mode, env.spec, RenderedStepper(env, 1)
        self.max_cycles, self.env_id = env.spec.horizon, env
        self.possible_agents, self.agents = list(env.spec.agents), list[str]()
        self.observation_spaces = self._by_agent(
            spaces.Box(-np.inf, np.inf, (n,)) for n in env.spec.obs_sizes
        )
        self.action_spaces = self._by_agent(map(space_of, env.spec.actions))
        self._seed, self._resets = secrets.randbits(31), 0

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        self._seed, self._resets = (
            (self._seed, self._resets + 1) if seed is None else (int(seed) % 2**31, 0)
        )
        self._stepper.reset([self._seed, self._resets])
        self.agents = list(self.possible_agents)
        obs = self._by_agent(each[0] for each in self._stepper.obs)
        return obs, {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        agents = self.agents
        if not agents:
            raise MairlError("no episode is under way. Call reset first.")
        try:
            pairs = zip(agents, self._spec.actions, strict=True)
            joint = np.hstack([np.reshape(actions[agent], space.columns) for agent, space in pairs])
            steps = self._stepper.step(joint[None].astype(float))
        except (KeyError, TypeError, ValueError) as error:
            raise MairlError(
                f"step needs an action of its space for each of {agents}: {error}."
            ) from None
        ended, cut = bool(steps.terminated[0]), bool(steps.truncated[0])
        self.agents = [] if ended or cut else agents
        return (
            self._by_agent(each[0] for each in per_agent(steps.next_obs)),
            self._by_agent(steps.reward.numpy()[:, 0].tolist()),
            dict.fromkeys(agents, ended),
            dict.fromkeys(agents, cut),
            {agent: {} for agent in agents},
        )

    def render(self) -> np.ndarray | None:
        return self._stepper.picture() if self.render_mode else None
