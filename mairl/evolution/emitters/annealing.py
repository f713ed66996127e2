"""Evolution strategies that fill an archive, by the annealing of CMA-MAE (Fontaine and Nikolaidis,
2023). With Adam it is the OpenAI-MAE of Tjanaka et al. (2023).

Members are ranked by how far their fitness exceeds their cell's threshold. A threshold starts low
and rises toward the fitness of the members that beat it, which drives a strategy on to other cells.
For the ranking we interpolate between the cells' centres, or a strategy whose samples all fall in
one cell would never find its way out.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy

from mairl.config.parts import option
from mairl.evolution.emitters.emitter import Scores
from mairl.evolution.emitters.es import ON_ANT, EvolutionStrategy
from mairl.utils.parsers import ROWS, number

FLAT = 1e-12


class Thresholds(NamedTuple):
    """Each cell's is `share * start + rest`, so that `start` can follow the lowest fitness."""

    share: np.ndarray
    rest: np.ndarray
    start: np.ndarray

    def rise(self, cells: np.ndarray, fitness: np.ndarray, rate: float) -> "Thresholds":
        counts, sums = (np.bincount(cells, each, len(self.rest)) for each in (None, fitness))
        kept = (1 - rate) ** counts
        rest = kept * self.rest + (1 - kept) * sums / np.maximum(counts, 1)
        return Thresholds(kept * self.share, rest, self.start)


class AnnealedStrategies(EvolutionStrategy):
    name, saved = "es", ("gaussians", "thresholds")
    num_emitters: int = option(4, "evolution strategies that share the population", ROWS)
    archive_learning_rate: float = option(
        0.1, "how soon a strategy leaves the cells that it has visited", number(0, 1)
    )
    # Among 10,000 cells a new one is always near, and a strategy that chases them stops walking.
    # And the fastest over 200 steps often falls before 1,000.
    on_ant: ClassVar = ON_ANT | {"num_emitters": 1, "archive_learning_rate": 0.0001}
    on_ant |= {"final_evaluations": 2, "final_steps": 1000}

    def begin(self) -> None:
        super().begin()
        zeros, lowest = np.zeros(self.archive.cell_count), self.archive.min_fitness
        start = lowest if np.isfinite(lowest) else np.inf
        self.thresholds = Thresholds(zeros + 1, zeros, np.array(start))

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        self.move(improvement := self.by_strategy(self.improvement(scores)))
        with np.errstate(invalid="ignore"):
            stuck = self.gaussians.converged | (np.ptp(improvement, 1) < FLAT)
        self.restart(generation, stuck)
        return {}

    def improvement(self, scores: Scores) -> np.ndarray:
        """Return each member's fitness less its cell's threshold, which then rises."""
        finite = scores.finite
        fitness, descriptors = scores.fitness[finite], scores.descriptors[finite]
        share, rest, start = self.thresholds
        if not np.isfinite(self.archive.min_fitness):
            start = fitness.min(initial=start)
        found = np.full(len(finite), -np.inf)
        if not finite.any():
            return found
        grid = (share * start + rest).reshape(self.archive.bins)
        at = self.archive.position(descriptors).T - 0.5
        found[finite] = fitness - scipy.ndimage.map_coordinates(grid, at, order=1, mode="nearest")
        cells = self.archive.cells_of(descriptors)
        above, rate = fitness > grid.flat[cells], self.archive_learning_rate
        self.thresholds = Thresholds(share, rest, start).rise(cells[above], fitness[above], rate)
        return found

    def restart(self, generation: int, stuck: np.ndarray) -> None:
        """Start these strategies again, each from a random elite."""
        if stuck.any() and len(occupied := self.archive.occupied):
            [rng] = self.rng(generation).spawn(1)
            elites = self.archive.members[rng.choice(occupied, stuck.sum())]
            fresh = self.kind.around(elites, self.sigma)
            for own, new in zip(self.gaussians, fresh, strict=True):
                own[stuck] = new
