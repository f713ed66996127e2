"""TrackMate's table of spots. Since version 7, three more rows describe its columns."""

from collections.abc import Mapping

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackTable
from mairl.data.tables import Cells, Table

COLUMNS = {"frame": "FRAME", "id": "TRACK_ID", "x": "POSITION_X", "y": "POSITION_Y"}


class TrackMate(TrackTable):
    name, kind = "trackmate", "a table of TrackMate's spots"

    def recognises(self, file: Content) -> bool:
        return file.table is not None and set(COLUMNS.values()) <= set(file.table.names)

    def layout(self, table: Table) -> tuple[Table, Mapping[str, str]]:
        def keep_tracked(cells: Cells) -> Cells:
            track = cells.frame[table.names.index("TRACK_ID")]
            is_other = track.isna() | track.isin(["None", "Track ID"])  # in no track, or a header
            return cells._replace(frame=cells.frame[~is_other])

        has_tracks = "TRACK_ID" in table.names
        return table.edited(keep_tracked) if has_tracks else table, COLUMNS
