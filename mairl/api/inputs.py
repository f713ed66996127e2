"""Arguments that several verbs take."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence

from mairl.errors import MairlError, MairlWarning
from mairl.utils.parsers import whole

PathLike = str | os.PathLike[str]


def evaluation_episodes(episodes: int | None, num_trajs: int | None) -> int:
    """0 if neither is given."""
    counts = [count for count in (episodes, num_trajs) if count is not None]
    if len(counts) > 1:
        raise MairlError("--num-trajs is another name for --episodes. Keep one.")
    return whole(1, 10**8)("--episodes", counts[0]) if counts else 0


def all_given(first: object, others: Sequence[object], what: str) -> list[object]:
    """Paths that were given one by one, or as a list."""
    listed = (
        first if isinstance(first, Iterable) and not isinstance(first, str | Mapping) else [first]
    )
    if not (found := [*listed, *others]):
        raise MairlError(f"the list of {what} is empty. Give at least one.")
    return found


def warn(warning_texts: Iterable[str | None]) -> list[str]:
    said = [each for each in warning_texts if each]
    for warning_text in said:
        warnings.warn(warning_text, MairlWarning, stacklevel=4)
    return said
