"""MAP-Elites as a search of `mairl evolve`: the options of its grid, and its choice of emitter."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mairl.config.parts import Among, Values, option
from mairl.config.task import where
from mairl.errors import MairlError
from mairl.evolution.emitters.annealing import AnnealedStrategies
from mairl.evolution.emitters.aria import ArchiveCompletion
from mairl.evolution.emitters.cma import DiagonalCmaMae
from mairl.evolution.emitters.emitter import Emitter
from mairl.evolution.emitters.iso_line import IsoLine
from mairl.evolution.search import ANT_POLICY, STEPS, Search
from mairl.utils.parsers import ROWS, flag, number, whole

EMITTERS = Among(Emitter, IsoLine, AnnealedStrategies, DiagonalCmaMae, ArchiveCompletion)
SAMPLES = 8  # by default, an evolution strategy has at least this many


class GridSearch(Search):
    name, has_grid, max_iter = "map-elites", True, 100
    emitter: Emitter = option(
        AnnealedStrategies, f"how members are made: {', '.join(EMITTERS.table)}", EMITTERS
    )
    bins: int = option(10, "bins of each descriptor that does not set its own", ROWS)
    min_fitness: float | None = option(None, "no member below it enters the grid", number())
    depth: int = option(4, "members that a cell keeps while the search runs", whole(1, 64))
    reevaluations: float = option(
        0.25, "elites evaluated again each generation, as a share of its size", number(0, 10)
    )
    final_evaluations: int = option(
        16, "evaluations of each kept member for the closing map", whole(2, 10**4)
    )
    final_steps: int | None = option(
        None, "length of the closing map's episodes, if not that of --max-steps", STEPS
    )
    save_gif: bool = option(False, "write GIFs of the three fittest elites")

    presets: ClassVar = {
        "paper": ANT_POLICY
        | {"max_iter": 300, "pop_size": 1024, "n_repeats": 8, "seed": 42, "num_tests": 128}
        | {"test_interval": 50, "log_interval": 10, "depth": 1, "reevaluations": 0.0},
        "small": {"max_iter": 50},
    }

    def task_defaults(self) -> Values:
        own = where(
            (self.env.external, {"depth": 2, "final_evaluations": 4}),
            # Children of one policy differ so little that it takes more episodes to rank them.
            (self.starts_trained and not self.env.external, {"pop_size": 64, "n_repeats": 32}),
        )
        return own | super().task_defaults()  # in which are its emitter's own

    def implied_defaults(self, usual: Values) -> Values:
        most = max(self.pop_size // SAMPLES, 1)
        return {"num_emitters": min(usual.get("num_emitters", 1), most)}

    def check(self) -> None:
        self.emitter.check_population(self.pop_size)


def emitter_for(options: Mapping[str, Any], default: str) -> Any:
    """Return that of --emitter, or else the first that takes the given options."""
    named = {name for name in EMITTERS.options if options.get(name) is not None}
    table = {default: EMITTERS.table[default]} | EMITTERS.table
    fitting = max(table, key=lambda name: len(named & table[name].options.keys()))
    chosen = EMITTERS("--emitter", options.get("emitter") or fitting)
    for name in sorted(named - chosen.options.keys()):
        raise MairlError(f"{flag(name)} cannot act with --emitter {chosen.name}. Leave it out.")
    return chosen
