"""The interface of an emitter, as in pyribs: `ask` for members, and `tell` it their scores."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mairl.config.parts import Part, Values
from mairl.data.demos import Demos
from mairl.evolution.archive import GridArchive
from mairl.evolution.search import Scoring
from mairl.policies.genomes import GenomeLayout
from mairl.storage import archives


class Wave(NamedTuple):
    """The members that were played together, and their `n_repeats` consecutive episodes each."""

    members: np.ndarray  # indices into the population
    lengths: np.ndarray
    returns: np.ndarray  # [episodes, agents]
    played: Demos | None  # the steps, unless nothing needs them


class Scores(NamedTuple):
    fitness: np.ndarray  # [members]; higher is better, and it may be NaN
    variance: np.ndarray  # of each member's episode returns
    descriptors: np.ndarray  # [members, descriptors]
    steps: np.ndarray  # env steps taken

    @property
    def finite(self) -> np.ndarray:
        return np.isfinite(self.fitness) & np.isfinite(self.descriptors).all(axis=1)

    def at(self, rows: slice) -> "Scores":
        return Scores(*(each[rows] for each in self))


class Emitter(Part, ABC):
    """Proposes members, which are flat vectors of a policy's weights, and learns from their scores.

    Draw from `rng`, and change nothing in `ask`, so that a resumed run equals an unbroken one.
    """

    search: Scoring
    start: np.ndarray  # the member to search around
    has_start: bool  # whether that is from --init
    archive: GridArchive  # only with MAP-Elites. An emitter never changes it
    layout: GenomeLayout  # not in `mairl.MapElites`, which has plain vectors

    saved: ClassVar[tuple[str, ...]] = ()  # its named tuples of arrays that a checkpoint keeps
    fittest: np.ndarray | None = None  # the member that a run with no archive tests
    adapts: ClassVar = False  # whether it is an evolution strategy, which follows its own samples
    keeps_skill: ClassVar = False  # whether --init gives --min-fitness a default
    on_ant: ClassVar[Values] = {}  # its defaults there, and with --init in a compiled env
    with_init: ClassVar[Values] = {}

    def begin(self) -> None:
        """Make the first state, as attributes of the copy that the scheduler keeps."""

    def check_population(self, size: int) -> None:
        """Raise MairlError if it cannot work with so few members."""

    def rng(self, generation: int) -> np.random.Generator:
        return np.random.default_rng([self.search.seed, generation])

    @abstractmethod
    def ask(self, generation: int) -> np.ndarray:
        """Return the members to score, float32 [pop_size, size]."""

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        """Learn from the members' scores, keep `fittest` current, and return metrics to log."""
        return {}

    def candidates(self, generation: int) -> slice:
        """Return which of the generation's members are offered to the archive."""
        return np.s_[:]

    def state(self) -> dict[str, Any]:
        """Return the arrays to keep in a checkpoint, where each is stored as "search/NAME"."""
        return {name: getattr(self, name) for name in self.saved}

    def restore(self, checkpoint: archives.Archive) -> None:
        """Take up what `state` has saved, and set `fittest`."""
        for name in self.saved:
            own = getattr(self, name)
            setattr(self, name, type(own)(*checkpoint.read_like(own, f"search/{name}")))

    def observe(self, wave: Wave) -> None:
        """Receive episodes as they are played, between `ask` and `tell`."""


def max_mean_min(name: str, values: np.ndarray) -> dict[str, float]:
    summaries: dict[str, Any] = {"max": np.max, "mean": np.mean, "min": np.min}
    return {
        f"{name}_{key}": float(f(values)) if len(values) else np.nan for key, f in summaries.items()
    }
