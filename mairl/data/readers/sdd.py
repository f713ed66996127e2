"""The Stanford Drone Dataset: id, a box's corners, frame, lost, occluded, generated and a label."""

from collections.abc import Mapping

import numpy as np

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackTable, has_numbers
from mairl.data.tables import Cells, Table
from mairl.data.tracks.reading import CENTRE, with_centres


def centres_of(cells: Cells) -> np.ndarray:
    centres = (cells.numbers([1, 2]) + cells.numbers([3, 4])) / 2
    return np.where(cells.numbers([6]) == 1, np.nan, centres)  # a lost box stays where it was


class StanfordDrone(TrackTable):
    name, kind = "sdd", "a file of the Stanford Drone Dataset"

    def recognises(self, file: Content) -> bool:
        if not (file.table and self.accepts(file)):
            return False
        cells = file.table.read(()).frame.dropna()
        return cells[9].dtype.kind == "O" and cells[[6, 7, 8]].isin([0, 1]).all(axis=None)

    def accepts(self, file: Content) -> bool:
        return has_numbers(file, 10)

    def layout(self, table: Table) -> tuple[Table, Mapping[str, str]]:
        return with_centres(table, centres_of), CENTRE | {"frame": "5", "id": "0", "role": "9"}
