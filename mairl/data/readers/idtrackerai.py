"""The HDF5 file of idtracker.ai. Its CSV file is an ordinary wide table."""

from mairl.data.contents import Content
from mairl.data.readers.tracks import TrackReader
from mairl.data.tracks.reading import Rows, array_rows


class IdTracker(TrackReader):
    name, kind = "idtrackerai", "an HDF5 file of idtracker.ai"

    def recognises(self, file: Content) -> bool:
        return bool(file.hdf5) and "trajectories" in file.hdf5

    def read(self, file: Content) -> Rows:
        return array_rows(str(file.path), file.dataset("trajectories"))
