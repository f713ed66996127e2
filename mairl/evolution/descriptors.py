"""From the descriptors that a user names or writes to the checked axes of MAP-Elites' grid."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.config.evolution import EvolutionConfig
from mairl.data.demos import Demos
from mairl.data.scenes import has_positions, scenes_of
from mairl.environments import custom
from mairl.environments.registry import name_of
from mairl.errors import EnvError, MairlError, reported_as, unknown
from mairl.evolution.measures import Measure, built_in, episode_means
from mairl.policies.stored import random_policy
from mairl.utils.device import load_tensorflow
from mairl.utils.parsers import ROWS, number

MOST_DIMENSIONS = 4


class Episode(NamedTuple):
    """What a user's descriptor reads. The lists are per agent, with a row per step."""

    obs: list[np.ndarray]
    actions: list[np.ndarray]
    next_obs: list[np.ndarray]
    positions: np.ndarray | None  # [steps + 1, agents, 2], in particle envs
    landmarks: np.ndarray | None


@dataclass(frozen=True)
class Descriptor:
    """An axis of MAP-Elites' grid: a function from an episode to a number, and its range."""

    function: Callable[[Episode], float]
    low: float
    high: float
    bins: int | None = None


def episodes_of(demos: Demos) -> Iterator[Episode]:
    assert demos.actions is not None
    following, scene = demos.next_obs, demos.scene
    for index, (first, last) in enumerate(zip(demos.first_rows, demos.last_rows, strict=True)):
        rows = slice(first, last + 1)
        yield Episode(
            [each[rows].copy() for each in demos.obs],
            [demos.actions[rows, own].copy() for own in demos.env.spec.action_columns],
            [each[rows] for each in following],
            scene["positions"][first + index : last + index + 2].copy() if scene else None,
            scene["landmarks"][index].copy() if scene else None,
        )


def described(name: str, function: Any, kind: type[MairlError], demos: Demos) -> np.ndarray:
    with reported_as(f"the descriptor {name} failed", kind):
        values = [np.asarray(function(episode)) for episode in episodes_of(demos)]
    for value in values:
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise kind(f"the descriptor {name} must give one number, not {value.tolist()!r:.60}.")
    return np.array([value.item() for value in values], float)


def made_up_episode(config: EvolutionConfig) -> Demos:
    """Of the env's sizes, to try a user's function on before any work."""
    env, rng = config.env, np.random.default_rng(0)
    steps = min(config.settings.max_steps or env.spec.horizon, 10_000)
    actions = [a.decode(rng.uniform(-1, 1, [steps, a.size])) for a in env.spec.actions]
    obs, scene = tuple(rng.random([steps, size], np.float32) for size in env.spec.obs_sizes), {}
    if env.particles:
        scene["positions"] = rng.random([steps + 1, len(obs), 2])
        scene["landmarks"] = rng.random([1, len(env.particles.landmarks), 2])
    return Demos(env, obs, np.hstack(actions), np.array([steps]), np.zeros(1, bool), scene=scene)


def random_episode(config: EvolutionConfig) -> Demos:
    env = config.env_for(config.settings.max_steps)
    with load_tensorflow(-1):
        from mairl.rollouts import runner
        from mairl.utils import prng

        team = [random_policy(env)] * len(env.spec.agents)
        [played] = runner.play(env, team, 1, config.settings.seed, prng.CALIBRATION)
    return played


def users_measure(config: EvolutionConfig, given: Any, name: str | None = None) -> Measure:
    function, *axis = vars(given).values() if isinstance(given, Descriptor) else (given, None, None)
    if not callable(function):
        raise MairlError(f"a descriptor is a name or a mairl.Descriptor, not {given!r:.60}.")
    name = name or name_of(function)
    try:
        described(name, function, MairlError, made_up_episode(config))
    except MairlError:  # it may count on what real episodes hold, and those take longer to get
        described(name, function, MairlError, random_episode(config))
    measure = Measure(name, partial(described, name, function, EnvError), *axis)
    return measure._replace(is_ranged=isinstance(given, Descriptor))


def named_measures(config: EvolutionConfig, name: str) -> list[Measure]:
    if ":" in name:
        return [users_measure(config, custom.imported(name), name)]
    if found := re.fullmatch(r"obs_?(\d+)", name):
        agent, column = config.agents[0], int(found[1])
        if column >= (size := config.env.spec.obs_sizes[agent]):
            raise MairlError(
                f"the descriptor {name} does not fit: the columns are 0 to {size - 1}."
            )
        return [Measure(name, lambda d: episode_means(d, d.next_obs[agent][:, column]), None, None)]
    if name not in (table := built_in(config)):
        raise unknown("descriptor", name, [*table, "obs_0", "module:function"])
    if isinstance(measures := table[name], str):
        fitting = ", ".join(each for each, found in table.items() if not isinstance(found, str))
        raise MairlError(
            f"the descriptor {name} needs {measures}. In {config.env.name}, choose from: {fitting}."
        )
    return measures


def measures_of(config: EvolutionConfig, given: Any) -> list[Measure]:
    if not isinstance(given, str):
        return [users_measure(config, given)]
    name, equals, axis = given.partition("=")
    if equals and axis.count(":") not in (1, 2):
        raise MairlError(
            f"a descriptor is NAME, NAME=LOW:HIGH or NAME=LOW:HIGH:BINS, not {given!r}."
        )
    changes: dict[str, Any] = {}
    if equals:
        changes = dict(zip(("low", "high", "bins"), axis.split(":"), strict=False), is_ranged=True)
    return [each._replace(**changes) for each in named_measures(config, name.strip())]


def fitted(measure: Measure, demos: Demos | None) -> Measure:
    """Over the middle half of the demonstrations' episodes, since good imitators lie close."""
    if measure.is_ranged or not (measure.fits_demos and demos and has_positions(demos)):
        return measure
    tracks = [
        np.concatenate([scene.positions, scene.positions[-1:]])[: length + 1]
        for scene, length in zip(scenes_of(demos), demos.lengths, strict=True)
    ]
    values = measure.values(replace(demos, scene={"positions": np.concatenate(tracks)}))
    low, high = np.quantile(values, [0.25, 0.75]).round(3).tolist()
    return measure._replace(low=low, high=high) if low < high else measure


def checked(measure: Measure, bins: int) -> Measure:
    name = measure.name
    if measure.low is None:
        raise MairlError(
            f"the descriptor {name} needs a range. Write {name}=LOW:HIGH, "
            "or give a mairl.Descriptor."
        )
    low = number()(f"the low end of {name}", measure.low)
    high = number(low, above=True)(f"the high end of {name}", measure.high)
    count = ROWS(f"the bins of {name}", bins if measure.bins is None else measure.bins)
    return measure._replace(low=low, high=high, bins=count)


def usual_names(config: EvolutionConfig) -> list[str]:
    table = built_in(config)
    choices = (["feet"], ["speed", "spacing"], ["final_x", "final_y"], ["action", "change"])
    return next(each for each in choices if all(isinstance(table[name], list) for name in each))


def given_measures(config: EvolutionConfig, given: Any) -> list[Measure]:
    listed = given if isinstance(given, list | tuple) else [given]
    words = [
        word for each in listed for word in (each.split(",") if isinstance(each, str) else [each])
    ]
    return [measure for word in words for measure in measures_of(config, word)]


def stored_measures(
    config: EvolutionConfig, axes: Sequence[Mapping[str, Any]], given: Any
) -> list[Measure]:
    """A run's own axes. The user's functions among them must be given again."""
    offered = [] if given is None else given_measures(config, given)
    if strangers := {each.name for each in offered} - {axis["name"] for axis in axes}:
        raise MairlError(f"the run has no descriptor {strangers.pop()}. Give those that it has.")
    known = [
        each for found in built_in(config).values() if isinstance(found, list) for each in found
    ]
    measures = []
    for axis in axes:
        name = axis["name"]
        found = [each for each in (*offered, *known) if each.name == name]
        if not found and ("<" in name or name.startswith("__main__:")):
            raise MairlError(
                f"this needs the descriptor {name}, which only your script has. Give it again "
                "there: mairl.resume(run, descriptors=[...])."
            )
        if not found and ":" in name:
            raise MairlError(
                f"this needs the descriptor {name}, and mairl imports only code that you name. "
                f"If you trust it, add --descriptors {name}."
            )
        measure = (found or named_measures(config, name))[0]
        is_given = any(each is measure for each in offered) and measure.is_ranged
        if is_given and checked(measure, axis["bins"]).to_json() != axis:
            raise MairlError(
                "the grid cannot change, and has {name}={low:g}:{high:g}:{bins}.".format(**axis)
            )
        offered = [each for each in offered if each is not measure]  # lambdas share a name
        measures.append(measure._replace(**axis))
    return measures


def choose_measures(
    config: EvolutionConfig, given: Any, sets_bins: bool, demos: Demos | None
) -> list[Measure]:
    measures = given_measures(config, usual_names(config) if given is None else given)
    if not 1 <= len(measures) <= MOST_DIMENSIONS:
        raise MairlError(f"a grid has 1 to {MOST_DIMENSIONS} descriptors, not {len(measures)}.")
    if sets_bins and all(each.bins is not None for each in measures):
        raise MairlError("--bins cannot act where every descriptor has its own. Leave it out.")
    return [checked(fitted(each, demos), config.settings.bins) for each in measures]
