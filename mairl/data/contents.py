"""A file of demonstrations or weights. Its content decides how it is read, not its name."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mairl.storage import archives, pickles
from mairl.utils import files


class Content:
    """Each view is parsed on first use and then kept, so that several readers can look at it."""

    def __init__(self, path: Path, archive: archives.Archive | None = None) -> None:
        self.path = path
        if archive:  # already read
            self.archive = archive

    @cached_property
    def raw(self) -> bytes:
        """The file's bytes, decompressed if they were in gzip, zlib, bz2 or xz."""
        with files.reading(self.path):
            return archives.decompressed(self.path)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray] | None:
        """The members of a zip file, such as an .npz. None for other files."""
        return archives.read_arrays(self.path) if archives.is_zip(self.path) else None

    @cached_property
    def archive(self) -> archives.Archive | None:
        """None unless it is an .npz file that mairl wrote."""
        if self.arrays and archives.HEADER in self.arrays:
            return archives.archive_of(self.path, self.arrays)
        return None

    @property
    def is_pickle(self) -> bool:
        return self.arrays is None and pickles.is_pickle(self.raw)

    @cached_property
    def unpickled(self) -> Any:
        return pickles.load_data(self.path, self.raw)

    @property
    def is_policy(self) -> bool:
        if self.archive:
            return self.archive.kind != "demos"
        return self.is_pickle and pickles.is_weights(self.unpickled)
