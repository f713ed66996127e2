"""Resolving an env's name, given by a user or stored in a file, to an EnvId."""

import importlib.util
import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from mairl.environments import custom
from mairl.environments.particles import mpe2_specs, paper_specs
from mairl.environments.particles.paper_specs import PAPER_ENVS, has_expert
from mairl.environments.spec import EnvId, Spec, stored_spec
from mairl.errors import MairlError, MairlWarning, unknown
from mairl.utils.parsers import whole

__all__ = ["PAPER_ENVS", "has_expert"]

NO_ENV = "recordings"  # the name of the env of demonstrations that have no simulator

Name = str | Callable[..., Any]


def name_of(env: Name) -> str:
    if not callable(env):
        return env
    function = getattr(env, "func", env)  # of a functools.partial
    return f"{function.__module__}:{getattr(function, '__qualname__', type(function).__name__)}"


def is_compiled(name: str, args: Mapping[str, Any]) -> bool:
    return name in PAPER_ENVS or (
        name in mpe2_specs.SPECS and args.keys() <= mpe2_specs.compiled_options(name).keys()
    )


def compiled_twin(env: EnvId) -> EnvId:
    """The built-in env with the same rules as an external mpe2 env, or else the env itself."""
    name = re.sub(r"^mpe2\.(\w+):\w*env$", r"mpe2/\1", env.name)
    return (
        mpe2_specs.compiled(name, env.args) if env.external and is_compiled(name, env.args) else env
    )


def external_mpe2(name: str, args: Mapping[str, Any]) -> EnvId:
    module = name.replace("/", ".", 1)
    if importlib.util.find_spec("mpe2") is None:
        raise MairlError(
            f"{name} with these options is not compiled, and needs the mpe2 package: "
            f"pip install mpe2. The compiled envs are {', '.join(mpe2_specs.SPECS)}."
        )
    if not re.fullmatch(r"mpe2\.[a-z_]+_v\d+", module) or importlib.util.find_spec(module) is None:
        raise unknown("env", name, mpe2_specs.SPECS)
    env = custom.describe_env(name, custom.imported(f"{module}:parallel_env"), args)
    others = (
        args.keys() - mpe2_specs.compiled_options(name).keys() if name in mpe2_specs.SPECS else ()
    )
    what = f"{name} with {', '.join(sorted(others))}" if others else name
    message = f"{what} is not compiled, so it runs in mpe2 through the adapter, far more slowly."
    warnings.warn(message, MairlWarning, stacklevel=5)
    return env


def resolve_env(name: object, args: Mapping[str, Any]) -> EnvId:
    """Resolve an env that the user has named. This may import and build it."""
    if callable(name):
        return custom.describe_env(name_of(name), name, args)
    if not isinstance(name, str):
        raise MairlError(f"an env is a name, or a function that builds it, not {name!r:.60}.")
    if name in PAPER_ENVS:
        return paper_specs.with_options(PAPER_ENVS[name], args)
    if is_compiled(name, args):
        return mpe2_specs.compiled(name, args)
    if name.startswith(mpe2_specs.PREFIX):
        return external_mpe2(name, args)
    if name.startswith(custom.GYM) or ":" in name:
        return custom.describe_env(name, custom.factory_of(name), args)
    if re.fullmatch(custom.GYM_ID, name):
        raise MairlError(f"unknown env {name!r}. Did you mean {custom.GYM + name!r}?")
    error = unknown("env", name, [*PAPER_ENVS, *mpe2_specs.SPECS])
    if "Did you mean" in str(error):
        raise error
    raise MairlError(f"unknown env {name!r}. Give one from mairl envs, gym/ID, or module:factory.")


def without_simulator(spec: Spec) -> EnvId:
    return EnvId(NO_ENV, spec, "none")


def stored_env(header: Mapping[str, Any]) -> EnvId:
    """The env in a stored file's header. Nothing is imported or built."""
    name = str(header["env"])
    args = header["env_args"]
    simulator = header.get("simulator", "built-in")
    if simulator == "built-in" and is_compiled(name, args):
        return resolve_env(name, args)
    if simulator not in ("scenario", "hosted", "none"):
        raise ValueError(f"it names an unknown env, {name!r}")
    spec, args_json = stored_spec(header["spec"]), json.dumps(dict(args), sort_keys=True)
    return EnvId(name, spec, simulator, args_json, bool(header["early_end"]))


def must_be_named(stored: EnvId) -> bool:
    """Whether it needs --env, since mairl never imports code that only a file names."""
    return stored.simulator == "none" or ":" in stored.name


def choose_env(
    stored: EnvId | None, name: Name | None, args: Mapping[str, Any], workers: object = None
) -> EnvId:
    """The env that the user names, or else the stored one. `args` override stored options."""
    if stored is not None and name is None and must_be_named(stored):
        if stored.simulator == "none":
            raise MairlError(f"no known env has {stored.spec.sizes}. Add --env.")
        raise MairlError(
            f"this needs the env {stored.name}, and mairl imports only code that you name. "
            f"If you trust it, add --env {stored.name}."
        )
    if stored is not None and (name is None or name_of(name) == stored.name):
        name, args = name or stored.name, {**stored.args, **args}
    env = resolve_env(name, args)
    if workers is None:
        return env
    if not env.external:
        raise MairlError(f"--env-workers cannot affect {env.name}: it is compiled. Leave it out.")
    return replace(env, workers=whole(0, 1024)("--env-workers", workers))


def built_in(agents: int | None = None) -> Iterator[EnvId]:
    """Every built-in env with its defaults, or the variants that may have that many agents."""
    yield from PAPER_ENVS.values()
    if agents and agents != paper_specs.PAPER_AGENTS and 2 <= agents <= paper_specs.MOST_AGENTS:
        yield resolve_env(paper_specs.NAVIGATION, {"N": agents})
    for name in mpe2_specs.SPECS:
        if agents is None:
            yield mpe2_specs.compiled(name, {})
            continue
        sizes = {"mpe2/simple_spread_v4": agents, "mpe2/simple_adversary_v3": agents - 1}
        size = {"N": sizes[name]} if 0 < sizes.get(name, 0) <= 100 else {}
        for continuous in (False, True):
            yield mpe2_specs.compiled(name, size | {"continuous_actions": continuous})
