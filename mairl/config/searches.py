"""The table of searches: where each is implemented, and its own options and defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Search(NamedTuple):
    # "module:Class" of a `Searcher`. As a string, so that checking options loads no TensorFlow.
    implementation: str
    options: tuple[str, ...] = ()  # that act on it, beyond those that act on every search
    defaults: Mapping[str, Any] = {}  # where they differ from those of `SearchSettings`
    defaults_with_init: Mapping[str, Any] = {}  # further changes with --init, in a compiled env
    presets: Mapping[str, Mapping[str, Any]] = {}
    keeps_episodes: bool = False  # whether to count a generation's episodes in the memory check

    @property
    def has_grid(self) -> bool:
        return "bins" in self.options


SELECTION = ("truncation_size", "keep_best", "batch_size")
GA_OPTIONS = (*SELECTION, "init_step", "step_size", "step_size_anneal")
GRID_OPTIONS = ("descriptors", "bins", "iso_sigma", "line_sigma", "init_params", "save_gif")

ANT_POLICY: dict[str, Any] = {"policy": "deterministic", "hidden": (32,) * 4, "activation": "tanh"}
ANT_POLICY |= {"normalize_obs": False, "max_steps": 500, "test_steps": 1000, "iso_sigma": 0.05}

PAPER_GA = {"max_iter": 2, "pop_size": 5, "n_repeats": 1, "batch_size": 500, "step_size": 0.01}
PAPER_GA |= {"truncation_size": 2, "init_step": 1.0, "normalize_obs": False}
PAPER_GRID = ANT_POLICY | {"max_iter": 300, "pop_size": 1024, "n_repeats": 8, "seed": 42}
PAPER_GRID |= {"num_tests": 128, "test_interval": 50, "log_interval": 10}
SMALL_GRID = ANT_POLICY | {"max_iter": 150, "pop_size": 128, "n_repeats": 1, "max_steps": 200}
SMALL_GRID |= {"num_tests": 8, "test_interval": 15}

SEARCHES: Mapping[str, Search] = {
    "ga": Search("mairl.evolution.ga:GeneticSearch", GA_OPTIONS, presets={"paper": PAPER_GA}),
    "gasm": Search(
        "mairl.evolution.gasm:SafeGeneticSearch",
        GA_OPTIONS,
        defaults={"step_size": 0.1},
        presets={"paper": PAPER_GA},
        keeps_episodes=True,
    ),
    "map-elites": Search(
        "mairl.evolution.map_elites:MapElitesSearch",
        GRID_OPTIONS,
        defaults={"max_iter": 100},
        # Children of one policy differ so little that it takes more episodes to rank them.
        defaults_with_init={"pop_size": 64, "n_repeats": 32},
        presets={"paper": PAPER_GRID, "small": SMALL_GRID},
    ),
}
NO_SEARCH = Search("", ("descriptors",))  # for mairl.Population, where the user does the searching
