"""The KL between the states that a policy visits and those that the expert visits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mairl.evaluation.comparison.views import Cloud, Masses, View, joined
from mairl.evaluation.report import kl

DRAWS = 10  # of samples, over which a KL is averaged
MAX_EPISODES = 10_000  # that are kept to draw from


class Divergence(NamedTuple):
    values: list[float]  # overall, then for each of the view's agents
    outside: list[float]  # the share of the policy's mass that lies beyond the grid, likewise
    parts: list[float]  # the KLs whose mean is the overall value


def sizes(clouds: Sequence[Cloud]) -> np.ndarray:
    return np.array([sum(map(len, cloud)) for cloud in clouds])


class KlReference:
    """Samples of the expert's episodes, to measure policies against.

    Each draw takes two disjoint samples of `size` episodes. The KL between them is the floor: what
    sampling noise alone gives. A policy's sample is matched to the second in points, not episodes,
    since otherwise a policy with longer episodes would have a smoother density and a lower KL.
    """

    def __init__(self, view: View, expert: list[Cloud], most: int, formula: str, seed: int) -> None:
        self.view, self.expert, self.formula, self.seed = view, expert, formula, seed
        self.size = min(most, max(len(expert) // 2, 1))
        rng = np.random.default_rng([seed, 0])
        orders = [rng.permutation(len(expert)) for _ in range(DRAWS if expert else 0)]
        self.targets = [self.masses(expert, order[: self.size]) for order in orders]
        second_samples = [order[-self.size :] for order in orders]
        self.points = [sizes(expert)[picks].sum() for picks in second_samples]
        self.floor = self.averaged(expert, second_samples) if len(expert) > 1 else None

    def masses(self, clouds: Sequence[Cloud], picks: Iterable[int]) -> Masses:
        return self.view.masses(joined([clouds[pick] for pick in picks]))

    def averaged(self, clouds: Sequence[Cloud], samples: Sequence[np.ndarray]) -> Divergence:
        draws = [
            [
                [(kl.divergence(p, q, self.formula), p.outside) for p, q in zip(*pair, strict=True)]
                for pair in zip(self.masses(clouds, picks), targets, strict=True)
            ]
            for picks, targets in zip(samples, self.targets, strict=True)
        ]
        means = [np.mean(each, axis=0) for each in zip(*draws, strict=True)]  # [parts, 2]
        values, outside = np.transpose([each.mean(axis=0) for each in means]).tolist()
        return Divergence(values, outside, means[0][:, 0].tolist())

    def measure(self, clouds: Sequence[Cloud]) -> Divergence | None:
        if not clouds or not self.targets:
            return None
        rng = np.random.default_rng([self.seed, 1])
        lengths, samples = sizes(clouds), []
        for points in self.points:
            order = rng.permutation(len(clouds))
            samples.append(order[: np.abs(np.cumsum(lengths[order]) - points).argmin() + 1])
        return self.averaged(clouds, samples)
