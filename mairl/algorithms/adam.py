"""Adam over a nest of tensors, with its state explicit."""

from typing import Any, NamedTuple

import tensorflow as tf

MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8


class Adam(NamedTuple):
    mean: Any
    square: Any
    taken: tf.Tensor


def init_adam(weights: Any) -> Adam:
    zeros = tf.nest.map_structure(tf.zeros_like, weights)
    return Adam(zeros, zeros, tf.constant(0.0))


def adam_step(adam: Adam, weights: Any, gradients: Any, rate: tf.Tensor) -> tuple[Any, Adam]:
    each = tf.nest.map_structure
    taken = adam.taken + 1
    mean = each(lambda m, g: m + (1 - MEAN_DECAY) * (g - m), adam.mean, gradients)
    square = each(lambda s, g: s + (1 - SQUARE_DECAY) * (g * g - s), adam.square, gradients)
    rate *= tf.sqrt(1 - SQUARE_DECAY**taken) / (1 - MEAN_DECAY**taken)
    weights = each(lambda w, m, s: w - rate * m / (tf.sqrt(s) + EPSILON), weights, mean, square)
    return weights, Adam(mean, square, taken)
