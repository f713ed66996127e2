"""The discs in a particle env: their physics, colours and place in the observations."""

import math
from typing import NamedTuple

import numpy as np

from mairl.environments.spaces import Action, box, discrete

DT = 0.1
DAMPING = 0.25  # the share of its velocity that a disc loses in a step
CONTACT_FORCE, CONTACT_MARGIN = 100.0, 0.001
MOVES = 5  # none, +x, -x, +y and -y; PettingZoo's go the other way

Colour = tuple[float, float, float]

BLUE, RED, GREEN = (0.35, 0.35, 0.85), (0.85, 0.35, 0.35), (0.35, 0.85, 0.35)
GREY = (0.25, 0.25, 0.25)


class Disc(NamedTuple):
    """An agent or a landmark of a `Scenario`. A landmark uses only radius, collides and colour.

    Attributes:
        radius: In the units of positions, which start within [-1, 1].
        collides: Whether it pushes, and is pushed by, other discs that collide.
        mass: Divides every force on it.
        acceleration: The force of a move at full strength.
        top_speed: The limit on its speed.
        colour: Red, green and blue, each from 0 to 1.
        moves: If false, it stays where it starts and has no moves among its actions.
        words: How many words it chooses from. It says one in each step.

    Example:
        >>> prey = mairl.Disc(radius=0.04, top_speed=1.3, colour=(0.35, 0.85, 0.35))
    """

    radius: float = 0.05
    collides: bool = True
    mass: float = 1.0
    acceleration: float = 5.0
    top_speed: float = math.inf
    colour: Colour = GREY
    moves: bool = True
    words: int = 0


def action_of(disc: Disc, continuous: bool) -> Action:
    """Return a strength for each move and then each word, or one choice: word * moves + move."""
    if continuous:
        size = MOVES * disc.moves + disc.words
        return box(np.zeros(size), np.ones(size))
    return discrete((MOVES if disc.moves else 1) * max(disc.words, 1))


class ObsLayout(NamedTuple):
    """Where the observations hold positions and goals, so that a scene can be rebuilt."""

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
    wearers: tuple[int | None, ...] = ()  # per goal that is shown, the agent drawn in its colour
    landmark_range: float = 1.0
    pettingzoo: bool = False  # whether moves and the order of integration are PettingZoo's
    damping: float = DAMPING

    @property
    def movable(self) -> list[int]:
        return [agent for agent, disc in enumerate(self.agents) if disc.moves]


PREDATOR = Disc(radius=0.075, acceleration=3.0, top_speed=1.0, colour=RED)
PREY = Disc(radius=0.05, acceleration=4.0, top_speed=1.3, colour=GREEN)
NAVIGATOR = Disc(radius=0.15, colour=BLUE)
LANDMARK, OBSTACLE = Disc(collides=False), Disc(radius=0.2)
PUSH_LANDMARKS = tuple(
    LANDMARK._replace(colour=each) for each in ((0.1, 0.9, 0.1), (0.1, 0.1, 0.9))
)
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


def hunt(agents: tuple[Disc, ...], landmarks: tuple[Disc, ...]) -> ParticleSpec:
    """Return the particles of an env in which predators chase prey."""
    layout = ObsLayout((4,) * len(agents), position=2)
    return ParticleSpec(agents, landmarks, layout, landmark_range=0.9)
