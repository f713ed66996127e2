"""A pickled DataFrame, rebuilt from the inert stand-ins that `pickles.py` makes of its parts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mairl.errors import MairlError
from mairl.storage.pickles import Inert


def is_frame(data: Any) -> bool:
    return isinstance(data, Inert) and data.name.endswith("DataFrame")


def frame_in(path: Path, data: Any) -> Any:
    """Return the DataFrame, or a list of one per episode as a single one. Else return None."""
    is_list = isinstance(data, list) and bool(data) and all(map(is_frame, data))
    if not is_list and not is_frame(data):
        return None
    import pandas as pd

    if is_list:
        frames = [frame_in(path, each) for each in data]
        return pd.concat(frames, keys=range(len(frames)), names=["episode"])
    try:
        blocks, (names, index) = blocks_of(data.state.get("_mgr") or data.state["_data"])
        names, columns = index_of(names), dict[int, Any]()
        for values, places in blocks:
            if isinstance(places, Inert):
                places = range(len(names))[slice(*places.args)]
            values = array_of(values)
            is_one = isinstance(values, np.ndarray) and values.ndim < 2
            columns |= dict(zip(places, [values] if is_one else values, strict=True))
        frame = pd.DataFrame({place: pd.Series(columns[place]) for place in range(len(names))})
        return frame.set_axis(names, axis=1).set_axis(index_of(index, len(frame)))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise MairlError(
            f"{path} is a table that mairl cannot rebuild without running code ({error}). Save it "
            "with to_parquet or to_csv."
        ) from None


def blocks_of(manager: Inert) -> tuple[list[Any], Any]:
    """Return each block's values and the places of its columns, and the frame's two axes."""
    if manager.args:
        return [block.args[:2] for block in manager.args[0]], manager.args[1]
    state = manager.state[3]["0.14.1"]  # before pandas 1.3
    return [(block["values"], block["mgr_locs"]) for block in state["blocks"]], state["axes"]


def index_of(index: Inert, most: int = 2**20) -> Any:
    import pandas as pd

    parts = index.args[1]
    if "levels" in parts:
        levels = [index_of(each) for each in parts["levels"]]
        return pd.MultiIndex(levels, parts["codes"], names=parts["names"])
    if "start" in parts:
        numbers = range(parts["start"], parts["stop"], parts["step"])[:most]
        return pd.Index(numbers, name=parts["name"])
    return pd.Index(list(array_of(parts["data"])), name=parts["name"])


def array_of(values: Any) -> Any:
    """Return a pandas extension array as a NumPy array, and any other value as it is."""
    if not isinstance(values, Inert):
        return values
    state = values.state
    if isinstance(state, Mapping):
        if "_mask" in state:
            return np.where(state["_mask"], np.nan, state["_data"])
        if values.name.endswith("Categorical"):  # before pandas 1.3
            return decode_categories(state["_dtype"], state.get("_codes", state.get("_ndarray")))
        return arrow_strings(state.get("_pa_array") or state["_data"])
    dtype, data = state[:2]
    if isinstance(dtype, Inert) and dtype.name.endswith("CategoricalDtype"):
        return decode_categories(dtype, data)
    if isinstance(data, np.ndarray):
        return data
    return np.array([None if isinstance(x, Inert) else x for x in data], object)


def decode_categories(dtype: Inert, codes: Any) -> np.ndarray:
    return np.array([*index_of(dtype.state["categories"]), None], object)[codes]


def arrow_strings(array: Inert) -> np.ndarray:
    import pyarrow

    if array.name.endswith("chunked_array"):
        return np.concatenate(list(map(arrow_strings, array.args[0])))
    kind, length, nulls, offset, buffers = array.args[0][:5]
    if kind.args[0] not in ("string", "large_string"):
        raise TypeError(f"a column of {kind.args[0]}")
    buffers = [None if each is None else pyarrow.py_buffer(each.args[0]) for each in buffers]
    found = pyarrow.Array.from_buffers(
        pyarrow.type_for_alias(kind.args[0]), length, buffers, nulls, offset
    )
    found.validate(full=True)  # the offsets come from the file
    return found.to_numpy(zero_copy_only=False)
