"""Episodes laid end to end in arrays, as pickles, .npz files and mairl.make_demos give them."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mairl.data import recordings
from mairl.data.checks import as_numbers
from mairl.data.recordings import FLAGS, NAMES, AgentEpisode, AgentKey, FieldNames, Recording
from mairl.errors import MairlError

EXPECTED = (
    "a list with one dict per episode, each with 'ob' and 'ac', or a dict by agent, each with "
    "'states' and 'actions'"
)
NEXT_OBS = "next_obs next_observations next_states"
ONLY_AGENT = 0

Tables = Mapping[AgentKey, Mapping[Any, Any]]  # each agent's arrays, by field name


def find_key(fields: Mapping[Any, Any], names: str) -> Any:
    held = {str(key).lower(): key for key, value in fields.items() if value is not None}
    return next((held[name] for name in names.split() if name in held), None)


def field_names(fields: Mapping[Any, Any], where: str) -> FieldNames:
    if find_key(fields, NAMES.obs) is None:
        raise MairlError(f"{where} has no 'ob' or 'states'. Expected {EXPECTED}.")
    return FieldNames(*(find_key(fields, names) or names.split()[0] for names in NAMES))


def by_agent(value: Any, where: str) -> dict[AgentKey, Any]:
    if isinstance(value, Mapping) and value:
        return {key if isinstance(key, int) else str(key): item for key, item in value.items()}
    if (isinstance(value, list) and value) or (
        isinstance(value, np.ndarray) and value.ndim and len(value)
    ):
        return dict(enumerate(value))
    raise MairlError(f"{where} must be a list with one entry per agent.")


def step_flags(tables: Tables, names: str, source: str, steps: int) -> Any:
    """Per step, whether the flag is set for all agents that have it. None if no agent has it."""
    found = []
    for agent, fields in tables.items():
        if (key := find_key(fields, names)) is not None:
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


def step_arrays(source: str, agent: AgentKey, fields: Mapping[Any, Any]) -> list[Any]:
    """An agent's observations, actions, rewards and next observations, each with a row per step."""
    keys = [*field_names(fields, f"{source}: agent {agent}"), find_key(fields, NEXT_OBS)]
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
    return [found.get(key) for key in keys]


def from_tables(source: str, tables: Tables, lengths: Any, length: int | None) -> Recording:
    """From each agent's fields, which have a row per step and run on across episodes."""
    shaped = {agent: step_arrays(source, agent, fields) for agent, fields in tables.items()}
    columns = {k: [a if a is None else a.reshape(len(a), -1) for a in v] for k, v in shaped.items()}
    first = next(iter(columns.values()))
    steps = next(len(each) for each in (*first[1:], first[0]) if each is not None)
    ended = [step_flags(tables, names, source, steps) for names in FLAGS.values()]
    marks = [each for each in ended if each is not None and each.any()]
    marked = np.any(marks, axis=0) if marks and lengths is None else None
    ends = episode_ends(source, steps, marked, lengths, length)
    keys = NAMES
    for agent, arrays in columns.items():
        keys = field_names(tables[agent], source)
        for key, array in zip((*keys, "next_obs"), arrays, strict=True):
            finals = len(ends) if key == keys.obs else 0
            if array is not None and len(array) not in (steps, steps + finals):
                raise MairlError(
                    f"{source}: {key!r}, agent {agent} has {len(array)} steps, and another field "
                    f"has {steps}. They must agree, except for each episode's final observation."
                )

    def part(arrays: Sequence[Any], index: int, start: int, end: int) -> AgentEpisode:
        obs, actions, rewards, following = (None if a is None else a[start:end] for a in arrays)
        assert obs is not None
        if len(arrays[0]) > steps:
            obs = arrays[0][start + index : end + index + 1]
        elif following is not None and following.shape == obs.shape:
            obs = np.concatenate([obs, following[-1:]])
        return AgentEpisode(obs, actions, rewards, has_final=len(obs) > end - start)

    episodes = [
        recordings.SavedEpisode(
            f"episode {index}",
            {agent: part(arrays, index, start, end) for agent, arrays in columns.items()},
            recordings.has_terminated(*(None if each is None else each[end - 1] for each in ended)),
        )
        for index, (start, end) in enumerate(pairwise([0, *ends]))
    ]
    marks_episodes = marked is not None or lengths is not None
    found = recordings.assemble(source, keys, episodes)
    own = {k: v._replace(obs_shape=shaped[k][0].shape[1:]) for k, v in found.by_agent.items()}
    return found._replace(by_agent=own, marks_episodes=marks_episodes)


def real_agents(source: str, common: Mapping[str, Any], tables: Tables) -> list[AgentKey]:
    """Leave out what only looks like an agent's name, as in obs_mean and action_mask."""
    with_obs = [agent for agent, own in tables.items() if find_key(own, NAMES.obs)]
    with_actions = [agent for agent, own in tables.items() if find_key(own, NAMES.actions)]
    complete = [agent for agent in with_obs if agent in with_actions]
    if find_key(common, NAMES.obs):
        if not complete and (with_obs or with_actions) and not find_key(common, NAMES.actions):
            raise MairlError(
                f"{source} has observations under no agent's name, and fields of "
                f"{(with_obs or with_actions)[0]!r}. Give each agent its own, or drop the others."
            )
        return complete

    def rows(agent: AgentKey) -> tuple[int, ...]:
        return as_numbers(tables[agent][find_key(tables[agent], NAMES.obs)], source).shape[:1]

    return [
        agent
        for agent in with_obs
        if agent in complete or not complete or rows(agent) == rows(complete[0])
    ]


def from_arrays(source: str, arrays: Mapping[str, Any], length: int | None) -> Recording:
    """From names such as obs, obs0 or listener/obs. Flags without an agent apply to all."""
    known = sorted(" ".join([*NAMES, *FLAGS.values(), NEXT_OBS]).split(), key=len)
    field = f"(?P<field>{'|'.join(reversed(known))})"
    forms = (
        f"{field}(?P<agent>)",
        f"{field}(?:[/_]|(?=\\d))(?P<agent>.+)",
        f"(?P<agent>.+?)[/_]{field}",
    )
    tables: dict[AgentKey, dict[str, Any]] = {}
    for name, array in arrays.items():
        if found := next(filter(None, (re.fullmatch(form, name, re.I) for form in forms)), None):
            tables.setdefault(found["agent"], {})[found["field"]] = array
    common = tables.pop("", {})
    shareable = " ".join([NAMES.rewards, *FLAGS.values()]).split()
    shared = {name: array for name, array in common.items() if name.lower() in shareable}
    named = {agent: shared | tables[agent] for agent in real_agents(source, common, tables)}
    return from_tables(source, named or {ONLY_AGENT: common}, arrays.get("lengths"), length)
