"""The options and spaces of the env that is made from tracks, which need no TensorFlow.

To the networks there is one agent, since all share a policy. Each copy of the env is one agent of a
scene, and the copies of a scene see each other.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Final, NamedTuple

import numpy as np

from mairl.environments.spaces import Action, Entities, flat
from mairl.environments.spec import EnvId, Spec
from mairl.environments.symmetries import Geometry, frozen
from mairl.errors import unknown
from mairl.utils.parsers import Parser, number, parse_bool, whole

TRACKS: Final = "tracks"
SLOTS = 64  # agents that are simulated together in training
MOST_PRESENT = 4096  # in a prediction, whose time grows with their square
GRID = 1024  # recorded positions are whole numbers of this part of a mean step
LATENT = 2
NEIGHBOUR = 6  # features of one, before its role
RAYS = 0, 25, -25, 55, -55, 90, -90, 180  # degrees from the heading, along which walls are seen
CROWD_RADII = 2.0, 8.0  # in spacings
SURROUNDINGS = 4 + len(RAYS) + 1 + 5 * len(CROWD_RADII)  # features of the exit, walls and crowd
MARGIN = 0.02  # that agents keep from a wall
NOWHERE = 1e6  # a distance beyond any
NO_AREA = NO_WAY = 0


def option(default: Any, parse: Parser) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class World:
    """The options of --env-arg, and what was measured in the tracks."""

    observe: int = option(8, whole(2, 100))  # positions that an agent remembers
    predict: int = option(12, whole(1, 200))  # steps in an episode
    every: int = option(1, whole(1, 1000))  # frames of the file in a step
    neighbours: int = option(6, whole(1, SLOTS - 1))
    replay: float = option(0.0, number(0, 0.95))  # the share of agents that training replays
    position: bool = option(False, parse_bool)  # whether agents see where they are
    augment: bool = option(True, parse_bool)
    held_out: float = option(0.1, number(0, 0.5))  # the last part of each file

    has_latent: bool = False  # if so a latent code makes the choices, and actions have no noise
    shares_latent: bool = False  # whether a prediction's agents all have the same code
    roles: tuple[str, ...] = ("",)
    centre: tuple[float, float] = (0.0, 0.0)
    frame_step: float = 0.0  # frames of the first file in a step
    speed: float = 1.0  # the mean length of a step in the file's units, and the unit of the rest
    acceleration: float = 1.0  # the root mean square on one axis, and the unit of actions
    spacing: float = 1.0  # the median distance to the nearest neighbour
    clearance: float = 0.0  # a distance that agents seldom come within
    top_speed: float = 12.0
    navigates: bool = False  # whether agents see the walls, their exits and the wider crowd
    has_maps: bool = False
    slots: int = SLOTS  # of a scene that holds the whole crowd
    enclosure: str = ""  # as WKT: the area of the tracks with no map that nobody leaves

    @property
    def size(self) -> float:
        """Return the room that an agent takes, which is the scale of exits and ways."""
        return max(self.clearance, 1.0)

    @property
    def role_columns(self) -> int:
        return len(self.roles) * (len(self.roles) > 1)

    @property
    def own_columns(self) -> int:
        extra = 4 * self.position + (LATENT + 2) * self.has_latent + SURROUNDINGS * self.navigates
        return 2 * (self.observe - 1) + 1 + self.role_columns + extra

    @property
    def columns(self) -> int:
        return self.own_columns + self.neighbours * (NEIGHBOUR + self.role_columns + 1)


PARSERS = {each.name: each.metadata["parse"] for each in fields(World) if each.metadata}


def parse_args(args: Mapping[str, Any]) -> dict[str, Any]:
    named = {name.replace("-", "_"): value for name, value in args.items()}
    for name in named.keys() - PARSERS.keys():
        raise unknown("option of tracks", name, PARSERS)
    return {name: PARSERS[name](name, value) for name, value in named.items()}


@dataclass(frozen=True)
class Acceleration(Action):
    """A change of velocity in the agent's own frame. One that stands needs next to no noise."""

    log_stds: ClassVar[tuple[float, float]] = -6.0, 2.0

    is_noisy: bool = True  # type: ignore[misc]


class Arrivals(NamedTuple):
    """Those who come into the areas, in the order of their steps."""

    place: np.ndarray
    step: np.ndarray
    way: np.ndarray
    role: np.ndarray


class Areas(NamedTuple):
    """The walls and exits of some areas, each in mean steps from its own origin."""

    walls: np.ndarray  # [4, areas, walls]: x and y of one end, and on to the other
    grids: np.ndarray  # [areas, 3]: the size of a cell, and the numbers of columns and rows
    ways: np.ndarray  # [cells, 3]: for exit after exit, the direction and length of the way there
    arrivals: Arrivals


class Moments(NamedTuple):
    """For each frame of the `Points`, in the order of time."""

    begin: np.ndarray  # its place among the starts
    size: np.ndarray
    following: np.ndarray  # the first to arrive after it
    until: np.ndarray  # the last of its scene
    since: np.ndarray


class Points(NamedTuple):
    """Recorded points for episodes to start from, by track and then by step, with gaps filled."""

    position: np.ndarray  # int64 [points, 2], from the centre, on the GRID
    first: np.ndarray  # the first point of its track
    last: np.ndarray
    seen: np.ndarray  # 0 where it fills a gap
    role: np.ndarray
    moment: np.ndarray  # equal for the points of one frame
    # The points that were seen: frames in a random order, with near points together in each.
    starts: np.ndarray
    area: np.ndarray
    way: np.ndarray
    moments: Moments
    origins: np.ndarray  # of each area, like a position
    is_map: np.ndarray


@dataclass(frozen=True, eq=False)
class Recorded:
    """What training reads of the tracks. An EnvId hashes it by its identity."""

    tables: tuple[Points, Areas]


def tracks_env(world: World, points: Recorded | None = None) -> EnvId:
    width = NEIGHBOUR + world.role_columns + 1
    slots = world.own_columns + np.arange(world.neighbours * width).reshape(-1, width)
    neighbours = Entities("neighbours", frozen(slots[:, :-1].tolist()), (*slots[:, -1].tolist(),))
    unbounded = (None, None)
    action = Acceleration(low=unbounded, high=unbounded, shape=(2,), is_noisy=not world.has_latent)
    spec = Spec(("agent",), (flat(world.columns),), (action,), world.predict)
    geometry = Geometry(entities=((neighbours,),))
    return EnvId(TRACKS, spec, TRACKS, json.dumps(asdict(world)), geometry=geometry, points=points)


def world_of(args: Mapping[str, Any]) -> World:
    """Return the world that an EnvId's `args` describe."""
    options = parse_args({name: args[name] for name in PARSERS})
    return World(**{name: frozen(value) for name, value in args.items()} | options)
