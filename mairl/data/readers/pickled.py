"""Demonstrations in a pickle: dicts, lists and arrays, nested in any order."""

from typing import Any

from mairl.data.contents import Content


def recognises(content: Content) -> bool:
    return content.is_pickle


def read(content: Content) -> Any:
    return content.unpickled
