"""Sending a run's files between a sweep and its workers, which need no shared disk."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mairl.errors import MairlError
from mairl.storage import runs
from mairl.utils.files import atomic, writing

Files = dict[str, bytes]  # by path within the folder, in an order that is safe to write in
Stamps = dict[Path, tuple[int, int]]  # size and modification time


def changed_files(folder: Path, sent: Stamps) -> Files:
    """The files that differ from their stamps in `sent`, which is updated. Safe during a run."""
    files: Files = {}
    # Checkpoints are read first and written last, so that none is ever ahead of the logs.
    for path in reversed([folder / runs.MANIFEST, *runs.own_files(folder)]):
        with suppress(FileNotFoundError):
            status = path.stat()
            if sent.get(path) != (stamp := (status.st_size, status.st_mtime_ns)):
                files[path.relative_to(folder).as_posix()], sent[path] = path.read_bytes(), stamp
    return dict(reversed(files.items()))


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise MairlError(f"a worker sent {name!r}, which is outside its run.")
        with atomic(folder / name) as file:
            file.write(content)
    with writing(folder):
        runs.drop_old_checkpoints(folder)
