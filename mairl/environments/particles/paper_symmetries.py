"""Deriving a particle env's symmetries and vectors from the layout of its observations."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mairl.environments.symmetries import ColumnChange, Geometry, Pair, Symmetry

RIGHT, LEFT, UP, DOWN = 1, 2, 3, 4


class ObsColumns(NamedTuple):
    """Columns of one agent's observation. An (x, y) pair is given by its first column."""

    vectors: Sequence[int] = ()  # every pair
    landmarks: int | None = None  # the first of a pair for each landmark
    marks: int | None = None  # the first of a column for each landmark: the goal, or a word for it
    others: int | None = None  # the first of a pair for each other agent
    speaks: bool = False  # whether its actions name landmarks, in place of moving it


def neighbours(start: int | None, index: int, width: int) -> tuple[Pair, ...]:
    """The swaps that exchange a block of columns with the next."""
    if start is None:
        return ()
    return tuple(
        (at, at + width) for at in range(start + index * width, start + (index + 1) * width)
    )


def mirrors(layouts: Sequence[ObsColumns]) -> Iterator[Symmetry]:
    """Reflections in the y axis and the diagonal, which generate the square's 8 symmetries."""

    def moves(*swap: Pair) -> tuple[ColumnChange, ...]:
        return tuple(ColumnChange(() if each.speaks else swap) for each in layouts)

    across = tuple(ColumnChange(negate=tuple(each.vectors)) for each in layouts)
    diagonal = tuple(ColumnChange(tuple((x, x + 1) for x in each.vectors)) for each in layouts)
    yield Symmetry("mirrors", across, moves((RIGHT, LEFT)))
    yield Symmetry("mirrors", diagonal, moves((RIGHT, UP), (LEFT, DOWN)))


def landmark_orders(layouts: Sequence[ObsColumns], count: int) -> Iterator[Symmetry]:
    for index in range(count - 1):
        obs = (neighbours(x.landmarks, index, 2) + neighbours(x.marks, index, 1) for x in layouts)
        words = (neighbours(0 if each.speaks else None, index, 1) for each in layouts)
        yield Symmetry("landmarks", tuple(map(ColumnChange, obs)), tuple(map(ColumnChange, words)))


def agent_orders(layouts: Sequence[ObsColumns], count: int) -> Iterator[Symmetry]:
    """Swaps of neighbours among the first `count` agents. Each observes the others in order."""
    for first in range(count - 1):
        pair = first, first + 1
        obs = (
            () if agent in pair else neighbours(each.others, first - (agent < first), 2)
            for agent, each in enumerate(layouts)
        )
        yield Symmetry(
            "agents", tuple(map(ColumnChange, obs)), (ColumnChange(),) * len(layouts), (pair,)
        )


def geometry_of(layouts: Sequence[ObsColumns], landmarks: int, alike: int = 1) -> Geometry:
    generators = (
        *mirrors(layouts),
        *landmark_orders(layouts, landmarks),
        *agent_orders(layouts, alike),
    )
    return Geometry(generators, tuple(tuple(each.vectors) for each in layouts))
