"""MAP-Elites (Mouret and Clune, 2015, "Illuminating search spaces by mapping elites").

Descriptors of a member's behaviour place it in a cell of a grid, and each cell keeps the fittest
member that it has seen, its elite. Children come from two random elites a and b, by the Iso+LineDD
operator of Vassiliades and Mouret (2018):

    child = a + iso_sigma * N(0, I) + line_sigma * N(0, 1) * (b - a)
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mairl.errors import MairlError, checks_keywords
from mairl.evolution.problem import SearchProblem, check_grid
from mairl.evolution.search import Scores, Searcher
from mairl.storage import archives
from mairl.utils.parsers import NON_NEGATIVE, ROWS, as_array, listed, number, whole


class MapElites:
    """MAP-Elites on plain vectors: ask for members, score them, and tell it the results.

    Args:
        size: The length of a member.
        ranges: A (low, high) for each descriptor. Values beyond it fall in the outer bins.
        bins: The number of bins of each descriptor, or one number for all.
        pop_size: How many members `ask` returns.
        iso_sigma: The size of the Gaussian noise added to a child.
        line_sigma: The size of a child's step along the line between two elites.
        init_params: The vector that children are drawn around while the grid is empty, or zeros.
        seed: The seed of every random draw.

    Attributes:
        members: Each cell's elite, [*bins, size].
        fitness: Each elite's fitness, [*bins], and -inf in empty cells.
        generation: The number of calls of `ask` so far.
        non_finite: How many members were turned away for a NaN or an infinity.

    Raises:
        MairlError: An argument is out of range, or the grid would not fit in memory.

    Example:
        >>> grid = mairl.MapElites(size=20, ranges=[(-5, 5), (-5, 5)], bins=50, pop_size=100)
        >>> members = grid.ask()
        >>> entered = grid.tell(members, -(members**2).sum(axis=1), members[:, :2])
        >>> best = grid.members[grid.cells[0]]
    """

    @checks_keywords
    def __init__(
        self,
        size: int,
        ranges: Sequence[tuple[float, float]],
        bins: int | Sequence[int] = 10,
        *,
        pop_size: int = 1024,
        iso_sigma: float = 0.05,
        line_sigma: float = 0.5,
        init_params: Any = None,
        seed: int = 0,
    ) -> None:
        size, counts = whole(1)("size", size), listed(ROWS)("bins", bins)
        self._low, self._high = as_array("ranges", ranges, float, None, 2).T
        if (
            not len(self._low)
            or not (np.isfinite(self._high - self._low) & (self._low < self._high)).all()
        ):
            raise MairlError("ranges needs a finite low below a finite high for each descriptor.")
        if len(counts) not in (1, len(self._low)):
            raise MairlError(f"bins needs one number, or one for each of {len(self._low)} ranges.")
        self.bins: tuple[int, ...] = counts * (len(self._low) // len(counts))
        check_grid(self.bins, size)
        self._pop_size, self._seed = ROWS("pop_size", pop_size), whole(0)("seed", seed)
        self._iso = np.float32(NON_NEGATIVE("iso_sigma", iso_sigma))
        self._line = np.float32(NON_NEGATIVE("line_sigma", line_sigma))
        start = np.zeros(size) if init_params is None else init_params
        self._start = as_array("init_params", start, np.float32, size)
        self.members = np.zeros([*self.bins, size], np.float32)
        self.fitness = np.full(self.bins, -np.inf)
        self.generation, self.non_finite = 0, 0

    def ask(self) -> np.ndarray:
        """Return new members to score, [pop_size, size]: the children of random elites."""
        rng, count = np.random.default_rng([self._seed, self.generation]), self._pop_size
        self.generation += 1
        children = self._iso * rng.standard_normal([count, len(self._start)], np.float32)
        occupied = np.flatnonzero(self.fitness > -np.inf)
        if not len(occupied):
            return self._start + children
        a, b = self.members.reshape(-1, len(self._start))[rng.choice(occupied, [2, count])]
        return a + children + self._line * rng.standard_normal([count, 1], np.float32) * (b - a)

    def tell(self, members: Any, fitness: Any, descriptors: Any) -> int:
        """Offer members to the grid. Each cell takes the fittest, if it beats the cell's elite.

        Args:
            members: [count, size].
            fitness: [count]. Higher is better.
            descriptors: [count, len(ranges)].

        Returns:
            How many members entered the grid.

        Raises:
            MairlError: An array has the wrong shape.
        """
        members = as_array("members", members, np.float32, None, len(self._start))
        fitness = as_array("fitness", fitness, float, len(members))
        descriptors = as_array("descriptors", descriptors, float, len(members), len(self.bins))
        finite = np.isfinite(fitness) & np.isfinite(descriptors).all(axis=1)
        rows = np.flatnonzero(finite & np.isfinite(members).all(axis=1))
        self.non_finite += len(members) - len(rows)
        rows = rows[np.argsort(-fitness[rows], kind="stable")]
        flat = np.ravel_multi_index(tuple(self.cell_of(descriptors[rows]).T), self.bins)
        cells, best = np.unique(flat, return_index=True)
        wins = fitness[rows[best]] > self.fitness.flat[cells]
        cells, rows = cells[wins], rows[best[wins]]
        self.fitness.flat[cells] = fitness[rows]
        self.members.reshape(-1, members.shape[1])[cells] = members[rows]
        return len(cells)

    def cell_of(self, descriptors: Any) -> np.ndarray:
        """Return the bin indices of descriptors [..., len(ranges)], in the same shape."""
        inside = np.clip(descriptors, self._low, self._high)
        bins = np.multiply(self.bins, inside - self._low) / (self._high - self._low)
        return np.minimum(bins.astype(int), np.subtract(self.bins, 1))

    @property
    def cells(self) -> list[tuple[int, ...]]:
        """The occupied cells, the fittest first."""
        occupied = self.fitness > -np.inf
        order = np.argsort(-self.fitness[occupied], kind="stable")
        return [tuple(cell) for cell in np.argwhere(occupied)[order].tolist()]

    @property
    def coverage(self) -> float:
        """The share of cells that are occupied."""
        return float((self.fitness > -np.inf).mean())

    def qd_score(self, offset: float = 0.0) -> float:
        """Return the quality-diversity score: the sum of fitness - offset over the elites."""
        return float((self.fitness[self.fitness > -np.inf] - number()("offset", offset)).sum())


class MapElitesSearch(Searcher):
    """The grid as a search of `mairl evolve`."""

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        self.grid = MapElites(
            problem.layout.size,
            [(each.low, each.high) for each in problem.measures],
            [each.bins for each in problem.measures],
            pop_size=self.settings.pop_size,
            iso_sigma=self.settings.iso_sigma,
            line_sigma=self.settings.line_sigma,
            init_params=problem.layout.base,
            seed=self.settings.seed,
        )

    def ask(self, generation: int) -> np.ndarray:
        self.grid.generation = generation
        return self.grid.ask()

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        entered = self.grid.tell(members, scores.fitness, scores.descriptors)
        self.find_fittest()
        return {"entered": entered} | self.summary()

    def find_fittest(self) -> None:
        self.fittest = next((self.grid.members[cell].copy() for cell in self.grid.cells), None)

    def summary(self) -> dict[str, Any]:
        grid = self.grid
        sizes = {"cells": int(np.isfinite(grid.fitness).sum()), "coverage": grid.coverage}
        return sizes | {"best_fitness": float(grid.fitness.max()), "qd_score": grid.qd_score()}

    def state(self) -> dict[str, Any]:
        grid, occupied = self.grid, np.isfinite(self.grid.fitness)
        places = {"bins": np.array(grid.bins), "cells": np.argwhere(occupied)}
        return places | {"fitness": grid.fitness[occupied], "members": grid.members[occupied]}

    def restore(self, checkpoint: archives.Archive) -> None:
        cells = tuple(checkpoint.arrays["search/cells"].T)
        self.grid.fitness[cells] = checkpoint.arrays["search/fitness"]
        self.grid.members[cells] = checkpoint.arrays["search/members"]
        self.find_fittest()

    def write_files(self, folder: Path, header: Mapping[str, Any]) -> None:
        from mairl.evolution import outputs  # it loads TensorFlow, and `import mairl` must not

        outputs.write_grid(folder, header, self.grid, self.problem)

    def finish(self, folder: Path, say: Callable[[str], None]) -> dict[str, Any]:
        from mairl.evolution import outputs

        gifs = (
            outputs.write_gifs(folder, self.grid, self.problem, say)
            if self.settings.save_gif
            else []
        )
        return self.summary() | {"best_cell": list(self.grid.cells[0]), "gifs": gifs}
