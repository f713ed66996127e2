"""Unpickling that admits only arrays and plain containers, so a file cannot run code."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from mairl.errors import MairlError
from mairl.store.files import reason

NUMERIC_KINDS = "biuf"


class ForbiddenError(pickle.UnpicklingError):
    """The pickle asks for something other than data."""


class Dtype:
    """Stands in for numpy.dtype, whose own __setstate__ would trust the file's flags."""

    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in NUMERIC_KINDS + "OSU":
            raise ForbiddenError(f"an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def from_buffer(data: Any, dtype: Dtype, shape: Any, order: Any = "C") -> np.ndarray:
    # Python 2 wrote bytes as str. frombuffer refuses object arrays, whose bytes are pointers.
    data = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def scalar(dtype: Dtype, data: Any) -> Any:
    return from_buffer(data, dtype, ()).item() if len(data) else ""


class Array:
    """Stands in for numpy.ndarray, so that an array is only ever as large as its data."""

    value: Any = ()

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.dtype.kind == "O":
            self.value = np.fromiter(data, object, len(data)).reshape(shape).tolist()
        else:
            self.value = from_buffer(data, dtype, shape, "F" if fortran else "C")


def as_written(items: list[Any]) -> list[Any]:
    """Stands in for numpy.array: readers take nested lists as they take arrays."""
    return items


def latin1_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    """How protocols 0 to 2 spell bytes."""
    if encoding != "latin1":
        raise ForbiddenError(f"text in the encoding {encoding}")
    return text.encode("latin1")


ADMITTED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): Array,
    ("numpy", "dtype"): Dtype,
    ("numpy", "array"): as_written,
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("_codecs", "encode"): latin1_bytes,
    ("builtins", "bytes"): latin1_bytes,
    ("__builtin__", "bytes"): latin1_bytes,
}
for core in ("numpy.core", "numpy._core"):  # NumPy 1 and 2
    ADMITTED[f"{core}.multiarray", "_reconstruct"] = Array
    ADMITTED[f"{core}.multiarray", "scalar"] = scalar
    ADMITTED[f"{core}.numeric", "_frombuffer"] = from_buffer


class DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ADMITTED:
            raise ForbiddenError(f"{module}.{name}")
        return ADMITTED[module, name]


def with_arrays(value: Any, done: dict[int, Any]) -> Any:
    """Replace the stand-ins. A container that is reached many times is converted once."""
    if not isinstance(value, Array | dict | list | tuple):
        return value
    if id(value) not in done:
        if isinstance(value, Array):
            done[id(value)] = with_arrays(value.value, done)
        elif isinstance(value, dict):
            done[id(value)] = {key: with_arrays(item, done) for key, item in value.items()}
        else:
            done[id(value)] = [with_arrays(item, done) for item in value]
    return done[id(value)]


def load_data(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = with_arrays(DataUnpickler(file, encoding="latin1").load(), {})
            more = file.read(64).strip()
    except ForbiddenError as error:
        raise MairlError(
            f"{path} holds {error}, and mairl loads only arrays and plain containers, since "
            "anything else can run code. Save the episodes as lists, dicts and NumPy arrays."
        ) from None
    except Exception as error:  # bytes that are not a pickle can raise nearly anything
        if isinstance(error, EOFError) or "truncated" in str(error):
            raise MairlError(
                f"{path} is cut short: the pickle has no end. Copy it again."
            ) from None
        raise MairlError(
            f"{path} is not a pickle or a mairl .npz file, or it is damaged ({reason(error)})."
        ) from None
    if more:
        raise MairlError(f"{path} goes on after its first pickle. Save all episodes as one list.")
    return data
