"""Arguments that several public functions take."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mairl.data.demos import Demos, mismatch_of_ends
from mairl.data.tracks.files import is_in_memory
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.policies.external import Acts
from mairl.policies.lookup import as_partner, policy_for
from mairl.policies.stored import StoredPolicy
from mairl.utils.parsers import whole

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
TracksLike = Any  # paths, arrays [frames, agents, 2] or DataFrames
PolicyLike = PathLike | Acts | Callable[..., Any]
Policies = PolicyLike | Iterable[PolicyLike]


def evaluation_episodes(episodes: int | None, num_trajs: int | None) -> int:
    """Return the number of episodes that is given under either name, or 0 if there is none."""
    counts = [count for count in (episodes, num_trajs) if count is not None]
    if len(counts) > 1:
        raise MairlError("--num-trajs is another name for --episodes. Keep one.")
    return whole(1, 10**8)("--episodes", counts[0]) if counts else 0


def path_list(first: object, others: Sequence[object], what: str) -> list[object]:
    """Return the paths as one list, whether they were given one by one or as a list."""
    if isinstance(first, str | Mapping) or is_in_memory(first) or not isinstance(first, Iterable):
        return [first, *others]
    if not (paths := [*first, *others]):
        raise MairlError(f"the list of {what} is empty. Give at least one.")
    return paths


def initial_policy(init: PathLike | None, env: EnvId) -> StoredPolicy | None:
    if init == "random":
        raise MairlError("--init takes a run, a checkpoint or 'expert'. Omit it for new weights.")
    return None if init is None else as_partner(policy_for(init, env), env)


def returns_warning(demos: Demos) -> str | None:
    if demos.rewards is None or not (mismatch := mismatch_of_ends(demos)):
        return None
    return f"the demonstrations {mismatch}. Their returns are left out of the tables."
