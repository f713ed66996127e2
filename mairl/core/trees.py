"""Nested tuples of tensors as flat arrays keyed by field path, the form of a checkpoint."""

from typing import Any

import numpy as np


def to_arrays(tree: Any, prefix: str = "") -> dict[str, np.ndarray]:
    if not isinstance(tree, tuple):
        return {prefix.rstrip("/"): np.asarray(tree)}
    names = getattr(tree, "_fields", range(len(tree)))
    arrays = {}
    for name, child in zip(names, tree, strict=True):
        arrays.update(to_arrays(child, f"{prefix}{name}/"))
    return arrays
