"""The base class of readers, and those of the kinds of file that `Content` parses itself."""

from abc import ABC, abstractmethod
from typing import Any

from mairl.config.parts import Part
from mairl.data.contents import Content
from mairl.data.formats import as_recording, demos_of_archive
from mairl.data.recordings import Recording
from mairl.errors import MairlError


class ByEnv(dict[str, Recording]):
    """The episodes of a file that holds those of several envs, by the env's name."""


class Reader(Part, ABC):
    """Reads a format of your own. Subclass it, and pass the class or "module:Class" as `reader`.

    Example:
        class Json(mairl.Reader):
            def read(self, file):
                return json.loads(file.path.read_text())
    """

    kind = ""  # of file, in messages
    is_general = True  # whether a message lists its kind among those that are read

    def recognises(self, file: Content) -> bool:
        """Return whether a file is of its kind. A reader that the user names reads any."""
        return True

    @abstractmethod
    def read(self, file: Content) -> Any:
        """Return the episodes, in any layout that a pickle may have, or as a DataFrame.

        `file.path` is the file, and `file.raw` its bytes after any decompression.
        """


class OwnFormat(Reader):
    name, kind = "mairl", "an .npz file of mairl's"

    def recognises(self, file: Content) -> bool:
        return file.archive is not None

    def read(self, file: Content) -> Any:
        assert file.archive is not None
        return as_recording(demos_of_archive(file.archive), str(file.path))


class Arrays(Reader):
    name, kind = "npz", "an .npz file of arrays"

    def recognises(self, file: Content) -> bool:
        return file.arrays is not None or file.array is not None

    def read(self, file: Content) -> Any:
        if file.arrays is None:
            raise MairlError(
                f"{file.path} holds one bare array. Save obs and actions with numpy.savez."
            )
        return file.arrays


class Tables(Reader):
    name, kind = "table", "a table with a header"

    def recognises(self, file: Content) -> bool:
        return file.table is not None

    def read(self, file: Content) -> Any:
        return file.table


class Pickles(Reader):
    name, kind = "pickle", "a pickle"

    def recognises(self, file: Content) -> bool:
        return file.is_pickle

    def read(self, file: Content) -> Any:
        return file.unpickled
