"""A sweep file's tables, each spread into the cases that its axes and lists describe."""

import inspect
import math
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mairl import api
from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS
from mairl.config.options import ALIASES, OPTIONS
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import pairs
from mairl.utils.text import read_toml

VERBS = {
    "expert": [*OPTIONS, *ALIASES],
    "record": [],
    "imitate": [*OPTIONS, *ALIASES],
    "evolve": [*SEARCH_OPTIONS, *SEARCH_ALIASES],
    "compare": [],
}
RENAMED = ALIASES | SEARCH_ALIASES | {"env_options": "env_arg"}
LISTS = {"hidden", "critic_hidden", "disc_hidden", "identical", "descriptors", "agents"}
SWEEPS_OWN = {"out", "force", "gpu_id"}
CASES, ENV_ARG, MOST_CASES = "cases", "env_arg", 10_000

Options = dict[str, Any]


class Case(NamedTuple):
    options: Options  # as the verb takes them
    chosen: Options  # those that an axis or a list of cases gave, with each env option apart


def keys_of(verb: str) -> list[str]:
    parameters = inspect.signature(getattr(api, verb)).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    taken = SWEEPS_OWN | ({"policy"} if verb == "compare" else set())
    return [name for name in (*named, *VERBS[verb]) if name not in taken]


def spelt_right(verb: str, table: Mapping[str, Any], more: tuple[str, ...] = ()) -> Options:
    found, known = Options(), [*keys_of(verb), *more]
    for key, value in table.items():
        if (name := key.replace("-", "_")) in SWEEPS_OWN:
            raise MairlError(f"{key} is the whole sweep's. Give it on the command line.")
        if name not in known:
            raise unknown("key", key, known)
        if (name := RENAMED.get(name, name)) in found:
            raise MairlError(f"{key} is given under two names. Keep one.")
        found[name] = value
    return found


def axes_of(table: Options) -> dict[str, list[Any]]:
    """Each key's values. The env's options count as keys, after a dot."""
    flat = dict(table)
    given = flat.get(ENV_ARG)
    if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
        flat |= {f"{ENV_ARG}.{k}": v for k, v in pairs(ENV_ARG, flat.pop(ENV_ARG, None)).items()}
    axes = {}
    for name, value in flat.items():
        if value == []:
            raise MairlError(f"{name} is an empty list. Give a value, or leave it out.")
        is_axis = isinstance(value, list) and (
            name not in LISTS or any(isinstance(each, list) for each in value)
        )
        axes[name] = value if is_axis else [value]
    return axes


def nested(flat: Options) -> Options:
    options = {name: value for name, value in flat.items() if "." not in name}
    args = {name.partition(".")[2]: value for name, value in flat.items() if "." in name}
    return options | ({ENV_ARG: options.get(ENV_ARG, {}) | args} if args else {})


def cases_of(verb: str, table: Any) -> Iterator[Case]:
    if not isinstance(table, dict):
        raise MairlError(f"it must be a table. Start it with the line [{verb}].")
    if verb == "compare":
        options = spelt_right(verb, table)
        yield Case({k: pairs(k, v) if k == ENV_ARG else v for k, v in options.items()}, {})
        return
    common = spelt_right(verb, table, (CASES,))
    listed = common.pop(CASES, [{}])
    if not (isinstance(listed, list) and listed and all(isinstance(c, dict) for c in listed)):
        raise MairlError(f'{CASES} must be a list of tables, such as [{{algo = "airl"}}].')
    for case in listed:
        own = axes_of(spelt_right(verb, case))
        axes = axes_of(common) | own
        if (count := math.prod(map(len, axes.values()))) > MOST_CASES:
            raise MairlError(f"it makes {count:,} runs, and the most is {MOST_CASES:,}. Split it.")
        for values in product(*axes.values()):
            flat = dict(zip(axes, values, strict=True))
            yield Case(nested(flat), {k: v for k, v in flat.items() if k in own or axes[k][1:]})


def read_cases(path: Path) -> dict[str, list[Case]]:
    """By verb. A verb written [[verb]] may have several tables."""
    found: dict[str, list[Case]] = {verb: [] for verb in VERBS}
    for name, table in read_toml(path).items():
        if (verb := name.lower()) not in VERBS:
            if isinstance(table, dict) or (isinstance(table, list) and dict in map(type, table)):
                raise MairlError(f"{path}: {unknown('table', name, VERBS)}")
            raise MairlError(
                f"{path}: {name} stands before any table. Put it under one: [imitate]."
            )
        try:
            for each in table if isinstance(table, list) else [table]:
                found[verb] += cases_of(verb, each)
        except MairlError as error:
            raise MairlError(f"{path}: [{name}]: {error}") from None
    if len(found["compare"]) > 1:
        raise MairlError(f"{path} has several [compare] tables. Keep one.")
    if not any(cases for verb, cases in found.items() if verb != "compare"):
        raise MairlError(
            f"{path} has nothing to run. Add [expert], [record], [imitate] or [evolve]."
        )
    return found
