"""Symmetries of an env: changes to a step that leave it a step of the same env."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations, starmap
from typing import Any, NamedTuple

import numpy as np

MOST_ELEMENTS = 1024  # of a larger group, this many are drawn
MIXING_TURNS = 30  # for each member of the pool in `drawn`, before any is used
AUTO, EVERY, NONE = RESERVED = "auto", "all", "none"

Sizes = tuple[int, ...]  # per agent
Cycle = tuple[int, int]


class Columns(NamedTuple):
    """A change to one agent's observation or action vector: swaps, and then changes of sign."""

    swap: tuple[Cycle, ...] = ()
    negate: tuple[int, ...] = ()


class Symmetry(NamedTuple):
    """Agents change places, and then each one's columns change. Flips of one name form a group."""

    name: str
    obs: tuple[Columns, ...]  # per agent
    actions: tuple[Columns, ...]
    agents: tuple[Cycle, ...] = ()


class Geometry(NamedTuple):
    generators: tuple[Symmetry, ...] = ()
    vectors: tuple[tuple[int, ...], ...] = ()  # per agent, the columns where an (x, y) pair starts

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(flip.name for flip in self.generators))


def stored_geometry(stored: Sequence[Any]) -> Geometry:
    generators, vectors = frozen(stored)
    return Geometry(
        tuple(
            Symmetry(name, tuple(starmap(Columns, obs)), tuple(starmap(Columns, actions)), agents)
            for name, obs, actions, agents in generators
        ),
        vectors,
    )


def frozen(value: Any) -> Any:
    """JSON's lists as tuples."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def swapped(values: Sequence[int], pairs: Sequence[Cycle]) -> list[int]:
    found = list(values)
    for first, second in pairs:
        found[first], found[second] = found[second], found[first]
    return found


def sources(flip: Symmetry, obs_sizes: Sizes, action_sizes: Sizes) -> np.ndarray:
    """Where each column of a joint row comes from, counted from 1, and negative if negated.

    A joint row is all observations, then all actions, then a column for each agent.
    """
    count = len(obs_sizes)
    sizes = [*obs_sizes, *action_sizes, *[1] * count]
    changes = [*flip.obs, *flip.actions, *[Columns()] * count]
    starts = list(accumulate(sizes, initial=1))
    agents = swapped(range(count), flip.agents)
    found = []
    for place, change in enumerate(changes):
        part, agent = divmod(place, count)
        start = starts[part * count + agents[agent]]
        own = np.array(swapped(range(start, start + sizes[place]), change.swap))
        own[list(change.negate)] *= -1
        found.append(own)
    return np.concatenate(found)


def after(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sign(second) * first[np.abs(second) - 1]


@cache
def elements(
    generators: tuple[Symmetry, ...], name: str, obs_sizes: Sizes, action_sizes: Sizes
) -> np.ndarray:
    """`sources` of every product of the flips of that name, with no change first."""
    steps = [sources(flip, obs_sizes, action_sizes) for flip in generators if flip.name == name]
    group = [np.arange(1, len(steps[0]) + 1)]
    known = {group[0].tobytes()}
    for element in group:
        for product in (after(element, step) for step in steps):
            if product.tobytes() not in known:
                known.add(product.tobytes())
                group.append(product)
        if len(group) > MOST_ELEMENTS:
            return drawn(group[0], steps)
    return np.array(group)


def drawn(identity: np.ndarray, steps: Sequence[np.ndarray]) -> np.ndarray:
    """By product replacement: in a pool of generators, one at a time is multiplied by another."""
    rng, pool, group = np.random.default_rng(0), [identity, *steps, *steps], [identity]
    for turn in range(-MIXING_TURNS * len(pool), MOST_ELEMENTS - 1):
        first, second = rng.choice(len(pool), 2, replace=False)
        pool[first] = after(pool[first], pool[second])
        if turn >= 0:
            group.append(after(group[-1], pool[first]))
    return np.array(group)


def vectors_in(spans: np.ndarray) -> tuple[int, ...]:
    """The inverse of `spans_of`."""
    xs = spans[:, : spans.shape[1] // 2].T
    return tuple(xs[xs.min(axis=1) == 0].argmax(axis=1).tolist())


def spans_of(vectors: Sequence[int], size: int) -> np.ndarray:
    """[size, 2 spans]: each vector and each difference of two, first all x and then all y."""
    own = [np.eye(size)[:, start : start + 2] for start in vectors]
    spans = [*own, *(first - second for first, second in combinations(own, 2))]
    return (
        np.reshape(spans, [len(spans), size, 2])
        .transpose(1, 2, 0)
        .reshape(size, -1)
        .astype(np.float32)
    )
