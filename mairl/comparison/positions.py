"""How far the places that a policy visits are from those that the demonstrator does."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mairl.report import kl
from mairl.stages import Stage
from mairl.store.scenes import Scene

DRAWS = 10  # of samples, over which a KL is averaged
MOST_EPISODES = 10_000  # that are kept to draw from

Cloud = np.ndarray  # [points, movable agents, 2]


class Divergence(NamedTuple):
    values: list[float]  # pooled, then for each movable agent
    outside: list[float]  # the share of the policy's mass that lies beyond the grid, likewise


def masses(clouds: Sequence[Cloud], picks: Iterable[int]) -> list[kl.Mass]:
    points = np.concatenate([clouds[pick] for pick in picks])
    apart = [kl.mass_of(agent) for agent in points.swapaxes(0, 1)]
    cells, outside = zip(*apart, strict=True)
    return [kl.Mass(np.mean(cells, axis=0), float(np.mean(outside))), *apart]


class Yardstick:
    """The demonstrator's side of the KL.

    Each draw splits two samples of `size` episodes off the demonstrations. The second is
    measured against the first, which gives the floor, and so is a sample of the policy with as many
    points. With as many episodes, a policy that lingers would have the smoother sample, and win.
    """

    def __init__(
        self, stage: Stage, scenes: Sequence[Scene], most: int, formula: str, seed: int
    ) -> None:
        self.stage, self.formula, self.seed = stage, formula, seed
        self.absolute = scenes[0].absolute
        self.has_ends = len(scenes[0].positions) > len(scenes[0].actions)
        self.own = self.clouds(scenes)
        self.size = min(most, max(len(self.own) // 2, 1))
        rng = np.random.default_rng([seed, 0])
        orders = [rng.permutation(len(self.own)) for _ in range(DRAWS if self.own else 0)]
        self.targets = [masses(self.own, order[: self.size]) for order in orders]
        seconds = [order[-self.size :] for order in orders]
        self.points = [sum(len(self.own[i]) for i in order[-self.size :]) for order in orders]
        self.floor = self.averaged(self.own, seconds) if len(self.own) > 1 else None

    def clouds(self, scenes: Iterable[Scene]) -> list[Cloud]:
        """Per episode, those positions after each step that the demonstrations would show."""
        found = []
        for scene in scenes:
            cloud = scene.positions[1 : len(scene.actions) + self.has_ends, self.stage.movable]
            if not self.absolute:
                cloud = np.concatenate([cloud - landmark for landmark in scene.landmarks])
            found += [cloud] if len(cloud) else []
        return found

    def averaged(self, clouds: Sequence[Cloud], samples: Sequence[np.ndarray]) -> Divergence:
        draws = [
            [
                (kl.divergence(p, q, self.formula), p.outside)
                for p, q in zip(masses(clouds, picks), targets, strict=True)
            ]
            for picks, targets in zip(samples, self.targets, strict=True)
        ]
        return Divergence(*np.mean(draws, axis=0).T.tolist())

    def measure(self, clouds: Sequence[Cloud]) -> Divergence | None:
        if not clouds or not self.targets:
            return None
        rng = np.random.default_rng([self.seed, 1])
        lengths, samples = np.array([len(cloud) for cloud in clouds]), []
        for points in self.points:
            order = rng.permutation(len(clouds))
            samples.append(order[: np.abs(np.cumsum(lengths[order]) - points).argmin() + 1])
        return self.averaged(clouds, samples)
