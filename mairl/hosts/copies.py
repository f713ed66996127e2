"""Copies of a hosted env in this process, speaking in arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mairl.errors import MairlError
from mairl.hosts.protocols import Host, Outcome, adapted
from mairl.spaces import leaves
from mairl.spec import Spec


class Seen(NamedTuple):
    obs: list[np.ndarray]  # per agent; zeros for one that is absent
    alive: np.ndarray  # who acts next
    reward: np.ndarray
    truncated: bool


def numbers_of(obs: Any) -> np.ndarray:
    if not isinstance(obs, Mapping):
        return np.array(obs, np.float32).reshape(-1)
    # The mask of a MultiDiscrete action is a tuple of arrays.
    parts = [part for leaf in leaves(obs) for part in (leaf if isinstance(leaf, tuple) else [leaf])]
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)


class Copy:
    def __init__(self, host: Host, spec: Spec) -> None:
        self.host, self.spec, self.agents = host, spec, host.agents
        self.active: list[Any] = []
        self.action_spaces = [host.spaces(agent)[1] for agent in self.agents]
        self.absent = [np.zeros(size, np.float32) for size in spec.obs_sizes]

    def seen(self, outcome: Outcome) -> Seen:
        self.active, obs = outcome.active, list(self.absent)
        for index, (agent, space) in enumerate(
            zip(self.agents, self.spec.observations, strict=True)
        ):
            if agent not in outcome.obs and agent not in self.active:
                continue
            numbers = numbers_of(outcome.obs[agent])
            if (
                len(numbers) == space.columns - self.spec.actions[index].size
                and agent not in self.active
            ):
                numbers = np.resize(numbers, space.columns)  # it needs no mask once it has finished
            if len(numbers) != space.columns:
                raise MairlError(
                    f"{agent} observed {len(numbers)} numbers, where its space and any action "
                    f"mask have {space.columns}"
                )
            obs[index] = space.encode(numbers[None])[0] if space.categories else numbers
        alive = np.array([agent in self.active for agent in self.agents])
        reward = np.hstack(
            [outcome.rewards.get(agent, 0) for agent in self.agents], dtype=np.float32
        )
        return Seen(obs, alive, reward.reshape(len(alive)), bool(outcome.truncated))

    def reset(self, seed: int) -> Seen:
        seen = self.seen(self.host.reset(seed))
        if not self.active:
            raise MairlError("no agent is there after a reset")
        return seen

    def step(self, columns: Sequence[np.ndarray]) -> Seen:
        actions = {}
        for index, agent in enumerate(self.agents):
            if agent in self.active:
                action, space = self.spec.actions[index], self.action_spaces[index]
                value = action.native(columns[index])
                if not action.choices:  # rounding must not leave the space
                    value = value.astype(space.dtype).clip(space.low, space.high)
                actions[agent] = int(value) if action.choices and not action.shape else value
        return self.seen(self.host.step(actions))


class Copies:
    """Each is built when it is first reset. Requests and answers are by the copy's number."""

    def __init__(self, build: Callable[[], Any], name: str, spec: Spec) -> None:
        self.build, self.name, self.spec = build, name, spec
        self.built: dict[int, Copy] = {}

    def reset(self, seeds: Mapping[int, int]) -> dict[int, Seen]:
        for number in sorted(seeds.keys() - self.built.keys()):
            self.built[number] = Copy(adapted(self.build(), self.name), self.spec)
        return {number: self.built[number].reset(seed) for number, seed in seeds.items()}

    def step(self, actions: Mapping[int, Sequence[np.ndarray]]) -> dict[int, Seen]:
        return {number: self.built[number].step(each) for number, each in actions.items()}

    def render(self, numbers: Mapping[int, None]) -> dict[int, Any]:
        return {number: self.built[number].host.render() for number in numbers}

    def close(self) -> None:
        while self.built:
            self.built.popitem()[1].host.close()
