"""Episodes as users save them, brought into one shape before any env is consulted."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spaces import leaves
from mairl.errors import MairlError
from mairl.storage.archives import finite
from mairl.storage.pickles import NUMERIC_KINDS

Agent = str | int


class Part(NamedTuple):
    """One agent's share of an episode, in whatever shape it was saved."""

    obs: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    start: int = 0  # the step at which it joins
    has_final: bool = False  # whether `obs` is known to end with one after the last step


class Episode(NamedTuple):
    label: str
    parts: Mapping[Agent, Part]
    terminated: bool | None = None


class Keys(NamedTuple):
    """What the file calls the fields, for errors."""

    obs: str
    actions: str
    rewards: str


# What files call each field. Where one has several of the names, the first counts.
NAMES = Keys(
    "ob obs observation observations state states",
    "ac act acts action actions",
    "rew rews reward rewards",
)
FLAGS = {
    "terminated": "terminated terminations terminal terminals",
    "truncated": "truncated truncations timeout timeouts",
    "done": "done dones",
}


class Track(NamedTuple):
    """One agent's rows over all episodes, with zeros where it is absent."""

    obs: np.ndarray  # [steps, numbers]
    actions: np.ndarray | None  # [steps, numbers]
    rewards: np.ndarray | None
    final_obs: np.ndarray | None  # [episodes, numbers]
    alive: np.ndarray


class Recording(NamedTuple):
    source: str
    keys: Keys
    tracks: Mapping[Agent, Track]  # by name, or else by position
    labels: Sequence[str]
    lengths: np.ndarray
    terminated: Sequence[bool | None]  # None where the file does not say
    ordered: bool = False  # whether a simulator gave the agents their order
    marks_episodes: bool = True

    @property
    def agents(self) -> list[Agent]:
        own = list(self.tracks)
        return own if self.ordered else sorted(own, key=lambda agent: natural(str(agent)))

    def place(self, row: int, agent: Agent) -> str:
        episode = int(np.searchsorted(np.cumsum(self.lengths), row, side="right"))
        step = row - int(self.lengths[:episode].sum())
        return f"{self.source}: {self.labels[episode]}, step {step}, agent {agent}"


def as_numbers(value: Any, name: str) -> np.ndarray:
    """An array. Dict observations, one per step or one of arrays, are laid side by side."""
    try:
        if isinstance(value, Mapping):
            value = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves(value)])
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = [np.hstack([np.ravel(leaf) for leaf in leaves(step)]) for step in value]
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise MairlError(f"{name} has steps of unequal sizes.") from None
    if array.dtype.kind not in NUMERIC_KINDS:
        raise MairlError(f"{name} holds something other than numbers.")
    if not array.size:
        raise MairlError(f"{name} is empty. It needs at least one step.")
    return finite(array, name)


def natural(text: str) -> list[Any]:
    """A key by which obs_10 follows obs_2."""
    parts = re.split(r"(\d{1,18})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def has_terminated(terminated: Any, truncated: Any, done: Any) -> bool | None:
    """By the flags of an episode's last step, each of which is None if the file lacks it."""
    if terminated is not None:
        return bool(terminated)
    return None if truncated is None or not (truncated or done) else not truncated


def sides(shape: Sequence[int]) -> tuple[int, ...]:
    """Axes of 1 say nothing: np.squeeze drops them, and batches of one env leave them."""
    return tuple(side for side in shape if side != 1)


def step_shapes(part: Part) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of one observation and one action, judged from a long episode."""
    obs = part.obs.shape
    while len(obs) > 2 and obs[0] == 1:
        obs = obs[1:]
    counted = part.rewards if part.rewards is not None else part.actions
    if len(obs) < 2 and counted is not None and len(np.atleast_1d(counted)) == 1:
        obs = (1, *obs)
    rows, actions = obs[0] if obs else 1, sides(() if part.actions is None else part.actions.shape)
    has_time = rows > 2 or (rows == 2 and actions[:1] == (2,))
    return sides(obs[1:]), actions[has_time:]


def as_rows(array: np.ndarray, step: tuple[int, ...], name: str, model: str) -> np.ndarray:
    if step not in (sides(array.shape), sides(array.shape)[1:]):
        expected = ", ".join(["steps", *map(str, step)])
        raise MairlError(
            f"{name} has shape {list(array.shape)}, but {model} calls for [{expected}]."
        )
    return array.reshape(-1, int(np.prod(step)))


def agent_parts(
    source: str, keys: Keys, episodes: Sequence[Episode], agent: Agent
) -> list[Part | None]:
    """An agent's part in each episode, as rows. `has_final` is then settled."""
    present = [each for each in episodes if agent in each.parts]
    longest = max(present, key=lambda each: each.parts[agent].obs.size)
    shapes, found = (*step_shapes(longest.parts[agent]), ()), dict[int, Part]()
    for episode in present:
        part, where = episode.parts[agent], f"{source}: {episode.label}, agent {agent}"
        rows = [
            None if array is None else as_rows(array, shape, f"{where}: {key!r}", longest.label)
            for array, shape, key in zip(part[:3], shapes, keys, strict=True)
        ]
        assert rows[0] is not None
        counts = {key: len(each) for key, each in zip(keys, rows, strict=True) if each is not None}
        seen = counts.pop(keys.obs)
        steps = next(iter(counts.values()), seen - part.has_final)
        if seen not in (steps, steps + 1) or set(counts.values()) - {steps}:
            listed = ", ".join(f"{key!r} {count}" for key, count in counts.items())
            raise MairlError(
                f"{where}: {keys.obs!r} has {seen} steps, {listed}. They must agree, but for one "
                "final observation."
            )
        found[id(episode)] = Part(rows[0], rows[1], rows[2], part.start, seen > steps)
    return [found.get(id(episode)) for episode in episodes]


def steps_of(part: Part) -> int:
    return len(part.obs) - part.has_final


def track_of(parts: Sequence[Part | None], lengths: np.ndarray, has_finals: bool) -> Track:
    model = next(part for part in parts if part)
    total = int(lengths.sum())
    obs, actions, rewards = (
        None if each is None else np.zeros([total, each.shape[1]], np.float32) for each in model[:3]
    )
    assert obs is not None
    final, alive = np.zeros([len(parts), obs.shape[1]], np.float32), np.zeros(total, bool)
    for episode, (part, first) in enumerate(zip(parts, np.cumsum(lengths) - lengths, strict=True)):
        if part is None:
            continue
        steps = steps_of(part)
        rows = slice(first + part.start, first + part.start + steps)
        alive[rows] = True
        for whole, own in zip((obs, actions, rewards), part[:3], strict=True):
            if whole is not None and own is not None:
                whole[rows] = own[:steps]
        if part.has_final and part.start + steps == lengths[episode]:
            final[episode] = part.obs[-1]
    return Track(
        obs,
        actions,
        None if rewards is None else rewards[:, 0],
        final if has_finals else None,
        alive,
    )


def assemble(source: str, keys: Keys, episodes: Sequence[Episode]) -> Recording:
    if not episodes:
        raise MairlError(f"{source} holds no episodes.")
    first_agent, first = next(iter(episodes[0].parts.items()))
    for episode in episodes:
        for agent, part in episode.parts.items():
            for key, own, other in zip(keys[1:], part[1:3], first[1:3], strict=True):
                if (own is None) != (other is None):
                    raise MairlError(
                        f"{source}: only one of {episodes[0].label}, agent {first_agent} and "
                        f"{episode.label}, agent {agent} has {key!r}. All or none can."
                    )
    agents = list(dict.fromkeys(agent for episode in episodes for agent in episode.parts))
    by_agent = [agent_parts(source, keys, episodes, agent) for agent in agents]
    by_episode = [[part for part in parts if part] for parts in zip(*by_agent, strict=True)]
    lengths = np.array([max(p.start + steps_of(p) for p in parts) for parts in by_episode])
    has_finals = all(
        part.has_final or part.start + steps_of(part) < length
        for parts, length in zip(by_episode, lengths, strict=True)
        for part in parts
    )
    return Recording(
        source,
        keys,
        {
            a: track_of(parts, lengths, has_finals)
            for a, parts in zip(agents, by_agent, strict=True)
        },
        [episode.label for episode in episodes],
        lengths,
        [episode.terminated for episode in episodes],
    )
