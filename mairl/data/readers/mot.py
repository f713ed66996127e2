"""MOTChallenge's boxes: frame, id, left, top, width, height, confidence, and up to three more."""

import numpy as np

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackReader, are_whole, has_numbers
from mairl.data.tables import Cells
from mairl.data.tracks.reading import CENTRE, Rows, table_rows, with_centres
from mairl.errors import MairlError


def centres_of(cells: Cells) -> np.ndarray:
    numbers = cells.numbers(range(1, min(7, len(cells.names))))
    if (numbers[:, 0] == -1).all():
        raise MairlError(f"{cells.source} holds detections, with no ids. Give a tracker's output.")
    # Ground truth flags with 0 what is to be ignored, such as reflections and parked cars.
    is_ignored = (numbers[:, 5:] == 0).any(axis=1, keepdims=True) & numbers[:, 5:].any()
    return np.where(is_ignored, np.nan, numbers[:, 1:3] + numbers[:, 3:5] / 2)


class Mot(TrackReader):
    name, kind = "mot", "a MOTChallenge file"

    def recognises(self, file: Content) -> bool:
        if not (file.table and has_numbers(file, 9, 10)):
            return False
        numbers = file.table.read(()).frame.select_dtypes("number").dropna().to_numpy(float)
        if numbers.shape[1] != len(file.table.names) or not len(numbers):
            return False
        is_truth = np.isin(numbers[:, 6], [0, 1]).all() and np.abs(numbers[:, -1]).max() <= 2
        has_boxes = are_whole(numbers[:, :2]) and (numbers[:, 4:6] > 0).mean() > 0.99
        return bool(has_boxes and (is_truth or (numbers[:, -1] == -1).all()))

    def accepts(self, file: Content) -> bool:
        return has_numbers(file, *range(6, 11))

    def read(self, file: Content) -> Rows:
        assert file.table is not None
        return table_rows(with_centres(file.table, centres_of), CENTRE | {"frame": "0", "id": "1"})
