"""Reading, checking and writing --geometry, a file of an env's symmetries, vectors and entities."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from mairl.environments.spaces import Action, Entities
from mairl.environments.spec import EnvId, Spec
from mairl.environments.symmetries import (
    RESERVED,
    ColumnChange,
    Geometry,
    Pair,
    Symmetry,
    sources,
    swap_pairs,
)
from mairl.errors import MairlError, unknown
from mairl.utils import files
from mairl.utils.files import read_toml
from mairl.utils.parsers import parse_bool, whole

KEYS = ("swap_agents", "swap_obs", "negate_obs", "swap_actions", "negate_actions")
ENTITY_KEYS = ("columns", "present", "position")


def as_list(key: str, given: Any) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise MairlError(f"{key} must be a list, not {given!r:.40}.")
    return list(given)


def columns(key: str, given: Any, size: int) -> tuple[int, ...]:
    return tuple(whole(0, size - 1)(f"a column of {key}", each) for each in as_list(key, given))


def parse_pairs(key: str, given: Any, parse: Callable[[Any], Any]) -> tuple[Pair, ...]:
    listed = as_list(key, given)
    if not all(isinstance(each, list | tuple) and len(each) == 2 for each in listed):
        raise MairlError(f"{key} must list pairs, such as [[0, 1]], not {given!r:.40}.")
    return tuple(tuple(parse(pair)) for pair in listed)


def by_agent(given: Any, spec: Spec) -> list[Any]:
    """Return a value for each agent. A list is for all, and a table for those that it names."""
    if not isinstance(given, Mapping):
        return [given] * len(spec.agents)
    named = {spec.agent_index(agent): each for agent, each in given.items()}
    return [named.get(index, ()) for index in range(len(spec.agents))]


def column_changes(table: Mapping[str, Any], part: str, spec: Spec) -> tuple[ColumnChange, ...]:
    swap, negate = f"swap_{part}", f"negate_{part}"

    def change(size: int, pairs: Any, signs: Any) -> ColumnChange:
        found = parse_pairs(swap, pairs, lambda pair: columns(swap, pair, size))
        return ColumnChange(found, columns(negate, signs, size))

    sizes = spec.obs_sizes if part == "obs" else spec.action_sizes
    return tuple(
        map(change, sizes, *(by_agent(table.get(key, ()), spec) for key in (swap, negate)))
    )


def check_action(change: ColumnChange, action: Action) -> None:
    if action.choices and change.negate:
        raise MairlError("negate_actions is for continuous actions. Use swap_actions for choices.")
    parts = [range(*ends) for ends in pairwise(accumulate(action.choices, initial=0))]
    order = swap_pairs(range(action.size), change.swap)
    if any(sorted(order[p.start : p.stop]) not in map(list, parts) for p in parts):
        raise MairlError("swap_actions must keep the choices of each part of an action together.")


def symmetry_of(name: str, table: Any, spec: Spec) -> Symmetry:
    if not isinstance(table, Mapping) or not table:
        raise MairlError(f"it must be a table with some of: {', '.join(KEYS)}.")
    if not name.isidentifier() or name in RESERVED:
        raise MairlError(f"name it with letters, digits and _, and not {' or '.join(RESERVED)}.")
    keyed = {str(key).lower().replace("-", "_"): value for key, value in table.items()}
    if "vectors" in keyed:
        raise MairlError("vectors must come before the first table.")
    for key in keyed.keys() - KEYS:
        raise unknown("key", key, KEYS)
    agents = parse_pairs(KEYS[0], keyed.get(KEYS[0], ()), lambda pair: map(spec.agent_index, pair))
    for pair in agents:
        if len({(spec.obs_sizes[agent], spec.actions[agent]) for agent in pair}) > 1:
            raise MairlError("swap_agents needs agents with equal observations and actions.")
    obs, actions = (column_changes(keyed, part, spec) for part in ("obs", "actions"))
    symmetry = Symmetry(name, obs, actions, agents)
    if (np.diff(sources(symmetry, spec.obs_sizes, spec.action_sizes), prepend=0) == 1).all():
        raise MairlError("it changes nothing.")
    for change, action in zip(symmetry.actions, spec.actions, strict=True):
        check_action(change, action)
    return symmetry


def vectors_of(given: Any, spec: Spec) -> tuple[tuple[int, ...], ...]:
    pairs = zip(by_agent(given, spec), spec.obs_sizes, strict=True)
    found = tuple(columns("vectors", each, size - 1) for each, size in pairs)
    if any(len(set(found[group.agents])) > 1 for group in spec.groups):
        raise MairlError("vectors must be the same for neighbouring agents of equal sizes.")
    return found if any(found) else ()


def kind_of_entities(name: str, table: Any, spec: Spec) -> list[Entities]:
    """Return the kind as each agent sees it. One that sees none of them has no columns."""
    if not isinstance(table, Mapping):
        raise MairlError(
            "each kind needs a table with a name of its own, as in [entities.landmarks]."
        )
    keyed = {str(key).lower(): value for key, value in table.items()}
    for key in keyed.keys() - ENTITY_KEYS:
        raise unknown("key", key, ENTITY_KEYS)
    position = parse_bool("position", keyed.get("position", False))

    def of_agent(size: int, listed: Any, flags: Any) -> Entities:
        found = tuple(columns("each entity", each, size) for each in as_list("columns", listed))
        present = columns("present", flags, size) if found else ()
        if len(set(map(len, found))) > 1 or any(len(each) < 1 + position for each in found):
            least = "two or more, as it has a position" if position else "one or more"
            raise MairlError(f"each of the {name} needs the same number of columns: {least}.")
        if present and len(present) != len(found):
            raise MairlError(f"present needs a column for each of the {len(found)} {name}.")
        return Entities(name, found, present, position)

    by_key = (by_agent(keyed.get(key, ()), spec) for key in ENTITY_KEYS[:2])
    kinds = list(map(of_agent, spec.obs_sizes, *by_key))
    if not any(each.columns for each in kinds):
        raise MairlError(f"{name} needs columns: a list for each entity, such as [[2, 3], [4, 5]].")
    return kinds


def entities_of(given: Any, spec: Spec) -> tuple[tuple[Entities, ...], ...]:
    if not isinstance(given, Mapping) or not given:
        raise MairlError("it needs a table for each kind, such as [entities.landmarks].")
    by_kind = [kind_of_entities(str(name), table, spec) for name, table in given.items()]
    found = tuple(tuple(k for k in kinds if k.columns) for kinds in zip(*by_kind, strict=True))
    for agent, space, kinds in zip(spec.agents, spec.observations, found, strict=True):
        used = [column for kind in (*space.entities, *kinds) for column in kind.all_columns]
        if twice := [column for column, count in Counter(used).items() if count > 1]:
            raise MairlError(f"{agent}'s column {twice[0]} is used twice.")
    return found


def read_geometry(given: object, env: EnvId) -> Geometry | None:
    """Return the env's geometry with that of a TOML file, or of a dict of the same form."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        source, tables = "geometry", given
    else:
        path = files.as_path(given, "--geometry")
        source, tables = str(path), read_toml(path)
    generators, vectors, entities = list[Symmetry](), env.geometry.vectors, env.geometry.entities
    for name, value in tables.items():
        try:
            if str(name).lower() == "vectors":
                vectors = vectors_of(value, env.spec)
            elif str(name).lower() == "entities":
                entities = entities_of(value, env.spec)
            elif name in env.geometry.names:
                raise MairlError(f"{env.name} has a symmetry of that name. Give yours another.")
            else:
                listed = value if isinstance(value, list) and value else [value]
                generators += [symmetry_of(str(name), table, env.spec) for table in listed]
        except MairlError as error:
            raise MairlError(f"{source}: {name}: {error}") from None
    found = Geometry((*env.geometry.generators, *generators), vectors, entities)
    if found == env.geometry:
        raise MairlError(f"{source} declares nothing new. Give it a symmetry, vectors or entities.")
    return found


def table_of(symmetry: Symmetry, spec: Spec) -> dict[str, Any]:
    """Return the table from which `symmetry_of` reads the symmetry."""
    table: dict[str, Any] = {KEYS[0]: [[spec.agents[i] for i in pair] for pair in symmetry.agents]}
    by_key = *zip(*symmetry.obs, strict=True), *zip(*symmetry.actions, strict=True)
    for key, values in zip(KEYS[1:], by_key, strict=True):
        named = tomlkit.inline_table()
        named.update({agent: own for agent, own in zip(spec.agents, values, strict=True) if own})
        table[key] = values[0] if len(set(values)) == 1 else named
    return {key: value for key, value in table.items() if value}


def write_symmetries(path: Path, symmetries: Iterable[Symmetry], spec: Spec) -> None:
    tables: dict[str, list[dict[str, Any]]] = {}
    for each in symmetries:
        tables.setdefault(each.name, []).append(table_of(each, spec))
    heading = "# Symmetries that were found in the demonstrations. --geometry takes this file.\n\n"
    with files.atomic(path) as file:
        file.write((heading + tomlkit.dumps(tables)).encode())
