"""Locks that let only one process at a time write to a folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from mairl.errors import MairlError
from mairl.utils import files

LOCK = ".lock"


def is_leftover(path: Path) -> bool:
    """Whether it is a lock or a half-written file, as a killed process leaves behind."""
    return path.name == LOCK or (path.name.startswith(".") and path.suffix == files.PARTIAL)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the operating system's lock, which ends with the process however that ends."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise MairlError(
                f"another process is writing {folder}. Wait for it, or stop it."
            ) from None
    try:
        yield
    finally:
        lock.release()


def clear_leftovers(*folders: Path) -> None:
    """Remove half-written files from folders that this process has locked."""
    for folder in folders:
        for scratch in folder.glob(f".*{files.PARTIAL}"):
            shutil.rmtree(scratch, ignore_errors=True)
