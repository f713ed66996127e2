"""Demonstrations as named arrays, saved with numpy.savez."""

from typing import Any

from mairl.data.contents import Content
from mairl.errors import MairlError


def recognises(content: Content) -> bool:
    return content.arrays is not None or content.array is not None


def read(content: Content) -> Any:
    if content.arrays is None:
        raise MairlError(
            f"{content.path} holds one bare array. Save obs and actions with numpy.savez."
        )
    return content.arrays
