"""Finding the user's own modules."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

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


def import_object(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if module.endswith(".py") and Path(module).is_file():
        raise MairlError(
            f"{name} names a file. Name its module, from the folder that holds it: "
            f"{Path(module).stem}:{attribute}."
        )
    quiet_tensorflow()  # the module may import TensorFlow
    importlib.invalidate_caches()
    with reported_as(f"cannot import {name}", MairlError), importing_from(Path.cwd()):
        return reduce(getattr, attribute.split("."), importlib.import_module(module))


def name_of(given: Any) -> str:
    """Return a path as its text, and a function or an object as module:factory."""
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    function = getattr(given, "func", given)  # of a functools.partial
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
