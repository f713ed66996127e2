"""From what the user typed to evolution's checked settings, before any work."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS, SearchSettings
from mairl.config.methods import SEARCHES, Search
from mairl.config.options import parse_options, refuse_fixed_by_init, refuse_ineffective
from mairl.config.shared_weights import check_identical, like_agents
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import flag

Fitness = Literal["return", "likeness", "learned reward"]
Values = dict[str, Any]

SCORING = "population"  # stands for the algo where the search is the user's own
ANT = "gym/Ant-v5"
PARENTS_SHARE = 4  # by default, at most one member in this many is a parent

SAFE: Values = {"step_size": 0.1}
ARCHIVE: Values = {"max_iter": 100}
EXTERNAL: Values = {"max_iter": 50, "pop_size": 48, "n_repeats": 2, "truncation_size": 6}
EXTERNAL |= {"step_size": 0.1, "num_tests": 50, "test_interval": 5}
# A policy that is worth starting from is undone by steps as large as those from nothing.
FROM_POLICY: Values = {"step_size": 0.01, "iso_sigma": 0.005}
# Such members differ so little that it takes more episodes to tell them apart.
ARCHIVE_FROM_POLICY: Values = {"pop_size": 64, "n_repeats": 32}
ANT_POLICY: Values = {"policy": "deterministic", "hidden": (32,) * 4, "activation": "tanh"}
ANT_POLICY |= {"normalize_obs": False, "max_steps": 500, "test_steps": 1000, "iso_sigma": 0.05}

PAPER_GA: Values = {
    "max_iter": 2,
    "pop_size": 5,
    "n_repeats": 1,
    "batch_size": 500,
    "truncation_size": 2,
}
PAPER_GA |= {"init_step": 1.0, "step_size": 0.01, "normalize_obs": False}
PAPER_ARCHIVE = ANT_POLICY | {"max_iter": 300, "pop_size": 1024, "n_repeats": 8, "seed": 42}
PAPER_ARCHIVE |= {"num_tests": 128, "test_interval": 50, "log_interval": 10}
SMALL_ARCHIVE = ANT_POLICY | {"max_iter": 150, "pop_size": 128, "n_repeats": 1, "max_steps": 200}
SMALL_ARCHIVE |= {"num_tests": 8, "test_interval": 15}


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
        return SEARCHES.get(self.algo, Search())

    @property
    def imitates(self) -> bool:
        return self.fitness != "return"

    def env_for(self, steps: int | None = None) -> EnvId:
        """The env as evolution plays it, with episodes cut after `steps`."""
        spec = replace(self.env.spec, horizon=steps or self.env.spec.horizon)
        return replace(self.env, spec=spec, forgiving=True)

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
    settings = parse_options(algo, SEARCHES.get(algo, Search()), header["settings"], SEARCH_OPTIONS)
    agents = tuple(map(env.spec.agent_index, header["agents"]))
    return EvolutionConfig(
        algo, header["preset"], env, SearchSettings(**settings), header["fitness"], agents
    )


def default_settings(search: Search, preset: str | None, env: EnvId) -> dict[str, Any]:
    presets = {"paper": PAPER_ARCHIVE, "small": SMALL_ARCHIVE}
    presets = presets if search.archives else {"paper": PAPER_GA}
    if preset not in (None, *presets):
        raise unknown("preset", preset, presets)
    values = asdict(SearchSettings())
    layers: list[tuple[Values, bool]] = [
        (SAFE, search.safe),
        (ARCHIVE, search.archives),
        (EXTERNAL, env.external),
        (ANT_POLICY, env.name == ANT),
        (presets[preset] if preset else {"identical": like_agents(env)}, True),
    ]
    for layer, applies in layers:
        values |= layer if applies else {}
    for name in ("max_steps", "test_steps"):
        values[name] = values[name] and min(values[name], env.spec.horizon)
    return values


def check_sizes(config: EvolutionConfig, given: Mapping[str, Any]) -> None:
    settings, env = config.settings, config.env
    sizes = settings.keep_best, settings.truncation_size, settings.pop_size
    if config.search.selects and sorted(sizes) != list(sizes):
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
    if config.search.archives and not settings.iso_sigma:
        raise MairlError("with --iso-sigma 0 every member would be the first. Give more than 0.")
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
    """`first` holds the settings that the policy to start from has fixed."""
    search = SEARCHES.get(algo, Search())
    given = parse_options(algo, search, options, SEARCH_OPTIONS, SEARCH_ALIASES)
    refuse_fixed_by_init(first or (), given)
    values = default_settings(search, preset, env)
    if first and not preset:
        values |= FROM_POLICY | (
            ARCHIVE_FROM_POLICY if search.archives and not env.external else {}
        )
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
    idle = {
        "f_F": (
            (True, "on likeness, which pools the episodes")
            if fitness == "likeness"
            else (one_episode and settings.f_F == "max", "on one episode")
        ),
        "activation": (settings.recurrent and len(settings.hidden) == 1, "on a GRU alone"),
        "batch_size": ((settings.batch_size or 0) <= settings.n_repeats, "within one round"),
    }
    refuse_ineffective(idle, given)
    return config
