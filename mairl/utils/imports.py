"""Finding the user's own modules."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import reduce
from pathlib import Path
from typing import Any, TextIO

from mairl.errors import MairlError, reported_as
from mairl.utils.device import quiet_tensorflow


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Put a folder last on `sys.path` while the block runs.

    Every call of a user's code needs it, since that code may import its neighbours at any time.
    """
    added = str(folder) not in sys.path
    if added:
        sys.path.append(str(folder))
    try:
        yield
    finally:
        if added and str(folder) in sys.path:
            sys.path.remove(str(folder))


@contextmanager
def printing_to(stream: TextIO) -> Iterator[None]:
    """Send standard output there while the block runs, even from code that resets `sys.stdout`.

    Importing JaxMARL does that, and to `sys.stderr` too. Both are put back afterwards.
    """
    with ExitStack() as stack, redirect_stdout(stream), redirect_stderr(sys.stderr):
        with suppress(OSError, AttributeError):  # a stream may be closed, or be no file
            flush = sys.__stdout__.flush  # type: ignore[union-attr]
            flush()
            target = stream.fileno()
            stack.callback(os.close, kept := os.dup(1))
            stack.callback(os.dup2, kept, 1)
            stack.callback(flush)
            os.dup2(target, 1)
        yield


def import_object(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if module.endswith(".py") and Path(module).is_file():
        raise MairlError(
            f"{name} names a file. Name its module, from the folder that holds it: "
            f"{Path(module).stem}:{attribute}."
        )
    quiet_tensorflow()  # the module may import TensorFlow
    importlib.invalidate_caches()
    with (
        reported_as(f"cannot import {name}", MairlError),
        importing_from(Path.cwd()),
        printing_to(sys.stdout),
    ):
        return reduce(getattr, attribute.split("."), importlib.import_module(module))


def name_of(given: Any) -> str:
    """Return a path as its text, and a function or an object as module:factory."""
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    function = getattr(given, "func", given)  # of a functools.partial
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
