"""The discs in a particle env: their physics, their looks, and where agents see them."""

import math
from typing import NamedTuple

import numpy as np

from mairl.environments.spaces import Action, box, discrete

DT = 0.1
VELOCITY_KEPT = 0.75
MOVES = 5  # none, +x, -x, +y and -y; PettingZoo's go the other way

Colour = tuple[float, float, float]

BLUE, RED, GREEN = (0.35, 0.35, 0.85), (0.85, 0.35, 0.35), (0.35, 0.85, 0.35)
GREY = (0.25, 0.25, 0.25)


class Disc(NamedTuple):
    """An agent or a landmark. Landmarks have only a radius, a colour and whether they collide."""

    radius: float = 0.05
    collides: bool = True
    mass: float = 1.0
    acceleration: float = 5.0
    top_speed: float = math.inf
    colour: Colour = GREY
    moves: bool = True
    words: int = 0  # how many it can choose from, to say one in each step


def action_of(disc: Disc, continuous: bool) -> Action:
    """A strength for each move and then each word, or else one choice: word * moves + move."""
    if continuous:
        size = MOVES * disc.moves + disc.words
        return box(np.zeros(size), np.ones(size))
    return discrete((MOVES if disc.moves else 1) * max(disc.words, 1))


class ObsLayout(NamedTuple):
    """Which columns of the observations tell of the scene."""

    landmarks: tuple[int | None, ...]  # per agent, where its offsets to the landmarks start
    position: int | None = None  # where every agent sees its own position
    velocity: int | None = 0  # where every agent that moves sees its own velocity
    # Per goal: an agent, and the first of its columns, one for each landmark.
    goals: tuple[tuple[int, int], ...] = ()
    goal_as_offset: bool = False  # in place of those columns, it sees an offset to the goal


class ParticleSpec(NamedTuple):
    agents: tuple[Disc, ...]
    landmarks: tuple[Disc, ...]
    obs_layout: ObsLayout | None = None
    goals: int = 0  # how many landmarks are drawn at random for each episode: up to two
    wearers: tuple[int | None, ...] = ()  # per goal that is shown, an agent that takes its colour
    landmark_range: float = 1.0
    pettingzoo: bool = False  # whether moves and the order of integration are PettingZoo's

    @property
    def movable(self) -> list[int]:
        return [agent for agent, disc in enumerate(self.agents) if disc.moves]


PREDATOR = Disc(radius=0.075, acceleration=3.0, top_speed=1.0, colour=RED)
PREY = Disc(radius=0.05, acceleration=4.0, top_speed=1.3, colour=GREEN)
COVERER, MARK, OBSTACLE = Disc(radius=0.15, colour=BLUE), Disc(collides=False), Disc(radius=0.2)
PUSH_MARKS = tuple(MARK._replace(colour=each) for each in ((0.1, 0.9, 0.1), (0.1, 0.1, 0.9)))
COMMUNICATION = ParticleSpec(
    (Disc(0.075, collides=False, moves=False, words=3), Disc(0.075, collides=False)),
    tuple(
        Disc(0.04, collides=False, colour=colour)
        for colour in ((0.65, 0.15, 0.15), (0.15, 0.65, 0.15), (0.15, 0.15, 0.65))
    ),
    ObsLayout((None, 2), goals=((0, 0),)),
    goals=1,
    wearers=(1,),
)
