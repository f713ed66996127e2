"""From nested dicts and lists to arrays that are named by agent and field.

Dict keys say what they are, at any level. What each list and each axis of an array stands for is
left to `axes.py`.
"""

import logging
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mairl.data.recordings import FLAGS, NAMES, AgentKey, agent_key, natural_order
from mairl.environments.external.protocols import with_mask
from mairl.environments.spaces import MASK
from mairl.errors import MairlError

OBS, ACTIONS, REWARDS, NEXT_OBS = "obs", "actions", "rewards", "next_obs"
STARTS, EPISODE, FILLED = "starts", "episode", "filled"
FIELDS = {
    **dict(zip((OBS, ACTIONS, REWARDS), NAMES, strict=True)),
    NEXT_OBS: "next_obs next_ob obs_next next_observation next_observations next_state next_states",
    **FLAGS,
    STARTS: "episode_starts episode_start",
    EPISODE: "episode episode_id episode_ids episode_index",
    FILLED: "filled",
}
FIELD_OF = {name: field for field, names in FIELDS.items() for name in names.split()}
OF_AGENTS = [name for name, field in FIELD_OF.items() if field not in (STARTS, EPISODE, FILLED)]
JOINABLE = "|".join(sorted(OF_AGENTS, key=len, reverse=True))
JOINED = (
    rf"(?P<field>{JOINABLE})(?:[/_]|(?=\d))(?P<agent>.+)",
    rf"(?P<agent>.+?)[/_](?P<field>{JOINABLE})",
)
EPISODE_KEY = r"(?i)(ep|episode|traj|trajectory|demo|rollout)[\W_]?\d+"
SPLITS = {"train", "training", "test", "val", "valid", "validation", "eval"}
# Beside a field's name, these make another field of it, and are no agent's name.
MODIFIERS = (
    r"(?i)prev|previous|last|raw|mask|masks|mean|std|var|norm|normalized|probs?|logits|space"
)
AGENT_NAME = r"(?i)(agent|player)([\W_]?(id|name|index))?"
SKIPPED = {"info", "infos"}
EXPECTED = (
    "dicts, not tuples, with 'obs' and 'actions'. mairl.Recorder saves them for you, and "
    "mairl.make_demos can play back actions alone"
)

Path = tuple[Any, ...]

log = logging.getLogger("mairl")


class Name(NamedTuple):
    agent: AgentKey | None  # None where all agents are in one array, or share it
    field: str
    keys: Path = ()  # within a Dict observation


class Leaf(NamedTuple):
    value: Any  # nested lists and arrays, with None where a dict lacked the key
    lists: int = 0  # how many of its outer axes were lists of dicts


class NamedArrays(NamedTuple):
    arrays: dict[Name, Any]
    spellings: dict[str, str]  # of each field, in the file
    lists: int  # axes that are no features, since dicts lie inside them
    others: dict[str, Any]  # what is no field, by its last key
    only_agent: AgentKey = 0  # the name, if there is one agent
    has_numbered_keys: bool = False  # whether the first axis was a dict by number

    @property
    def is_keyed(self) -> bool:
        """Return whether dict keys name the agents, so that no axis is of them."""
        return any(name.agent is not None for name in self.arrays)


def is_flag(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return all(map(is_flag, value.values() if isinstance(value, Mapping) else value))
    return np.asarray(value).dtype == bool


def is_step_result(value: Any) -> bool:
    is_five = isinstance(value, list) and len(value) == 5
    return is_five and isinstance(value[4], Mapping) and is_flag(value[2:4])


def from_step_results(steps: list[Any]) -> list[dict[str, Any]]:
    """Return a dict for each step, from what `step` returned, and `reset` if that was kept."""

    def add_mask(obs: Any, info: Any) -> Any:
        if isinstance(obs, Mapping) and obs.keys() <= info.keys() and MASK not in obs:
            return {agent: with_mask(each, info[agent]) for agent, each in obs.items()}
        return with_mask(obs, info)

    names = "rewards", "terminated", "truncated"
    results = [each for each in steps if is_step_result(each)]
    records = [dict(zip(names, each[1:4], strict=True)) for each in results]
    if len(results) == len(steps):
        return [r | {"obs": add_mask(s[0], s[4])} for r, s in zip(records, steps, strict=True)]
    if not all(isinstance(each, list) and each and isinstance(each[-1], Mapping) for each in steps):
        raise ValueError("a list of what step returned may hold only what reset returned besides")
    pairs = pairwise(steps)
    before = [add_mask(first[0], first[-1]) for first, second in pairs if is_step_result(second)]
    following = (add_mask(each[0], each[4]) for each in results)
    return [
        r | {"obs": a, "next_obs": b} for r, a, b in zip(records, before, following, strict=True)
    ]


def holds_dicts(value: Any) -> bool:
    if isinstance(value, list):  # the ends are enough, and a million steps stay quick
        first = next((each for each in value if each is not None), None)
        return holds_dicts(first) or is_step_result(value) or is_transition(value)
    return isinstance(value, Mapping)


def is_transition(steps: list[Any]) -> bool:
    """Return whether the first two steps look like (obs, action, reward, next_obs, done)."""
    if len(steps) < 2 or not all(isinstance(each, list) and len(each) == 5 for each in steps[:2]):
        return False
    following, done = steps[0][3:]
    return is_flag(done) and repr(following) == repr(steps[1][0]) and not is_flag(following)


def name_in(record: Any) -> Any:
    """Return the agent that a dict names under a key such as "agent", or else None."""
    items = record.items() if isinstance(record, Mapping) else ()
    names = (value for key, value in items if re.fullmatch(AGENT_NAME, str(key)))
    return next((name for name in names if isinstance(name, str | int)), None)


def with_dicts(node: Any) -> Any:
    """Return the node with its tuples as dicts, and its numbered episodes as a list.

    Records that each name an agent become a dict by agent.
    """
    if isinstance(node, Mapping) and node and all(re.fullmatch(EPISODE_KEY, str(k)) for k in node):
        node = [node[key] for key in sorted(node, key=natural_order)]
    if not isinstance(node, list) or not node:
        return node
    if is_step_result(node[-1]):
        log.info("tuples of five are read as what step returns: obs, rewards, two flags and info")
        return from_step_results(node)
    if is_transition(node):
        return [dict(zip((OBS, ACTIONS, REWARDS, NEXT_OBS, "done"), x, strict=True)) for x in node]
    if name_in(node[0]) is not None and len(names := set(map(name_in, node))) > 1:
        if len(names) < len(node):
            raise ValueError("its rows name their agents, and lack a step. Give each a 'step'")
        return {name_in(each): each for each in node}
    return node


def leaves_of(node: Any, in_field: bool = False) -> dict[Path, Leaf]:
    """Return the values by the dict keys that lead to them. A list of dicts gives lists."""

    def inner(key: Any, value: Any) -> dict[Path, Leaf]:
        if key == "__all__" or (key in SKIPPED and not in_field) or value is None:
            return {}
        return leaves_of(value, in_field or str(key).lower() in FIELD_OF)

    node = node if in_field and not isinstance(node, Mapping) else with_dicts(node)
    if isinstance(node, Mapping):
        return {(k, *path): leaf for k, v in node.items() for path, leaf in inner(k, v).items()}
    if not isinstance(node, list) or not (holds_dicts(node) or holds_dicts(node[-1:])):
        return {(): Leaf(node)}
    if all(isinstance(each, Mapping) or each is None for each in node):
        keys = dict.fromkeys(key for each in node if each for key in each)
        columns = {key: [each.get(key) if each else None for each in node] for key in keys}
        return {
            (key, *path): leaf._replace(lists=max(leaf.lists, 1))
            for key, column in columns.items()
            if any(each is not None for each in column)
            for path, leaf in inner(key, column).items()
        }
    parts = [{} if each is None else leaves_of(each, in_field) for each in node]
    lists = {path: leaf.lists for part in parts for path, leaf in part.items()}
    return {
        path: Leaf([part[path].value if path in part else None for part in parts], 1 + depth)
        for path, depth in lists.items()
    }


def place_of(path: Path) -> tuple[Path, str, Path] | None:
    """Return the keys above a field's name, that name and the keys below, if it has one."""
    for index, key in enumerate(path):
        word = str(key).lower()
        if word in FIELD_OF and (FIELD_OF[word] != EPISODE or index == len(path) - 1):
            return path[:index], str(key), path[index + 1 :]
    for index, key in enumerate(path):
        found = next(filter(None, (re.fullmatch(form, str(key), re.I) for form in JOINED)), None)
        # all_ob is the original code's, of all agents side by side.
        if found and key != "all_ob" and not re.fullmatch(MODIFIERS, found["agent"]):
            return (*path[:index], found["agent"]), found["field"], path[index + 1 :]
    return None


Group = dict[str, dict[Path, Leaf]]  # by the field's spelling, and the keys below it


def spelling(group: Group, field: str) -> str | None:
    """Return the file's name for a field. Of several, it is the first in FIELDS."""
    held = {name.lower(): name for name in group}
    return next((held[name] for name in FIELDS[field].split() if name in held), None)


def rows_of(group: Group) -> int:
    value = next(iter(group[spelling(group, OBS) or ""].values())).value
    return len(value) if isinstance(value, list) or np.ndim(value) else 0


def real_groups(source: str, groups: Mapping[Path, Group]) -> list[Path]:
    """Return the keys of the agents, without what only looks like one, as in obs_mean."""
    with_obs = [above for above, group in groups.items() if spelling(group, OBS)]
    with_actions = [above for above, group in groups.items() if spelling(group, ACTIONS)]
    complete = [above for above in with_obs if above in with_actions]
    if not with_obs:
        raise MairlError(f"{source} has no 'ob' or 'states'. Expected {EXPECTED}.")
    outer = min(with_obs, key=len)
    inner = [above for above in (*with_obs, *with_actions) if len(above) > len(outer)]
    like = rows_of(groups[complete[0]]) if complete else None
    found = [a for a in with_obs if a in complete or like in (None, rows_of(groups[a]))]
    if inner and all(above[: len(outer)] == outer for above in inner):
        found = [above for above in complete if above != outer]
        if outer in complete and len(found) > 1:
            raise MairlError(
                f"{source} has observations and actions under no agent's name, and also of "
                f"{found[0][-1]!r} and {found[1][-1]!r}. Keep either."
            )
        if not complete:
            raise MairlError(
                f"{source} has observations under no agent's name, and fields of "
                f"{inner[0][-1]!r}. Give each agent its own, or name them 'obs' and 'actions'."
            )
        return [outer] if outer in complete else found
    if with_actions and not complete:
        raise MairlError(
            f"{source} has actions, and no observations beside them. What step returns comes "
            "after the action: save the one before it as 'obs'."
        )
    return found


def named_arrays(source: str, data: Any) -> list[NamedArrays]:
    """Return one reading of the data, or two if the keys of `obs` may be agents or parts."""
    is_numbered = isinstance(data, Mapping) and all(str(key).isdecimal() for key in data)
    if is_numbered:
        data = [data[key] for key in sorted(data, key=natural_order)]
    if isinstance(data, list) and not data:
        raise MairlError(f"{source} holds no episodes.")
    try:
        leaves = leaves_of(data)
    except (AttributeError, ValueError) as error:
        raise MairlError(f"{source} cannot be read: {error}.") from None
    groups, others = dict[Path, Group](), dict[str, Any]()
    for path, leaf in leaves.items():
        if place := place_of(path):
            groups.setdefault(place[0], {}).setdefault(place[1], {})[place[2]] = leaf
        if path and (place is None or str(path[-1]) != place[1]):
            others[str(path[-1])] = leaf.value
    real = real_groups(source, groups)
    if len(real) > 1 and SPLITS & {str(key).lower() for above in real for key in above}:
        shown = ", ".join(repr("/".join(map(str, above))) for above in real)
        raise MairlError(f"{source} holds several sets: {shown}. Save each in a file of its own.")

    found: dict[Name, Leaf] = {}
    spellings: dict[str, str] = {}
    results = [each for each in groups if len(real) == 1 and spelling(groups[each], "terminated")]
    for above in real:
        agent = agent_key(above[-1]) if len(real) > 1 else None
        for field in FIELDS:
            near = [above]
            if field not in (OBS, ACTIONS, NEXT_OBS):  # these may be for all, or in a step's result
                near += [above[:count] for count in reversed(range(len(above)))]
                near += results
            for group in (groups.get(each, {}) for each in near):
                if name := spelling(group, field):
                    found |= {Name(agent, field, keys): v for keys, v in group[name].items()}
                    spellings[field] = name
                    break
    if len({name.agent for name in found}) < len(real):
        raise MairlError(f"{source} has two agents of one name, under different keys. Keep one.")
    only = agent_key(real[0][-1]) if len(real) == 1 and real[0] else 0
    lists = max(leaf.lists for name, leaf in found.items() if name.field == OBS)
    return [
        NamedArrays(arrays, spellings, lists, others, only, is_numbered)
        for arrays in by_agent(source, {name: leaf.value for name, leaf in found.items()})
    ]


def by_agent(source: str, arrays: dict[Name, Any]) -> list[dict[Name, Any]]:
    """Return the readings with keys below fields as agents. Those below `obs` may be parts."""
    keyed = {name.field for name in arrays if name.keys}
    seen = {name.keys[0] for name in arrays if name.field == OBS and name.keys}
    are_agents = keyed - {OBS, NEXT_OBS}
    if any(name.agent is not None for name in arrays) or not keyed:
        if are_agents:
            raise MairlError(
                f"{source} has dicts by agent at two levels. Save one team's episodes."
            )
        return [arrays]
    split = {
        Name(agent_key(name.keys[0]), name.field, name.keys[1:]) if name.keys else name: value
        for name, value in arrays.items()
    }
    if are_agents:
        return [split]
    if any(name.field == ACTIONS for name in arrays):
        if all(re.fullmatch(r"(.*_)?\d+", str(key)) for key in seen) and len(seen) > 1:
            raise MairlError(
                f"{source} has its observations by agent, and its actions under no agent's name. "
                "Give both as dicts by agent."
            )
        return [arrays]
    return [arrays] if {MASK, "observation"} & seen else [split, arrays]
