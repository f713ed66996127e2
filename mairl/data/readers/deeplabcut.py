"""DeepLabCut's CSV, whose header rows name each column's animal, keypoint and coordinate."""

import logging
import re

import numpy as np

from mairl.data.contents import Content
from mairl.data.readers.keypoints import PoseReader
from mairl.data.tables import Cells, parse_rows, split
from mairl.data.tracks.reading import Rows, grid_rows
from mairl.errors import MairlError

HEADER = r'(?im)^"?scorer"?([,;\t]).*\n("?individuals.*\n)?("?bodyparts.*\n)("?coords.*\n)'
LEAST_LIKELIHOOD = 0.3  # it gives a position even for a keypoint that is hidden
LANDMARKS = "single"  # the individual that has the keypoints of no animal

log = logging.getLogger("mairl")


class DeepLabCut(PoseReader):
    name, kind = "deeplabcut", "a CSV file of DeepLabCut"

    def recognises(self, file: Content) -> bool:
        return "df_with_missing" in file.hdf5 if file.hdf5 else self.header(file) is not None

    def header(self, file: Content) -> re.Match[str] | None:
        return re.compile(HEADER).search(file.text, 0, 10**6)

    def read(self, file: Content) -> Rows:
        if (header := self.header(file)) is None:
            raise MairlError(
                f"{file.path} names its columns in a pickle, which can run code. Give the CSV "
                "file, which deeplabcut.analyze_videos_converth5_to_csv makes."
            )
        source, mark = str(file.path), header[1]
        parts, axes = split(header[3], mark), split(header[4], mark)
        animals = split(header[2], mark) if header[2] else ["0"] * len(axes)
        if "z" in axes:
            raise MairlError(f"{source} is in 3D, and tracks are flat. Give one camera's file.")
        body, line = file.text[header.end() :], file.text.count("\n", 0, header.end()) + 1
        cells = Cells(source, axes, parse_rows(file.path, body.encode(), mark, len(axes), (), line))
        labels = list(zip(animals, parts, axes, strict=True))
        kept = {i: x for i, x in enumerate(labels) if x[2] in ("x", "y", "likelihood")}
        kept = {i: x for i, x in kept.items() if x[0] != LANDMARKS} or kept
        ids, names = (list(dict.fromkeys(x[k] for x in kept.values())) for k in (0, 1))
        points = np.full([len(cells.frame), len(ids), len(names), 3], np.nan)
        for (animal, part, axis), values in zip(
            kept.values(), cells.numbers([*kept]).T, strict=True
        ):
            points[:, ids.index(animal), names.index(part), "xyl".index(axis[0])] = values
        if (is_unsure := points[..., 2] < LEAST_LIKELIHOOD).any():
            log.info("%s: %d unlikely keypoints are taken as lost", source, is_unsure.sum())
        points[is_unsure] = np.nan
        rows = grid_rows(source, points[..., :2], ids, cells.numbers([0])[:, 0])
        return self.locate_animals(rows, names)
