"""The layouts of lists, dicts and arrays in which users save episodes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mairl.errors import MairlError
from mairl.store.recordings import Agent, Episode, Keys, Part, Recording, as_numbers, assemble

LAYOUTS = (
    "a list with one dict per episode, each with 'ob' and 'ac', or a dict by agent, each with "
    "'states' and 'actions'"
)
NAMES = Keys(
    "ob obs observation observations state states",
    "ac act acts action actions",
    "rew rews reward rewards",
)
TERMINATED, TRUNCATED = "terminated terminations terminals", "truncated truncations timeouts"
DONES, NEXT_OBS = "done dones", "next_obs next_states next_observations"
ONLY_AGENT = 0


def key_among(fields: Mapping[Any, Any], names: str) -> Any:
    known = names.split()
    return next((k for k, v in fields.items() if str(k).lower() in known and v is not None), None)


def keys_of(fields: Mapping[Any, Any], where: str) -> Keys:
    if key_among(fields, NAMES.obs) is None:
        raise MairlError(f"{where} has no 'ob' or 'states'. Expected {LAYOUTS}.")
    return Keys(*(key_among(fields, names) or names.split()[0] for names in NAMES))


def by_agent(value: Any, where: str) -> dict[Agent, Any]:
    if isinstance(value, Mapping) and value:
        return {key if isinstance(key, int) else str(key): item for key, item in value.items()}
    if (isinstance(value, list) and value) or (
        isinstance(value, np.ndarray) and value.ndim and len(value)
    ):
        return dict(enumerate(value))
    raise MairlError(f"{where} must be a list with one entry per agent.")


def lacks_agent_axis(episode: Mapping[Any, Any], keys: Keys) -> bool:
    """Whether its observations and actions are one agent's, a row per step."""

    def is_rows(value: Any) -> bool:
        try:
            return not isinstance(value, Mapping) and 1 <= np.ndim(value) <= 2
        except ValueError:
            return False

    return all(is_rows(episode[key]) for key in keys[:2] if episode.get(key) is not None)


def listed_episode(
    episode: Mapping[Any, Any], keys: Keys, source: str, index: int, alone: bool
) -> Episode:
    where = f"{source}: episode {index}"
    fields: dict[str, dict[Agent, Any]] = {
        key: {ONLY_AGENT: episode[key]} if alone else by_agent(episode[key], f"{where}: {key!r}")
        for key in keys
        if episode.get(key) is not None or key == keys.obs
    }
    agents = fields[keys.obs].keys()
    for key, entries in fields.items():
        if entries.keys() != agents:
            raise MairlError(
                f"{where}: {keys.obs!r} has agents {list(agents)}, but {key!r} has {list(entries)}."
            )
    parts = {}
    for agent in agents:
        found = {
            k: as_numbers(v[agent], f"{where}: {k!r}, agent {agent}") for k, v in fields.items()
        }
        parts[agent] = Part(found[keys.obs], found.get(keys.actions), found.get(keys.rewards))
    ended = episode.get("terminated")
    return Episode(
        f"episode {index}", parts, bool(ended) if isinstance(ended, bool | int) else None
    )


def from_episodes(source: str, data: Sequence[Any]) -> Recording:
    for index, episode in enumerate(data):
        if not isinstance(episode, dict):
            raise MairlError(
                f"{source}: episode {index} is a {type(episode).__name__}. Expected {LAYOUTS}."
            )
    keys = [keys_of(episode, f"{source}: episode {index}") for index, episode in enumerate(data)]
    alone = all(map(lacks_agent_axis, data, keys))
    episodes = [listed_episode(each, keys[i], source, i, alone) for i, each in enumerate(data)]
    for episode in episodes:
        if ONLY_AGENT in episode.parts and episode.parts.keys() != episodes[0].parts.keys():
            raise MairlError(
                f"{source}: {episode.label} has {len(episode.parts)} agents, but episode 0 has "
                f"{len(episodes[0].parts)}. A file must hold one env's episodes."
            )
    return assemble(source, keys[0] if keys else NAMES, episodes)


def flags(tables: Mapping[Agent, Mapping[Any, Any]], names: str, source: str, steps: int) -> Any:
    """Per step, whether every agent that has such a field has it set. None if none has it."""
    found = []
    for agent, fields in tables.items():
        if (key := key_among(fields, names)) is not None:
            name = f"{source}: {key!r}, agent {agent}"
            found.append(as_numbers(fields[key], name).ravel() != 0)
            if len(found[-1]) != steps:
                raise MairlError(f"{name} has {len(found[-1])} entries, for {steps} steps.")
    return np.all(found, axis=0) if found else None


def episode_ends(
    source: str, steps: int, marked: Any, lengths: Any, length: int | None
) -> np.ndarray:
    if length is not None and (marked is not None or lengths is not None):
        raise MairlError(f"--episode-length cannot affect {source}, which marks its episodes.")
    if lengths is not None:
        lengths = as_numbers(lengths, f"{source}: 'lengths'").ravel().astype(np.float64)
        if (lengths < 1).any() or (lengths % 1).any() or lengths.sum() != steps:
            raise MairlError(
                f"{source}: 'lengths' must be whole numbers that add up to its {steps} steps."
            )
        return np.cumsum(lengths).astype(int)
    if marked is not None:
        return np.union1d(np.flatnonzero(marked) + 1, [steps])
    if length is None:
        raise MairlError(
            f"{source} holds {steps} steps and does not say where its episodes end. Add "
            "--episode-length N, or save 'dones' beside the observations."
        )
    if steps % length:
        raise MairlError(
            f"{source} holds {steps} steps, which --episode-length {length} does not divide."
        )
    return np.arange(length, steps + 1, length)


def from_tables(
    source: str, tables: Mapping[Agent, Mapping[Any, Any]], lengths: Any, length: int | None
) -> Recording:
    """From each agent's fields, which have a row per step and run on across episodes."""
    columns: dict[Agent, list[np.ndarray | None]] = {}
    steps, keys = 0, NAMES
    for agent, fields in tables.items():
        keys, columns[agent] = keys_of(fields, f"{source}: agent {agent}"), []
        for key in (*keys, key_among(fields, NEXT_OBS)):
            name, array = f"{source}: {key!r}, agent {agent}", None
            if fields.get(key) is not None:
                array = np.atleast_1d(as_numbers(fields[key], name))
                array = (
                    array[0]
                    if array.ndim > 1 and len(array) == 1 and (array.ndim > 2 or steps > 1)
                    else array
                )
                steps = steps or len(array)
                if len(array) != steps:
                    raise MairlError(
                        f"{name} has {len(array)} steps, and the first field has {steps}."
                    )
                array = array.reshape(steps, -1)
            columns[agent].append(array)
    terminated, truncated, dones = (
        flags(tables, n, source, steps) for n in (TERMINATED, TRUNCATED, DONES)
    )
    marks = [each for each in (terminated, truncated, dones) if each is not None and each.any()]
    marked = np.any(marks, axis=0) if marks and lengths is None else None
    episodes, start = [], 0
    for index, end in enumerate(episode_ends(source, steps, marked, lengths, length)):
        parts = {}
        for agent, arrays in columns.items():
            obs, actions, rewards, following = (None if a is None else a[start:end] for a in arrays)
            assert obs is not None
            if following is not None and following.shape == obs.shape:
                parts[agent] = Part(
                    np.concatenate([obs, following[-1:]]), actions, rewards, 0, True
                )
            else:
                parts[agent] = Part(obs, actions, rewards)
        ended = None if terminated is None else bool(terminated[end - 1])
        episodes.append(Episode(f"episode {index}", parts, ended))
        start = end
    return assemble(source, keys, episodes)


def from_arrays(source: str, arrays: Mapping[str, Any], length: int | None) -> Recording:
    """From names such as obs, obs0 or listener/obs. Flags without an agent hold for all."""
    known = sorted(" ".join([*NAMES, TERMINATED, TRUNCATED, DONES, NEXT_OBS]).split(), key=len)
    field = f"(?P<field>{'|'.join(reversed(known))})"
    forms = (
        f"{field}(?P<agent>)",
        f"{field}(?:[/_]|(?=\\d))(?P<agent>.+)",
        f"(?P<agent>.+?)[/_]{field}",
    )
    tables: dict[Agent, dict[str, Any]] = {}
    for name, array in arrays.items():
        if found := next(filter(None, (re.fullmatch(form, name, re.I) for form in forms)), None):
            tables.setdefault(found["agent"], {})[found["field"]] = array
    common = tables.pop("", {})
    named = {a: common | own for a, own in tables.items() if key_among(own, NAMES.obs)}
    return from_tables(source, named or {ONLY_AGENT: common}, arrays.get("lengths"), length)


def from_data(source: str, data: Any, length: int | None) -> Recording:
    """From what a pickle holds."""
    if isinstance(data, list):
        if length is not None:
            raise MairlError(f"--episode-length cannot affect {source}, which marks its episodes.")
        return from_episodes(source, data)
    if not isinstance(data, dict):
        raise MairlError(f"{source} holds a {type(data).__name__}. Expected {LAYOUTS}.")
    tables = {k: v for k, v in data.items() if isinstance(v, dict) and key_among(v, NAMES.obs)}
    if tables:
        return from_tables(source, by_agent(tables, source), data.get("lengths"), length)
    return from_arrays(source, {str(key): value for key, value in data.items()}, length)
