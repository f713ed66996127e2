"""Building PettingZoo, Gymnasium and old list-style envs, and giving them one interface."""

import inspect
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.external.gl import follow_the_body
from mairl.environments.spaces import MASK
from mairl.errors import MairlError


def make_registered(gymnasium_id: str, /, **keywords: Any) -> Any:
    import gymnasium

    try:
        # Its checker warns of a team's list of rewards.
        env = gymnasium.make(gymnasium_id, **{"disable_env_checker": True} | keywords)
    except gymnasium.error.Error as error:
        raise MairlError(f"cannot make gym/{gymnasium_id}: {error}") from None
    if hasattr(env.unwrapped, "mujoco_renderer") and not any("camera" in key for key in keywords):
        follow_the_body(env.unwrapped)
    if gymnasium_id == "Ant-v5" and keywords.get("render_mode") and "xml_file" not in keywords:
        draw_ant_quickly(env.unwrapped)
    return env


def draw_ant_quickly(ant: Any) -> None:
    model = ant.model
    # Without a GPU, shadows, reflections and fine meshes make a frame ten times as slow.
    model.light_castshadow[:], model.mat_reflectance[:] = 0, 0
    model.vis.quality.numslices, model.vis.quality.numstacks, model.vis.quality.numquads = 12, 6, 1
    # The floor is endless, but is drawn for only 40 m, which a walker passes.
    model.geom("floor").size[:2] = 0
    model.material("MatPlane").texrepeat[:] = 1  # now counted per metre


def build(factory: Callable[..., Any], offered: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the env, and the offered keywords that the factory accepted."""
    try:
        parameters = dict(inspect.signature(factory).parameters)
    except ValueError:  # a factory written in C has no signature, so try every keyword
        parameters = {"": inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    taken = {name: value for name, value in offered.items() if takes_any or name in parameters}
    try:
        return factory(**taken), taken
    except TypeError as error:  # as from gymnasium.make, which passes its keywords on
        refused = [name for name in taken if f"keyword argument '{name}'" in str(error)]
        if not refused:
            raise
    return build(factory, {name: value for name, value in taken.items() if name not in refused})


@dataclass(frozen=True)
class Builder:
    """A factory with its arguments. Envs with equal builders share their compiled graphs."""

    factory: Callable[..., Any] = field(hash=False)
    args: Mapping[str, Any] = field(hash=False)
    offered: Mapping[str, Any] = field(hash=False)

    def __call__(self, **more: Any) -> Any:
        return build(partial(self.factory, **self.args), {**self.offered, **more})[0]


class StepResult(NamedTuple):
    """Keyed by agent. `obs` covers the active agents and those that have just finished."""

    obs: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    active: list[Any]  # who acts next
    truncated: bool  # whether any agent has just run out of time


def has_mask_key(value: Any) -> bool:
    return isinstance(value, Mapping) and MASK in value


def with_mask(obs: Any, info: Any) -> Any:
    """Return the observation, with any action mask of `info` moved into it."""
    if has_mask_key(info) and not has_mask_key(obs):
        return {"observation": obs, MASK: info[MASK]}
    return obs


class Wrapper(ABC):
    reports_truncation, turn_based = True, False

    def __init__(self, env: Any, spaces: Mapping[Any, tuple[Any, Any]]) -> None:
        """`spaces` has each agent's observation space and action space."""
        self.env, self.spaces, self.agents = env, spaces, list(spaces)

    @abstractmethod
    def reset(self, seed: int) -> StepResult: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> StepResult: ...

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


class ParallelWrapper(Wrapper):
    """PettingZoo's parallel API. A `Recorder` calls the env, then `read_reset` or `read_step`."""

    def reset(self, seed: int) -> StepResult:
        return self.read_reset(*self.env.reset(seed=seed))

    def step(self, actions: dict[Any, Any]) -> StepResult:
        return self.read_step(*self.env.step(self.joint(actions)))

    def joint(self, actions: dict[Any, Any]) -> Any:
        """Return the actions as the env takes them."""
        return actions

    def by_agent(self, joint: Any) -> Mapping[Any, Any]:
        return joint

    def read_reset(self, obs: Any, infos: Any) -> StepResult:
        obs = {agent: with_mask(each, infos.get(agent)) for agent, each in obs.items()}
        return StepResult(obs, {}, list(self.env.agents), False)

    def read_step(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> StepResult:
        obs = {agent: with_mask(each, infos.get(agent)) for agent, each in obs.items()}
        active = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        cut = any(flag and not terminated.get(agent) for agent, flag in truncated.items())
        return StepResult(obs, rewards, active, cut)


class GymnasiumWrapper(ParallelWrapper):
    def joint(self, actions: dict[Any, Any]) -> Any:
        return actions["agent_0"]

    def by_agent(self, joint: Any) -> Mapping[Any, Any]:
        return {"agent_0": joint}

    def read_reset(self, obs: Any, infos: Any) -> StepResult:
        return StepResult({"agent_0": with_mask(obs, infos)}, {}, self.agents, False)

    def read_step(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> StepResult:
        active = [] if terminated or truncated else self.agents
        obs = {"agent_0": with_mask(obs, infos)}
        return StepResult(obs, {"agent_0": rewards}, active, truncated and not terminated)


class TeamWrapper(ParallelWrapper):
    """A team in one Gymnasium env, with a Tuple of spaces, as EPyMARL takes it."""

    def joint(self, actions: dict[Any, Any]) -> Any:
        return tuple(actions[agent] for agent in self.agents)

    def by_agent(self, joint: Any) -> Mapping[Any, Any]:
        return dict(zip(self.agents, joint, strict=True))

    def read_reset(self, obs: Any, infos: Any) -> StepResult:
        return StepResult(self.by_agent(obs), {}, self.agents, False)

    def read_step(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> StepResult:
        rewards = self.by_agent(np.broadcast_to(np.ravel(rewards), len(self.agents)))
        ended, cut = bool(np.all(terminated)), bool(np.all(truncated))
        return StepResult(
            self.by_agent(obs), rewards, [] if ended or cut else self.agents, cut and not ended
        )


class AecWrapper(Wrapper):
    """PettingZoo's AEC API. A step is one move, or one of each agent if they act as if at once."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, spaces_by_agent(env))
        self.turn_based = not getattr(env, "metadata", {}).get("is_parallelizable")

    def reset(self, seed: int) -> StepResult:
        self.env.reset(seed=seed)
        return self.read()

    def step(self, actions: dict[Any, Any]) -> StepResult:
        self.env.step(actions[self.env.agent_selection])
        result = self.read()
        while self.env.agents and self.has_finished(self.env.agent_selection):
            self.env.step(None)
            result = self.read(result, is_paid=False)
        return result

    def has_finished(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def read(self, earlier: StepResult | None = None, is_paid: bool = True) -> StepResult:
        """Return the result of the env's last call, added to the `earlier` ones of its step."""
        env = self.env
        obs, rewards, _, cut = earlier or StepResult({}, {}, [], False)
        seen = [each for each in env.agents if each == env.agent_selection or not self.turn_based]
        active = [agent for agent in seen if not self.has_finished(agent)]
        # An episode's final observation is that of the agent whose turn it would have been.
        if not (self.turn_based and earlier) or active:
            new = {agent: with_mask(env.observe(agent), env.infos.get(agent)) for agent in seen}
            obs = new if self.turn_based else {**obs, **new}
        if is_paid:
            rewards = {**rewards, **{a: rewards.get(a, 0.0) + r for a, r in env.rewards.items()}}
        cut |= any(env.truncations[each] and not env.terminations[each] for each in env.agents)
        return StepResult(obs, rewards, active, cut)


class ListWrapper(Wrapper):
    """reset() gives a list, and step() four: observations, rewards, dones and infos."""

    reports_truncation = False

    def reset(self, seed: int) -> StepResult:
        # Such old envs mostly draw from the global generators.
        np.random.seed(seed)
        random.seed(seed)
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        takes_seed = "seed" in inspect.signature(self.env.reset).parameters
        obs = self.env.reset(seed=seed) if takes_seed else self.env.reset()
        self.last: dict[Any, Any] = {}
        return StepResult(dict(zip(self.agents, obs, strict=True)), {}, self.agents, False)

    def step(self, actions: dict[Any, Any]) -> StepResult:
        self.last |= actions  # a finished agent keeps its place in the list
        listed = [self.last[agent] for agent in self.agents]
        if not getattr(self.env, "discrete_action_input", True):  # the old particle envs
            pairs = zip(listed, self.env.action_space, strict=True)
            listed = [np.eye(space.n)[a] if hasattr(space, "n") else a for a, space in pairs]
        obs, rewards, dones, info = self.env.step(listed)
        rewards, dones = (np.broadcast_to(np.ravel(x), len(listed)) for x in (rewards, dones))
        by_agent = (zip(self.agents, each, strict=True) for each in (obs, rewards, dones))
        obs, rewards, ended = ({a: x for a, x in pairs if a in actions} for pairs in by_agent)
        cut = isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
        return StepResult(obs, rewards, [agent for agent in actions if not ended[agent]], cut)

    def render(self) -> Any:
        frames = self.env.render(mode="rgb_array")
        return frames[0] if isinstance(frames, list) else frames


def spaces_by_agent(env: Any) -> dict[Any, tuple[Any, Any]]:
    return {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents}


def wrap(env: Any, name: str) -> Wrapper:
    if hasattr(env, "agent_iter"):
        if (wrapper := AecWrapper(env)).turn_based:
            return wrapper
        from pettingzoo.utils.conversions import aec_to_parallel

        env = aec_to_parallel(env)
    if hasattr(env, "possible_agents"):
        return ParallelWrapper(env, spaces_by_agent(env))
    if hasattr(env, "num_envs") and hasattr(env, "single_action_space"):
        raise MairlError(f"{name} is a vector env. Build a single one: mairl makes the copies.")
    if not all(
        hasattr(env, each) for each in ("reset", "step", "action_space", "observation_space")
    ):
        raise MairlError(
            f"{name} built a {type(env).__name__}. It must build a PettingZoo env with "
            "possible_agents, a Gymnasium env, a list-style gym env or a mairl.Scenario."
        )
    modern = any(base.__module__.startswith("gymnasium") for base in type(env).__mro__)
    is_tuple = [
        type(each).__name__ == "Tuple" for each in (env.action_space, env.observation_space)
    ]
    is_team = modern and all(is_tuple) and len(env.action_space) == len(env.observation_space)
    if is_team or (is_tuple[0] and not modern) or isinstance(env.action_space, list | tuple):
        indices = range(len(env.action_space))
        spaces = {f"agent_{i}": (env.observation_space[i], env.action_space[i]) for i in indices}
        return TeamWrapper(env, spaces) if is_team else ListWrapper(env, spaces)
    if not inspect.signature(env.reset).parameters:
        raise MairlError(
            f"{name} has the old gym's protocol for one agent, with no seed in reset. Port it to "
            "Gymnasium, or wrap it in shimmy's GymV21CompatibilityV0."
        )
    return GymnasiumWrapper(env, {"agent_0": (env.observation_space, env.action_space)})
