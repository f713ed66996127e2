"""Converting observations and actions between an env's own form and the networks' vectors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

MASK = "action_mask"


def leaves(value: Any) -> list[Any]:
    """Flatten a dict observation, or its space, in order of the keys, with the mask last."""
    if isinstance(value, Mapping):
        keys = sorted(value, key=lambda key: (key == MASK, str(key)))
        return [leaf for key in keys for leaf in leaves(value[key])]
    return [value]


@dataclass(frozen=True)
class Observation:
    """A flattened observation space. Its categorical columns are encoded one-hot."""

    columns: int
    shape: tuple[int, ...]  # of the first part, to tell one observation from a batch of one
    categories: tuple[tuple[int, int, int], ...] = ()  # each one's column, first value and count

    @property
    def size(self) -> int:
        return self.columns + sum(count - 1 for _, _, count in self.categories)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """[rows, columns] to [rows, size]."""
        parts, done = [], 0
        for column, first, count in self.categories:
            parts += [rows[:, done:column], one_hot(rows[:, column], first, count)]
            done = column + 1
        return np.concatenate([*parts, rows[:, done:]], axis=1, dtype=np.float32)


def one_hot(values: np.ndarray, first: int, count: int) -> np.ndarray:
    hot = values[:, None] == np.arange(first, first + count)
    if not hot.any(axis=1).all():
        bad = values[~hot.any(axis=1)][0]
        raise ValueError(f"{bad:g} is not a whole number from {first} to {first + count - 1}")
    return hot


@dataclass(frozen=True)
class Action:
    """An action space: discrete choices, or continuous numbers between bounds.

    Files hold an action's `columns`: its numbers as the env takes them. Networks hold a vector:
    each choice one-hot, or each number scaled so that two finite bounds are -1 and 1.
    """

    choices: tuple[int, ...] = ()
    firsts: tuple[int, ...] = ()  # each choice's least value, if any is not 0
    low: tuple[float | None, ...] = ()  # None is unbounded
    high: tuple[float | None, ...] = ()
    shape: tuple[int, ...] = ()
    masked: bool = False  # whether the observation ends with a flag for each allowed choice

    @property
    def columns(self) -> int:
        return len(self.choices or self.low)

    @property
    def size(self) -> int:
        return sum(self.choices) or len(self.low)

    @property
    def outputs(self) -> int:
        """The size of a policy's output: logits, or means and standard deviations."""
        return sum(self.choices) or 2 * len(self.low)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each number's centre and scale, and the bounds after scaling, [2, size]."""
        bounds = np.array([self.low, self.high], float)
        bounded = np.isfinite(bounds).all(axis=0) & (bounds[1] > bounds[0])
        centre = np.where(bounded, bounds.mean(axis=0), 0)
        unit = np.where(bounded, (bounds[1] - bounds[0]) / 2, 1)
        scaled = np.where(np.isnan(bounds), [[-math.inf], [math.inf]], (bounds - centre) / unit)
        return centre, unit, scaled.astype(np.float32)

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """[rows, columns] to [rows, size]."""
        if not self.choices:
            centre, unit, bounds = self.scaling
            return ((rows - centre) / unit).clip(*bounds).astype(np.float32)
        parts = zip(rows.T, self.firsts or (0,) * self.columns, self.choices, strict=True)
        return np.concatenate([one_hot(*part) for part in parts], axis=1, dtype=np.float32)

    def decode(self, vectors: np.ndarray) -> np.ndarray:
        """[..., size] to [..., columns]."""
        if not self.choices:
            centre, unit, _ = self.scaling
            return (centre + unit * vectors).astype(np.float32)
        parts = np.split(vectors, np.cumsum(self.choices)[:-1], axis=-1)
        return np.stack([part.argmax(axis=-1) for part in parts], -1) + (self.firsts or 0)

    def native(self, rows: np.ndarray) -> np.ndarray:
        """[..., columns] in the shape that the env takes."""
        return rows.reshape((*rows.shape[:-1], *self.shape))

    def __str__(self) -> str:
        if self.choices:
            return "x".join(map(str, self.choices)) + " masked" * self.masked
        return f"{self.size} continuous"


def discrete(count: int) -> Action:
    return Action((count,))


def box(low: Any, high: Any) -> Action:
    def ends(values: Any) -> tuple[float | None, ...]:
        return tuple(x if math.isfinite(x) else None for x in np.ravel(values).tolist())

    return Action(low=ends(low), high=ends(high), shape=np.shape(low))


def flat(size: int) -> Observation:
    return Observation(size, (size,))
