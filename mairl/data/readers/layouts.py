"""The layouts of lists, dicts and arrays in which users save episodes."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mairl.data.recordings import (
    FLAGS,
    NAMES,
    Agent,
    Episode,
    Keys,
    Part,
    Recording,
    as_numbers,
    assemble,
    has_terminated,
)
from mairl.errors import MairlError

LAYOUTS = (
    "a list with one dict per episode, each with 'ob' and 'ac', or a dict by agent, each with "
    "'states' and 'actions'"
)
NEXT_OBS = "next_obs next_observations next_states"
ONLY_AGENT = 0


def key_among(fields: Mapping[Any, Any], names: str) -> Any:
    held = {str(key).lower(): key for key, value in fields.items() if value is not None}
    return next((held[name] for name in names.split() if name in held), None)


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

    def shape_of(value: Any) -> tuple[int, ...]:
        try:
            return () if isinstance(value, Mapping) else np.shape(value)
        except ValueError:
            return ()

    obs, actions, rewards = (shape_of(episode.get(key)) for key in keys)
    rows = episode.get(keys.actions) is None or 1 <= len(actions) <= 2
    if isinstance(episode[keys.obs], Mapping):  # of a Dict space, unless the actions are by agent
        return rows and bool(actions)
    # A number for each step tells a grid's first axis from one of agents.
    numbers = rewards if len(actions) == 2 and actions != obs[:2] else actions
    per_step = len(numbers) == 1 and numbers[0] > 1 and obs[:1] in (numbers, (numbers[0] + 1,))
    return rows and (1 <= len(obs) <= 2 or per_step)


def last_flag(episode: Mapping[Any, Any], names: str, where: str) -> bool | None:
    """Of a flag for the episode or for each step, which all agents may have or each its own."""
    if (key := key_among(episode, names)) is None:
        return None
    value, name = episode[key], f"{where}: {key!r}"
    own = isinstance(value, Mapping) or (isinstance(value, list) and np.ndim(value[:1]) > 1)
    listed = by_agent(value, name).values() if own else [value]
    return all(as_numbers(each, name).ravel()[-1] for each in listed)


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
    ended = has_terminated(*(last_flag(episode, names, where) for names in FLAGS.values()))
    return Episode(f"episode {index}", parts, ended)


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


def columns_of(source: str, agent: Agent, fields: Mapping[Any, Any]) -> list[np.ndarray | None]:
    """Its observations, actions, rewards and next observations, each with a row per step."""
    keys = [*keys_of(fields, f"{source}: agent {agent}"), key_among(fields, NEXT_OBS)]
    found = {
        key: np.atleast_1d(as_numbers(fields[key], f"{source}: {key!r}, agent {agent}"))
        for key in keys
        if fields.get(key) is not None
    }
    has_steps = any(len(each) > 1 or each.ndim > 2 for each in found.values())
    found = {k: v[0] if has_steps and v.ndim > 1 and len(v) == 1 else v for k, v in found.items()}
    obs, actions = (found.get(key, np.zeros(0)).shape for key in keys[:2])
    if len(obs) > 2 and obs[1] > 1 and actions[:2] == obs[:2]:
        raise MairlError(
            f"{source}: {keys[0]!r}, agent {agent} has shape {list(obs)} and {keys[1]!r} "
            f"{list(actions)}, so an axis may be of episodes or of agents. Save each agent's "
            "arrays apart, flat and with a row per step."
        )
    return [found[key].reshape(len(found[key]), -1) if key in found else None for key in keys]


def from_tables(
    source: str, tables: Mapping[Agent, Mapping[Any, Any]], lengths: Any, length: int | None
) -> Recording:
    """From each agent's fields, which have a row per step and run on across episodes."""
    columns = {agent: columns_of(source, agent, fields) for agent, fields in tables.items()}
    first = next(iter(columns.values()))
    steps = next(len(each) for each in (*first[1:], first[0]) if each is not None)
    ended = [flags(tables, names, source, steps) for names in FLAGS.values()]
    marks = [each for each in ended if each is not None and each.any()]
    marked = np.any(marks, axis=0) if marks and lengths is None else None
    ends = episode_ends(source, steps, marked, lengths, length)
    keys = NAMES
    for agent, arrays in columns.items():
        keys = keys_of(tables[agent], source)
        for key, array in zip((*keys, "next_obs"), arrays, strict=True):
            if array is not None and len(array) not in (
                steps,
                steps + len(ends) * (key == keys.obs),
            ):
                raise MairlError(
                    f"{source}: {key!r}, agent {agent} has {len(array)} steps, and another field "
                    f"has {steps}. They must agree, but for a final observation in each episode."
                )

    def part(arrays: Sequence[Any], index: int, start: int, end: int) -> Part:
        obs, actions, rewards, following = (None if a is None else a[start:end] for a in arrays)
        assert obs is not None
        if len(arrays[0]) > steps:
            return Part(arrays[0][start + index : end + index + 1], actions, rewards, 0, True)
        if following is not None and following.shape == obs.shape:
            return Part(np.concatenate([obs, following[-1:]]), actions, rewards, 0, True)
        return Part(obs, actions, rewards)

    episodes = [
        Episode(
            f"episode {index}",
            {agent: part(arrays, index, start, end) for agent, arrays in columns.items()},
            has_terminated(*(None if each is None else each[end - 1] for each in ended)),
        )
        for index, (start, end) in enumerate(pairwise([0, *ends]))
    ]
    marks_episodes = marked is not None or lengths is not None
    return assemble(source, keys, episodes)._replace(marks_episodes=marks_episodes)


def real_agents(
    source: str, common: Mapping[str, Any], tables: Mapping[Agent, Mapping[str, Any]]
) -> list[Agent]:
    """Not every name with a field in it is an agent's: obs_mean and action_mask are not."""
    seeing = [agent for agent, own in tables.items() if key_among(own, NAMES.obs)]
    acting = [agent for agent, own in tables.items() if key_among(own, NAMES.actions)]
    whole = [agent for agent in seeing if agent in acting]
    if key_among(common, NAMES.obs):
        if not whole and (seeing or acting) and not key_among(common, NAMES.actions):
            raise MairlError(
                f"{source} has observations under no agent's name, and fields of "
                f"{(seeing or acting)[0]!r}. Give each agent its own, or leave the others out."
            )
        return whole

    def rows(agent: Agent) -> tuple[int, ...]:
        return as_numbers(tables[agent][key_among(tables[agent], NAMES.obs)], source).shape[:1]

    return [
        agent for agent in seeing if agent in whole or not whole or rows(agent) == rows(whole[0])
    ]


def from_arrays(source: str, arrays: Mapping[str, Any], length: int | None) -> Recording:
    """From names such as obs, obs0 or listener/obs. Flags without an agent hold for all."""
    known = sorted(" ".join([*NAMES, *FLAGS.values(), NEXT_OBS]).split(), key=len)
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
    shareable = " ".join([NAMES.rewards, *FLAGS.values()]).split()
    shared = {name: array for name, array in common.items() if name.lower() in shareable}
    named = {agent: shared | tables[agent] for agent in real_agents(source, common, tables)}
    return from_tables(source, named or {ONLY_AGENT: common}, arrays.get("lengths"), length)


def from_data(source: str, data: Any, length: int | None) -> Recording:
    """From what a pickle holds."""
    if isinstance(data, list):
        return from_episodes(source, data)
    if not isinstance(data, dict):
        raise MairlError(f"{source} holds a {type(data).__name__}. Expected {LAYOUTS}.")
    tables = {k: v for k, v in data.items() if isinstance(v, dict) and key_among(v, NAMES.obs)}
    if tables:
        return from_tables(source, by_agent(tables, source), data.get("lengths"), length)
    return from_arrays(source, {str(key): value for key, value in data.items()}, length)
