"""An evolution run's settings: the defaults, and the checks on what the user gave."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS, SearchSettings
from mairl.config.networks import network_name
from mairl.config.options import parse_options, refuse_fixed_by_init, refuse_ineffective
from mairl.config.searches import ANT_POLICY, NO_SEARCH, SEARCHES, Search
from mairl.config.training import check_identical, like_agents
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import flag

Fitness = Literal["return", "likeness", "learned reward"]

SCORING = "population"  # the algo's name for mairl.Population
ANT = "gym/Ant-v5"
PARENTS_SHARE = 4  # by default, at most one member in this many is a parent

# Envs that step in Python are slow, so they get smaller searches.
EXTERNAL = {"max_iter": 50, "pop_size": 48, "n_repeats": 2, "truncation_size": 6, "step_size": 0.1}
EXTERNAL |= {"num_tests": 50, "test_interval": 5}
# Steps as large as those from zero weights would undo the policy given as --init.
WITH_INIT = {"step_size": 0.01, "iso_sigma": 0.005}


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
    def imitates(self) -> bool:
        return self.fitness != "return"

    def env_for(self, steps: int | None = None) -> EnvId:
        """The env with episodes cut after `steps`, and in which a NaN is not an error."""
        spec = replace(self.env.spec, horizon=steps or self.env.spec.horizon)
        return replace(self.env, spec=spec, allows_non_finite=True)

    def to_json(self) -> dict[str, Any]:
        settings = asdict(self.settings)
        acting = [name for name, each in SEARCH_OPTIONS.items() if each.scope.covers(self.search)]
        return {
            "algo": self.algo,
            "disc_type": None,
            "preset": self.preset,
            **self.env.to_json(),
            "settings": {name: settings[name] for name in acting},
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


def default_settings(search: Search, preset: str | None, env: EnvId) -> dict[str, Any]:
    if preset not in (None, *search.presets):
        raise unknown("preset", preset, search.presets)
    values = asdict(SearchSettings(**search.defaults))
    values |= EXTERNAL if env.external else {}
    values |= ANT_POLICY if env.name == ANT else {}
    values |= search.presets[preset] if preset else {"identical": like_agents(env)}
    for name in ("max_steps", "test_steps"):
        values[name] = values[name] and min(values[name], env.spec.horizon)
    return values


def check_sizes(config: EvolutionConfig, given: Mapping[str, Any]) -> None:
    settings, env = config.settings, config.env
    sizes = settings.keep_best, settings.truncation_size, settings.pop_size
    if sorted(sizes) != list(sizes):
        raise MairlError(
            "the sizes must be in the order --keep-best <= --truncation-size <= --pop-size, and "
            "are {}, {} and {}.".format(*sizes)
        )
    for name in ("max_steps", "test_steps"):
        if given.get(name, 0) > env.spec.horizon:
            remedy = ", or raise that with --env-arg max_episode_steps=N" * env.external
            raise MairlError(
                f"{flag(name)} {given[name]} is past the {env.spec.horizon} steps that {env.name} "
                f"allows. Lower it{remedy}."
            )
    if not settings.iso_sigma:
        raise MairlError("with --iso-sigma 0 all members would be the same. Give more than 0.")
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
    values: dict[str, Any] = default_settings(search, preset, env) | {"network": network}
    if first and not preset:
        values |= WITH_INIT
        values |= {} if env.external else search.defaults_with_init
    values |= given | dict(first or {})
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
        "activation": (settings.recurrent and len(settings.hidden) == 1, "on a GRU alone"),
        "batch_size": ((settings.batch_size or 0) <= settings.n_repeats, "within one round"),
    }
    refuse_ineffective(ineffective, given)
    return config
