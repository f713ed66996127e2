"""How a learned reward correlates with the true one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# The keys of `reward_correlation` that hold coefficients, and their rows in the printed table.
ROWS = {
    "per_step": "per step",
    "returns": "returns",
    "constant_returns": "returns, constant reward",
}


def discounted(reward: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    """R_t = r_t + gamma R_t+1 up to each episode's end, for episodes laid end to end."""
    returns, last_rows = reward.astype(np.float64), np.cumsum(lengths) - 1
    for steps_left in range(1, lengths.max()):
        rows = last_rows[lengths > steps_left] - steps_left
        returns[rows] += gamma * returns[rows + 1]
    return returns


def coefficients(first: np.ndarray, second: np.ndarray) -> dict[str, list[float | None]]:
    """Per agent. None where either side never varies."""
    from scipy import stats  # slow to import, and --help should not wait for it

    pairs = list(zip(first.T, second.T, strict=True))
    return {
        name: [float(measure(x, y)[0]) if np.ptp(x) and np.ptp(y) else None for x, y in pairs]
        for name, measure in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr))
    }


def reward_correlation(
    rounds: Sequence[tuple[np.ndarray, Any, np.ndarray]], gamma: float
) -> dict[str, Any]:
    """From each round's learned and true rewards, [steps, agents], and its episodes' lengths."""
    learned, true, lengths = map(np.concatenate, zip(*rounds, strict=True))
    true_returns = discounted(true, lengths, gamma)
    constant = -np.ones_like(learned)
    return {
        "episodes": len(lengths),
        "gamma": gamma,
        "per_step": coefficients(learned, true),
        "returns": coefficients(discounted(learned, lengths, gamma), true_returns),
        "constant_returns": coefficients(discounted(constant, lengths, gamma), true_returns),
    }
