"""An evolution run's settings: the defaults, and the checks on what the user gave."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS, SearchSettings
from mairl.config.networks import network_name
from mairl.config.options import (
    check_recurrent,
    parse_options,
    refuse_fixed_by_init,
    refuse_ineffective,
)
from mairl.config.searches import ANT_POLICY, EMITTER_OPTIONS, EMITTERS, NO_SEARCH, SEARCHES, Search
from mairl.config.training import check_identical, like_agents
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import flag

Fitness = Literal["return", "likeness", "learned reward"]

SCORING = "population"  # the algo's name for mairl.Population
ANT = "gym/Ant-v5"
LENGTHS = ("max_steps", "test_steps", "final_steps")
PARENTS_SHARE = 4  # by default, at most one member in this many is a parent
SAMPLES = 8  # by default, an evolution strategy has at least this many

# Envs that step in Python are slow, so they get smaller searches.
EXTERNAL = {"max_iter": 50, "pop_size": 48, "n_repeats": 2, "truncation_size": 6, "step_size": 0.1}
EXTERNAL |= {"num_tests": 50, "test_interval": 5}
# Steps as large as those from zero weights would undo the policy given as --init.
WITH_INIT = {"step_size": 0.01, "iso_sigma": 0.005, "sigma": 0.01, "weight_decay": 0.0}
VECTORS = {"iso_sigma": 0.05, "line_sigma": 0.5}  # for mairl.MapElites


@dataclass(frozen=True)
class EvolutionConfig:
    algo: str
    preset: str | None
    env: EnvId
    settings: SearchSettings
    fitness: Fitness
    agents: tuple[int, ...]  # those that evolve

    @property
    def search(self) -> Search:
        return SEARCHES.get(self.algo, NO_SEARCH)

    @property
    def emitter(self) -> Search:
        return EMITTERS[self.settings.emitter] if self.search.has_grid else self.search

    @property
    def imitates(self) -> bool:
        return self.fitness != "return"

    def env_for(self, steps: int | None = None) -> EnvId:
        """The env with episodes cut after `steps`, and in which a NaN is not an error."""
        spec = replace(self.env.spec, horizon=steps or self.env.spec.horizon)
        return replace(self.env, spec=spec, allows_non_finite=True)

    def to_json(self) -> dict[str, Any]:
        settings = asdict(self.settings)
        acting = [name for name, each in SEARCH_OPTIONS.items() if each.scope.covers(self.search)]
        unused = set(EMITTER_OPTIONS) - set(self.emitter.options)
        return {
            "algo": self.algo,
            "disc_type": None,
            "preset": self.preset,
            **self.env.to_json(),
            "settings": {name: settings[name] for name in acting if name not in unused},
            "fitness": self.fitness,
            "agents": self.agents,
        }


def stored_evolution_config(header: Mapping[str, Any], env: EnvId) -> EvolutionConfig:
    """The inverse of `EvolutionConfig.to_json`."""
    algo = header["algo"]
    settings = parse_options(
        algo, SEARCHES.get(algo, NO_SEARCH), header["settings"], SEARCH_OPTIONS
    )
    agents = tuple(map(env.spec.agent_index, header["agents"]))
    return EvolutionConfig(
        algo, header["preset"], env, SearchSettings(**settings), header["fitness"], agents
    )


def default_settings(
    search: Search,
    preset: str | None,
    env: EnvId,
    given: Mapping[str, Any] = {},
    has_init: bool = False,
) -> dict[str, Any]:
    """They depend on the emitter, which the `given` options may choose."""
    if preset not in (None, *search.presets):
        raise unknown("preset", preset, search.presets)
    chosen: Mapping[str, Any] = (
        search.presets[preset] if preset else {"identical": like_agents(env)}
    )
    has_init &= preset != "paper"
    values = asdict(SearchSettings(**search.defaults))
    values |= {**EXTERNAL, **search.defaults_external} if env.external else {}
    values |= search.defaults_with_init if has_init and not env.external else {}
    emitter = emitter_for(given, chosen.get("emitter", values["emitter"]))
    row = EMITTERS[emitter] if search.has_grid else search
    values |= {**ANT_POLICY, **row.defaults_on_ant} if env.name == ANT else {}
    values |= WITH_INIT if has_init else {}
    values |= row.defaults_with_init if has_init and not env.external else {}
    values |= {**chosen, "emitter": emitter}
    for name in LENGTHS:
        values[name] = values[name] and min(values[name], env.spec.horizon)
    return values


def emitter_for(given: Mapping[str, Any], default: str) -> str:
    """That of --emitter, or else the first that takes the given options."""
    named = given.keys() & set(EMITTER_OPTIONS)
    fitting = max([default, *EMITTERS], key=lambda name: len(named & set(EMITTERS[name].options)))
    emitter = given.get("emitter", fitting)
    others = set(EMITTER_OPTIONS) - set(EMITTERS[emitter].options)
    refuse_ineffective(dict.fromkeys(sorted(others), (True, f"with --emitter {emitter}")), given)
    return emitter


def strategies(row: Search, values: Mapping[str, Any], given: Mapping[str, Any]) -> int:
    """The value of --num-emitters, such that each evolution strategy has samples."""
    most = values["num_emitters"] if "num_emitters" in row.options else 1
    count = given.get("num_emitters", min(most, max(values["pop_size"] // SAMPLES, 1)))
    if row.adapts and values["pop_size"] <= 2 * count:
        raise MairlError(
            f"--pop-size must be above {2 * count}: each evolution strategy samples in pairs."
        )
    return count


def vector_settings(options: Mapping[str, Any]) -> SearchSettings:
    """Those of `mairl.MapElites`."""
    given = parse_options("MapElites", SEARCHES["map-elites"], options, SEARCH_OPTIONS, {})
    values: dict[str, Any] = asdict(SearchSettings()) | VECTORS | given
    values["emitter"] = emitter_for(given, values["emitter"])
    row = EMITTERS[values["emitter"]]
    values["num_emitters"] = strategies(row, values, given)
    return SearchSettings(**values)


def check_sizes(config: EvolutionConfig, given: Mapping[str, Any]) -> None:
    settings, env = config.settings, config.env
    sizes = settings.keep_best, settings.truncation_size, settings.pop_size
    if sorted(sizes) != list(sizes):
        raise MairlError(
            "the sizes must be in the order --keep-best <= --truncation-size <= --pop-size, and "
            "are {}, {} and {}.".format(*sizes)
        )
    for name in LENGTHS:
        if given.get(name, 0) > env.spec.horizon:
            remedy = ", or raise that with --env-arg max_episode_steps=N" * env.external
            raise MairlError(
                f"{flag(name)} {given[name]} is past the {env.spec.horizon} steps that {env.name} "
                f"allows. Lower it{remedy}."
            )
    if not settings.iso_sigma:
        raise MairlError("with --iso-sigma 0 all members would be the same. Give more than 0.")
    check_recurrent(settings.recurrent, settings.hidden)
    if settings.identical is not None:
        check_identical(settings.identical, env.spec)


def configure_evolution(
    algo: str,
    preset: str | None,
    env: EnvId,
    options: Mapping[str, Any],
    fitness: Fitness,
    agents: tuple[int, ...],
    first: Mapping[str, Any] | None,
) -> EvolutionConfig:
    """`first` holds the settings that the policy given as --init determines."""
    search = SEARCHES.get(algo, NO_SEARCH)
    given = parse_options(algo, search, options, SEARCH_OPTIONS, SEARCH_ALIASES)
    network = network_name(env, preset, given, first)
    refuse_fixed_by_init(first or (), given)
    values = default_settings(search, preset, env, given, bool(first))
    values["network"] = network
    values["absorbing_state"] = fitness == "likeness"
    if not values["hidden"] and given.keys() & {"recurrent", "activation"}:
        values["hidden"] = SearchSettings.hidden
    values |= given | dict(first or {})
    row = EMITTERS[values["emitter"]] if search.has_grid else search
    values["num_emitters"] = strategies(row, values, given)
    if "truncation_size" not in given:
        most = values["pop_size"] // (1 if preset else PARENTS_SHARE)
        values["truncation_size"] = max(
            min(values["truncation_size"], most), values["keep_best"], 1
        )
    config = EvolutionConfig(algo, preset, env, SearchSettings(**values), fitness, agents)
    check_sizes(config, given)
    settings = config.settings
    one_episode = settings.n_repeats == 1 and not settings.batch_size
    ineffective = {
        "f_F": (
            (True, "on likeness, which pools the episodes")
            if fitness == "likeness"
            else (one_episode and settings.f_F == "max", "on one episode")
        ),
        "absorbing_state": (fitness != "likeness", "on a return"),
        "activation": (len(settings.hidden) == settings.recurrent, "with no dense hidden layer"),
        "batch_size": ((settings.batch_size or 0) <= settings.n_repeats, "within one round"),
    }
    refuse_ineffective(ineffective, given)
    return config
