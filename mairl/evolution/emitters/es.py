"""The evolution strategy of Salimans et al. (2017), "Evolution Strategies as a Scalable Alternative
to Reinforcement Learning".

Members are mirrored samples, mean +- sigma * N(0, I). Their ranks estimate the gradient of fitness,
and Adam moves the mean along it.
"""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mairl.config.parts import Values, option
from mairl.errors import MairlError
from mairl.evolution.emitters.emitter import Emitter, Scores
from mairl.evolution.search import Search
from mairl.storage import archives
from mairl.utils.parsers import POSITIVE, number, whole

BETAS, EPSILON = (0.9, 0.999), 1e-8
# A linear policy walks (Mania et al., 2018), and short episodes buy more generations.
ON_ANT: Values = {"hidden": (), "normalize_obs": True, "sigma": 0.02, "max_steps": 200}
ON_ANT |= {"max_iter": 200, "pop_size": 49, "n_repeats": 1, "num_tests": 8, "test_interval": 50}
# Noise in the gradient makes weights drift, and large weights pay a large control cost.
ON_ANT |= {"learning_rate": 0.2, "weight_decay": 0.008}


def by_rank(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight of each value's rank in its row, where `weights` begins with the highest's.

    Equal values share theirs, and those that are not finite rank last.
    """
    below, found = np.append(0, np.cumsum(weights)), np.empty(values.shape, np.float32)
    for row, costs in enumerate(np.where(np.isfinite(values), -values, np.inf)):
        first, last = (np.searchsorted(np.sort(costs), costs, side) for side in ("left", "right"))
        found[row] = (below[last] - below[first]) / (last - first)
    return found


class AdamGaussians(NamedTuple):
    """A row for each strategy. The field names are checkpoint keys."""

    mean: np.ndarray
    std: np.ndarray  # [strategies, 1]
    first_moment: np.ndarray
    second_moment: np.ndarray
    updates: np.ndarray  # [strategies, 1]

    @classmethod
    def around(cls, means: np.ndarray, sigma: float) -> Self:
        first, second = np.zeros([2, *means.shape])
        return cls(means + first, first[:, :1] + sigma, first, second, first[:, :1].copy())

    @property
    def converged(self) -> np.ndarray:
        return np.zeros(len(self.mean), bool)

    def update(self, noise: np.ndarray, values: np.ndarray, owner: "EvolutionStrategy") -> Self:
        """Return the next Gaussians, from noise [strategies, pairs, size] and its values."""
        ranks = by_rank(values, np.arange(values.shape[1], 0, -1))[:, None]
        gradient = ((ranks[..., ::2] - ranks[..., 1::2]) @ noise)[:, 0]
        (fast, slow), updates = BETAS, self.updates + 1
        first = fast * self.first_moment + (1 - fast) * gradient
        second = slow * self.second_moment + (1 - slow) * np.square(gradient)
        step = first / (1 - fast**updates) / (np.sqrt(second / (1 - slow**updates)) + EPSILON)
        mean = (1 - owner.weight_decay) * self.mean + owner.learning_rate * self.std * step
        return type(self)(mean, self.std, first, second, updates)


class EvolutionStrategy(Emitter):
    """`num_emitters` strategies share the population. Places that fit no pair go to their means."""

    kind: Any = AdamGaussians
    adapts, num_emitters, means = True, 1, 0  # `means` is the least number of places for them
    saved: ClassVar[tuple[str, ...]] = ("gaussians",)
    on_ant: ClassVar = ON_ANT
    fixed: Any = np.s_[:0]  # the weights that it does not search
    sigma: float = option(0.2, "standard deviation of a strategy's samples", POSITIVE)
    learning_rate: float = option(0.3, "Adam's step, in units of --sigma", POSITIVE)
    weight_decay: float = option(
        0.0, "share by which a strategy's mean shrinks each generation", number(0, 1)
    )

    def check_population(self, size: int) -> None:
        if size <= (least := 2 * self.num_emitters):
            raise MairlError(
                f"--pop-size must be above {least}: each evolution strategy samples in pairs."
            )

    def begin(self) -> None:
        count = self.num_emitters
        self.gaussians = self.kind.around(np.tile(self.start, [count, 1]), self.sigma)
        pairs = (self.search.pop_size - self.means) // (2 * count)
        self.spare = self.search.pop_size - 2 * count * pairs
        self.noise = np.zeros([count, pairs, len(self.start)], np.float32)  # of the latest `ask`

    def ask(self, generation: int) -> np.ndarray:
        self.rng(generation).standard_normal(dtype=np.float32, out=self.noise)
        self.noise[..., self.fixed] = 0
        mean, std = (x.astype(np.float32) for x in (self.gaussians.mean, self.gaussians.std))
        steps = std[:, None] * self.noise
        samples = np.stack([mean[:, None] + steps, mean[:, None] - steps], axis=2)
        means = mean.take(np.arange(self.spare) + generation, axis=0, mode="wrap")
        return np.concatenate([samples.reshape(-1, len(self.start)), means])

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        self.move(self.by_strategy(scores.fitness))
        return {}

    def by_strategy(self, values: np.ndarray) -> np.ndarray:
        return values[: len(values) - self.spare].reshape(len(self.noise), -1)

    def move(self, values: np.ndarray) -> None:
        """Update each Gaussian toward its samples whose values are higher."""
        self.gaussians = self.gaussians.update(self.noise, values, self)
        self.fittest = self.gaussians.mean[0].astype(np.float32)

    def restore(self, checkpoint: archives.Archive) -> None:
        super().restore(checkpoint)
        self.fittest = self.gaussians.mean[0].astype(np.float32)


class RestartingStrategy(EvolutionStrategy, Search):
    """Starts again when it has stopped gaining, as in a local optimum. The run keeps its best."""

    name, max_iter, n_repeats, test_interval = "es", 5000, 8, 50
    patience: int = option(
        100, "start again after this many generations with no gain; 0: never", whole(0)
    )

    def check(self) -> None:
        self.check_population(self.pop_size)

    def begin(self) -> None:
        super().begin()
        self.history = np.zeros(0)  # the mean fitness of its latest generations

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        super().tell(generation, members, scores)
        if (patience := self.patience) and (finite := np.isfinite(scores.fitness)).any():
            self.history = np.append(self.history, scores.fitness[finite].mean())
        if not patience or len(self.history) < 2 * patience:
            return {}
        earlier, later = self.history.reshape(2, patience)
        self.history = later
        if later.mean() - earlier.mean() > np.sqrt(2 * later.var() / patience):  # a standard error
            return {}
        self.gaussians = self.kind.around(self.start[None], self.sigma)
        self.history = np.zeros(0)
        return {"restarted": 1}

    def state(self) -> dict[str, Any]:
        return super().state() | {"history": self.history}

    def restore(self, checkpoint: archives.Archive) -> None:
        super().restore(checkpoint)
        self.history = checkpoint.arrays["search/history"]
