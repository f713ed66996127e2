"""The KL divergence between two sets of points, in one or two dimensions."""

from typing import NamedTuple

import numpy as np

REACH, SPACING, BANDWIDTH = 2.0, 0.01, 0.04  # the grid is [-REACH, REACH) on both axes
MIN_DENSITY = 1e-4
CELLS = round(2 * REACH / SPACING)
FORMULAS = ("normalized", "original")


class Axis(NamedTuple):
    """A quantity, and where its values lie on the grid: at (value - centre) / unit."""

    label: str
    centre: float = 0.0
    unit: float = 1.0
    categories: range | None = None  # if it is discrete

    @property
    def bounds(self) -> tuple[float, float]:
        return self.centre - REACH * self.unit, self.centre + REACH * self.unit


class Mass(NamedTuple):
    """A Gaussian KDE's mass in each cell of the grid, and beyond it. Together they make 1."""

    cells: np.ndarray
    outside: float


def mass_of(points: np.ndarray, spacing: float = SPACING, bandwidth: float = BANDWIDTH) -> Mass:
    """Return the KDE of points [count, 1 or 2], as a blurred histogram, which takes linear time."""
    from scipy.ndimage import gaussian_filter  # slow to import

    margin = round(5 * bandwidth / spacing)  # cells beyond the grid whose kernels reach into it
    side, axes = round(2 * REACH / spacing) + 2 * margin, points.shape[1]
    index = np.rint((points.clip(-2 * REACH, 2 * REACH) + REACH) / spacing) + margin
    near = index[((index >= 0) & (index < side)).all(axis=1)].astype(int)
    counts = np.bincount(near @ side ** np.arange(axes)[::-1], minlength=side**axes)
    shares = counts.reshape([side] * axes) / max(len(points), 1)
    blurred = gaussian_filter(shares, bandwidth / spacing, mode="constant", radius=margin)
    cells = blurred[(slice(margin, -margin),) * axes]
    return Mass(cells, max(0.0, round(1 - float(cells.sum()), 12)))


def shares_of(values: np.ndarray, categories: range) -> Mass:
    counts = np.bincount(values.astype(int) - categories.start, minlength=len(categories))
    return Mass(counts / max(len(values), 1), float(not len(values)))


def divergence(learner: Mass, expert: Mass, formula: str = "normalized") -> float:
    """Return sum p ln(p / q). The original formula omits the outside, and does not normalise."""
    least = MIN_DENSITY * SPACING**learner.cells.ndim
    p, q = (np.append(each.cells, each.outside) + least for each in (learner, expert))
    p, q = (p[:-1], q[:-1]) if formula == "original" else (p / p.sum(), q / q.sum())
    return float(np.sum(p * np.log(p / q)))
