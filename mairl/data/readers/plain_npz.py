"""Demonstrations as named arrays, saved with numpy.savez."""

from mairl.data.contents import Content
from mairl.data.readers.layouts import from_arrays
from mairl.data.recordings import Recording
from mairl.errors import MairlError


def recognises(content: Content) -> bool:
    return content.arrays is not None or content.raw.startswith(b"\x93NUMPY")


def read(content: Content, episode_length: int | None) -> Recording:
    source, arrays = str(content.path), content.arrays
    if arrays is None:
        raise MairlError(f"{source} holds one bare array. Save obs and actions with numpy.savez.")
    if "[Content_Types].xml" in arrays or "content.xml" in arrays:
        raise MairlError(f"{source} is a spreadsheet. Save it as CSV.")
    return from_arrays(source, arrays, episode_length)
