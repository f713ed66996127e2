"""`mairl.Recorder`: demonstrations from an env that the user plays."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mairl.api.inputs import PathLike
from mairl.data import checks
from mairl.data.demos import Demos
from mairl.data.formats import write_demos
from mairl.environments.external import probe
from mairl.environments.external.copies import EnvCopy, StepArrays
from mairl.environments.external.protocols import ParallelWrapper, StepResult, wrap
from mairl.environments.registry import DEFAULT_SLOTS, NO_ENV, identified
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, checks_keywords, reported_as
from mairl.utils import files
from mairl.utils.parsers import parse_bool, whole


class Recorder:
    """Wraps a PettingZoo parallel env or a Gymnasium env, and keeps the episodes played in it.

    Use it in the env's place: `reset` and `step` return what the env's do, and any other
    attribute is the env's.

    Args:
        env: The env, already built.
        max_entities: How many a Sequence observation may hold, as in `--env-arg`.

    Raises:
        MairlError: If the env is of another kind.

    Example:
        >>> env = mairl.Recorder(gymnasium.make("CartPole-v1"))
        >>> obs, info = env.reset()
        >>> obs, reward, terminated, truncated, info = env.step(0)
        >>> env.save("cart.npz")
    """

    def __init__(self, env: Any, *, max_entities: int = DEFAULT_SLOTS) -> None:
        self.env, self._slots = env, whole(1, 4096)("max_entities", max_entities)
        wrapper = None if hasattr(env, "agent_iter") else wrap(env, "the Recorder's env")
        if not isinstance(wrapper, ParallelWrapper):
            raise MairlError(
                "Recorder takes a PettingZoo parallel env or a Gymnasium env. For an AEC env, "
                "record pettingzoo.utils.aec_to_parallel(env)."
            )
        probe.spaces_of(wrapper, "the Recorder's env", {}, self._slots)  # refuse before any play
        self._wrapper = wrapper
        # Each is the result of a reset, and then pairs of actions and results.
        self._episodes: list[list[tuple[Any, StepResult]]] = []

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # not set yet, as in a copy
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *args: Any, **keywords: Any) -> Any:
        """Start an episode. One that had not ended is kept as truncated."""
        returned = self.env.reset(*args, **keywords)
        self._episodes.append([(None, deepcopy(self._wrapper.started(*returned)))])
        return returned

    def step(self, actions: Any) -> Any:
        """Take a step in the env, and keep it."""
        if not self._episodes or not self._episodes[-1][-1][1].active:
            raise MairlError("no episode is under way. Call reset first.")
        kept = deepcopy(self._wrapper.by_agent(actions))  # the env or the user may reuse arrays
        if lacking := [each for each in self._episodes[-1][-1][1].active if each not in kept]:
            raise MairlError(f"step needs an action for {lacking[0]}, who is in the episode.")
        returned = self.env.step(actions)
        self._episodes[-1].append((kept, deepcopy(self._wrapper.stepped(*returned))))
        return returned

    @checks_keywords
    def save(self, out: PathLike | None = None, *, force: bool = False) -> Path:
        """Write all episodes so far as demonstrations.

        Args:
            out: An .npz file, or .pkl for the original code's layout (default: a new .npz here).
            force: Replace an existing file.

        Returns:
            The file's path.

        Raises:
            MairlError: If no step was taken, or `out` cannot be written. The episodes are kept.

        Example:
            >>> mairl.imitate(env.save("cart.npz"))
        """
        path = files.file_output(out, "demos", (".npz", ".pkl"), parse_bool("force", force))
        if not (episodes := [each for each in self._episodes if len(each) > 1]):
            raise MairlError("the Recorder has no steps to save. Play through its reset and step.")
        with reported_as("the Recorder cannot save its episodes", MairlError):
            demos = as_demos(self._wrapper, episodes, self._slots)
        write_demos(path, demos)
        return path


def as_demos(
    wrapper: ParallelWrapper, episodes: list[list[tuple[Any, StepResult]]], slots: int
) -> Demos:
    first = {a: result.obs[a] for each in episodes for _, result in each for a in result.active}
    spec = probe.spaces_of(wrapper, "the env", first, slots)
    lengths = np.array([len(each) - 1 for each in episodes])
    spec = replace(spec, horizon=max(probe.declared_horizon(wrapper.env) or 0, int(lengths.max())))
    copy = EnvCopy(wrapper, spec)
    arrays = [[copy.as_arrays(result) for _, result in each] for each in episodes]
    before, after = (
        [x for each in arrays for x in each[part]] for part in (slice(-1), slice(1, None))
    )
    alive, lasts = np.array([each.alive for each in before]), [each[-1] for each in arrays]
    taken, columns = [actions for each in episodes for actions, _ in each[1:]], []
    for agent, space, acts in zip(wrapper.agents, spec.actions, alive.T, strict=True):
        own = np.zeros([len(taken), space.columns]) + (space.firsts or 0)
        if acts.any():
            name = f"{agent}'s actions"
            rows = checks.as_numbers(
                [np.ravel(taken[i][agent]) for i in np.flatnonzero(acts)], name
            )
            own[acts] = checks.checked_actions(rows, space, f"{name}, step {{}}".format)
        columns.append(own)

    def by_agent(steps: list[StepArrays], kept: Any = True) -> tuple[np.ndarray, ...]:
        masks = np.broadcast_to(kept, [len(steps), len(spec.agents)]).T[..., None]
        stacks = (np.stack(each) for each in zip(*(step.obs for step in steps), strict=True))
        return tuple(
            checks.as_numbers(x * mask, "an observation")
            for x, mask in zip(stacks, masks, strict=True)
        )

    return Demos(
        env=identified(wrapper.env, spec) or EnvId(NO_ENV, spec, "none", early_end=True),
        obs=by_agent(before, alive),
        actions=np.hstack(columns).astype(spec.action_dtype),
        lengths=lengths,
        terminated=np.array([not any(each.alive) and not each.truncated for each in lasts]),
        rewards=np.array([each.reward for each in after], np.float32),
        final_obs=by_agent(lasts),
        alive=None if alive.all() else alive,
    )
