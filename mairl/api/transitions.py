"""Checking the transitions that users give a learned reward to score."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from mairl.config.training import Config
from mairl.data.demos import Demos
from mairl.data.env_fit import among
from mairl.data.readers.layouts import by_agent
from mairl.data.recordings import as_numbers, sides
from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.errors import MairlError


def checked_agents(name: str, entries: object, spec: Spec) -> list[np.ndarray]:
    found = by_agent(list(entries) if isinstance(entries, tuple) else entries, name)
    listed = (
        [found[agent] for agent in spec.agents]
        if found.keys() == set(spec.agents)
        else found.values()
    )
    if len(listed) != len(spec.agents) or (
        isinstance(entries, Mapping) and not isinstance(listed, list)
    ):
        raise MairlError(
            f"{name} needs one entry for each of the {len(spec.agents)} agents, not {len(listed)}: "
            f"a list, or a dict with the keys {list(spec.agents)}."
        )
    return [as_numbers(each, f"{name}, agent {agent}") for agent, each in enumerate(listed)]


def checked_obs(
    name: str, entries: object, spec: Spec, steps: int | None = None
) -> tuple[np.ndarray, ...]:
    found: list[np.ndarray] = []
    for agent, (array, space) in enumerate(
        zip(checked_agents(name, entries, spec), spec.observations, strict=True)
    ):
        rows = array.reshape(-1, 1) if space.columns == 1 == array.ndim else np.atleast_2d(array)
        with suppress(ValueError):
            rows = space.encode(rows) if rows.shape[1:] == (space.columns,) else rows
        expected = [steps or len(found[0] if found else rows), space.size]
        if list(rows.shape) != expected:
            raise MairlError(f"{name}, agent {agent} has shape {list(rows.shape)}, not {expected}.")
        found.append(rows)
    return tuple(found)


def action_rows(array: np.ndarray, action: Action, steps: int) -> np.ndarray | None:
    rows = np.atleast_2d(array)
    if action.choices and rows.shape == (steps, action.size):
        columns = action.decode(rows)
        return columns if np.array_equal(action.encode(columns), rows) else None
    if sides(rows.shape) != sides((steps, action.columns)):
        return None
    rows = rows.reshape(steps, action.columns)
    return (
        rows
        if not action.choices or among(rows, action.firsts or 0, action.choices).all()
        else None
    )


def checked_actions(entries: object, spec: Spec, steps: int) -> np.ndarray:
    columns = []
    for agent, (array, action) in enumerate(
        zip(checked_agents("actions", entries, spec), spec.actions, strict=True)
    ):
        if (rows := action_rows(array, action, steps)) is None:
            form = f"{action.columns} numbers"
            if len(action.choices) == 1:
                form = f"a whole number from 0 to {action.size - 1}, or a one-hot vector"
            raise MairlError(
                f"actions, agent {agent} must hold an action for each of the {steps} steps: {form}."
            )
        columns.append(rows)
    return np.hstack(columns)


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
    reads_logit = method.shaped and config.settings.reward_from == "logit"
    if actions is None and (method.actions != "none" or reads_logit):
        raise MairlError("this reward reads actions. Pass them after the observations.")
    if reads_logit and (next_obs is None or (terminated is None and config.env.early_end)):
        needed = "next_obs and terminated" if config.env.early_end else "next_obs"
        raise MairlError(f"this reward is AIRL's logit, which reads {needed}. Pass them too.")

    now = checked_obs("obs", obs, spec)
    steps = len(now[0])
    return Demos(
        env=config.env,
        obs=now,
        actions=None if actions is None else checked_actions(actions, spec, steps),
        lengths=np.ones(steps, int),
        terminated=checked_flags([False] * steps if terminated is None else terminated, steps),
        final_obs=now if next_obs is None else checked_obs("next_obs", next_obs, spec, steps),
    )
