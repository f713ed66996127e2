"""Anipose's keypoints of one animal in 3D, which are refused: they would pass for agents."""

from typing import NoReturn

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackReader
from mairl.errors import MairlError


class Anipose(TrackReader):
    name, kind = "anipose", "a file of Anipose"

    def recognises(self, file: Content) -> bool:
        names = file.table.names if file.table else []
        return "fnum" in names and any(each.endswith("_z") for each in names)

    def read(self, file: Content) -> NoReturn:
        raise MairlError(
            f"{file.path} holds Anipose's keypoints of one animal in 3D, and tracks are flat. To "
            "follow one keypoint in a plane, name it: --columns frame=fnum,x=NAME_x,y=NAME_y."
        )
