"""The tables of searches and of MAP-Elites' emitters: their classes, options and defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Search(NamedTuple):
    # "module:Class" of an `Emitter`. As a string, so that checking options loads no TensorFlow.
    implementation: str
    options: tuple[str, ...] = ()  # that act on it, beyond those that act on every search
    defaults: Mapping[str, Any] = {}  # where they differ from those of `SearchSettings`
    defaults_external: Mapping[str, Any] = {}  # further changes in an external env
    defaults_with_init: Mapping[str, Any] = {}  # with --init, in a compiled env
    defaults_on_ant: Mapping[str, Any] = {}
    presets: Mapping[str, Mapping[str, Any]] = {}
    keeps_episodes: bool = False  # whether `observe` needs the episodes' steps
    adapts: bool = False  # whether it is an evolution strategy, which follows its own samples
    keeps_skill: bool = False  # whether --init gives --min-fitness a default

    @property
    def has_grid(self) -> bool:
        return "bins" in self.options


SELECTION = ("truncation_size", "keep_best", "batch_size")
GA_OPTIONS = (*SELECTION, "init_step", "step_size", "step_size_anneal")
ES_OPTIONS = ("sigma", "learning_rate", "weight_decay")
ANNEALING_OPTIONS = ("num_emitters", "archive_learning_rate")
GRID_OPTIONS = ("descriptors", "bins", "emitter", "min_fitness", "init_params", "save_gif")
NOISE_OPTIONS = ("depth", "reevaluations", "final_evaluations", "final_steps")

ANT_POLICY: dict[str, Any] = {"policy": "deterministic", "hidden": (32,) * 4, "activation": "tanh"}
ANT_POLICY |= {"normalize_obs": False, "max_steps": 500, "test_steps": 1000, "iso_sigma": 0.05}
# A linear policy walks (Mania et al., 2018), and short episodes buy more generations.
ANT_ES: dict[str, Any] = {"hidden": (), "normalize_obs": True, "sigma": 0.02, "max_steps": 200}
ANT_ES |= {"max_iter": 200, "pop_size": 49, "n_repeats": 1, "num_tests": 8, "test_interval": 50}
# Noise in the gradient makes weights drift, and large weights pay a large control cost.
ANT_ES |= {"learning_rate": 0.2, "weight_decay": 0.008}
# Among 10,000 cells a new one is always near, and a strategy that chases them stops walking.
ANT_ANNEALING = {"num_emitters": 1, "archive_learning_rate": 0.0001}
# The fastest over 200 steps often falls before 1,000.
ANT_ANNEALING |= {"final_evaluations": 2, "final_steps": 1000}

COMPLETION: dict[str, Any] = {"max_iter": 800, "pop_size": 129, "n_repeats": 8, "sigma": 0.02}
COMPLETION |= {"learning_rate": 0.2, "final_evaluations": 128, "test_interval": 100}

PAPER_GA = {"max_iter": 2, "pop_size": 5, "n_repeats": 1, "batch_size": 500, "step_size": 0.01}
PAPER_GA |= {"truncation_size": 2, "init_step": 1.0, "normalize_obs": False}
PAPER_GRID = ANT_POLICY | {"max_iter": 300, "pop_size": 1024, "n_repeats": 8, "seed": 42}
PAPER_GRID |= {"num_tests": 128, "test_interval": 50, "log_interval": 10}
PAPER_GRID |= {"emitter": "iso-line", "depth": 1, "reevaluations": 0.0}

EMITTERS: Mapping[str, Search] = {
    "iso-line": Search("mairl.evolution.emitters.iso_line:IsoLine", ("iso_sigma", "line_sigma")),
    "es": Search(
        "mairl.evolution.emitters.annealing:AnnealedStrategies",
        (*ES_OPTIONS, *ANNEALING_OPTIONS),
        defaults_on_ant=ANT_ES | ANT_ANNEALING,
        adapts=True,
    ),
    "cma": Search(
        "mairl.evolution.emitters.cma:DiagonalCmaMae",
        ("sigma", *ANNEALING_OPTIONS),
        defaults_on_ant=ANT_ES | ANT_ANNEALING,
        adapts=True,
    ),
    "aria": Search(
        "mairl.evolution.emitters.aria:ArchiveCompletion",
        (*ES_OPTIONS, "cell_iters"),
        defaults_with_init=COMPLETION,
        defaults_on_ant=ANT_ES,
        keeps_skill=True,
        adapts=True,
    ),
}
EMITTER_OPTIONS = tuple(name for row in EMITTERS.values() for name in row.options)

SEARCHES: Mapping[str, Search] = {
    "ga": Search(
        "mairl.evolution.emitters.ga:GeneticAlgorithm", GA_OPTIONS, presets={"paper": PAPER_GA}
    ),
    "gasm": Search(
        "mairl.evolution.emitters.gasm:SafeGeneticAlgorithm",
        GA_OPTIONS,
        defaults={"step_size": 0.1},
        presets={"paper": PAPER_GA},
        keeps_episodes=True,
    ),
    "es": Search(
        "mairl.evolution.emitters.es:RestartingStrategy",
        (*ES_OPTIONS, "patience"),
        defaults={"max_iter": 5000, "n_repeats": 8, "test_interval": 50},
        defaults_on_ant=ANT_ES,
        adapts=True,
    ),
    "map-elites": Search(
        "",  # that of --emitter
        (*GRID_OPTIONS, *NOISE_OPTIONS, *EMITTER_OPTIONS),
        defaults={"max_iter": 100, "emitter": "es", "depth": 4, "reevaluations": 0.25}
        | {"final_evaluations": 16},
        defaults_external={"depth": 2, "final_evaluations": 4},
        # Children of one policy differ so little that it takes more episodes to rank them.
        defaults_with_init={"pop_size": 64, "n_repeats": 32, "emitter": "aria"},
        presets={"paper": PAPER_GRID, "small": {"max_iter": 50}},
    ),
}
NO_SEARCH = Search("", ("descriptors",))  # for mairl.Population, where the user does the searching
