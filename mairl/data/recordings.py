"""A Recording: the episodes of any file in one layout, before they are checked against an env."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spec import EnvId
from mairl.errors import MairlError

AgentKey = str | int


class End(Enum):
    """What a file says of an episode's end."""

    TERMINATED = auto()
    TIMED_OUT = auto()  # the env itself truncated it
    TRUNCATED = auto()  # by a time limit, or by whoever recorded it
    DONE = auto()  # the env ended it, in either way
    UNKNOWN = auto()


class AgentEpisode(NamedTuple):
    """One agent's arrays for one episode, in whatever shape they were saved."""

    obs: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    start: int = 0  # the step at which it joins
    has_final: bool = False  # whether `obs` is known to end with one after the last step
    is_encoded: bool = False  # whether it was put together from a Dict's parts
    obs_shape: tuple[int, ...] = ()  # of one, once `obs` has a row per step


class SavedEpisode(NamedTuple):
    label: str  # for messages, such as "episode 3"
    parts: Mapping[AgentKey, AgentEpisode]
    end: End = End.UNKNOWN


class FieldNames(NamedTuple):
    """What the file calls its fields, for messages."""

    obs: str
    actions: str
    rewards: str


# The names that files may give each field. If a file has several, the first in the list is read.
NAMES = FieldNames(
    "ob obs obses observation observations state states",
    "ac acs act acts action actions",
    "rew rews reward rewards",
)
FLAGS = {
    "terminated": "terminated terminateds termination terminations terminal terminals terms",
    "truncated": "truncated truncateds truncation truncations timeout timeouts truncs",
    "done": "done dones",
}


class AgentSteps(NamedTuple):
    """One agent's steps in all episodes, end to end, with zeros where it is absent."""

    obs: np.ndarray  # [steps, numbers]
    actions: np.ndarray | None  # [steps, numbers]
    rewards: np.ndarray | None
    final_obs: np.ndarray | None  # [episodes, numbers]
    alive: np.ndarray
    obs_shape: tuple[int, ...] = ()  # of one, as it was saved


class Recording(NamedTuple):
    source: str  # the file's name, for messages
    keys: FieldNames
    by_agent: Mapping[AgentKey, AgentSteps]  # by name, or else by position
    labels: Sequence[str]
    lengths: np.ndarray
    ends: Sequence[End]
    marks_episodes: bool | None = True  # false if --episode-length cut them, and None if nothing
    env: EnvId | None = None  # if the file names it
    scene: Mapping[str, np.ndarray] | None = None  # as in Demos
    is_encoded: bool = False  # whether a Dict's parts are in the networks' order already

    @property
    def is_ordered(self) -> bool:
        """Whether the agents are in the order of a simulator."""
        return self.env is not None and self.env.has_simulator

    @property
    def agents(self) -> list[AgentKey]:
        own = list(self.by_agent)
        return own if self.is_ordered else sorted(own, key=natural_order)

    def place(self, row: int, agent: AgentKey) -> str:
        episode = int(np.searchsorted(np.cumsum(self.lengths), row, side="right"))
        step = row - int(self.lengths[:episode].sum())
        return f"{self.source}: {self.labels[episode]}, step {step}, agent {agent}"


def agent_key(key: Any) -> AgentKey:
    return key if isinstance(key, int) else str(key)


def natural_order(name: object) -> list[Any]:
    """A sort key by which obs_10 follows obs_2."""
    parts = re.split(r"(\d{1,18})", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def end_of(terminated: Any, truncated: Any = None, done: Any = None) -> End:
    """From the flags of an episode's last step. None stands for a missing flag."""
    if terminated is not None:
        return End.TERMINATED if terminated else End.TRUNCATED
    if truncated or (done is not None and not done):
        return End.TRUNCATED
    if done:
        return End.DONE if truncated is None else End.TERMINATED
    return End.UNKNOWN


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    """Without its axes of 1, which some users' code drops and some leaves in."""
    return tuple(size for size in shape if size != 1)


def step_shapes(part: AgentEpisode) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of one observation and one action, judged from a long episode."""
    obs = part.obs.shape
    while len(obs) > 2 and obs[0] == 1:
        obs = obs[1:]
    counted = part.rewards if part.rewards is not None else part.actions
    if len(obs) < 2 and counted is not None and len(np.atleast_1d(counted)) == 1:
        obs = (1, *obs)
    rows, actions = (
        obs[0] if obs else 1,
        squeezed(() if part.actions is None else part.actions.shape),
    )
    has_time = rows > 2 or (rows == 2 and actions[:1] == (2,))
    return squeezed(obs[1:]), actions[has_time:]


def as_rows(array: np.ndarray, step: tuple[int, ...], name: str, example: str) -> np.ndarray:
    if step not in (squeezed(array.shape), squeezed(array.shape)[1:]):
        expected = ", ".join(["steps", *map(str, step)])
        raise MairlError(
            f"{name} has shape {list(array.shape)}, but {example} calls for [{expected}]."
        )
    return array.reshape(-1, int(np.prod(step)))


def agent_episodes(
    source: str, keys: FieldNames, episodes: Sequence[SavedEpisode], agent: AgentKey
) -> list[AgentEpisode | None]:
    """An agent's arrays for each episode, with a row per step and with `has_final` worked out."""
    present = [each for each in episodes if agent in each.parts]
    longest = max(present, key=lambda each: each.parts[agent].obs.size)
    shapes, found = (*step_shapes(longest.parts[agent]), ()), dict[int, AgentEpisode]()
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
                f"{where}: {keys.obs!r} has {seen} steps, {listed}. They must agree, except for "
                "one final observation."
            )
        found[id(episode)] = AgentEpisode(
            rows[0], rows[1], rows[2], part.start, seen > steps, part.is_encoded, shapes[0]
        )
    return [found.get(id(episode)) for episode in episodes]


def step_count(part: AgentEpisode) -> int:
    return len(part.obs) - part.has_final


def common_type(parts: Sequence[AgentEpisode | None], field: int) -> np.dtype:
    return np.result_type(*{np.asarray(part[field]).dtype for part in parts if part})


def agent_steps(
    parts: Sequence[AgentEpisode | None], lengths: np.ndarray, has_finals: bool
) -> AgentSteps:
    total, example = int(lengths.sum()), next(part for part in parts if part)
    arrays = example[:3]
    # Images stay uint8, float64 keeps its precision, and integers say that actions are choices.
    obs, actions, rewards = (
        None if x is None else np.zeros([total, x.shape[1]], common_type(parts, field))
        for field, x in enumerate(arrays)
    )
    assert obs is not None
    final, alive = np.zeros([len(parts), obs.shape[1]], obs.dtype), np.zeros(total, bool)
    for episode, (part, first) in enumerate(zip(parts, np.cumsum(lengths) - lengths, strict=True)):
        if part is None:
            continue
        steps = step_count(part)
        rows = slice(first + part.start, first + part.start + steps)
        alive[rows] = True
        for whole, own in zip((obs, actions, rewards), part[:3], strict=True):
            if whole is not None and own is not None:
                whole[rows] = own[:steps]
        if part.has_final and part.start + steps == lengths[episode]:
            final[episode] = part.obs[-1]
    rewards = None if rewards is None else rewards[:, 0]
    return AgentSteps(
        obs, actions, rewards, final if has_finals else None, alive, example.obs_shape
    )


def assemble(source: str, keys: FieldNames, episodes: Sequence[SavedEpisode]) -> Recording:
    """Check that the episodes agree in their fields and shapes, and lay them end to end."""
    if not episodes:
        raise MairlError(f"{source} holds no episodes.")
    first_agent, first = next(iter(episodes[0].parts.items()))
    for episode in episodes:
        for agent, part in episode.parts.items():
            for key, own, other in zip(keys[1:], part[1:3], first[1:3], strict=True):
                if (own is None) != (other is None):
                    raise MairlError(
                        f"{source}: only one of {episodes[0].label}, agent {first_agent} and "
                        f"{episode.label}, agent {agent} has {key!r}. Give it for all, or for none."
                    )
    agents = dict.fromkeys(agent for episode in episodes for agent in episode.parts)
    by_agent = {agent: agent_episodes(source, keys, episodes, agent) for agent in agents}
    by_episode = [
        [part for part in parts if part] for parts in zip(*by_agent.values(), strict=True)
    ]
    lengths = np.array([max(p.start + step_count(p) for p in parts) for parts in by_episode])
    has_finals = all(
        part.has_final or part.start + step_count(part) < length
        for parts, length in zip(by_episode, lengths, strict=True)
        for part in parts
    )
    steps = {agent: agent_steps(parts, lengths, has_finals) for agent, parts in by_agent.items()}
    labels, ends = [e.label for e in episodes], [e.end for e in episodes]
    return Recording(source, keys, steps, labels, lengths, ends, is_encoded=first.is_encoded)
