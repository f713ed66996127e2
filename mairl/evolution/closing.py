"""The closing map: what an archive's members do on episodes that the search never played.

The search keeps whoever was measured best, so its archive records some luck. This is the
"corrected archive" of Flageat and Cully (2023).
"""

import numpy as np
from scipy.spatial import KDTree
from tqdm import trange

from mairl.evolution.archive import Entries, GridArchive
from mairl.evolution.scores import PopulationEvaluator
from mairl.utils import prng

# Two members are told apart by a descriptor that differs by the lesser of these.
STANDARD_ERRORS, MOST_BINS = 5, 0.75


def closing_map(archive: GridArchive, evaluator: PopulationEvaluator) -> GridArchive:
    members, count = archive.entries.members, evaluator.settings.final_evaluations
    rounds = [
        evaluator.score(members, index, purpose=prng.CLOSING_MAP)
        for index in trange(count, desc="closing map", disable=None)
    ]
    with np.errstate(invalid="ignore"):
        fitness = np.mean([each.fitness for each in rounds], axis=0)
        descriptors = np.mean([each.descriptors for each in rounds], axis=0)
    measured = Entries(members, fitness, descriptors, np.full(len(members), count))
    finite, closing = measured.finite, evaluator.problem.new_archive(1, archive.min_fitness)
    measured = measured.at(finite)
    if evaluator.settings.reevaluations and finite.any():
        positions = archive.position(np.array([each.descriptors[finite] for each in rounds]))
        errors = positions.std(axis=0, ddof=1).mean(axis=0) / np.sqrt(count)
        measured = distinct(closing, measured, errors)
    closing.add(measured)
    return closing


def distinct(grid: GridArchive, measured: Entries, errors: np.ndarray) -> Entries:
    """Each cell's fittest member that can be told from the fitter elites in the cells beside it.

    One behaviour at a border would otherwise claim both cells. `errors` are the standard errors of
    the descriptors, in bins.
    """
    cells, bins = grid.cells_of(measured.descriptors), np.array(grid.bins)
    gaps = np.clip(STANDARD_ERRORS * errors, 1e-9, MOST_BINS)
    places = grid.position(measured.descriptors).clip(0.5, bins - 0.5) / gaps
    tree, excluded, kept = KDTree(places), np.zeros(len(cells), bool), dict[int, int]()
    for row in np.argsort(-measured.fitness, kind="stable").tolist():
        if not excluded[row] and kept.setdefault(cells[row], row) == row:
            excluded[tree.query_ball_point(places[row], 1, p=np.inf)] = True
    return measured.at(list(kept.values()))
