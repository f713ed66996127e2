"""Rows or columns that name their agent and step, as a long table does, in a pickle or an .npz."""

import re
from collections.abc import Mapping
from typing import Any

from mairl.data.named_arrays import AGENT_NAME, name_in
from mairl.data.splitting import size_of
from mairl.data.tables import TIME, Table, frame_table, word_of
from mairl.errors import MairlError


def long_table(source: str, data: Any) -> Table | None:
    """None for any other layout."""
    is_nested = isinstance(data, list) and bool(data) and isinstance(data[0], list)
    first = data
    while isinstance(first, list) and first:
        first = first[0]
    if not isinstance(first, Mapping) or any(
        isinstance(v, Mapping) for k, v in first.items() if "info" not in str(k)
    ):
        return None
    if first is data:
        data = {k: v for k, v in data.items() if size_of(v)}
        named = (
            v for k, v in data.items() if re.fullmatch(AGENT_NAME, str(k)) and not size_of(v, 1)
        )
        first, is_long = data, any(len(set(map(str, each))) > 1 for each in named)
    else:
        is_long = name_in(first) is not None and any(
            re.fullmatch(TIME, word_of(str(k))) for k in first
        )
    if not is_long:
        return None
    import pandas as pd

    try:
        if first is data:
            rows = pd.DataFrame({k: list(v) if size_of(v, 1) else v for k, v in data.items()})
        else:
            rows = pd.DataFrame(
                [{"episode": e, **row} for e, own in enumerate(data) for row in own]
                if is_nested
                else data
            )
    except (IndexError, TypeError, ValueError) as error:
        raise MairlError(
            f"{source} names an agent in each row, and is no table: {error}."
        ) from None
    return frame_table(source, rows)
