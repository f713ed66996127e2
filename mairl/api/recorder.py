"""`mairl.Recorder`: demonstrations from an env that the user plays."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.api.inputs import PathLike
from mairl.data import checks
from mairl.data.demos import Demos, credit_last_moves
from mairl.data.formats import write_demos
from mairl.environments.external import probe
from mairl.environments.external.copies import EnvCopy, StepArrays
from mairl.environments.external.protocols import (
    AecWrapper,
    ParallelWrapper,
    StepResult,
    Wrapper,
    has_mask_key,
    wrap,
)
from mairl.environments.jax_envs.names import library_of
from mairl.environments.playback import SEEDS, UNSEEDED, Origin
from mairl.environments.registry import DEFAULT_SLOTS, NO_ENV, identify_env
from mairl.environments.spaces import MASK
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, checks_keywords, reported_as, warn
from mairl.utils import files
from mairl.utils.parsers import parse_bool, whole


class Recorder:
    """Wraps a PettingZoo or Gymnasium env, and keeps the episodes that are played in it.

    Use it in the env's place: `reset` and `step` return what the env's do, and any other
    attribute is the env's. It is a `gymnasium.Env`, a `ParallelEnv` or an `AECEnv` itself, so it
    can be wrapped.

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

    def __new__(cls, env: Any = None, **_: Any) -> "Recorder":
        from mairl.api.recorder_kinds import kind_for  # the libraries are slow to import

        return super().__new__(kind_for(env) if cls is Recorder else cls)

    def __init__(self, env: Any, *, max_entities: int = DEFAULT_SLOTS) -> None:
        self.env, self._slots = env, whole(1, 4096)("max_entities", max_entities)
        if library_of(env):
            raise MairlError("Recorder takes no JAX env itself. Give it mairl.parallel_env(ENV).")
        wrapper = AecWrapper(env) if hasattr(env, "agent_iter") else wrap(env, "the Recorder's env")
        if not isinstance(wrapper, ParallelWrapper | AecWrapper):
            raise MairlError("Recorder takes a PettingZoo env or a Gymnasium env.")
        probe.spaces_of(wrapper, "the Recorder's env", {}, self._slots)  # refuse before any play
        self._wrapper: Any = wrapper
        self._episodes: list[Episode] = []

    def __getattr__(self, name: str) -> Any:
        if name == "env":  # not set yet, as in a copy
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *args: Any, **keywords: Any) -> Any:
        """Start an episode. One that had not ended is kept as truncated."""
        returned = self.env.reset(*args, **keywords)
        self._start(self._wrapper.read_reset(*returned), *args, **keywords)
        return returned

    def _start(self, result: StepResult, seed: Any = None, *_: Any, **__: Any) -> None:
        is_seed = isinstance(seed, int | np.integer) and 0 <= seed < 2**63
        self._episodes.append([(seed if is_seed else UNSEEDED, deepcopy(result))])

    def step(self, actions: Any) -> Any:
        """Take a step in the env, and keep it."""
        if not self._episodes or not self._episodes[-1][-1][1].active:
            raise MairlError("no episode is under way. Call reset first.")
        kept = deepcopy(self._wrapper.by_agent(actions))  # the env or the user may reuse arrays
        last = self._episodes[-1][-1][1]
        if lacking := [a for a in last.active if a not in kept and can_move(last.obs[a])]:
            raise MairlError(f"step needs an action for {lacking[0]}, who is in the episode.")
        returned = self.env.step(actions)
        self._episodes[-1].append((kept, deepcopy(self._wrapper.read_step(*returned))))
        return returned

    @checks_keywords
    def save(self, out: PathLike | None = None, *, force: bool = False) -> Path:
        """Write all episodes so far as demonstrations.

        An episode with a step that no file can hold, such as one with NaN, is cut before it.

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
            demos, faults = as_demos(self._wrapper, episodes, self._slots)
        write_demos(path, demos)
        if faults:
            more = f" So are {len(faults) - 1} more." * (len(faults) > 1)
            warn(f"{faults[0].rstrip('.')}. That episode is saved up to the step before.{more}")
        return path


Episode = list[tuple[Any, StepResult]]  # a reset's seed and result, then actions and their results


def can_move(obs: Any) -> bool:
    return not has_mask_key(obs) or bool(np.hstack(obs[MASK]).any())


class Step(NamedTuple):
    columns: np.ndarray  # the joint action
    result: StepArrays
    seed: int  # of its episode


def convert_steps(copy: EnvCopy, episode: Episode) -> Iterator[Step]:
    """Yield the episode's steps as arrays, and raise at the first that a file cannot hold."""
    spec, seen = copy.spec, list[np.ndarray]()
    copy.active, copy.waiting = [], []
    for actions, result in episode:
        columns = []
        for index, (agent, space) in enumerate(zip(copy.agents, spec.actions, strict=True)):
            own = np.zeros([1, space.columns]) + (space.firsts or 0)
            if agent in copy.active and agent not in copy.waiting:
                name = f"{agent}'s action"
                row = checks.as_numbers([np.ravel(actions[agent])], name)
                own[:] = checks.checked_actions(row, space, name.format)
                if space.masked and (space.encode(own) > seen[index][-space.size :]).any():
                    raise MairlError(f"{name} is one that its mask forbids")
            columns.append(own[0])
        seen = (arrays := copy.as_arrays(result)).obs
        for agent, obs, reward in zip(copy.agents, arrays.obs, arrays.reward, strict=True):
            for name, value in {"observation": obs, "reward": reward}.items():
                if not np.all(np.abs(np.asarray(value)) <= np.finfo(np.float32).max):
                    raise MairlError(f"{agent}'s {name} holds NaN or infinity")
        yield Step(np.hstack(columns), arrays, episode[0][0])


def cut_at_faults(copy: EnvCopy, episodes: list[Episode]) -> tuple[list[list[Step]], list[str]]:
    """Return each episode up to its first fault, and the faults. A bad step costs no other."""
    parts, faults = [], []
    for index, episode in enumerate(episodes):
        steps: list[Step] = []
        try:
            steps.extend(convert_steps(copy, episode))  # which keeps those before an error
        except (MairlError, TypeError, ValueError) as error:
            faults.append(f"in episode {index}, step {len(steps)}, counting from 0: {error}")
        parts += [steps] * (len(steps) > 1)
    if 2 * sum(len(each) - 1 for each in parts) < sum(len(each) - 1 for each in episodes):
        raise MairlError(f"most of the Recorder's steps cannot be saved: {faults[0].rstrip('.')}.")
    return parts, faults


def as_demos(wrapper: Wrapper, episodes: list[Episode], slots: int) -> tuple[Demos, list[str]]:
    """Return the episodes as demonstrations, and the faults at which any were cut."""
    first = {a: result.obs[a] for each in episodes for _, result in each for a in result.active}
    spec = probe.spaces_of(wrapper, "the env", first, slots)
    parts, faults = cut_at_faults(copy := EnvCopy(wrapper, spec), episodes)
    arrays = [[step.result for step in each] for each in parts]
    lengths = np.array([len(each) - 1 for each in parts])
    spec = replace(spec, horizon=max(probe.declared_horizon(wrapper.env) or 0, int(lengths.max())))
    before, after = (
        [x for each in arrays for x in each[part]] for part in (slice(-1), slice(1, None))
    )
    alive, lasts = np.array([each.alive for each in before]), [each[-1] for each in arrays]
    is_over = np.array([not any(each.alive) for each in lasts])
    is_cut = np.array([each.truncated for each in lasts])

    def by_agent(steps: list[StepArrays], kept: Any = True) -> tuple[np.ndarray, ...]:
        masks = np.broadcast_to(kept, [len(steps), len(spec.agents)]).T[..., None]
        stacks = (np.stack(each) for each in zip(*(step.obs for step in steps), strict=True))
        return tuple(x * mask for x, mask in zip(stacks, masks, strict=True))

    env = identify_env(wrapper.env, spec) or EnvId(NO_ENV, spec, "none", early_end=True)
    env = replace(env, turn_based=wrapper.turn_based or copy.shows_turns)
    demos = Demos(
        env=replace(env, wrappers=probe.changing_wrappers(wrapper.env)),
        obs=by_agent(before, alive),
        actions=np.array([step.columns for each in parts for step in each[1:]], spec.action_dtype),
        lengths=lengths,
        terminated=is_over & ~is_cut,
        rewards=np.array([each.reward for each in after], np.float32),
        final_obs=by_agent(lasts),
        alive=None if alive.all() else alive,
        scene={SEEDS: np.array([Origin(each[0].seed, copies=0) for each in parts], np.int64)},
        timed_out=is_over & is_cut,
    )
    return credit_last_moves(demos), faults
