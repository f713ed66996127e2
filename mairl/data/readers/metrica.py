"""Metrica's football: rows of teams and of shirts, then two columns for each agent."""

import re

import numpy as np

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackReader
from mairl.data.tables import Labels
from mairl.data.tracks.reading import Rows, grid_rows

PITCH = 105, 68  # metres, which the file has as 0 to 1


class Metrica(TrackReader):
    name, kind = "metrica", "a CSV file of Metrica's tracking"

    def recognises(self, file: Content) -> bool:
        words = file.table.words if file.table else []
        return words[:3] == ["period", "frame", "time"] and words[4:5] == [""]

    def read(self, file: Content) -> Rows:
        assert file.table is not None
        cells, names = file.table.read([0]), file.table.names
        firsts = [index for index in range(3, len(names) - 1, 2) if names[index]]
        points = cells.numbers([each + axis for each in firsts for axis in (0, 1)])
        points = points.reshape(len(points), len(firsts), 2) * PITCH
        ids, frame = [names[each] for each in firsts], cells.numbers([1])[:, 0]
        rows = grid_rows(cells.source, points, ids, frame)
        above = re.search(r"(?m)^\W{3,}\w.*", file.text[:10_000])
        teams = dict(enumerate(re.split(r"[,;\t|]", above[0]) if above else []))
        roles = [
            teams.get(each, "").strip(' "') or "Ball" * (names[each] == "Ball") for each in firsts
        ]
        kinds, role = np.unique(roles, return_inverse=True)
        periods = cells.joint_labels([0]).select(np.repeat(np.arange(len(frame)), len(ids)))
        rows = rows._replace(roles=Labels(role[rows.ids.codes], kinds.tolist()), scenes=periods)
        return rows._replace(columns="frame=Frame,scene=Period")
