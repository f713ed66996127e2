"""Nested tuples of tensors, from those of arrays."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf


def to_tensors(fields: Mapping[str, Any]) -> dict[str, Any]:
    return tf.nest.map_structure(lambda array: tf.constant(array, tf.float32), dict(fields))
