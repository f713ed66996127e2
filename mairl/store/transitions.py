"""Checking the transitions that users give a learned reward to score."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mairl.config import Config
from mairl.errors import MairlError
from mairl.store.demos import Demos
from mairl.store.pickles import numbers_per_agent, one_hot_rows


def checked_agents(name: str, entries: object, agents: int) -> list[np.ndarray]:
    arrays = numbers_per_agent(entries, name)
    if len(arrays) != agents:
        raise MairlError(
            f"{name} needs one entry for each of the {agents} agents, not {len(arrays)}."
        )
    return arrays


def checked_obs(
    name: str, entries: object, sizes: Sequence[int], steps: int | None = None
) -> tuple[np.ndarray, ...]:
    arrays = tuple(map(np.atleast_2d, checked_agents(name, entries, len(sizes))))
    for agent, (array, size) in enumerate(zip(arrays, sizes, strict=True)):
        expected = [steps or len(arrays[0]), size]
        if list(array.shape) != expected:
            raise MairlError(
                f"{name}, agent {agent} has shape {list(array.shape)}, not {expected}."
            )
    return arrays


def checked_actions(entries: object, sizes: Sequence[int], steps: int) -> np.ndarray:
    columns = []
    arrays = checked_agents("actions", entries, len(sizes))
    for agent, (array, size) in enumerate(zip(arrays, sizes, strict=True)):
        rows = np.atleast_2d(array)
        if rows.shape == (steps, size) and one_hot_rows(rows):
            columns.append(rows.argmax(axis=1))
        elif rows.shape in ((1, steps), (steps, 1)) and np.isin(rows, range(size)).all():
            columns.append(rows.ravel())
        else:
            raise MairlError(
                f"actions, agent {agent} must hold an action for each of the {steps} steps: a "
                f"whole number from 0 to {size - 1}, or a one-hot vector of that many choices."
            )
    return np.stack(columns, axis=1).astype(np.int32)


def checked_flags(terminated: object, steps: int) -> np.ndarray:
    with suppress(ValueError):  # from entries of unequal shapes
        flags = np.array(terminated, object, ndmin=1)
        if flags.shape == (steps,) and all(np.ndim(x) == 0 and x in (0, 1) for x in flags):
            return flags.astype(bool)
    raise MairlError(f"terminated must hold true or false for each of the {steps} steps.")


def transitions(
    config: Config, obs: object, actions: object, next_obs: object, terminated: object
) -> Demos:
    """A user's transitions as episodes of one step each, so that their order cannot matter."""
    spec, method = config.env.spec, config.method
    reads_logit = method.shaped and method.reward == "logit"
    if actions is None and (method.actions != "none" or reads_logit):
        raise MairlError("this reward reads actions. Pass them after the observations.")
    if reads_logit and (next_obs is None or (terminated is None and config.env.early_end)):
        needed = "next_obs and terminated" if config.env.early_end else "next_obs"
        raise MairlError(f"this reward is AIRL's logit, which reads {needed}. Pass them too.")

    now = checked_obs("obs", obs, spec.obs_sizes)
    steps = len(now[0])
    return Demos(
        obs=now,
        actions=checked_actions(
            np.zeros([len(now), steps]) if actions is None else actions, spec.action_sizes, steps
        ),
        action_sizes=spec.action_sizes,
        lengths=np.ones(steps, int),
        terminated=checked_flags([False] * steps if terminated is None else terminated, steps),
        final_obs=now
        if next_obs is None
        else checked_obs("next_obs", next_obs, spec.obs_sizes, steps),
    )
