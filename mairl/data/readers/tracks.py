"""The base classes of readers of tracks, and the readers of plain tables and arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mairl.config.parts import option
from mairl.data import episode_tables
from mairl.data.contents import Content
from mairl.data.readers.reader import Reader
from mairl.data.tables import Table
from mairl.data.tracks.columns import candidates, parse_columns, wide_columns
from mairl.data.tracks.reading import Rows, array_rows, table_rows
from mairl.data.tracks.tracks import Tracks, stored_tracks
from mairl.utils.parsers import number


class TrackReader(Reader):
    """A reader whose `read` returns the `Rows` of a file of tracks."""

    resample = option(
        None,
        "For tracks at uneven times, the step to interpolate them at, in the unit of their frames "
        "or times (seconds, for dates).",
        number(0, above=True),
    )

    def accepts(self, file: Content) -> bool:
        """Return whether it can read a file for which --format names it."""
        return self.recognises(file)


class StoredTracks(TrackReader):
    name, kind, without = "tracks-npz", "a run's tracks.npz", ("resample",)

    def recognises(self, file: Content) -> bool:
        return file.archive is not None and file.archive.kind == "tracks"

    def read(self, file: Content) -> list[Tracks]:
        assert file.archive is not None
        return stored_tracks(file.archive)


class TrackArray(TrackReader):
    name, kind, without = "tracks-array", "an array [frames, agents, 2]", ("resample",)

    def recognises(self, file: Content) -> bool:
        if file.arrays is None:
            return file.array is not None
        named = {"obs", "actions", "observations", "lengths"} & file.arrays.keys()
        only = next(iter(file.arrays.values()), None)  # an array of objects has become lists
        return not named and len(file.arrays) == 1 and getattr(only, "shape", ())[2:] == (2,)

    def read(self, file: Content) -> Rows:
        array: Any = next(iter(file.arrays.values())) if file.arrays else file.array
        return array_rows(str(file.path), array)


class TrackTable(TrackReader):
    """Reads a table by its header. A subclass knows some columns, and the user's go over those."""

    name, kind = "tracks-table", "a table"
    columns = option(
        {},
        "For tracks, which column is which, if the header does not say: "
        "frame=t,id=who,x=2,y=3,role=team.",
        lambda _, given: parse_columns(given),
    )

    def recognises(self, file: Content) -> bool:
        """Return whether it is of tracks. A table of episodes needs nothing but positions."""
        if (table := file.table) is None:
            return False
        has_positions = bool(candidates(table, "x", []) or wide_columns(table))
        has_fields = episode_tables.names_fields(table)
        if episode_tables.marks_episodes(table):
            return has_positions and not has_fields
        return has_positions or not has_fields

    def accepts(self, file: Content) -> bool:
        return file.table is not None

    def layout(self, table: Table) -> tuple[Table, Mapping[str, str]]:
        """Return the table to read, and the columns that the layout settles."""
        return table, {}

    def read(self, file: Content) -> Rows:
        assert file.table is not None
        return table_rows(*self.layout(file.table), self.columns)


def has_numbers(file: Content, *widths: int) -> bool:
    """Return whether it is a table with no header, of one of those widths."""
    return file.table is not None and not file.table.has_header and len(file.table.names) in widths


def are_whole(numbers: np.ndarray) -> bool:
    return bool((numbers % 1 == 0).all())
