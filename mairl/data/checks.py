"""Checks of the observations and actions that users give: in files, to an Agent or to a Reward."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mairl.data.recordings import AgentKey, agent_key, squeezed
from mairl.environments.spaces import Action, Observation, Part, leaves
from mairl.errors import MairlError
from mairl.storage.archives import as_finite
from mairl.storage.pickles import NUMERIC_KINDS

FLOAT32_MAX = np.finfo(np.float32).max
RowName = Callable[[int], str]  # what an error calls the row of that index


def as_numbers(value: Any, name: str) -> np.ndarray:
    """Return the value as a finite array of its own type. Dict observations are flattened."""
    try:
        if isinstance(value, Mapping):
            value = np.hstack([np.reshape(leaf, (len(leaf), -1)) for leaf in leaves(value)])
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            value = [np.hstack([np.ravel(leaf) for leaf in leaves(step)]) for step in value]
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise MairlError(f"{name} has steps of unequal sizes.") from None
    if array.dtype.kind not in NUMERIC_KINDS:
        raise MairlError(f"{name} holds something other than numbers.")
    if not array.size:
        raise MairlError(f"{name} is empty. It needs at least one step.")
    if array.dtype.kind == "f":
        as_finite(array, name)
    return array.astype(np.uint8) if array.dtype == bool else array


def by_agent(value: Any, name: str) -> dict[AgentKey, Any]:
    if isinstance(value, Mapping) and value:
        return {agent_key(key): item for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value) and len(value):
        return dict(enumerate(value))
    raise MairlError(f"{name} must be a list with one entry per agent.")


def refuse_rows(bad: Any, row_name: RowName, problem: str) -> None:
    if bad.any():
        raise MairlError(f"{row_name(int(bad.argmax()))} {problem}.")


def is_choice(values: np.ndarray, firsts: object, counts: object) -> np.ndarray:
    """Return whether each value is one of the `counts` whole numbers that start at `firsts`."""
    offsets = values - np.array(firsts)
    return (offsets >= 0) & (offsets < np.array(counts)) & (offsets % 1 == 0)


def bad_categories(rows: np.ndarray, space: Observation) -> np.ndarray:
    """Return whether each discrete part of each row is out of its range, as [rows, parts]."""
    columns, firsts, counts = zip(*space.categories, strict=True)
    return ~is_choice(rows[:, columns], firsts, counts)


def encode_obs(rows: np.ndarray, space: Observation, row_name: RowName) -> np.ndarray:
    """Return the observations with their discrete parts one-hot, as [rows, size]."""
    try:
        return space.encode(rows)
    except ValueError as error:  # which is about the first bad value of the first bad column
        row = np.argwhere(bad_categories(rows, space).T)[0, 1]
        raise MairlError(f"{row_name(row)} is not in the env's space: {error}.") from None


def check_image(shape: tuple[int, ...], part: Part, name: str) -> None:
    """Refuse an image whose axes are in another order, which flattening would hide."""
    is_image = len(shape) == len(part.shape) > 2 - part.is_grey and math.prod(shape) == part.columns
    if is_image and squeezed(shape) != squeezed(part.shape):
        raise MairlError(f"{name} has images of the shape {list(shape)}, not {list(part.shape)}.")


def checked_obs(value: Any, space: Observation, name: str) -> np.ndarray:
    """Return an observation or a batch, flat or in the env's form, as [size] or [num, size]."""
    is_row = type(value) is np.ndarray and value.dtype.kind == "f" and value.shape == (space.size,)
    if is_row and not space.categories and np.vdot(value, value) < FLOAT32_MAX:  # the usual case
        return space.from_flat(value.copy())
    if space.entities and getattr(value, "shape", ())[-1:] != (space.size,):
        try:
            [row] = space.encode(as_numbers(space.flatten(value), name).reshape(1, space.columns))
        except (TypeError, ValueError) as error:
            raise MairlError(
                f"{name} must be one observation of the env, or a flat batch "
                f"[num, {space.size}]: {error}."
            ) from None
        return row
    try:
        parts = [
            np.asarray(np.hstack(x) if isinstance(x, tuple) else x, float) for x in leaves(value)
        ]
        for given, part in zip(parts, space.parts, strict=False):
            check_image(given.shape[-len(part.shape) :], part, name)
        shape = parts[0].shape
        has_size = not isinstance(value, Mapping) and shape[-1:] == (space.size,)
        is_whole = space.columns == math.prod(space.shape) and space.shape in (shape, shape[1:])
        is_flat = has_size and len(shape) <= 2 and not is_whole
        batch = shape[:-1] if is_flat else () if shape == space.shape else shape[:1]
        rows = as_numbers(np.hstack([part.reshape(*batch or [1], -1) for part in parts]), name)
    except (IndexError, TypeError, ValueError) as error:
        raise MairlError(
            f"{name} must be an observation of the env, or a batch of them: {error}."
        ) from None
    if not is_flat:
        if rows.shape[1] != space.columns:
            raise MairlError(
                f"{name} has shape {list(shape)}, not [{space.size}] or [num, {space.size}], nor "
                "the env's own form."
            )
        rows = encode_obs(rows, space, lambda row: f"{name}, row {row}")
    if not isinstance(value, Mapping):
        rows = space.from_flat(rows)
    return rows.reshape(*batch, space.size)


def checked_actions(rows: np.ndarray, action: Action, row_name: RowName) -> np.ndarray:
    """Return the actions as the env takes them. Discrete ones may come as numbers or one-hot."""
    if not action.choices:
        return rows
    if rows.shape[1] != action.columns:
        chosen = action.decode(rows)
        bad = (action.encode(chosen) != rows).any(axis=1)
        refuse_rows(bad, row_name, "must hold a one-hot vector, or the action's number")
        return chosen
    first = (action.firsts or [0])[0]
    allowed = f"from {first} to {first + action.choices[0] - 1}"
    if action.columns > 1:
        allowed = f"among {action} choices"
    bad = ~is_choice(rows, action.firsts or 0, action.choices).all(axis=1)
    refuse_rows(bad, row_name, f"must be a whole number {allowed}")
    return rows


def checked_vectors(value: object, action: Action, name: str, rows: int = 1) -> np.ndarray:
    """Return the env's actions as the networks read them, [rows, size], with choices one-hot."""
    numbers = as_numbers(value, name)
    if numbers.size != rows * action.columns:
        raise MairlError(f"{name} has {numbers.size} numbers, and not {rows * action.columns}.")
    return action.encode(checked_actions(numbers.reshape(rows, -1), action, lambda _: name))
