"""Checking paths, and writing files so that none is ever half written."""

import hashlib
import itertools
import os
import reprlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mairl.errors import MairlError

PARTIAL = ".partial"


def as_path(value: object, role: str) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise MairlError(f"{role} must be a path, not {reprlib.repr(value)[:60]}.")
    try:
        path = Path(value).expanduser()
        path.exists()  # raises for a name that the file system cannot hold
    except (OSError, RuntimeError) as error:
        raise MairlError(f"cannot use {value} as {role}: {reason(error)}.") from None
    return path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MairlError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError) as error:
        raise MairlError(f"cannot read {path}: {reason(error)}.") from None


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def require_writable(path: Path) -> None:
    """Check, leaving nothing behind, that `path` could be created or replaced."""
    if path.is_symlink() and not path.exists():
        raise MairlError(f"cannot write {path}: it is a link to nothing. Choose another --out.")
    folder = path if path.is_dir() else next(p for p in path.absolute().parents if p.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise MairlError(
            f"cannot write {path} ({folder}: {reason(error)}). Choose another --out."
        ) from None


def already_exists(path: Path) -> MairlError:
    return MairlError(f"{path} exists. Choose another --out, or pass --force to replace it.")


def file_output(out: object, stem: str, suffixes: Sequence[str], force: bool) -> Path:
    """The checked path to write to: `out`, or else a free name from `stem` and the first suffix."""
    free = (path for path in numbered(stem, suffixes[0]) if not path.exists())
    path = next(free) if out is None else as_path(out, "--out")
    if path.suffix.lower() not in suffixes:
        raise MairlError(f"--out must end in {' or '.join(suffixes)}, and {path} does not.")
    require_writable(path)
    if path.is_dir():
        raise MairlError(f"{path} is a folder. Choose another --out.")
    if path.exists() and not force:
        raise already_exists(path)
    return path


def numbered(stem: str, suffix: str = "") -> Iterator[Path]:
    """Candidate names for a default output: stem, stem-2, stem-3, ..."""
    yield Path(stem + suffix)
    yield from (Path(f"{stem}-{number}{suffix}") for number in itertools.count(2))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MairlError(f"cannot write {path}: {reason(error)}.") from None


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder, from which finished files can be renamed into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".", folder) as scratch:
        yield Path(scratch).absolute()


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears under `path` whole or not at all."""
    with writing(path), scratch_in(path.parent) as scratch:
        with (scratch / "file").open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (scratch / "file").replace(path)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
