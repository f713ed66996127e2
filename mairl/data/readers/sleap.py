"""SLEAP's analysis files, in HDF5 or as CSV."""

import json

import numpy as np

from mairl.data.contents import Content
from mairl.data.readers.keypoints import PoseReader
from mairl.data.tracks.reading import Rows, grid_rows

AXES = ["frame", "track", "node", "xy"]
USUAL_AXES = '["track", "xy", "node", "frame"]'  # newer files may state others


class Sleap(PoseReader):
    name, kind = "sleap", "an analysis file of SLEAP"

    def recognises(self, file: Content) -> bool:
        if file.hdf5:
            return "tracks" in file.hdf5 and "node_names" in file.hdf5
        names = file.table.names if file.table else []
        return {"track", "frame_idx"} <= set(names) and any(x.endswith(".x") for x in names)

    def read(self, file: Content) -> Rows:
        if (table := file.table) is None:
            names, ids = (
                [each.decode() for each in file.dataset(f"{kind}_names")]
                for kind in ("node", "track")
            )
            axes = json.loads(file.hdf5["tracks"].attrs.get("dims", USUAL_AXES))
            points = file.dataset("tracks").transpose(list(map(axes.index, AXES)))
            if points.shape[1:] != (len(ids) or 1, len(names), 2):
                raise ValueError("the shape of 'tracks' does not fit the names")
            return self.locate_animals(grid_rows(str(file.path), points, ids or ["0"]), names)
        names = [each.removesuffix(".x") for each in table.names if each.endswith(".x")]
        cells = table.read([track := table.names.index("track")])
        points = cells.numbers([table.names.index(f"{k}.{axis}") for k in names for axis in "xy"])
        who = cells.joint_labels([track])
        if who.is_blank.all():  # one animal needs no tracking
            who = who._replace(names=["0"])
        points[who.is_blank] = np.nan  # instances that are in no track
        frame = cells.numbers([table.names.index("frame_idx")])[:, 0]
        rows = Rows(
            table.source, frame, points.reshape(len(frame), len(names), 2), who, cells.place
        )
        return self.locate_animals(rows._replace(columns="frame=frame_idx,id=track"), names)
