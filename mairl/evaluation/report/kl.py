"""The KL divergence between two sets of points, in one or two dimensions."""

from typing import NamedTuple

import numpy as np

REACH, SPACING, BANDWIDTH = 2.0, 0.01, 0.04  # the grid is [-REACH, REACH) on both axes
MIN_DENSITY = 1e-4
CELLS = round(2 * REACH / SPACING)
MARGIN = round(5 * BANDWIDTH / SPACING)  # cells beyond the grid whose kernels reach into it
FORMULAS = ("normalized", "original")


class Mass(NamedTuple):
    """A Gaussian KDE's mass in each cell of the grid, and beyond it. Together they make 1."""

    cells: np.ndarray
    outside: float


def mass_of(points: np.ndarray) -> Mass:
    """The KDE of points [count, 1 or 2], as a blurred histogram, which takes linear time."""
    from scipy.ndimage import gaussian_filter  # slow to import

    side, axes = CELLS + 2 * MARGIN, points.shape[1]
    index = np.rint((points.clip(-2 * REACH, 2 * REACH) + REACH) / SPACING) + MARGIN
    near = index[((index >= 0) & (index < side)).all(axis=1)].astype(int)
    counts = np.bincount(near @ side ** np.arange(axes)[::-1], minlength=side**axes)
    shares = counts.reshape([side] * axes) / max(len(points), 1)
    blurred = gaussian_filter(shares, BANDWIDTH / SPACING, mode="constant", radius=MARGIN)
    cells = blurred[(slice(MARGIN, -MARGIN),) * axes]
    return Mass(cells, max(0.0, round(1 - float(cells.sum()), 12)))


def shares_of(values: np.ndarray, categories: range) -> Mass:
    counts = np.bincount(values.astype(int) - categories.start, minlength=len(categories))
    return Mass(counts / max(len(values), 1), float(not len(values)))


def divergence(learner: Mass, expert: Mass, formula: str = "normalized") -> float:
    """sum p ln(p / q). The original formula has no cell for the outside, and does not normalise."""
    least = MIN_DENSITY * SPACING**learner.cells.ndim
    p, q = (np.append(each.cells, each.outside) + least for each in (learner, expert))
    p, q = (p[:-1], q[:-1]) if formula == "original" else (p / p.sum(), q / q.sum())
    return float(np.sum(p * np.log(p / q)))
