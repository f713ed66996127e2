"""MAP-Elites on plain vectors: a grid with the fittest member of each kind, and its children."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mairl.errors import MairlError, checks_keywords
from mairl.utils.device import require_memory
from mairl.utils.parsers import NON_NEGATIVE, ROWS, as_array, listed, number, whole


def check_grid(bins: Sequence[int], size: int) -> None:
    cells = math.prod(bins)
    # A checkpoint copies the elites.
    what = f"a grid of {cells:,} cells with {size:,} weights each"
    require_memory(8 * cells * (size + 2), what, "Use fewer bins, or a smaller network.")


class MapElites:
    """Ask it for members, score them, and tell it their fitness and descriptors.

    `ranges` has a (low, high) for each descriptor, and `bins` a number for each, or one for all.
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
        self.generation = 0  # which batch `ask` gives next
        self.non_finite = 0  # members turned away so far

    def ask(self) -> np.ndarray:
        """Children [pop_size, size]: a + iso_sigma N(0, I) + line_sigma N(0, 1) (b - a)."""
        rng, count = np.random.default_rng([self._seed, self.generation]), self._pop_size
        self.generation += 1
        children = self._iso * rng.standard_normal([count, len(self._start)], np.float32)
        occupied = np.flatnonzero(self.fitness > -np.inf)
        if not len(occupied):
            return self._start + children
        a, b = self.members.reshape(-1, len(self._start))[rng.choice(occupied, [2, count])]
        return a + children + self._line * rng.standard_normal([count, 1], np.float32) * (b - a)

    def tell(self, members: Any, fitness: Any, descriptors: Any) -> int:
        """Offer members to the grid, and say how many entered."""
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
        """The bins that descriptors [..., dimensions] fall in. The outer bins have no end."""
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
        return float((self.fitness > -np.inf).mean())

    def qd_score(self, offset: float = 0.0) -> float:
        """The sum of fitness - offset over the occupied cells."""
        return float((self.fitness[self.fitness > -np.inf] - number()("offset", offset)).sum())
