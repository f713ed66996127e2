"""Paths and files: checking them, reading text, and writing safely, one writer at a time."""

import hashlib
import itertools
import os
import re
import reprlib
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import filelock
import webencodings

from mairl.errors import MairlError

PARTIAL = ".partial"
LOCK = ".lock"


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
    """Return the checked `out`, or else a free name from `stem` and the first suffix."""
    free = (path for path in numbered_paths(stem, suffixes[0]) if not path.exists())
    path = next(free) if out is None else as_path(out, "--out")
    if path.suffix.lower() not in suffixes:
        raise MairlError(f"--out must end in {' or '.join(suffixes)}, and {path} does not.")
    require_writable(path)
    if path.is_dir():
        raise MairlError(f"{path} is a folder. Choose another --out.")
    if path.exists() and not force:
        raise already_exists(path)
    return path


def numbered_paths(stem: str, suffix: str = "") -> Iterator[Path]:
    """Yield names for a default output: stem, stem-2, stem-3, ..."""
    yield Path(stem + suffix)
    yield from (Path(f"{stem}-{number}{suffix}") for number in itertools.count(2))


def folder_output(out: object, stem: str) -> Path:
    """Return the folder that --out names, or else a new one."""
    free = (each for each in numbered_paths(stem) if not each.exists())
    return next(free) if out is None else as_path(out, "--out")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MairlError(f"cannot write {path}: {reason(error)}.") from None


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder, from which finished files can be renamed into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".", folder) as scratch:
        yield Path(scratch).absolute()


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that appears under `path` whole or not at all."""
    with writing(path), scratch_in(path.parent) as scratch:
        with (scratch / "file").open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (scratch / "file").replace(path)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_leftover(path: Path) -> bool:
    """Return whether it is a lock or a half-written file, as a killed process leaves behind."""
    return path.name == LOCK or (path.name.startswith(".") and path.suffix == PARTIAL)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the operating system's lock, which ends with the process however that ends."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    with writing(folder):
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
        for scratch in folder.glob(f".*{PARTIAL}"):
            shutil.rmtree(scratch, ignore_errors=True)


def decode_text(path: Path, content: bytes, encoding: str | None = None, remedy: str = "") -> str:
    """Return the text, with \\n for line ends. By default it is UTF-8, or as its BOM says."""
    try:
        if encoding is None:
            text, _ = webencodings.decode(content, "utf-8", "strict")
        else:
            text = content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise MairlError(f"unknown --encoding {encoding!r}. Give one such as cp1252.") from None
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line = 1 + (before.count(b"\n") or before.count(b"\r"))
        raise MairlError(
            f"{path} is not {(encoding or error.encoding).upper()} text: line {line} has the byte "
            f"{error.object[error.start]:#04x}. Save it as UTF-8{remedy}."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    with reading(path):
        text = decode_text(path, path.read_bytes())
    try:
        return tomllib.loads(text + "\n")  # so that a fault in the last line has its number
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a path with backslashes in single quotes." * ("\\" in text)
        hint += " It has a no-break space: retype that as a plain one." * ("\xa0" in text)
        raise MairlError(f"{path} is not valid TOML: {error}.{hint}") from None


def slug(name: str) -> str:
    """Return the name as a part of a file's name."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[-80:]
