"""Reading a sweep file: each table becomes one case per combination of its axes."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mairl.api.evolution import evolve
from mairl.api.options import options_of
from mairl.api.policies import record
from mairl.api.reports import compare
from mairl.api.training import expert, imitate
from mairl.config.parts import Option
from mairl.config.resolution import ALIASES
from mairl.errors import MairlError, unknown
from mairl.utils.files import read_toml
from mairl.utils.parsers import pairs

COMMANDS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (expert, record, imitate, evolve, compare)
}
RENAMED = ALIASES | {"env_options": "env_arg"}
# One value of these, and of an option whose default is a tuple, is a list. An axis is one of lists.
LISTS = {"axes", "identical", "descriptors", "agents"}
COMMAND_LINE_ONLY = {"out", "force", "gpu_id"}
CASES, ENV_ARG, MOST_CASES = "cases", "env_arg", 10_000

Options = dict[str, Any]


class Case(NamedTuple):
    options: Options  # as the command's function takes them
    varied: Options  # those that come from an axis or from `cases`, which name the job


def inputs_of(command: str) -> list[str]:
    """Return the keys that are the function's own parameters, and no options of its parts."""
    parameters = inspect.signature(COMMANDS[command]).parameters.values()
    keys = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    excluded = COMMAND_LINE_ONLY | ({"policy"} if command == "compare" else set())
    return [key for key in keys if key not in excluded]


def values_in(table: Any) -> Iterator[tuple[str, Any]]:
    """Yield each key of a table and of its cases, with each of its values."""
    for key, value in table.items() if isinstance(table, dict) else ():
        for each in value if isinstance(value, list) else [value]:
            yield from values_in(each) if key == CASES else [(key, each)]


def check_keys(command: str, table: Mapping[str, Any], allowed: Iterable[str]) -> Options:
    """Return the table, with each key under the name that the command's function has for it."""
    options, known = Options(), [*inputs_of(command), *allowed]
    known += [alias for alias, name in ALIASES.items() if name in known]
    for key, value in table.items():
        if (name := key.replace("-", "_")) in COMMAND_LINE_ONLY:
            raise MairlError(f"{key} applies to the whole sweep. Give it on the command line.")
        if name not in known:
            raise unknown("key", key, known)
        if (name := RENAMED.get(name, name)) in options:
            raise MairlError(f"{key} is given under two names. Keep one.")
        options[name] = value
    return options


def axes_of(table: Options, known: Mapping[str, Option]) -> dict[str, list[Any]]:
    """Return each key's values. An env option gets its own key, such as env_arg.early_end."""
    flat = dict(table)
    given = flat.get(ENV_ARG)
    if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
        flat |= {f"{ENV_ARG}.{k}": v for k, v in pairs(ENV_ARG, flat.pop(ENV_ARG, None)).items()}
    axes = {}
    for name, value in flat.items():
        if value == []:
            raise MairlError(f"{name} is an empty list. Give a value, or leave it out.")
        is_list = name in LISTS or (name in known and isinstance(known[name].default, tuple))
        is_axis = isinstance(value, list) and (not is_list or list in map(type, value))
        axes[name] = value if is_axis else [value]
    return axes


def nest_env_args(flat: Options) -> Options:
    """Gather the env_arg.NAME keys into one dict again."""
    options = {name: value for name, value in flat.items() if "." not in name}
    args = {name.partition(".")[2]: value for name, value in flat.items() if "." in name}
    return options | ({ENV_ARG: options.get(ENV_ARG, {}) | args} if args else {})


def cases_of(command: str, table: Any) -> Iterator[Case]:
    if not isinstance(table, dict):
        raise MairlError(f"it must be a table. Start it with the line [{command}].")
    if command == "compare":
        options = check_keys(command, table, ())
        yield Case({k: pairs(k, v) if k == ENV_ARG else v for k, v in options.items()}, {})
        return
    known = options_of(command, values_in(table))
    common = check_keys(command, table, [*known, CASES])
    listed = common.pop(CASES, [{}])
    if not (isinstance(listed, list) and listed and all(isinstance(c, dict) for c in listed)):
        raise MairlError(f'{CASES} must be a list of tables, such as [{{algo = "airl"}}].')
    for case in listed:
        own = axes_of(check_keys(command, case, known), known)
        axes = axes_of(common, known) | own
        if (count := math.prod(map(len, axes.values()))) > MOST_CASES:
            raise MairlError(f"it makes {count:,} runs, and the most is {MOST_CASES:,}. Split it.")
        for values in product(*axes.values()):
            flat = dict(zip(axes, values, strict=True))
            yield Case(
                nest_env_args(flat), {k: v for k, v in flat.items() if k in own or axes[k][1:]}
            )


def read_cases(path: Path) -> dict[str, list[Case]]:
    """Return each command's cases. A command written as [[imitate]] may have several tables."""
    found: dict[str, list[Case]] = {command: [] for command in COMMANDS}
    for name, table in read_toml(path).items():
        if (command := name.lower()) not in COMMANDS:
            if isinstance(table, dict) or (isinstance(table, list) and dict in map(type, table)):
                raise MairlError(f"{path}: {unknown('table', name, COMMANDS)}")
            raise MairlError(f"{path}: {name} is before any table. Put it under one: [imitate].")
        try:
            for each in table if isinstance(table, list) else [table]:
                found[command] += cases_of(command, each)
        except MairlError as error:
            raise MairlError(f"{path}: [{name}]: {error}") from None
    if len(found["compare"]) > 1:
        raise MairlError(f"{path} has several [compare] tables. Keep one.")
    if not any(cases for command, cases in found.items() if command != "compare"):
        raise MairlError(
            f"{path} has nothing to run. Add [expert], [record], [imitate] or [evolve]."
        )
    return found
