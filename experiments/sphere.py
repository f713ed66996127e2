"""The sphere benchmark of pyribs at a reduced size, for mairl's MAP-Elites and for pyribs'."""

from typing import Any

import numpy as np

import mairl

SIZE, BINS, BATCH, ITERATIONS, ISO_SIGMA, LINE_SIGMA = 20, 50, 100, 500, 0.5, 0.2
RANGES = [(-2.56 * SIZE, 2.56 * SIZE)] * 2


def sphere(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fitness and descriptors."""
    x = members.astype(float)
    fitness = 100 * (1 - np.square(x - 2.048).sum(axis=1) / (SIZE * 7.168**2))
    clipped = np.divide(5.12, x, out=x.copy(), where=np.abs(x) > 5.12)
    return fitness, clipped.reshape(len(x), 2, -1).sum(axis=2)


def our_grid(seed: int) -> mairl.MapElites:
    return mairl.MapElites(
        SIZE, RANGES, BINS, pop_size=BATCH, iso_sigma=ISO_SIGMA, line_sigma=LINE_SIGMA, seed=seed
    )


def their_grid(seed: int) -> Any:
    from ribs.archives import GridArchive

    return GridArchive(solution_dim=SIZE, dims=[BINS] * 2, ranges=RANGES, seed=seed)


def ours(seed: int) -> tuple[float, float]:
    """Coverage and QD score."""
    grid = our_grid(seed)
    for _ in range(ITERATIONS):
        members = grid.ask()
        grid.tell(members, *sphere(members))
    return grid.coverage, grid.qd_score()


def theirs(seed: int) -> tuple[float, float]:
    from ribs.emitters import IsoLineEmitter
    from ribs.schedulers import Scheduler

    grid = their_grid(seed)
    sigmas = {"iso_sigma": ISO_SIGMA, "line_sigma": LINE_SIGMA}
    emitter = IsoLineEmitter(grid, x0=np.zeros(SIZE), batch_size=BATCH, seed=seed, **sigmas)
    scheduler = Scheduler(grid, [emitter])
    for _ in range(ITERATIONS):
        scheduler.tell(*sphere(scheduler.ask()))
    return float(grid.stats.coverage), float(grid.stats.qd_score)
