"""Which axes of named arrays are of episodes, steps and agents.

Each order that could be meant is tried on a few episodes. Those that fit are `Layout`s, among which
`demo_files.py` chooses by the env, or else refuses.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from mairl.data import recordings
from mairl.data.checks import as_numbers
from mairl.data.named_arrays import (
    ACTIONS,
    EPISODE,
    NEXT_OBS,
    OBS,
    REWARDS,
    STARTS,
    Name,
    NamedArrays,
    named_arrays,
)
from mairl.data.recordings import FLAGS, NAMES, AgentEpisode, FieldNames, Recording, SavedEpisode
from mairl.environments.spaces import MASK
from mairl.errors import MairlError

AXES = "episode", "step", "agent"
E, T, A = AXES
ORDERS = (E, A, T), (E, T), (E, T, A), (T,), (T, A), (A, T), (A, E, T)
TRIED_EPISODES, MOST_AGENTS = 200, 1000
# How far-fetched a layout is. One is considered only if none that is less so fits.
USUAL, UNUSUAL, SCALARS, ONE_STEP, UNFIT = range(5)

Axes = tuple[str, ...]
Arrays = dict[Name, Any]


def unmarked_error(source: str, steps: int) -> MairlError:
    return MairlError(
        f"{source} holds {steps} steps and does not say where its episodes end. Add "
        "--episode-length N, or save 'dones' beside the observations."
    )


class Layout(NamedTuple):
    axes: Axes
    sample: Recording  # its first episodes
    whole: Callable[[], Recording]
    rank: int = USUAL
    is_unmarked: bool = False  # then the sample is one episode, and `whole` raises

    def __str__(self) -> str:
        agents, steps = self.sample.by_agent.values(), self.sample.lengths[0]
        sizes = ", ".join(dict.fromkeys(str(each.obs.shape[1]) for each in agents))
        return (
            f"--axes {','.join(self.axes)} (agents: {len(agents)}, observation size: {sizes}, "
            f"steps{'' if self.is_unmarked else ' in the first episode'}: {steps})"
        )


def size_of(value: Any, axis: int = 0) -> int | None:
    """None if it has no such axis."""
    if isinstance(value, np.ndarray):
        return value.shape[axis] if value.ndim > axis else None
    if not isinstance(value, list):
        return None
    if not axis:
        return len(value)
    return size_of(next((each for each in value if each is not None), None), axis - 1)


def taken(value: Any, axis: int, index: int, count: int) -> Any:
    """The entry at `index` on an axis that must have the size `count`."""
    if value is None:
        return None
    if isinstance(value, list) and axis:
        return [taken(each, axis - 1, index, count) for each in value]
    if size_of(value, axis) != count:
        raise ValueError
    return value[(slice(None),) * axis + (index,)] if axis else value[index]


class Splitter(NamedTuple):
    source: str
    named: NamedArrays
    axes: Axes
    episode_length: int | None
    is_asked: bool  # whether the user gave the axes

    def key(self, field: str) -> str:
        usual = dict(zip((OBS, ACTIONS, REWARDS), NAMES, strict=True)).get(field, field)
        return self.named.spellings.get(field) or usual.split()[0]

    def split(self, arrays: Arrays, where: str, what: str, axis: int) -> Iterator[Arrays]:
        """Along an axis. Rewards and flags that lack the agents' are for all of them."""
        obs = next(value for name, value in arrays.items() if name.field == OBS)
        count = size_of(obs, axis)
        if not count or (what == A and count > MOST_AGENTS):
            fault = "is empty" if count == 0 else f"must be a list with one entry per {what}"
            raise MairlError(f"{where}: {self.key(OBS)!r} {fault}.")

        def is_shared(name: Name, value: Any) -> bool:
            if what != A or name.field in (OBS, ACTIONS, NEXT_OBS):
                return False
            if axis or size_of(value, 1) is not None:
                return size_of(value, axis) != count and size_of(value, 1) in (None, 1)
            steps = size_of(obs, 1) if size_of(obs, 2) else None
            acted = [size_of(v, 1) for n, v in arrays.items() if n.field == ACTIONS]
            return size_of(value) != count or (steps in (count, count + 1) and {*acted} <= {count})

        shared = {name for name, value in arrays.items() if is_shared(name, value)}
        for index in range(count):
            part = {}
            for name, value in arrays.items():
                try:
                    part[name] = value if name in shared else taken(value, axis, index, count)
                except ValueError:
                    raise MairlError(
                        f"{where}: {self.key(OBS)!r} has {count} {what}s, but "
                        f"{self.key(name.field)!r} has {size_of(value, axis) or 'no such axis'}."
                    ) from None
            yield part

    def by_agent(self, arrays: Arrays, where: str) -> dict[Any, Arrays]:
        if A in (axes := [each for each in self.axes if each != E]):
            return dict(enumerate(self.split(arrays, where, A, axes.index(A))))
        agents = dict.fromkeys(n.agent for n, value in arrays.items() if value is not None)
        if list(agents) == [None]:
            return {self.named.only_agent: arrays}
        return {
            agent: {name: value for name, value in arrays.items() if name.agent in (agent, None)}
            for agent in agents
            if agent is not None
        }

    def episodes(self) -> Iterator[tuple[SavedEpisode, bool]]:
        """Each with whether the file itself marks it."""
        arrays, lengths = self.named.arrays, self.named.others.get("lengths")
        if E not in self.axes:
            yield from self.cut(self.by_agent(arrays, self.source), lengths)
            return
        for index, part in enumerate(self.split(arrays, self.source, E, self.axes.index(E))):
            where = f"{self.source}: episode {index}"
            agents = self.by_agent(part, where)
            steps = steps_in(agents)
            if lengths is not None:  # of padded episodes
                if size_of(lengths) != size_of(next(iter(arrays.values())), self.axes.index(E)):
                    raise MairlError(f"{self.source}: 'lengths' needs an entry for each episode.")
                if not 1 <= lengths[index] <= steps:
                    raise MairlError(f"{where} has {steps} steps, and 'lengths' {lengths[index]}.")
                agents, steps = between(agents, 0, int(lengths[index]), steps), int(lengths[index])
            marked = self.end_marks(agents, steps)
            if marked is not None and marked[:-1].any():
                if not self.is_asked:
                    raise MairlError(
                        f"{where} has an end flag at step {marked.argmax()} of {steps}. Cut any "
                        "padding off. If it holds several episodes, pass --axes "
                        f"{','.join(self.axes)}."
                    )
                yield from self.cut(agents, None)
            else:
                yield self.episode(agents, f"episode {index}"), True

    def end_marks(self, agents: dict[Any, Arrays], steps: int) -> np.ndarray | None:
        """Per step, whether an episode ends with it."""
        ended = []
        for agent, own in agents.items():
            by_field = {n.field: v for n, v in own.items() if size_of(v) == steps}
            if STARTS in by_field:
                return np.append(flags_of(by_field[STARTS], self.source, False)[1:], True)
            if EPISODE in by_field:
                ids = np.array(by_field[EPISODE]).reshape(steps, -1)
                return np.append((ids[1:] != ids[:-1]).any(axis=1), True)
            where = f"{self.source}: a flag of agent {agent}"
            if found := [flags_of(by_field[each], where) for each in FLAGS if each in by_field]:
                ended.append(np.any(found, axis=0))
        return np.all(ended, axis=0) if ended else None

    def cut(self, agents: dict[Any, Arrays], lengths: Any) -> Iterator[tuple[SavedEpisode, bool]]:
        """Episodes that lie end to end."""
        agents = {k: {n: without_batch(n, v) for n, v in own.items()} for k, own in agents.items()}
        steps, source = steps_in(agents), self.source
        if lengths is None and (indices := self.named.others.get("indices")) is not None:
            lengths = np.diff([0, *np.ravel(indices), steps])  # as the imitation library has them
        marked = self.end_marks(agents, steps) if lengths is None else None
        is_marked = lengths is not None or (marked is not None and bool(marked.any()))
        unmarked = not is_marked and self.episode_length is None
        ends = (
            [steps]
            if unmarked
            else episode_ends(source, steps, marked, lengths, self.episode_length)
        )
        for agent, own in agents.items():
            for name, value in own.items():
                count = size_of(value)
                allowed = {OBS: steps + len(ends), **dict.fromkeys(FLAGS, len(ends))}.get(
                    name.field
                )
                if count not in (steps, allowed or steps) and name.field != EPISODE:
                    raise MairlError(
                        f"{source}: {self.key(name.field)!r}, agent {agent} has {count or 'no'} "
                        f"steps, and another field has {steps}. They must agree, except for each "
                        "episode's final observation."
                    )
        for index, (start, end) in enumerate(pairwise([0, *ends])):
            episode = self.episode(between(agents, start, end, steps, index), f"episode {index}")
            if any(n.field == OBS and size_of(v) != steps for n, v in own.items()):
                parts = {k: part._replace(has_final=True) for k, part in episode.parts.items()}
                episode = episode._replace(parts=parts)
            yield episode._replace(label="") if unmarked else episode, is_marked

    def episode(self, agents: dict[Any, Arrays], label: str) -> SavedEpisode:
        parts, flags = {}, dict[str, list[bool]]()
        for agent, own in agents.items():
            by_field: dict[str, dict[Any, Any]] = {}
            for name, value in own.items():
                if value is not None and present(value).stop:
                    by_field.setdefault(name.field, {})[name.keys] = value
            if not by_field.keys() & {OBS, ACTIONS} and is_absent(own):
                continue
            parts[agent] = self.agent_episode(own, by_field, f"{self.source}: {label}", agent)
            for field in FLAGS.keys() & by_field.keys():
                [value] = by_field[field].values()
                last = value[present(value)][-1] if size_of(value) else value
                where = f"{self.source}: {label}: {self.key(field)!r}"
                flags.setdefault(field, []).append(bool(as_numbers(last, where).ravel()[-1]))
        if not parts:
            raise MairlError(f"{self.source}: {label} has no {self.key(OBS)!r}, or it is empty.")
        ended = (all(flags[field]) if field in flags else None for field in FLAGS)
        return SavedEpisode(label, parts, recordings.has_terminated(*ended))

    def agent_episode(
        self, own: Arrays, by_field: dict[str, dict[Any, Any]], where: str, agent: Any
    ) -> AgentEpisode:
        def numbers(field: str, rows: slice | None = None) -> Any:
            name = f"{where}: {self.key(field)!r}, agent {agent}"
            if field not in by_field:
                if field == OBS or any(
                    n.field == field and size_of(v) == 0 for n, v in own.items()
                ):
                    raise MairlError(f"{name} is empty. It needs at least one step.")
                return None
            parts = by_field[field]
            if field not in (OBS, NEXT_OBS) and list(parts) != [()]:
                raise MairlError(f"{name} is a dict, and must be numbers.")
            order = sorted(parts, key=lambda keys: [(key == MASK, str(key)) for key in keys])
            found = [array_of(parts[keys], rows, MASK in keys, name) for keys in order]
            if order == [()]:
                return found[0]
            if len({each.shape[:1] for each in found}) > 1 or not found[0].ndim:
                raise MairlError(f"{name} has parts with unequal numbers of steps.")
            return np.hstack([each.reshape(len(each), -1) for each in found])

        obs, actions = numbers(OBS), numbers(ACTIONS)
        seen, acted = (
            present(next(iter(by_field.get(f, by_field[OBS]).values()))) for f in (OBS, ACTIONS)
        )
        if seen.start != acted.start:
            raise MairlError(
                f"{where}, agent {agent} is first observed at step {seen.start}, and first acts at "
                f"step {acted.start}. Each action needs the observation before it."
            )
        [given] = by_field.get(REWARDS, {(): None}).values()
        # One who joins may get a reward before it acts, and a team's outlasts one who leaves.
        is_partial = any(size_of(v) and present(v) != slice(0, size_of(v)) for v in own.values())
        rewards = numbers(REWARDS, acted if is_partial and size_of(given) else None)
        following = numbers(NEXT_OBS, acted if is_partial else None)
        has_final = following is not None and following.shape == obs.shape and obs.ndim > 0
        obs = np.concatenate([obs, following[-1:]]) if has_final else obs
        return AgentEpisode(obs, actions, rewards, seen.start, has_final, () not in by_field[OBS])

    def recording(self, most: int | None = None) -> Recording:
        episodes, marks = zip(*islice(self.episodes(), most), strict=True)
        keys = FieldNames(*map(self.key, (OBS, ACTIONS, REWARDS)))
        for episode in episodes if A in self.axes else ():
            if len(episode.parts) != len(episodes[0].parts):
                raise MairlError(
                    f"{self.source}: {episode.label} has {len(episode.parts)} agents, but episode "
                    f"0 has {len(episodes[0].parts)}. A file must hold one env's episodes."
                )
        found = recordings.assemble(self.source, keys, episodes)
        if not episodes[0].label and most is None:
            raise unmarked_error(self.source, found.lengths[0])
        return found._replace(marks_episodes=all(marks))


def is_absent(own: Arrays) -> bool:
    return all(size_of(value) != 0 for value in own.values())


def present(value: Any) -> slice:
    """The steps of a list from its first that is not None to its last."""
    if not isinstance(value, list):
        return slice(0, len(value) if np.ndim(value) else 1)
    if value and value[0] is not None and value[-1] is not None:
        return slice(0, len(value))
    steps = [step for step, each in enumerate(value) if each is not None]
    return slice(steps[0], steps[-1] + 1) if steps else slice(0, 0)


def array_of(value: Any, rows: slice | None, is_mask: bool, name: str) -> np.ndarray:
    if isinstance(value, list):
        value = value[rows or present(value)]
        if gap := next((step for step, each in enumerate(value) if each is None), None):
            raise MairlError(f"{name} lacks its step {gap}. An agent cannot leave and come back.")
        if is_mask and size_of(value, 2) is not None:  # of a MultiDiscrete action, as a tuple
            value = [np.hstack(each) for each in value]
    elif rows:
        value = value[rows]
    return as_numbers(value, name)


def flags_of(value: Any, name: str, absent: bool = True) -> np.ndarray:
    given = (
        [absent if each is None else each for each in value] if isinstance(value, list) else value
    )
    return (as_numbers(given, name).reshape(len(value), -1) != 0).all(axis=1)


def without_batch(name: Name, value: Any) -> Any:
    """Without a leading axis of 1."""
    return (
        value[0]
        if size_of(value) == 1
        and (size_of(value, 1) or 0) > 1
        and (name.field not in (OBS, NEXT_OBS) or size_of(value, 2))
        else value
    )


def steps_in(agents: dict[Any, Arrays]) -> int:
    """By the first of actions, rewards and observations that there is."""
    for field in (ACTIONS, REWARDS, OBS):
        values = (v for own in agents.values() for n, v in own.items() if n.field == field)
        if sizes := [size for value in values if (size := size_of(value))]:
            return max(sizes)
    return 1


def between(
    agents: dict[Any, Arrays], start: int, end: int, steps: int, index: int = 0
) -> dict[Any, Arrays]:
    """The steps of the episode `index`, out of so many in all."""

    def part(name: Name, value: Any) -> Any:
        if (count := size_of(value)) is None:
            return value
        if count > steps and name.field == OBS:
            return value[start + index : end + index + 1]
        return value[start:end] if count >= steps else value[index : index + 1]

    return {k: {name: part(name, v) for name, v in own.items()} for k, own in agents.items()}


def episode_ends(
    source: str, steps: int, marked: np.ndarray | None, lengths: Any, length: int | None
) -> Sequence[int]:
    if lengths is not None:
        lengths = as_numbers(lengths, f"{source}: 'lengths'").ravel().astype(np.float64)
        if (lengths < 1).any() or (lengths % 1).any() or lengths.sum() != steps:
            raise MairlError(
                f"{source}: 'lengths' must be whole numbers that add up to its {steps} steps."
            )
        return np.cumsum(lengths).astype(int).tolist()
    if marked is not None and marked.any():
        return np.union1d(np.flatnonzero(marked) + 1, [steps]).tolist()
    if length is None:
        raise unmarked_error(source, steps)
    if steps % length:
        raise MairlError(
            f"{source} holds {steps} steps, which --episode-length {length} does not divide."
        )
    return range(length, steps + 1, length)


def orders_for(named: NamedArrays) -> list[Axes]:
    """Those that the file's names and dicts allow."""
    obs = next(value for name, value in named.arrays.items() if name.field == OBS)
    is_keyed = any(name.agent is not None for name in named.arrays)
    if "all_ob" in named.others and not is_keyed and named.lists and isinstance(obs[0], list):
        return [(E, A, T)]  # the original code's
    if size_of(named.others.get("ep_rets")) == size_of(obs) and size_of(obs, 1):
        return [(E, T)]  # baselines'
    return [
        axes
        for axes in ORDERS
        if len(axes) >= named.lists
        and not (is_keyed and A in axes)
        # A list of dicts by agent could not be told from one by episode.
        and not (axes[0] == A and named.lists and not named.has_numbered_keys)
    ]


def is_same(first: Recording, second: Recording) -> bool:
    pairs = zip(first.by_agent.values(), second.by_agent.values(), strict=False)
    return (
        len(first.by_agent) == len(second.by_agent)
        and np.array_equal(first.lengths, second.lengths)
        and all(np.array_equal(a.obs, b.obs) for a, b in pairs)
    )


def are_unfinished(splitter: Splitter) -> bool:
    """Whether each episode has one flag, and some say that it goes on, as a step's would."""
    flags = {
        name.field: flags_of(value[:TRIED_EPISODES], splitter.source)
        for name, value in splitter.named.arrays.items()
        if name.field in FLAGS
        and splitter.axes[0] == E
        and size_of(value)
        and not size_of(value, 1)
    }
    tells = "done" in flags or len(flags) > 1
    return tells and bool(np.any(list(flags.values()), axis=0).mean() < 1)


def rank_of(splitter: Splitter, sample: Recording) -> int:
    if sample.lengths.max() > 1:
        is_scalar = max(each.obs.shape[1] for each in sample.by_agent.values()) == 1
        return SCALARS if is_scalar else UNUSUAL if are_unfinished(splitter) else USUAL
    # Any list could pass for episodes of one step whose axis has been dropped.
    named, order = splitter.named, splitter.axes
    if E in order:
        obs = next(value for name, value in named.arrays.items() if name.field == OBS)
        is_shown = size_of(obs, order.index(T)) in (1, 2) or "all_ob" in named.others
    else:
        is_shown = not named.lists or splitter.episode_length == 1
    return ONE_STEP if is_shown or splitter.is_asked else UNFIT


def rank_of_start(splitter: Splitter) -> int:
    try:
        return rank_of(splitter, splitter.recording(1))
    except MairlError:
        return UNFIT


def layouts_of(source: str, data: Any, axes: Axes, episode_length: int | None) -> list[Layout]:
    """Every way in which the data fits. If there is none, the error is of the likeliest."""
    found, faults = list[Layout](), list[tuple[int, bool, MairlError]]()
    for index, named in enumerate(named_arrays(source, data)):
        is_keyed = any(name.agent is not None for name in named.arrays)
        asked = tuple(each for each in axes if each != A or not is_keyed)
        for order in [asked] if axes else orders_for(named):
            splitter = Splitter(source, named, order, episode_length, bool(axes))
            try:
                sample = splitter.recording(TRIED_EPISODES)
            except MairlError as fault:
                is_odd = (E in order) != bool(named.lists), order == (E, A, T) and is_flat(named)
                faults.append((rank_of_start(splitter), any(is_odd), fault))
                continue
            rank = max(rank_of(splitter, sample), UNUSUAL * index)
            if rank < UNFIT and not any(is_same(sample, each.sample) for each in found):
                found.append(Layout(order, sample, splitter.recording, rank, not sample.labels[0]))
    likeliest = min(faults, key=lambda each: each[:2], default=None)
    marked = [each for each in found if not each.is_unmarked]
    # A fault in a later episode must not let a far-fetched layout in.
    least = min((each.rank for each in marked), default=UNFIT + UNUSUAL)
    if likeliest and (not found or likeliest[0] + UNUSUAL < least):
        raise likeliest[2]
    if not found:
        raise MairlError(f"{source} has no axis of steps that mairl can find. Pass --axes.")
    if named.lists and marked:  # a list of dicts is of episodes, unless something speaks against it
        found = [each for each in found if not each.is_unmarked or each.rank < least]
    cut = [each for each in found if (each.sample.lengths == episode_length).all()]
    return cut or found


def is_flat(named: NamedArrays) -> bool:
    """Whether each episode's observations have no more axes than steps and features."""
    return all(size_of(v, 3) is None for name, v in named.arrays.items() if name.field == OBS)


def known_layout(recording: Recording) -> Layout:
    return Layout((), recording, lambda: recording)
