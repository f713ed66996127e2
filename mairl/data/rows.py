"""Rows or columns that name their agent and step, as a long table does, in a pickle or an .npz."""

import re
from collections.abc import Mapping
from typing import Any

from mairl.data.named_arrays import AGENT_NAME, name_in
from mairl.data.splitting import size_of
from mairl.data.tables import TIME, Table, frame_table, word_of
from mairl.errors import MairlError


def long_table(source: str, data: Any) -> Table | None:
    """Return the data as a table if its rows name their agents, or else None."""
    first = data
    while isinstance(first, list) and first:
        first = first[0]
    if not isinstance(first, Mapping):
        return None
    if any(isinstance(v, Mapping) for k, v in first.items() if "info" not in str(k)):
        return None
    if are_columns := first is data:
        data = {k: v for k, v in data.items() if size_of(v)}
        names = (v for k, v in data.items() if re.fullmatch(AGENT_NAME, str(k)))
        is_long = any(not size_of(each, 1) and len(set(map(str, each))) > 1 for each in names)
    else:
        has_time = any(re.fullmatch(TIME, word_of(str(key))) for key in first)
        is_long = has_time and name_in(first) is not None
    if not is_long:
        return None
    import pandas as pd

    try:
        if are_columns:
            data = {k: list(v) if size_of(v, 1) else v for k, v in data.items()}
        elif isinstance(data[0], list):
            data = [{"episode": index, **row} for index, own in enumerate(data) for row in own]
        rows = pd.DataFrame(data)
    except (IndexError, TypeError, ValueError) as error:
        raise MairlError(
            f"{source} names an agent in each row, and is no table: {error}."
        ) from None
    return frame_table(source, rows)
