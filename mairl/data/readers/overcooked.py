"""People's games of Overcooked, as Carroll et al. (2019) published them: a table of all layouts."""

import re
from typing import Any

import numpy as np

from mairl.data.actions_alone import actions_alone
from mairl.data.contents import Content
from mairl.data.readers.reader import ByEnv, Reader
from mairl.data.recordings import Recording
from mairl.data.tables import Cells
from mairl.environments.overcooked.layouts import GRIDS, MOVES, PLAYERS, PREFIX
from mairl.errors import MairlError

COLUMNS = "layout_name", "workerid_num", "cur_gameloop", "joint_action", "reward_norm"
PUBLISHED_NAMES = {"random0": "forced_coordination", "random3": "counter_circuit"}
ACTIONS = [*(f"{x},{y}" for x, y in (*MOVES, (0, 0))), "interact"]


def parse_actions(cells: Cells, column: int) -> np.ndarray:
    """Return [rows, players] from text such as "['INTERACT', [0, -1]]"."""
    codes, texts = cells.frame[column].astype(str).factorize(use_na_sentinel=False)
    found = []
    for index, text in enumerate(texts):
        words = re.findall(r"-?\d+,-?\d+|[a-z]+", str(text).lower().replace(" ", ""))
        if len(words) != len(PLAYERS) or not set(words) <= set(ACTIONS):
            raise cells.cell_error((codes == index).argmax(), column, "the actions of two players")
        found.append([ACTIONS.index(word) for word in words])
    return np.array(found)[codes]


def games_in(cells: Cells, rows: np.ndarray) -> Recording:
    """Return the games in the rows of one layout, which has one for each pair."""
    _, pair, step, action, reward = map(cells.names.index, COLUMNS)
    pairs, (steps, rewards) = cells.labels(pair).select(rows), cells.numbers([step, reward])[rows].T
    _, first_rows, games = np.unique(pairs.codes, return_index=True, return_inverse=True)
    order = np.lexsort([steps, first_rows[games]])
    starts, lengths = np.unique(first_rows[games], return_counts=True)
    labels = [f"pair {pairs.names[code]}" for code in pairs.codes[starts]]
    expected = np.concatenate(list(map(np.arange, lengths)))
    if (wrong := steps[order] != expected).any():
        raise MairlError(
            f"{cells.source}: {np.repeat(labels, lengths)[wrong.argmax()]} lacks step "
            f"{expected[wrong.argmax()]}, or has another twice. Games are played back from their "
            "start, so they need each step once."
        )
    actions: Any = dict(zip(PLAYERS, parse_actions(cells, action)[rows[order]].T, strict=True))
    paid: Any = dict.fromkeys(PLAYERS, rewards[order])
    return actions_alone(cells.source, actions, lengths, paid)._replace(labels=labels)


class OvercookedTrials(Reader):
    name, kind, is_general = "overcooked", "a table of Overcooked's trials", False

    def recognises(self, file: Content) -> bool:
        return file.table is not None and set(COLUMNS) <= set(file.table.names)

    def read(self, file: Content) -> ByEnv:
        assert file.table is not None
        cells = file.table.read([column := file.table.names.index(COLUMNS[0])])
        layouts, found = cells.labels(column), {}
        for code in np.unique(layouts.codes):
            if (name := PUBLISHED_NAMES.get(layouts.names[code], layouts.names[code])) in GRIDS:
                found[PREFIX + name] = games_in(cells, np.flatnonzero(layouts.codes == code))
        if not found:
            raise MairlError(f"{file.path} has no games of {', '.join(GRIDS)}.")
        return ByEnv(found)
