"""Copies of an external env, in this process or in workers, with arrays in and out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, partialmethod
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.external.protocols import StepResult, Wrapper, wrap
from mairl.environments.spaces import as_dtype
from mairl.environments.spec import Spec
from mairl.errors import MairlError
from mairl.utils.processes import Worker, pickle_factory

CLOSING_SECONDS = 5


class StepArrays(NamedTuple):
    obs: list[np.ndarray]  # per agent; zeros for one that is absent
    alive: list[bool]  # who acts next
    reward: list[float]
    truncated: bool


class Stacked(NamedTuple):
    """The `StepArrays` of several copies."""

    numbers: list[int]
    obs: list[np.ndarray]  # per agent, [copies, size]
    alive: np.ndarray  # [copies, agents], as is the reward
    reward: np.ndarray
    truncated: np.ndarray


def stack_copies(answers: Mapping[int, StepArrays]) -> list[Stacked]:
    if not answers:
        return []
    obs, *rest = zip(*answers.values(), strict=True)
    by_agent = list(map(np.array, zip(*obs, strict=True)))
    return [Stacked(list(answers), by_agent, *map(np.array, rest))]


class EnvCopy:
    def __init__(self, wrapper: Wrapper, spec: Spec) -> None:
        self.wrapper, self.spec, self.agents = wrapper, spec, wrapper.agents
        self.active: list[Any] = []
        self.waiting: list[Any] = []  # those of `active` whose masks are empty
        self.shows_turns = False  # whether one that waited has gone on to act
        self.absent = list(map(np.zeros, spec.obs_sizes, spec.obs_dtypes))
        self.is_plain = [not (each.categories or each.entities) for each in spec.observations]
        self.is_index = [not (each.shape or each.low) for each in spec.actions]
        self.masks = {i: each.size for i, each in enumerate(spec.actions) if each.masked}

    def encode_obs(self, index: int, obs: Any) -> np.ndarray:
        like, is_plain = self.absent[index], self.is_plain[index] and type(obs) is np.ndarray
        if is_plain and obs.dtype == like.dtype and obs.size == like.size:
            return obs.flatten()
        agent, space = self.agents[index], self.spec.observations[index]
        numbers = space.flatten(obs)
        if len(numbers) != space.columns:
            unmasked = space.columns - self.spec.actions[index].size
            if agent in self.active or len(numbers) != unmasked:
                raise MairlError(
                    f"{agent} observed {len(numbers)} numbers, where its space and any action "
                    f"mask have {space.columns}"
                )
            numbers = np.resize(numbers, space.columns)  # it needs no mask once it has finished
        numbers = space.encode(numbers[None])[0] if space.categories else numbers
        try:
            return as_dtype(numbers, self.spec.obs_dtypes[index])
        except ValueError as error:
            raise MairlError(f"{agent}'s observation is not in its space: {error}") from None

    def check_names(self, rewards: Mapping[Any, Any]) -> None:
        """Refuse rewards under names that are not its agents'. An agent with none gets 0."""
        if strange := [name for name in rewards if name not in self.agents]:
            raise MairlError(
                f"step gave a reward to {strange[0]!r}, and its agents are {self.agents}. Key the "
                "rewards by those names"
            )

    def as_arrays(self, result: StepResult) -> StepArrays:
        if any(agent not in result.rewards for agent in self.active):
            self.check_names(result.rewards)
        self.active, obs, alive, reward = result.active, [], [], []
        for index, agent in enumerate(self.agents):
            alive.append(agent in self.active)
            is_present = alive[-1] or agent in result.obs
            obs.append(
                self.encode_obs(index, result.obs[agent]) if is_present else self.absent[index]
            )
            given = result.rewards.get(agent, 0.0)
            reward.append(given if isinstance(given, float) else float(np.asarray(given).item()))
        if self.masks:
            self.find_waiting(obs, alive)
        return StepArrays(obs, alive, reward, bool(result.truncated))

    def find_waiting(self, obs: list[np.ndarray], alive: list[bool]) -> None:
        """Take those with an empty mask out of `alive`, unless nobody would be left to act."""
        empty = [i for i, size in self.masks.items() if alive[i] and not obs[i][-size:].any()]
        empty *= len(empty) < sum(alive)
        for index in empty:
            obs[index], alive[index] = self.absent[index], False
        self.shows_turns |= any(alive[self.agents.index(agent)] for agent in self.waiting)
        self.waiting = [self.agents[index] for index in empty]

    def reset(self, seed: int) -> StepArrays:
        self.waiting = []
        arrays = self.as_arrays(self.wrapper.reset(seed))
        if not self.active:
            raise MairlError("no agent is present after a reset")
        return arrays

    def native(self, index: int, columns: Sequence[float] | np.ndarray) -> Any:
        if self.is_index[index]:
            return int(columns[0])
        return self.spec.actions[index].native(np.array(columns))

    def step(self, columns: Sequence[Sequence[float] | np.ndarray]) -> StepArrays:
        pairs = enumerate(self.agents)
        actions = {a: self.native(i, columns[i]) for i, a in pairs if a in self.active}
        return self.as_arrays(self.wrapper.step(actions))


class LocalCopies:
    """Copies in this process, each built at its first reset. Arguments are keyed by copy."""

    def __init__(self, build: Callable[[], Any], name: str, spec: Spec) -> None:
        self.build, self.name, self.spec = build, name, spec
        self.built: dict[int, EnvCopy] = {}

    def reset(self, seeds: Mapping[int, Any]) -> list[Stacked]:
        for number in sorted(seeds.keys() - self.built.keys()):
            self.built[number] = EnvCopy(wrap(self.build(), self.name), self.spec)
        return stack_copies(
            {number: self.built[number].reset(seed) for number, seed in seeds.items()}
        )

    def step(self, actions: Mapping[int, Sequence[Any]]) -> list[Stacked]:
        return stack_copies(
            {number: self.built[number].step(each) for number, each in actions.items()}
        )

    def render(self, numbers: Mapping[int, None]) -> list[Any]:
        return [self.built[number].wrapper.render() for number in numbers]

    def interrupt(self) -> None:
        """Do nothing, since a step in this process cannot be cut short."""

    def close(self) -> None:
        while self.built:
            self.built.popitem()[1].wrapper.close()


class WorkerCopies:
    """`LocalCopies` in worker processes. Copy k lives in worker k modulo their count."""

    def __init__(self, build: Callable[[], Any], name: str, spec: Spec, count: int) -> None:
        self.pickled = pickle_factory(partial(LocalCopies, build, name, spec), name)
        self.count, self.workers = count, list[Worker]()

    def ask(self, method: str, request: Mapping[int, Any]) -> list[Any]:
        self.workers = self.workers or [Worker(self.pickled) for _ in range(self.count)]
        shares: dict[Worker, dict[int, Any]] = {}
        for number, value in request.items():
            shares.setdefault(self.workers[number % self.count], {})[number] = value
        for worker, share in shares.items():
            worker.request(method, share)
        return [answer for worker in shares for answer in worker.result()]

    reset = partialmethod(ask, "reset")
    step = partialmethod(ask, "step")
    render = partialmethod(ask, "render")

    def interrupt(self) -> None:
        """End a call that another thread waits for."""
        for worker in self.workers:
            worker.process.kill()

    def close(self) -> None:
        for worker in self.workers:
            worker.ask_to_exit()
        while self.workers:
            self.workers.pop().close(CLOSING_SECONDS)
