"""Envs that other people's code builds: finding their factory, and looking at one."""

import ast
import importlib
import json
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from mairl.environments.external.builder import Builder, make_registered
from mairl.environments.external.probe import is_mujoco, spec_of, step_seconds
from mairl.environments.external.protocols import adapted
from mairl.environments.particles.scenario_specs import scenario_env
from mairl.environments.scenario import Scenario
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, reported_as
from mairl.utils.device import quiet_tensorflow
from mairl.utils.imports import importing_from
from mairl.utils.parsers import whole

GYM, TIME_LIMIT = "gym/", "max_episode_steps"
GYM_ID = r"[\w-]+-v\d+"
WORDS = {"true": True, "false": False, "none": None, "null": None}


def literal(value: Any) -> Any:
    """What a word from the command line stands for."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, SyntaxError):
        return WORDS[value.lower()] if value.lower() in WORDS else ast.literal_eval(value)
    return value


def imported(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if module.endswith(".py") and Path(module).is_file():
        raise MairlError(
            f"{name} names a file. Name its module, from the folder that holds it: "
            f"{Path(module).stem}:{attribute}."
        )
    quiet_tensorflow()  # which the module may import
    importlib.invalidate_caches()
    with reported_as(f"cannot import {name}", MairlError), importing_from(Path.cwd()):
        return reduce(getattr, attribute.split("."), importlib.import_module(module))


@cache
def registered(gymnasium_id: str) -> Callable[..., Any]:
    return partial(make_registered, gymnasium_id)


def factory_of(name: str) -> Callable[..., Any]:
    if name.startswith(GYM):
        return registered(name.removeprefix(GYM))
    if not callable(found := imported(name)):
        raise MairlError(f"{name} is not a function. Name one that builds the env.")
    return found


def custom_env(name: str, factory: Callable[..., Any], args: Mapping[str, Any]) -> EnvId:
    """Build one, to learn its spaces and time limit."""
    values = {key: literal(value) for key, value in args.items()}
    try:
        args_json = json.dumps(values, sort_keys=True)
    except TypeError as error:
        raise MairlError(f"a run must remember --env-arg as JSON, and cannot: {error}.") from None
    limit = values.pop(TIME_LIMIT, None)
    limit = None if limit is None else whole(1, 10**7)(TIME_LIMIT, limit)
    builder = Builder(factory, values, {} if limit is None else {TIME_LIMIT: limit})
    with reported_as(f"cannot build {name}", MairlError):
        built = builder()
    if isinstance(built, Scenario):
        return replace(scenario_env(name, built, limit), args_json=args_json, factory=builder)
    with reported_as(f"{name} failed", MairlError), closing(adapted(built, name)) as host:
        spec = spec_of(host, name, limit)
    found = EnvId(name, spec, "hosted", args_json, early_end=True, factory=builder)
    return replace(found, step_seconds=step_seconds(built), draws_with_gl=is_mujoco(built))
