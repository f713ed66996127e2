"""A linear Gaussian model of demonstrated transitions, which tests a proposed symmetry."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from mairl.environments.symmetries import Symmetry, sources
from mairl.networks.encoder import is_rounded_zero

FOLDS = 4
RIDGE = 1e-4  # of a column's variance
LEAST_ERROR = 0.03  # of a column's deviation: less counts as an exact fit
# A true symmetry raises the worst column's error by chance, and more so from few episodes.
CHANCE = 8.0
MIXING_STEPS = 100  # of a long episode, that count as another episode
MOST_COST = 1.0  # in nats a step, that still counts as predicting about as well
WORK = 2e10  # multiplications, in all of a model's tests
TESTS_IN_A_FIT = 8  # about, by their work
# Wide rows are tested on a sample, so as to allow for enough tests.
LEAST_ROWS, LEAST_TESTS, MOST_TESTS = 250, 200, 500

PerAgent = Sequence[np.ndarray]  # each [steps, columns]


class Fold(NamedTuple):
    held: np.ndarray  # [columns, rows] that it was not fitted to
    mean: np.ndarray
    residuals: np.ndarray  # the matrix from a standardised row to its residuals


class TransitionModel:
    """Predicts each column from those before it: observations, actions, and observations' changes.

    So it holds what ties observations together, a linear policy, and linear dynamics. It need not
    be right: under a true symmetry, held-out transitions are distributed as they were, so any
    model errs on them as much as before.
    """

    def __init__(
        self,
        obs: PerAgent,
        actions: PerAgent,
        changes: PerAgent,
        episodes: np.ndarray,
        share: float = 1,
    ) -> None:
        """`episodes` numbers each step's episode. Its tests may do a `share` of the work."""
        self.sizes = [tuple(each.shape[1] for each in part) for part in (obs, actions)]
        self.rows = np.hstack([*obs, *actions, *changes], dtype=float)
        self.rows[:, is_rounded_zero(self.rows.mean(axis=0), self.rows.std(axis=0))] = 0
        self.mean, deviation = self.rows.mean(axis=0), self.rows.std(axis=0)
        self.scale = np.where(np.ptp(self.rows, axis=0) > 0, deviation, 1)
        numbers, episodes = np.unique(episodes, return_inverse=True)
        self.most_ratio = 1 + CHANCE / math.sqrt(max(len(numbers), len(episodes) / MIXING_STEPS))
        fold, affordable = episodes % FOLDS, WORK / len(self.mean) ** 2
        every = math.ceil(len(fold) / max(affordable / LEAST_TESTS, LEAST_ROWS))
        self.splits = [
            (np.flatnonzero(fold != k), np.flatnonzero(fold == k)[::every]) for k in np.unique(fold)
        ]
        self.folds = [self.fold(self.rows[fitted], held) for fitted, held in self.splits]
        self.tested = sum(len(held) for _, held in self.splits)
        self.most_tests = int(share * min(affordable / self.tested, MOST_TESTS))
        self.unmoved = np.arange(1, len(self.mean) + 1)
        self.usual = self.errors(self.unmoved, self.folds)
        self.known: dict[Symmetry, np.ndarray] = {}

    @property
    def tests_left(self) -> int:
        return self.most_tests - len(self.known)

    def fold(self, rows: np.ndarray, held: np.ndarray) -> Fold:
        """Return the model that is fitted to `rows`, with its own rows at the indices `held`."""
        standard, eye = (rows - (mean := rows.mean(axis=0))) / self.scale, np.eye(len(self.scale))
        factor = np.linalg.cholesky(standard.T @ standard / len(rows) + RIDGE * eye)
        residuals = solve_triangular(factor / factor.diagonal(), eye, lower=True)
        return Fold(self.rows[held].T.copy(), mean, residuals.astype("float32"))

    def sources(self, symmetry: Symmetry) -> np.ndarray:
        """Return each column's source under the symmetry, from 1, and negative if negated."""
        own = sources(symmetry, *self.sizes)[: -len(symmetry.obs)]
        obs = own[: sum(self.sizes[0])]
        return np.concatenate([own, obs + np.sign(obs) * len(own)])

    def errors(self, moved: np.ndarray, folds: Iterable[Fold]) -> np.ndarray:
        """Return each column's mean absolute error on held-out rows with these `sources`."""
        total = np.zeros(len(moved))
        for held, mean, residuals in folds:
            centred = held[np.abs(moved) - 1] * np.sign(moved)[:, None] - mean[:, None]
            total += np.abs(residuals @ (centred / self.scale[:, None]).astype("float32")).sum(1)
        return total / self.tested + LEAST_ERROR

    def ratios(self, symmetry: Symmetry) -> np.ndarray:
        """Return each column's error under it over that before, or infinity with no work left."""
        if symmetry not in self.known and self.tests_left:
            self.known[symmetry] = self.errors(self.sources(symmetry), self.folds) / self.usual
        return self.known.get(symmetry, np.array([np.inf]))

    def loss(self, symmetry: Symmetry) -> float:
        return float(np.log(self.ratios(symmetry)).sum())

    def accepts(self, symmetry: Symmetry) -> bool:
        return bool(self.ratios(symmetry).max() < self.most_ratio)

    def excess_loss(self, folds: Iterable[Fold]) -> float:
        """Return how much worse than itself these predict the actions and changes, in nats."""
        ratios = self.errors(self.unmoved, folds) / self.usual
        return float(np.log(ratios[sum(self.sizes[0]) :]).sum())

    def allows(self, symmetry: Symmetry) -> bool:
        """Return whether a model that is fitted to transformed rows too predicts about as well.

        That passes a symmetry which leads to observations that never occur, as when each kind of
        unit always has the same place in a list.
        """
        if self.tests_left < TESTS_IN_A_FIT:
            return False
        self.most_tests -= TESTS_IN_A_FIT
        moved = self.sources(symmetry)
        both = self.rows, self.rows[:, np.abs(moved) - 1] * np.sign(moved)
        folds = (self.fold(np.vstack([x[k] for x in both]), held) for k, held in self.splits)
        return self.excess_loss(folds) < MOST_COST

    def serves_all(self, agents: np.ndarray) -> bool:
        """Return whether it predicts about as well as a model for each agent, given each row's."""
        parts = [[x[agents[x] == k] for x in split] for split in self.splits for k in set(agents)]
        if not all(len(fitted) for fitted, _ in parts):
            return False
        return -self.excess_loss(self.fold(self.rows[k], held) for k, held in parts) < MOST_COST
