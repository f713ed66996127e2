"""What kind of file a path holds. Its content decides, not its name."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from mairl.data.readers.headers import find_header
from mairl.errors import MairlError
from mairl.storage import archives, limits
from mairl.storage.pickles import is_weights, load_data
from mairl.utils import files, text

SHEET_SUFFIXES = {".csv", ".tsv", ".txt"}
HEAD_BYTES = 2**18


class Content(NamedTuple):
    path: Path
    kind: Literal["ours", "arrays", "sheet", "pickle", "original"]
    value: Any  # an Archive, arrays by name, text, or what was pickled

    @property
    def is_policy(self) -> bool:
        return self.kind == "original" or (self.kind == "ours" and self.value.kind != "demos")


def content_of(path: Path) -> Content:
    if archives.is_archive(path):
        arrays = archives.read_arrays(path)
        if archives.HEADER in arrays:
            return Content(path, "ours", archives.archive_of(path, arrays))
        return Content(path, "arrays", arrays)
    with files.reading(path):
        raw = limits.unpacked(path)
    if raw.startswith(b"\x93NUMPY"):
        raise MairlError(f"{path} holds one bare array. Save obs and actions with numpy.savez.")
    named_so = bool(SHEET_SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]})
    if not raw.startswith(b"\x80") and (named_so or find_header(text.decoded(raw[:HEAD_BYTES]))):
        return Content(path, "sheet", text.decoded(raw))
    data = load_data(path, raw)
    return Content(path, "original" if is_weights(data) else "pickle", data)
