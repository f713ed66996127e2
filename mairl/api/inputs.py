"""Arguments that several verbs take."""

import os
from collections.abc import Iterable, Sequence

from mairl.errors import MairlError
from mairl.options import whole

PathLike = str | os.PathLike[str]


def evaluation_episodes(episodes: int | None, num_trajs: int | None) -> int:
    counts = [count for count in (episodes, num_trajs) if count is not None] or [1000]
    if len(counts) > 1:
        raise MairlError("--num-trajs is another name for --episodes. Keep one.")
    return whole(1, 10**8)("--episodes", counts[0])


def all_policies(first: object, others: Sequence[object]) -> list[object]:
    """Policies that were given one by one, or as a list."""
    listed = first if isinstance(first, Iterable) and not isinstance(first, str) else [first]
    policies = [*listed, *others]
    if not policies:
        raise MairlError("the list of policies is empty. Give at least one.")
    return policies
