"""Envs that other people's code builds: finding their factory, and looking at one."""

import ast
import importlib
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from mairl.device import quiet_tensorflow
from mairl.errors import MairlError, blamed
from mairl.hosts.building import Builder, make_registered
from mairl.hosts.probing import is_mujoco, spec_of, step_seconds
from mairl.hosts.protocols import adapted
from mairl.options import whole
from mairl.scenario import Scenario, State
from mairl.spec import EnvId, plain_spec
from mairl.stages import Disc, Stage, action_of

GYM, TIME_LIMIT = "gym/", "max_episode_steps"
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
    quiet_tensorflow()  # which the module may import
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    with blamed(f"cannot import {name}", MairlError):
        return reduce(getattr, attribute.split("."), importlib.import_module(module))


def factory_of(name: str) -> Callable[..., Any]:
    if name.startswith(GYM):
        return partial(make_registered, name.removeprefix(GYM))
    if not callable(found := imported(name)):
        raise MairlError(f"{name} is not a function. Name one that builds the env.")
    return found


def scenario_env(name: str, scenario: Scenario, horizon: int | None) -> EnvId:
    agents = getattr(scenario, "agents", None)
    discs = tuple(agents.values()) if isinstance(agents, Mapping) else ()
    if (
        not agents
        or not discs
        or not all(isinstance(d, Disc) for d in (*discs, *scenario.landmarks))
    ):
        raise MairlError(
            f"{name} needs agents, a dict of mairl.Disc, and landmarks, a list of them."
        )
    if scenario.has_goal and not scenario.landmarks:
        raise MairlError(f"{name} has a goal, and no landmark to be it.")
    count, marks, copies = len(discs), len(scenario.landmarks), 7
    shapes = (
        [count, 2],
        [count, 2],
        [marks, 2],
        [marks * scenario.has_goal],
        [sum(d.words for d in discs)],
    )
    state = State(*(np.zeros([copies, *shape], np.float32) for shape in shapes))
    with blamed(f"{name} failed", MairlError):
        obs, rewards = (
            [np.shape(x) for x in f(state)] for f in (scenario.observe, scenario.reward)
        )
        done = scenario.done(state)
    if [(len(shape), *shape[:1]) for shape in obs] != [(2, copies)] * count:
        raise MairlError(f"{name}: observe must give {count} tensors [{copies}, size], not {obs}.")
    if rewards != [(copies,)] * count:
        raise MairlError(f"{name}: reward must give {count} tensors [{copies}], not {rewards}.")
    if done is not None and np.shape(done) != (copies,):
        raise MairlError(f"{name}: done must give a tensor [{copies}], not {np.shape(done)}.")
    actions = [action_of(disc, scenario.continuous_actions) for disc in discs]
    steps = horizon or whole(1, 10_000)(f"{name}: horizon", scenario.horizon)
    goals = int(scenario.has_goal)
    return EnvId(
        name,
        plain_spec(list(map(str, agents)), [shape[1] for shape in obs], actions, steps),
        "scenario",
        early_end=done is not None,
        stage=Stage(discs, tuple(scenario.landmarks), goals=goals, wearers=(None,) * goals),
    )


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
    with blamed(f"cannot build {name}", MairlError):
        built = builder()
    if isinstance(built, Scenario):
        return replace(scenario_env(name, built, limit), args_json=args_json, factory=builder)
    with blamed(f"{name} failed", MairlError), closing(adapted(built, name)) as host:
        spec = spec_of(host, name, limit)
    found = EnvId(name, spec, "hosted", args_json, early_end=True, factory=builder)
    return replace(found, step_seconds=step_seconds(built), draws_with_gl=is_mujoco(built))
