"""Tables for the terminal."""

from collections.abc import Sequence

import numpy as np

MAX_AGENT_COLUMNS = 8


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def agent_columns(agents: Sequence[str]) -> list[str]:
    return [*agents] if len(agents) <= MAX_AGENT_COLUMNS else [f"mean of {len(agents)} agents"]


def by_column(per_agent: Sequence[float | None]) -> list[float | None]:
    """Each agent's value, or their mean if a column for each would not fit on a screen."""
    if len(per_agent) <= MAX_AGENT_COLUMNS:
        return [*per_agent]
    known = [value for value in per_agent if value is not None]
    return [float(np.mean(known)) if known else None]
