"""Nested tuples of tensors, to and from the arrays of a checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf


def to_tensors(fields: Mapping[str, Any]) -> dict[str, Any]:
    return tf.nest.map_structure(lambda array: tf.constant(array, tf.float32), dict(fields))


def to_arrays(tree: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """Flat, and keyed by field path."""
    if not isinstance(tree, tuple):
        return {prefix.rstrip("/"): np.asarray(tree)}
    names = getattr(tree, "_fields", range(len(tree)))
    arrays = {}
    for name, child in zip(names, tree, strict=True):
        arrays.update(to_arrays(child, f"{prefix}{name}/"))
    return arrays
