"""Nested tuples of tensors, from those of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf


def to_tensors(fields: Mapping[str, Any]) -> dict[str, Any]:
    return tf.nest.map_structure(lambda array: tf.constant(array, tf.float32), dict(fields))


def restored(like: Any, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Any:
    """The inverse of `files.to_arrays`, for nested tuples with the types and shapes of `like`."""
    if isinstance(like, tuple):
        names = getattr(like, "_fields", range(len(like)))
        parts = [restored(p, arrays, f"{prefix}{n}/") for n, p in zip(names, like, strict=True)]
        return type(like)(*parts) if hasattr(like, "_fields") else tuple(parts)
    array = arrays[name := prefix.rstrip("/")]
    if array.shape != tuple(like.shape):
        raise ValueError(f"{name!r} has shape {list(array.shape)}, not {list(like.shape)}")
    return tf.constant(array, like.dtype)
