"""Demonstrations in the .npz format that mairl writes, which names their env."""

from mairl.data.contents import Content
from mairl.data.formats import as_recording, demos_of_archive
from mairl.data.recordings import Recording


def recognises(content: Content) -> bool:
    return content.archive is not None


def read(content: Content) -> Recording:
    assert content.archive is not None
    return as_recording(demos_of_archive(content.archive), str(content.path))
