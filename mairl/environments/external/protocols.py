"""PettingZoo's, Gymnasium's and the old list-style protocol, each as the same few methods."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spaces import MASK
from mairl.errors import MairlError


class Outcome(NamedTuple):
    """By agent. Observations are of those that go on, and of those that have just finished."""

    obs: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    active: list[Any]  # who acts next
    truncated: bool  # whether any agent has just run out of time


def with_mask(obs: Any, info: Any) -> Any:
    """An action mask that comes in `info` joins the observation."""
    if (
        isinstance(info, Mapping)
        and MASK in info
        and not (isinstance(obs, Mapping) and MASK in obs)
    ):
        return {"observation": obs, MASK: info[MASK]}
    return obs


class Host(ABC):
    tells_truncation = True

    def __init__(self, env: Any) -> None:
        self.env = env

    @property
    @abstractmethod
    def agents(self) -> list[Any]: ...

    @abstractmethod
    def spaces(self, agent: Any) -> tuple[Any, Any]:
        """Of its observations and actions."""

    @abstractmethod
    def reset(self, seed: int) -> Outcome: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Outcome: ...

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


class Parallel(Host):
    @property
    def agents(self) -> list[Any]:
        return list(self.env.possible_agents)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def reset(self, seed: int) -> Outcome:
        obs, infos = self.env.reset(seed=seed)
        seen = {agent: with_mask(each, infos.get(agent)) for agent, each in obs.items()}
        return Outcome(seen, {}, list(self.env.agents), False)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        seen = {agent: with_mask(each, infos.get(agent)) for agent, each in obs.items()}
        active = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        cut = any(flag and not terminated.get(agent) for agent, flag in truncated.items())
        return Outcome(seen, rewards, active, cut)


class Single(Host):
    @property
    def agents(self) -> list[Any]:
        return ["agent_0"]

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self.env.observation_space, self.env.action_space

    def reset(self, seed: int) -> Outcome:
        return Outcome({"agent_0": with_mask(*self.env.reset(seed=seed))}, {}, self.agents, False)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(actions["agent_0"])
        active = [] if terminated or truncated else self.agents
        seen = {"agent_0": with_mask(obs, info)}
        return Outcome(seen, {"agent_0": reward}, active, truncated and not terminated)


class Listed(Host):
    """reset() gives a list, and step() four: observations, rewards, dones and infos."""

    tells_truncation = False

    @property
    def agents(self) -> list[Any]:
        return [f"agent_{index}" for index in range(len(self.env.action_space))]

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        index = self.agents.index(agent)
        return self.env.observation_space[index], self.env.action_space[index]

    def reset(self, seed: int) -> Outcome:
        # Envs of this age mostly draw from the global generators.
        np.random.seed(seed)
        random.seed(seed)
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        takes_seed = "seed" in inspect.signature(self.env.reset).parameters
        obs = self.env.reset(seed=seed) if takes_seed else self.env.reset()
        self.last: dict[Any, Any] = {}
        return Outcome(dict(zip(self.agents, obs, strict=True)), {}, self.agents, False)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        self.last |= actions  # one that has finished still has its place in the list
        listed = [self.last[agent] for agent in self.agents]
        if not getattr(self.env, "discrete_action_input", True):  # the old particle envs
            pairs = zip(listed, self.env.action_space, strict=True)
            listed = [np.eye(space.n)[a] if hasattr(space, "n") else a for a, space in pairs]
        obs, rewards, dones, info = self.env.step(listed)
        rewards, dones = (np.broadcast_to(np.ravel(x), len(listed)) for x in (rewards, dones))
        by_agent = (zip(self.agents, each, strict=True) for each in (obs, rewards, dones))
        seen, paid, ended = ({a: x for a, x in pairs if a in actions} for pairs in by_agent)
        cut = isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
        return Outcome(seen, paid, [agent for agent in actions if not ended[agent]], cut)

    def render(self) -> Any:
        frames = self.env.render(mode="rgb_array")
        return frames[0] if isinstance(frames, list) else frames


def adapted(env: Any, name: str) -> Host:
    if hasattr(env, "agent_iter"):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise MairlError(
                f"{name} is a turn-based AEC env, which is not supported: all agents must act at "
                "once. If they do, set is_parallelizable in its metadata."
            )
        from pettingzoo.utils.conversions import aec_to_parallel

        env = aec_to_parallel(env)
    if hasattr(env, "possible_agents"):
        return Parallel(env)
    if hasattr(env, "num_envs") and hasattr(env, "single_action_space"):
        raise MairlError(f"{name} is a vector env. Build a single one: mairl makes the copies.")
    if not all(
        hasattr(env, each) for each in ("reset", "step", "action_space", "observation_space")
    ):
        raise MairlError(
            f"{name} built a {type(env).__name__}. It must build a PettingZoo env with "
            "possible_agents, a Gymnasium env, a list-style gym env or a mairl.Scenario."
        )
    # To Gymnasium, a Tuple is one agent's actions, and to the old gym, a list of agents.
    modern = any(base.__module__.startswith("gymnasium") for base in type(env).__mro__)
    old_tuple = type(env.action_space).__name__ == "Tuple" and not modern
    if old_tuple or isinstance(env.action_space, list | tuple):
        return Listed(env)
    if not inspect.signature(env.reset).parameters:
        raise MairlError(
            f"{name} has the old gym's protocol for one agent, with no seed in reset. Port it to "
            "Gymnasium, or wrap it in shimmy's GymV21CompatibilityV0."
        )
    return Single(env)
