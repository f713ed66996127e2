"""A compiled env as a PettingZoo ParallelEnv."""

import secrets
from collections.abc import Mapping
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from mairl.environments.spaces import Action, Observation, nest_parts
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.env_frames import RenderedStepper
from mairl.evaluation.report.video import FRAMES_PER_SECOND


def space_of(action: Action) -> spaces.Space[Any]:
    if action.choices:
        return (
            spaces.MultiDiscrete([*action.choices])
            if action.shape
            else spaces.Discrete(action.size)
        )
    return spaces.Box(*action.limits.reshape(2, *action.shape))


def observation_space(obs: Observation) -> spaces.Space[Any]:
    def as_space(node: Any) -> Any:
        return (
            spaces.Dict({k: as_space(v) for k, v in node.items()}) if type(node) is dict else node
        )

    if obs.categories:
        return spaces.Discrete(obs.size)
    parts = (
        spaces.Box(-np.inf, np.inf, each.shape) if each.is_box else spaces.MultiBinary(each.columns)
        for each in obs.parts
    )
    return (
        as_space(nest_parts(obs.parts, parts))
        if obs.parts
        else spaces.Box(-np.inf, np.inf, (obs.size,))
    )


class PettingZooEnv(ParallelEnv):  # type: ignore[misc]
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": FRAMES_PER_SECOND}

    def __init__(self, env: EnvId, render_mode: str | None) -> None:
        self.metadata = self.metadata | {"name": env.name}  # type: ignore[misc]
        self.render_mode, self._spec, self._stepper = render_mode, env.spec, RenderedStepper(env, 1)
        self.max_cycles, self.env_id = env.spec.horizon, env
        self.possible_agents, self.agents = list(env.spec.agents), list[str]()
        self.observation_spaces = self._by_agent(map(observation_space, env.spec.observations))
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
        self.agents = self._present()
        return self._observe(self._stepper.obs, self.agents), {agent: {} for agent in self.agents}

    def _present(self) -> list[str]:
        return list(compress(self.possible_agents, self._stepper.present[:, 0].tolist()))

    def _observe(self, obs: list[np.ndarray], agents: list[str]) -> dict[str, Any]:
        own = zip(self.possible_agents, self._spec.observations, obs, strict=True)
        return {
            a: space.native(x[0]) if space.parts else x[0] for a, space, x in own if a in agents
        }

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if not (before := self.agents):
            raise MairlError("no episode is under way. Call reset first.")
        acting = list(compress(self.possible_agents, self._stepper.acting[:, 0].tolist()))
        try:
            joint = np.concatenate(
                [
                    np.asarray(actions[a], float).reshape(space.columns)
                    if a in acting
                    else space.decode(np.zeros(space.size))
                    for a, space in zip(self.possible_agents, self._spec.actions, strict=True)
                ]
            )
            steps = self._stepper.step(joint[None])
        except (KeyError, TypeError, ValueError) as error:
            raise MairlError(
                f"step needs an action of its space for each of {acting}: {error}."
            ) from None
        ended, cut, present = bool(steps.terminated[0]), bool(steps.truncated[0]), self._present()
        self.agents = [] if ended or cut else present
        agents = [agent for agent in self.possible_agents if agent in (*before, *self.agents)]
        rewards = self._by_agent(steps.reward[:, 0].tolist())
        return (
            self._observe(steps.next_obs, agents),
            {agent: rewards[agent] for agent in agents},
            {agent: ended or agent not in present for agent in agents},
            {agent: cut and agent in present for agent in agents},
            {agent: {} for agent in agents},
        )

    def render(self) -> np.ndarray | None:
        return self._stepper.picture() if self.render_mode else None
