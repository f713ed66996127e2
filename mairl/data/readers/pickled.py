"""Demonstrations in a pickle: a dict per episode, as the original code has it, or per agent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mairl.data import recordings
from mairl.data.checks import as_numbers
from mairl.data.contents import Content
from mairl.data.readers import layouts
from mairl.data.readers.layouts import EXPECTED, ONLY_AGENT, by_agent, field_names, find_key
from mairl.data.recordings import FLAGS, NAMES, AgentEpisode, FieldNames, Recording, SavedEpisode
from mairl.errors import MairlError


def recognises(content: Content) -> bool:
    return content.is_pickle


def read(content: Content, episode_length: int | None) -> Recording:
    source, data = str(content.path), content.unpickled
    if isinstance(data, list):
        return from_episodes(source, data)
    if not isinstance(data, dict):
        raise MairlError(f"{source} holds a {type(data).__name__}. Expected {EXPECTED}.")
    if agents := {k: v for k, v in data.items() if isinstance(v, dict) and find_key(v, NAMES.obs)}:
        tables = by_agent(agents, source)
        return layouts.from_tables(source, tables, data.get("lengths"), episode_length)
    return layouts.from_arrays(source, {str(k): v for k, v in data.items()}, episode_length)


def lacks_agent_axis(episode: Mapping[Any, Any], keys: FieldNames) -> bool:
    """Whether the observations and actions are a single agent's, with a row per step."""

    def shape_of(value: Any) -> tuple[int, ...]:
        try:
            return () if isinstance(value, Mapping) else np.shape(value)
        except ValueError:
            return ()

    obs, actions, rewards = (shape_of(episode.get(key)) for key in keys)
    rows = episode.get(keys.actions) is None or 1 <= len(actions) <= 2
    if isinstance(episode[keys.obs], Mapping):  # of a Dict space, unless the actions are by agent
        return rows and bool(actions)
    # One action or reward per step shows that an image's first axis is of steps, not of agents.
    numbers = rewards if len(actions) == 2 and actions != obs[:2] else actions
    per_step = len(numbers) == 1 and numbers[0] > 1 and obs[:1] in (numbers, (numbers[0] + 1,))
    return rows and (1 <= len(obs) <= 2 or per_step)


def final_flag(episode: Mapping[Any, Any], names: str, where: str) -> bool | None:
    """A flag at the episode's end. It may be saved once or per step, and for all agents or each."""
    if (key := find_key(episode, names)) is None:
        return None
    value, name = episode[key], f"{where}: {key!r}"
    per_agent = isinstance(value, Mapping) or (isinstance(value, list) and np.ndim(value[:1]) > 1)
    listed = by_agent(value, name).values() if per_agent else [value]
    return all(as_numbers(each, name).ravel()[-1] for each in listed)


def saved_episode(
    episode: Mapping[Any, Any], keys: FieldNames, source: str, index: int, is_single: bool
) -> SavedEpisode:
    where = f"{source}: episode {index}"
    fields: dict[str, dict[Any, Any]] = {
        key: {ONLY_AGENT: episode[key]}
        if is_single
        else by_agent(episode[key], f"{where}: {key!r}")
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
        parts[agent] = AgentEpisode(
            found[keys.obs], found.get(keys.actions), found.get(keys.rewards)
        )
    flags = (final_flag(episode, names, where) for names in FLAGS.values())
    return SavedEpisode(f"episode {index}", parts, recordings.has_terminated(*flags))


def from_episodes(source: str, data: Sequence[Any]) -> Recording:
    for index, episode in enumerate(data):
        if not isinstance(episode, dict):
            raise MairlError(
                f"{source}: episode {index} is a {type(episode).__name__}. Expected {EXPECTED}."
            )
    keys = [
        field_names(episode, f"{source}: episode {index}") for index, episode in enumerate(data)
    ]
    is_single = all(map(lacks_agent_axis, data, keys))
    episodes = [saved_episode(each, keys[i], source, i, is_single) for i, each in enumerate(data)]
    for episode in episodes:
        if ONLY_AGENT in episode.parts and episode.parts.keys() != episodes[0].parts.keys():
            raise MairlError(
                f"{source}: {episode.label} has {len(episode.parts)} agents, but episode 0 has "
                f"{len(episodes[0].parts)}. A file must hold one env's episodes."
            )
    return recordings.assemble(source, keys[0] if keys else NAMES, episodes)
