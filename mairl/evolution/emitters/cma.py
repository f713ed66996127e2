"""CMA-MAE with a diagonal covariance (Ros and Hansen, 2008; Tjanaka et al., 2023).

It adapts its step size, which serves exact functions well. On a policy's noisy returns the step
size grows without bound, and Adam's strategy does better. The constants are those of Hansen's
"The CMA Evolution Strategy: A Tutorial".
"""

from typing import NamedTuple, Self

import numpy as np

from mairl.evolution.emitters.annealing import AnnealedStrategies
from mairl.evolution.emitters.es import by_rank

SMALLEST_STD, LARGEST_CONDITION = 1e-11, 1e14


class CmaGaussians(NamedTuple):
    """CMA's counterpart of `AdamGaussians`. The field names are checkpoint keys."""

    mean: np.ndarray
    variance: np.ndarray  # the diagonal of the covariance, in units of sigma squared
    sigma: np.ndarray  # [strategies, 1]
    sigma_path: np.ndarray
    variance_path: np.ndarray

    @classmethod
    def around(cls, means: np.ndarray, sigma: float) -> Self:
        zeros = np.zeros(means.shape)
        return cls(means + zeros, zeros + 1, zeros[:, :1] + sigma, zeros, zeros.copy())

    @property
    def std(self) -> np.ndarray:
        return self.sigma * np.sqrt(self.variance)

    @property
    def converged(self) -> np.ndarray:
        condition = self.variance.max(axis=1) / self.variance.min(axis=1)
        return ~((self.std.max(axis=1) > SMALLEST_STD) & (condition < LARGEST_CONDITION))

    def update(self, noise: np.ndarray, values: np.ndarray, owner: object) -> Self:
        _, pairs, size = noise.shape
        weights = np.maximum(np.log(pairs + 0.5) - np.log(np.arange(1, 2 * pairs + 1)), 0)
        weights /= weights.sum()
        ranked = by_rank(values, weights)[:, None]
        plus, minus = ranked[..., ::2], ranked[..., 1::2]
        step, squares = ((plus - minus) @ noise)[:, 0], ((plus + minus) @ np.square(noise))[:, 0]
        # The two of a pair partly cancel. At this scale, random ranks give a step of N(0, I).
        unit_step = step / np.maximum(np.linalg.norm(plus - minus, axis=2), 1e-12)

        mu = 1 / np.square(weights).sum()
        c_sigma, c_path = (mu + 2) / (size + mu + 5), (4 + mu / size) / (size + 4 + 2 * mu / size)
        damping = 1 + 2 * max(np.sqrt((mu - 1) / (size + 1)) - 1, 0) + c_sigma
        faster = (size + 2) / 3  # a diagonal has fewer entries to learn
        c_one = faster * 2 / ((size + 1.3) ** 2 + mu)
        c_mu = min(faster * 2 * (mu - 2 + 1 / mu) / ((size + 2) ** 2 + mu), 1 - c_one)

        sigma_path = (1 - c_sigma) * self.sigma_path + np.sqrt(c_sigma * (2 - c_sigma)) * unit_step
        length = np.square(sigma_path).mean(axis=1, keepdims=True)  # 1 under random ranks
        steady = length < 2 + 4 / (size + 1)
        pull = steady * np.sqrt(c_path * (2 - c_path) * self.variance) * unit_step
        path = (1 - c_path) * self.variance_path + pull
        variance = (1 - c_one - c_mu + c_mu * squares) * self.variance + c_one * np.square(path)
        sigma = self.sigma * np.exp(np.minimum(c_sigma / damping * (length - 1) / 2, 1))
        return type(self)(self.mean + self.std * step, variance, sigma, sigma_path, path)


class DiagonalCmaMae(AnnealedStrategies):
    name, kind = "cma", CmaGaussians
    without = ("learning_rate", "weight_decay")
