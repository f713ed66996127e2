"""The sphere benchmark of pyribs, for mairl's MAP-Elites and for pyribs'."""

from typing import Any, NamedTuple

import numpy as np

import mairl

ISO_LINE = {"iso_sigma": 0.5, "line_sigma": 0.2}
SIGMA, ARCHIVE_LEARNING_RATE, MIN_FITNESS = 0.5, 0.01, 0.0  # as in the CMA-MAE paper


class Size(NamedTuple):
    dimensions: int
    bins: int
    batch: int
    iterations: int
    emitters: int

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [(-2.56 * self.dimensions, 2.56 * self.dimensions)] * 2


REDUCED, FULL = Size(20, 50, 100, 500, 5), Size(100, 100, 540, 10_000, 15)


def sphere(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the members' fitness and descriptors."""
    x = members.astype(float)
    fitness = 100 * (1 - np.square(x - 2.048).mean(axis=1) / 7.168**2)
    clipped = np.divide(5.12, x, out=x.copy(), where=np.abs(x) > 5.12)
    return fitness, clipped.reshape(len(x), 2, -1).sum(axis=2)


def our_grid(seed: int, emitter: str = "iso-line", size: Size = REDUCED) -> mairl.MapElites:
    options: dict[str, Any] = {"sigma": SIGMA, "num_emitters": size.emitters}
    options |= {"archive_learning_rate": ARCHIVE_LEARNING_RATE, "min_fitness": MIN_FITNESS}
    options = (ISO_LINE if emitter == "iso-line" else options) | {"emitter": emitter, "seed": seed}
    return mairl.MapElites(size.dimensions, size.ranges, size.bins, pop_size=size.batch, **options)


def their_grid(seed: int, size: Size = REDUCED, **more: Any) -> Any:
    from ribs.archives import GridArchive

    shape = {"solution_dim": size.dimensions, "dims": [size.bins] * 2, "ranges": size.ranges}
    return GridArchive(seed=seed, **shape, **more)


def their_scheduler(seed: int, emitter: str, size: Size) -> Any:
    from ribs.emitters import EvolutionStrategyEmitter, IsoLineEmitter
    from ribs.schedulers import Scheduler

    grid, start = their_grid(seed, size), np.zeros(size.dimensions)
    if emitter == "iso-line":
        own = IsoLineEmitter(grid, x0=start, batch_size=size.batch, seed=seed, **ISO_LINE)
        return Scheduler(grid, [own])
    soft = their_grid(seed, size, learning_rate=ARCHIVE_LEARNING_RATE, threshold_min=MIN_FITNESS)
    options = {"x0": start, "sigma0": SIGMA, "batch_size": size.batch // size.emitters}
    options |= {"ranker": "imp", "selection_rule": "mu", "restart_rule": "basic"}
    seeds = np.random.SeedSequence(seed).spawn(size.emitters)
    emitters = [EvolutionStrategyEmitter(soft, seed=each, **options) for each in seeds]
    return Scheduler(soft, emitters, result_archive=grid)


def ours(seed: int, emitter: str = "iso-line", size: Size = REDUCED) -> tuple[float, float]:
    """Return the coverage and QD score of mairl's search."""
    grid = our_grid(seed, emitter, size)
    for _ in range(size.iterations):
        members = grid.ask()
        grid.tell(members, *sphere(members))
    return grid.coverage, grid.qd_score()


def theirs(seed: int, emitter: str = "iso-line", size: Size = REDUCED) -> tuple[float, float]:
    """Return the coverage and QD score of pyribs' search, with iso-line or CMA-MAE."""
    scheduler = their_scheduler(seed, emitter, size)
    for _ in range(size.iterations):
        scheduler.tell(*sphere(scheduler.ask()))
    stats = scheduler.result_archive.stats
    return float(stats.coverage), float(stats.qd_score)
