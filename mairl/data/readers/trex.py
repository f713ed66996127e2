"""TRex's file of one animal, as CSV or .npz. Its X and Y are the head, so the centroid is read."""

import logging

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackTable
from mairl.data.tables import frame_table
from mairl.data.tracks.reading import Rows, table_rows

COLUMNS = {"frame": "frame", "x": "X#wcentroid", "y": "Y#wcentroid"}

log = logging.getLogger("mairl")


class Trex(TrackTable):
    name, kind = "trex", "a file of TRex"

    def recognises(self, file: Content) -> bool:
        if file.arrays is not None:
            return set(COLUMNS.values()) <= file.arrays.keys()
        words = file.table.words if file.table else []
        return "xwcentroid" in words and ("missing" in words or words.count("frame") > 1)

    def accepts(self, file: Content) -> bool:
        return self.recognises(file) or file.table is not None

    def read(self, file: Content) -> Rows:
        import pandas as pd

        if (table := file.table) is None:
            arrays = file.arrays or {}
            shape = arrays["frame"].shape
            by_frame = {k: v for k, v in arrays.items() if getattr(v, "shape", ()) == shape}
            table = frame_table(str(file.path), pd.DataFrame(by_frame))
        if "id" not in {*table.words, *self.columns}:
            log.info("%s: one animal. It meets others only in a table with an id", file.path)
        first = {"frame": str(table.words.index("frame"))} if "frame" in table.words else {}
        return table_rows(table, COLUMNS | first, self.columns)
