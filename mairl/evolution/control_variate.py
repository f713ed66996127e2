"""Removing the luck that a generation's members share, so that generations can be compared.

All play from the same initial states, which move their fitness and descriptors together, often by
more than the members differ. The search's start plays in every generation, as a control variate:
how far it is from its own mean tells how lucky those states were.
"""

from typing import NamedTuple, Self

import numpy as np


class ControlVariate(NamedTuple):
    """Each array has the fitness and then the descriptors. The field names are checkpoint keys."""

    generations: np.ndarray
    mean: np.ndarray  # of the control
    latest: np.ndarray  # the control's values, and the members' means
    # Sums of products of their changes between generations, in which progress hardly counts.
    variance: np.ndarray
    covariance: np.ndarray

    @classmethod
    def blank(cls, size: int) -> Self:
        return cls(np.array(0), np.zeros(size), np.zeros([2, size]), *np.zeros([2, size]))

    def update(self, control: np.ndarray, members: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the estimate after a generation, and what to subtract from its members' values."""
        members = members[np.isfinite(members).all(axis=1)]
        if not len(members) or not np.isfinite(control).all():
            return self, np.zeros_like(self.mean)
        latest = np.array([control, members.mean(axis=0)])
        own, theirs = (latest - self.latest) * (self.generations > 0)
        mean = self.mean + (control - self.mean) / (count := self.generations + 1)
        variance, covariance = self.variance + own * own, self.covariance + own * theirs
        slope = np.divide(covariance, variance, out=np.zeros_like(mean), where=variance > 0)
        luck = slope.clip(0, 1) * (control - mean)
        return type(self)(count, mean, latest, variance, covariance), luck
