"""The discs in each particle world: their physics, their looks, and where agents see them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

Colour = tuple[float, float, float]

BLUE, RED, GREEN = (0.35, 0.35, 0.85), (0.85, 0.35, 0.35), (0.35, 0.85, 0.35)
GREY = (0.25, 0.25, 0.25)


class Disc(NamedTuple):
    radius: float = 0.05
    collides: bool = True
    mass: float = 1.0
    acceleration: float = 5.0
    top_speed: float = math.inf
    colour: Colour = GREY


class Stage(NamedTuple):
    agents: tuple[Disc, ...]
    landmarks: tuple[Disc, ...]
    # Per agent, the observation's column at which the offsets to the landmarks start.
    landmark_columns: tuple[int | None, ...]
    position_column: int | None = None  # where every agent sees its own position
    goal_columns: tuple[int, int] | None = None  # an agent, and its first column that lights up
    goal_wearer: int | None = None  # the agent that takes a light shade of the goal's colour
    speaker: int | None = None  # the agent that cannot move, and whose actions are words

    @property
    def has_goal(self) -> bool:
        return self.goal_columns is not None

    @property
    def movable(self) -> list[int]:
        return [agent for agent in range(len(self.agents)) if agent != self.speaker]


PREDATOR = Disc(radius=0.075, acceleration=3.0, top_speed=1.0, colour=RED)
PREY = Disc(radius=0.05, acceleration=4.0, top_speed=1.3, colour=GREEN)

STAGES: Mapping[str, Stage] = {
    "simple_spread": Stage(
        (Disc(radius=0.15, colour=BLUE),) * 3, (Disc(collides=False),) * 3, (2, 2, 2)
    ),
    "simple_speaker_listener": Stage(
        (Disc(radius=0.075, collides=False),) * 2,
        tuple(
            Disc(radius=0.04, collides=False, colour=colour)
            for colour in ((0.65, 0.15, 0.15), (0.15, 0.65, 0.15), (0.15, 0.15, 0.65))
        ),
        (None, 2),
        goal_columns=(0, 0),
        goal_wearer=1,
        speaker=0,
    ),
    "simple_push": Stage(
        (Disc(mass=5.0, top_speed=2.0, colour=RED), Disc(top_speed=2.0)),
        tuple(Disc(collides=False, colour=each) for each in ((0.1, 0.9, 0.1), (0.1, 0.1, 0.9))),
        (4, 7),
        goal_columns=(1, 5),
        goal_wearer=1,
    ),
    "simple_tag": Stage(
        (PREDATOR, PREDATOR, PREDATOR, PREY),
        (Disc(radius=0.2),) * 2,
        (4, 4, 4, 4),
        position_column=2,
    ),
}
