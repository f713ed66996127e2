"""Symmetries of an env: changes that map each valid transition to another valid one."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations, starmap
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spaces import Entities

MOST_ELEMENTS = 1024  # a larger group is represented by this many random elements
MOST_NUMBERS = 2**19  # in their table, of which compiling makes dozens of copies
MIXING_TURNS = 30  # burn-in of `random_elements`, per member of its pool
AUTO, EVERY, NONE = RESERVED = "auto", "all", "none"

Sizes = tuple[int, ...]  # per agent
Pair = tuple[int, int]


class ColumnChange(NamedTuple):
    """A change to one agent's observation or action vector: swaps, and then changes of sign."""

    swap: tuple[Pair, ...] = ()
    negate: tuple[int, ...] = ()


class Symmetry(NamedTuple):
    """Swaps agents, then changes each one's columns. Those of one name generate a group."""

    name: str
    obs: tuple[ColumnChange, ...]  # per agent
    actions: tuple[ColumnChange, ...]
    agents: tuple[Pair, ...] = ()


class Geometry(NamedTuple):
    generators: tuple[Symmetry, ...] = ()
    vectors: tuple[tuple[int, ...], ...] = ()  # per agent, the columns where an (x, y) pair starts
    entities: tuple[tuple[Entities, ...], ...] = ()  # per agent
    is_proposed: bool = False  # whether the generators were found in demonstrations, not declared

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(symmetry.name for symmetry in self.generators))


def exchanged_agents(symmetry: Symmetry) -> list[int]:
    """Return the agents that it swaps with the one before, leaving their columns as they are."""
    changed = [any((*o, *a)) for o, a in zip(symmetry.obs, symmetry.actions, strict=True)]
    moved = swap_pairs(range(len(changed)), symmetry.agents)
    return [i for i in range(1, len(moved)) if moved[i] == i - 1 and not changed[i]]


def stored_geometry(stored: Sequence[Any]) -> Geometry:
    def changes(per_agent: Any) -> tuple[ColumnChange, ...]:
        return tuple(starmap(ColumnChange, per_agent))

    generators, vectors, *rest = frozen(stored)
    entities = tuple(tuple(starmap(Entities, each)) for each in (rest[0] if rest else ()))
    found = (Symmetry(name, changes(o), changes(a), agents) for name, o, a, agents in generators)
    return Geometry(tuple(found), vectors, entities, *rest[1:])


def frozen(value: Any) -> Any:
    """Return nested lists from JSON as tuples."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def swap_pairs(values: Sequence[int], pairs: Sequence[Pair]) -> list[int]:
    found = list(values)
    for first, second in pairs:
        found[first], found[second] = found[second], found[first]
    return found


def sources(symmetry: Symmetry, obs_sizes: Sizes, action_sizes: Sizes) -> np.ndarray:
    """Return it as a signed permutation: each column's source from 1, negative if negated.

    The columns are all observations, then all actions, then one for each agent.
    """
    count = len(obs_sizes)
    sizes = [*obs_sizes, *action_sizes, *[1] * count]
    changes = [*symmetry.obs, *symmetry.actions, *[ColumnChange()] * count]
    starts = list(accumulate(sizes, initial=1))
    agents = swap_pairs(range(count), symmetry.agents)
    found = []
    for place, change in enumerate(changes):
        part, agent = divmod(place, count)
        start = starts[part * count + agents[agent]]
        own = np.array(swap_pairs(range(start, start + sizes[place]), change.swap))
        own[list(change.negate)] *= -1
        found.append(own)
    return np.concatenate(found)


def compose(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sign(second) * first[np.abs(second) - 1]


@cache
def elements(
    generators: tuple[Symmetry, ...], name: str, obs_sizes: Sizes, action_sizes: Sizes
) -> np.ndarray:
    """Return the `sources` of each element of the named group, starting with the identity."""
    steps = [sources(each, obs_sizes, action_sizes) for each in generators if each.name == name]
    group = [np.arange(1, len(steps[0]) + 1)]
    known, most = {group[0].tobytes()}, min(MOST_ELEMENTS, max(MOST_NUMBERS // len(group[0]), 128))
    for element in group:
        for product in (compose(element, step) for step in steps):
            if product.tobytes() not in known:
                known.add(product.tobytes())
                group.append(product)
        if len(group) > most:
            return random_elements(group[0], steps, most)
    return np.array(group)


def random_elements(identity: np.ndarray, steps: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Return random elements of the group, by the product replacement algorithm."""
    rng, pool, group = np.random.default_rng(0), [identity, *steps, *steps], [identity]
    for turn in range(-MIXING_TURNS * len(pool), count - 1):
        first, second = rng.choice(len(pool), 2, replace=False)
        pool[first] = compose(pool[first], pool[second])
        if turn >= 0:
            group.append(compose(group[-1], pool[first]))
    return np.array(group)


def vectors_in(spans: np.ndarray) -> tuple[int, ...]:
    """Return the vectors from which `spans_of` has made this matrix."""
    xs = spans[:, : spans.shape[1] // 2].T
    return tuple(xs[xs.min(axis=1) == 0].argmax(axis=1).tolist())


def spans_of(vectors: Sequence[int], size: int) -> np.ndarray:
    """Return a matrix from an observation to its vectors and their differences: all x, then y."""
    own = [np.eye(size)[:, start : start + 2] for start in vectors]
    spans = [*own, *(first - second for first, second in combinations(own, 2))]
    by_column = np.reshape(spans, [len(spans), size, 2]).transpose(1, 2, 0)
    return by_column.reshape(size, -1).astype(np.float32)


def named_symmetries(option: str) -> list[str]:
    """Return the names in a value of --symmetries, among which `auto` chooses."""
    return [EVERY] if option == AUTO else option.removeprefix(f"{AUTO}:").split(",")
