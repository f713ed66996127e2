"""Pedestrians from Juelich's PeTrack: id, frame, x, y and a height, in text or in HDF5."""

import re

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackReader, are_whole, has_numbers
from mairl.data.tables import frame_table, text_table
from mairl.data.tracks.reading import Rows, is_flat, is_swapped, table_rows
from mairl.errors import MairlError

COLUMNS = {"id": "0", "frame": "1", "x": "2", "y": "3"}
HEADER = r"(?im)^#\s*(pers)?id\s+fr(ame)?\s+x\S*\s+y"
MARK = r"(?im)^#.*(framerate|petrack|persid|\sfr\s|\sx/c?m\s)"


class Juelich(TrackReader):
    name, kind = "juelich", "a Juelich trajectory file"

    def recognises(self, file: Content) -> bool:
        if file.hdf5:
            return "trajectory" in file.hdf5 and bool(file.dataset("trajectory").dtype.names)
        if all(re.search(each, file.text[:10_000]) for each in (HEADER, MARK)):
            return True
        if not (file.table and has_numbers(file, 5)):
            return False
        # With no comments, only the numbers tell.
        numbers = file.table.read(()).frame.select_dtypes("number").dropna().to_numpy(float)
        if numbers.shape[1] != 5 or not are_whole(numbers[:, :2]):
            return False
        who, when = numbers[:, :2].T
        return is_swapped(who, when, numbers[:, 2:4]) and is_flat(who, numbers[:, 2:])

    def accepts(self, file: Content) -> bool:
        return self.recognises(file) or has_numbers(file, *range(4, 20))

    def read(self, file: Content) -> Rows:
        if not file.hdf5:  # a comment may look like a header, or like a row
            if not (table := text_table(file.path, re.sub(r"(?m)^#.*", "", file.text))):
                raise MairlError(f"{file.path} holds no positions.")
            return table_rows(table, COLUMNS, {})
        import pandas as pd

        table = frame_table(str(file.path), pd.DataFrame(file.dataset("trajectory")[list(COLUMNS)]))
        wkt = file.hdf5.attrs.get("wkt_geometry", "")
        wkt = wkt.decode() if isinstance(wkt, bytes) else str(wkt)
        return table_rows(table, COLUMNS, {})._replace(map=wkt)
