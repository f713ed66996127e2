"""A user's env: importing its factory, and describing what that builds."""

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
from mairl.environments.external.protocols import wrap
from mairl.environments.scenario import Scenario, describe_scenario
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, reported_as
from mairl.utils.device import quiet_tensorflow
from mairl.utils.imports import importing_from
from mairl.utils.parsers import whole

GYM, TIME_LIMIT = "gym/", "max_episode_steps"
GYM_ID = r"[\w-]+-v\d+"
WORDS = {"true": True, "false": False, "none": None, "null": None}


def literal(value: Any) -> Any:
    """Parse a value from the command line as a Python literal, or else keep it as text."""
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
    quiet_tensorflow()  # the module may import TensorFlow
    importlib.invalidate_caches()
    with reported_as(f"cannot import {name}", MairlError), importing_from(Path.cwd()):
        return reduce(getattr, attribute.split("."), importlib.import_module(module))


@cache  # one object per id, so that the builders compare equal
def registered(gymnasium_id: str) -> Callable[..., Any]:
    return partial(make_registered, gymnasium_id)


def factory_of(name: str) -> Callable[..., Any]:
    if name.startswith(GYM):
        return registered(name.removeprefix(GYM))
    if not callable(found := imported(name)):
        raise MairlError(f"{name} is not a function. Name one that builds the env.")
    return found


def describe_env(name: str, factory: Callable[..., Any], args: Mapping[str, Any]) -> EnvId:
    """Build the env once, to learn its spaces and time limit."""
    values = {key: literal(value) for key, value in args.items()}
    try:
        args_json = json.dumps(values, sort_keys=True)
    except TypeError as error:
        raise MairlError(f"a run must remember --env-arg as JSON, and cannot: {error}.") from None
    limit = values.pop(TIME_LIMIT, None)
    limit = None if limit is None else whole(1, 10**7)(TIME_LIMIT, limit)
    builder = Builder(factory, values, {} if limit is None else {TIME_LIMIT: limit})
    with importing_from(folder := Path.cwd()):
        with reported_as(f"cannot build {name}", MairlError):
            built = builder()
        if isinstance(built, Scenario):
            env = describe_scenario(name, built, limit)
        else:
            with reported_as(f"{name} failed", MairlError), closing(wrap(built, name)) as wrapper:
                env = EnvId(name, spec_of(wrapper, name, limit), "hosted", early_end=True)
            env = replace(env, step_seconds=step_seconds(built), draws_with_gl=is_mujoco(built))
    return replace(env, args_json=args_json, factory=builder, folder=folder)
