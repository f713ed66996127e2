"""Overcooked's five layouts, and what a player observes in each. It needs no TensorFlow."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from mairl.environments.spec import EnvId, plain_spec
from mairl.environments.symmetries import ColumnChange, Geometry, Symmetry
from mairl.errors import unknown
from mairl.utils.parsers import whole

PREFIX, PLAYERS, HORIZON = "overcooked/", ("player_0", "player_1"), 400
STEP_SECONDS = 0.15  # as people played it
FLOOR, COUNTER, POT, ONIONS, DISHES, HATCH = CELLS = tuple(" XPODS")
NOTHING, ONION, DISH, SOUP = OBJECTS = range(4)
NORTH, SOUTH, EAST, WEST, STAY, INTERACT = ACTIONS = range(6)
MOVES = (0, -1), (0, 1), (1, 0), (-1, 0)  # (x, y), by action
FULL_POT, COOKING_STEPS, SOUP_REWARD = 3, 20, 20.0

GRIDS = {
    "cramped_room": ("XXPXX", "O  2O", "X1  X", "XDXSX"),
    "asymmetric_advantages": ("XXXXXXXXX", "O XSXOX S", "X   P 1 X", "X2  P   X", "XXXDXDXXX"),
    "coordination_ring": ("XXXPX", "X 1 P", "D2X X", "O   X", "XOSXX"),
    "forced_coordination": ("XXXPX", "O X1P", "O2X X", "D X X", "XXXSX"),
    "counter_circuit": ("XXXPPXXX", "X      X", "D XXXX S", "X2    1X", "XXXOOXXX"),
}


class Layout(NamedTuple):
    """A kitchen. Its cells are numbered row by row."""

    width: int
    cells: str  # the kind of each
    starts: tuple[int, ...]

    @property
    def offsets(self) -> list[int]:
        return [x + y * self.width for x, y in MOVES]

    def find(self, kind: str) -> list[int]:
        """Return the cells of a kind that a player can stand on or reach."""
        floor = [cell for cell, each in enumerate(self.cells) if each == FLOOR]
        reached = {cell + offset for cell in floor for offset in (0, *self.offsets)}
        return sorted(cell for cell in reached if self.cells[cell] == kind)

    @property
    def features(self) -> dict[str, list[Any]]:
        """Return an observation's variables in order, and the values that have a 0-or-1 column.

        None stands for a column that holds the variable itself.
        """
        own = {"cell": self.find(FLOOR), "facing": [*range(len(MOVES))], "held": [*OBJECTS]}
        found: dict[str, list[Any]] = own | {f"partner's {name}": x for name, x in own.items()}
        found |= {"cell ahead": [*range(len(CELLS))], "partner ahead": [1], "can interact": [1]}
        for pot in range(len(self.find(POT))):
            found[f"onions {pot}"] = [*range(FULL_POT + 1)]
            found |= {f"cooked {pot}": [None], f"ready {pot}": [1]}
        return found | {f"item {k}": [ONION, DISH, SOUP] for k in range(len(self.find(COUNTER)))}


def layout_of(name: str) -> Layout:
    grid = GRIDS[name.removeprefix(PREFIX)]
    cells = "".join(grid)
    starts = cells.index("1"), cells.index("2")
    return Layout(len(grid[0]), cells.replace("1", FLOOR).replace("2", FLOOR), starts)


NAMES = [PREFIX + name for name in GRIDS]


def make_env_id(name: str, args: Mapping[str, Any]) -> EnvId:
    for key in args.keys() - {"horizon"}:
        raise unknown(f"{name} option", key, ["horizon"])
    horizon = whole(1, 10**6)("horizon", args.get("horizon", HORIZON))
    size = sum(map(len, layout_of(name).features.values()))
    # Each player observes from its own side, so the two can change places. That player_0
    # interacts first matters only where both reach for one counter or pot in the same step.
    unchanged = (ColumnChange(),) * len(PLAYERS)
    return EnvId(
        name,
        plain_spec(PLAYERS, [size] * 2, [len(ACTIONS)] * 2, horizon),
        args_json=json.dumps({"horizon": horizon}),
        geometry=Geometry((Symmetry("agents", unchanged, unchanged, ((0, 1),)),)),
        title="Overcooked, as people played it",
        step_seconds=STEP_SECONDS,
        continuing=True,
    )
