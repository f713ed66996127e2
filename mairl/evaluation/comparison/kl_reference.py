"""How far what a policy visits is from what the demonstrator does."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mairl.evaluation.comparison.views import Cloud, Masses, View, joined
from mairl.evaluation.report import kl

DRAWS = 10  # of samples, over which a KL is averaged
MOST_EPISODES = 10_000  # that are kept to draw from


class Divergence(NamedTuple):
    values: list[float]  # overall, then for each of the view's agents
    outside: list[float]  # the share of the policy's mass that lies beyond the grid, likewise
    parts: list[float]  # those of which the overall value is the mean


def sizes(clouds: Sequence[Cloud]) -> np.ndarray:
    return np.array([sum(map(len, cloud)) for cloud in clouds])


class KlReference:
    """The demonstrator's side of the KL.

    Each draw splits two samples of `size` episodes off the demonstrations. The second is
    measured against the first, which gives the floor, and so is a sample of the policy with as many
    points. With as many episodes, a policy that lingers would have the smoother sample, and win.
    """

    def __init__(self, view: View, own: list[Cloud], most: int, formula: str, seed: int) -> None:
        self.view, self.own, self.formula, self.seed = view, own, formula, seed
        self.size = min(most, max(len(own) // 2, 1))
        rng = np.random.default_rng([seed, 0])
        orders = [rng.permutation(len(own)) for _ in range(DRAWS if own else 0)]
        self.targets = [self.masses(own, order[: self.size]) for order in orders]
        seconds = [order[-self.size :] for order in orders]
        self.points = [sizes(own)[picks].sum() for picks in seconds]
        self.floor = self.averaged(own, seconds) if len(own) > 1 else None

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
