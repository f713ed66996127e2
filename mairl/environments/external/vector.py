"""Copies of an external env in this process, speaking in arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.external.protocols import Host, Outcome, adapted
from mairl.environments.spaces import leaves
from mairl.environments.spec import Spec
from mairl.errors import MairlError


class Seen(NamedTuple):
    obs: list[np.ndarray]  # per agent; zeros for one that is absent
    alive: list[bool]  # who acts next
    reward: list[float]
    truncated: bool


def numbers_of(obs: Any) -> np.ndarray:
    if isinstance(obs, np.ndarray) or not isinstance(obs, Mapping):
        return np.array(obs, np.float32).ravel()
    # The mask of a MultiDiscrete action is a tuple of arrays.
    parts = [part for leaf in leaves(obs) for part in (leaf if isinstance(leaf, tuple) else [leaf])]
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)


class Copy:
    def __init__(self, host: Host, spec: Spec) -> None:
        self.host, self.spec, self.agents = host, spec, host.agents
        self.active: list[Any] = []
        self.action_spaces = [host.spaces(agent)[1] for agent in self.agents]
        self.absent = [np.zeros(size, np.float32) for size in spec.obs_sizes]

    def observed(self, index: int, obs: Any) -> np.ndarray:
        agent, space, numbers = self.agents[index], self.spec.observations[index], numbers_of(obs)
        if len(numbers) != space.columns:
            unmasked = space.columns - self.spec.actions[index].size
            if agent in self.active or len(numbers) != unmasked:
                raise MairlError(
                    f"{agent} observed {len(numbers)} numbers, where its space and any action "
                    f"mask have {space.columns}"
                )
            numbers = np.resize(numbers, space.columns)  # it needs no mask once it has finished
        return space.encode(numbers[None])[0] if space.categories else numbers

    def seen(self, outcome: Outcome) -> Seen:
        self.active, obs, alive, reward = outcome.active, [], [], []
        for index, agent in enumerate(self.agents):
            alive.append(agent in self.active)
            is_there = alive[-1] or agent in outcome.obs
            obs.append(self.observed(index, outcome.obs[agent]) if is_there else self.absent[index])
            paid = outcome.rewards.get(agent, 0.0)
            reward.append(paid if isinstance(paid, float) else float(np.asarray(paid).item()))
        return Seen(obs, alive, reward, bool(outcome.truncated))

    def reset(self, seed: int) -> Seen:
        seen = self.seen(self.host.reset(seed))
        if not self.active:
            raise MairlError("no agent is there after a reset")
        return seen

    def native(self, index: int, columns: Sequence[float] | np.ndarray) -> Any:
        action, space = self.spec.actions[index], self.action_spaces[index]
        if action.choices:
            return np.reshape(columns, action.shape) if action.shape else int(columns[0])
        # Rounding must not leave the space.
        return np.array(columns, space.dtype).reshape(action.shape).clip(space.low, space.high)

    def step(self, columns: Sequence[Sequence[float] | np.ndarray]) -> Seen:
        pairs = enumerate(self.agents)
        actions = {a: self.native(i, columns[i]) for i, a in pairs if a in self.active}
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

    def step(self, actions: Mapping[int, Sequence[Any]]) -> dict[int, Seen]:
        return {number: self.built[number].step(each) for number, each in actions.items()}

    def render(self, numbers: Mapping[int, None]) -> dict[int, Any]:
        return {number: self.built[number].host.render() for number in numbers}

    def close(self) -> None:
        while self.built:
            self.built.popitem()[1].host.close()
