"""Finding the (x, y) vectors in observations that declare none, for the distance features."""

import numpy as np

# Lengths are taken of each vector and each difference, so their number grows as the square.
MOST_VECTORS = 10
LEAST_VALUES = 5  # a column with fewer is a flag or a category, and no coordinate
MOST_MISMATCH = 1.5
SAMPLE = 20_000  # steps


def mismatch(obs: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Return how unlike the two coordinates of one vector each column and the next are.

    Those spread alike, change at like rates, and are hardly correlated.
    """
    spreads = np.log([obs.std(axis=0) + 1e-12, change.std(axis=0) + 1e-12])
    standard = (obs - obs.mean(axis=0)) / np.exp(spreads[0])
    correlation = np.mean(standard[:, 1:] * standard[:, :-1], axis=0)
    varies = np.array([len(np.unique(column)) >= LEAST_VALUES for column in obs.T])
    found = np.abs(np.diff(spreads, axis=1)).sum(axis=0) + np.abs(correlation)
    return np.where(varies[1:] & varies[:-1], found, np.inf)


def find_vectors(obs: np.ndarray, next_obs: np.ndarray) -> tuple[int, ...]:
    """Return the columns where a vector starts, in observations [steps, size].

    Of all ways to pair neighbouring columns, dynamic programming finds the one that fits best. A
    wrong pair only adds a feature that the networks have no use for.
    """
    every = -(-len(obs) // SAMPLE)
    obs, next_obs = (each[::every].astype(float) for each in (obs, next_obs))
    # The best gain and pairing, of the columns before the last one and of all so far.
    before: tuple[float, tuple[int, ...]] = 0.0, ()
    best = before
    for start, gain in enumerate(MOST_MISMATCH - mismatch(obs, next_obs - obs)):
        before, best = best, max(best, (before[0] + gain, (*before[1], start)))
    return best[1][:MOST_VECTORS]
