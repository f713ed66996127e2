"""The specs of the papers' four envs: their agents, discs, options and symmetries."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from mairl.environments.particles.discs import (
    COMMUNICATION,
    DAMPING,
    LANDMARK,
    NAVIGATOR,
    OBSTACLE,
    PREDATOR,
    PREY,
    PUSH_LANDMARKS,
    RED,
    Disc,
    ObsLayout,
    ParticleSpec,
    hunt,
)
from mairl.environments.spaces import Entities, entities_at
from mairl.environments.spec import EnvId, plain_spec
from mairl.environments.symmetries import ColumnChange, Geometry, Pair, Symmetry
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import number, parse_bool, whole

RIGHT, LEFT, UP, DOWN = 1, 2, 3, 4
NAVIGATION, PAPER_AGENTS, MOST_AGENTS = "simple_spread", 3, 100


class ObsColumns(NamedTuple):
    """Columns of one agent's observation. An (x, y) pair is given by its first column."""

    vectors: Sequence[int] = ()  # every pair
    landmarks: int | None = None  # the first of a pair for each landmark
    marks: int | None = None  # the first of a column for each landmark: the goal, or a word for it
    others: int | None = None  # the first of a pair for each other agent
    speaks: bool = False  # whether its actions name landmarks, in place of moving it
    heard: int | None = None  # the first of a pair for what each other agent says
    colours: int | None = None  # the first of three columns for each landmark

    def entities(self, landmarks: int, others: int) -> tuple[Entities, ...]:
        def at(name: str, count: int, *blocks: tuple[int | None, int]) -> tuple[Entities, ...]:
            known = [(start, width) for start, width in blocks if start is not None]
            return entities_at(name, count * (blocks[0][0] is not None), *known)

        marks = at("landmarks", landmarks, (self.landmarks, 2), (self.marks, 1), (self.colours, 3))
        return marks + at("agents", others, (self.others, 2), (self.heard, 2))


def neighbours(start: int | None, index: int, width: int) -> tuple[Pair, ...]:
    """Return the swaps that exchange a block of columns with the next."""
    if start is None:
        return ()
    return tuple(
        (at, at + width) for at in range(start + index * width, start + (index + 1) * width)
    )


def mirrors(layouts: Sequence[ObsColumns]) -> Iterator[Symmetry]:
    """Yield the reflections in the y axis and the diagonal, which generate all 8 of a square."""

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
    """Yield swaps of neighbours among the first `count` agents, who see the others in order."""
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
    orders = *landmark_orders(layouts, landmarks), *agent_orders(layouts, alike)
    generators = *mirrors(layouts), *orders
    entities = (x.entities(landmarks, alike - (i < alike)) for i, x in enumerate(layouts))
    return Geometry(generators, tuple(tuple(each.vectors) for each in layouts), tuple(entities))


@cache
def navigation(count: int) -> EnvId:
    """Return cooperative navigation with `count` agents and as many landmarks."""
    layout = ObsColumns(range(0, 4 * count, 2), landmarks=2, others=2 + 2 * count, heard=4 * count)
    agents = [f"agent_{index}" for index in range(count)]
    return EnvId(
        NAVIGATION,
        plain_spec(agents, [6 * count - 2] * count, [5] * count, 50),
        title="cooperative navigation",
        early_end=True,
        particles=ParticleSpec((NAVIGATOR,) * count, (LANDMARK,) * count, ObsLayout((2,) * count)),
        geometry=geometry_of([layout] * count, count, alike=count),
    )


WITHOUT_OPTIONS = (
    navigation(PAPER_AGENTS),
    EnvId(
        "simple_speaker_listener",
        plain_spec(("speaker_0", "listener_0"), (3, 11), (3, 5), 50),
        title="cooperative communication",
        early_end=True,
        particles=COMMUNICATION,
        geometry=geometry_of(
            [ObsColumns(marks=0, speaks=True), ObsColumns(range(0, 8, 2), 2, marks=8)], 3
        ),
    ),
    EnvId(
        "simple_push",
        plain_spec(("adversary_0", "agent_0"), (10, 19), (5, 5), 50),
        title="keep-away",
        sides=((0,), (1,)),
        particles=ParticleSpec(
            (Disc(mass=5.0, top_speed=2.0, colour=RED), Disc(top_speed=2.0)),
            PUSH_LANDMARKS,
            ObsLayout((4, 7), goals=((1, 5),)),
            goals=1,
            wearers=(1,),
            landmark_range=0.8,
        ),
        geometry=geometry_of(
            [ObsColumns(range(0, 10, 2), 4), ObsColumns((0, 2, 7, 9, 17), 7, marks=5, colours=11)],
            2,
        ),
    ),
    EnvId(
        "simple_tag",
        plain_spec(
            ("predator_0", "predator_1", "predator_2", "prey_0"), (16, 16, 16, 14), (5,) * 4, 50
        ),
        title="predator-prey",
        sides=((0, 1, 2), (3,)),
        particles=hunt((PREDATOR, PREDATOR, PREDATOR, PREY), (OBSTACLE,) * 2),
        geometry=geometry_of(
            [ObsColumns(range(0, size, 2), 4, others=8) for size in (16, 16, 16, 14)], 2, alike=3
        ),
    ),
)


def with_options(env_id: EnvId, args: Mapping[str, Any]) -> EnvId:
    """Return the env with --env-arg. `N` and `damping` are stored only if not the papers'."""
    early_end, count, damping = env_id.early_end, PAPER_AGENTS, DAMPING
    known = ["early_end", "damping", *["N"] * (env_id.name == NAVIGATION)]
    for key, value in args.items():
        if (name := str(key).replace("-", "_")) not in known:
            raise unknown(f"{env_id.name} option", key, known)
        if name == "N":
            count = whole(2, MOST_AGENTS)(name, value)
        elif name == "damping":
            damping = number(0, 1)(name, value)
        else:
            early_end = parse_bool(name, value)
    if early_end and not env_id.early_end:
        raise MairlError(f"{env_id.name} has no goal that ends an episode. Leave early_end out.")
    stored: dict[str, Any] = {"early_end": early_end}
    if count != PAPER_AGENTS:
        env_id, stored["N"] = navigation(count), count
    if damping != DAMPING and (particles := env_id.particles):
        env_id = replace(env_id, particles=particles._replace(damping=damping))
        stored["damping"] = damping
    return replace(env_id, early_end=early_end, args_json=json.dumps(stored))


PAPER_ENVS: Mapping[str, EnvId] = {
    env_id.name: with_options(env_id, {}) for env_id in WITHOUT_OPTIONS
}


def has_expert(env: EnvId) -> bool:
    """Return whether the package ships an expert policy and demonstrations for it."""
    return env.name in PAPER_ENVS and env.spec.fits(PAPER_ENVS[env.name].spec)


# Within which the goal is reached, in the envs that have one.
GOAL_DISTANCES = {NAVIGATION: 0.1, "simple_speaker_listener": 0.035}
