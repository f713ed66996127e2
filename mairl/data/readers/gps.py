"""Longitudes and latitudes in degrees, from Movebank or under any plain header."""

import re
from collections.abc import Mapping

import numpy as np

from mairl.data import episode_tables
from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackTable
from mairl.data.tables import Cells, Table
from mairl.data.tracks.columns import candidates, column_named
from mairl.data.tracks.reading import Rows
from mairl.errors import MairlError

DEGREES = r"(location|gps|decimal|position)?({})(deg|degrees|dd)?"
NAMES = {"x": DEGREES.format("lon|long|lng|longitude"), "y": DEGREES.format("lat|latitude")}
IDS = "individuallocalidentifier", "taglocalidentifier"


def axis_of(word: str) -> str | None:
    return next((axis for axis, form in NAMES.items() if re.fullmatch(form, word)), None)


class Gps(TrackTable):
    name, kind = "gps", "a table of longitudes and latitudes"

    def recognises(self, file: Content) -> bool:
        if (table := file.table) is None:
            return False
        if "x" in self.columns:
            return axis_of(table.words[column_named(table, self.columns["x"])]) is not None
        is_other = candidates(table, "x", []) or episode_tables.names_fields(table)
        return not is_other and set(NAMES) <= set(map(axis_of, table.words))

    def layout(self, table: Table) -> tuple[Table, Mapping[str, str]]:
        words = table.words
        own = {axis: word for word in words[::-1] if (axis := axis_of(word))}
        own |= next(({"id": word} for word in IDS if word in words), {})
        if "x" in self.columns and axis_of(words[column_named(table, self.columns["x"])]) == "y":
            raise MairlError(f"{table.source}: x is the longitude, and y the latitude. Swap them.")

        def keep_visible(cells: Cells) -> Cells:  # Movebank marks outliers as not visible
            is_hidden = cells.frame[words.index("visible")].astype(str).str.lower() == "false"
            return cells._replace(frame=cells.frame[~is_hidden])

        return table.edited(keep_visible) if "visible" in words else table, own

    def read(self, file: Content) -> Rows:
        rows = super().read(file)
        has_fix = rows.position.any(axis=1, keepdims=True)  # a receiver without one writes 0, 0
        return rows._replace(position=np.where(has_fix, rows.position, np.nan), in_degrees=True)
