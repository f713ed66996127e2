"""A run's files as they travel, so that a worker needs no shared disk."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mairl.errors import MairlError
from mairl.storage import runs
from mairl.utils import files

Parcel = dict[str, bytes]  # by path within the folder, in an order that is safe to write in
Stamps = dict[Path, tuple[int, int]]


def packed(folder: Path, sent: Stamps) -> Parcel:
    """What has changed since it was `sent`, which is brought up to date. The run may be going."""
    parcel: Parcel = {}
    # Checkpoints are read first and written last, so that none is ever ahead of the logs.
    for path in reversed([folder / runs.MANIFEST, *runs.own_files(folder)]):
        with suppress(FileNotFoundError):
            status = path.stat()
            if sent.get(path) != (stamp := (status.st_size, status.st_mtime_ns)):
                parcel[path.relative_to(folder).as_posix()], sent[path] = path.read_bytes(), stamp
    return dict(reversed(parcel.items()))


def unpack(parcel: Mapping[str, bytes], folder: Path) -> None:
    for name, content in parcel.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise MairlError(f"a worker sent {name!r}, which is outside its run.")
        with files.atomic(folder / name) as file:
            file.write(content)
    with files.writing(folder):
        runs.drop_old_checkpoints(folder)
