"""Stacks of networks, one per agent of a group, as plain tensors."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import tensorflow as tf

# Each layer is [agents, inputs + 1, outputs], with the bias as its last row.
Mlp = tuple[tf.Tensor, ...]
# Two such layers, from the input and the memory, each to the reset, update and candidate gates.
Gru = tuple[tf.Tensor, tf.Tensor]
Activation = Callable[[tf.Tensor], tf.Tensor]


class Trace(NamedTuple):
    """Each layer's input and pre-activation. The last pre-activation is the output."""

    inputs: list[tf.Tensor]
    preactivations: list[tf.Tensor]


def init_mlp(
    rng: np.random.Generator, owners: Sequence[int], sizes: Sequence[int], output_gain: float = 1.0
) -> Mlp:
    """Orthogonal weights and zero biases. Agents with the same owner start equal."""
    layers = []
    for depth, (rows, columns) in enumerate(pairwise(sizes), start=2):
        gain = output_gain if depth == len(sizes) else np.sqrt(2)
        draws = rng.normal(size=(max(owners) + 1, rows, columns))
        left, _, right = np.linalg.svd(draws, full_matrices=False)
        layer = np.pad(gain * left @ right, [(0, 0), (0, 1), (0, 0)])
        layers.append(tf.constant(layer[list(owners)], tf.float32))
    return tuple(layers)


def affine(layer: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return x @ layer[..., :-1, :] + layer[..., -1:, :]


def trace(mlp: Mlp, x: tf.Tensor, activation: Activation = tf.nn.relu) -> Trace:
    result = Trace([], [])
    for layer in mlp:
        if result.preactivations:
            x = activation(result.preactivations[-1])
        result.inputs.append(x)
        result.preactivations.append(affine(layer, x))
    return result


def forward(mlp: Mlp, x: tf.Tensor, activation: Activation = tf.nn.relu) -> tf.Tensor:
    """[..., agents, batch, inputs] to [..., agents, batch, outputs]."""
    return trace(mlp, x, activation).preactivations[-1]


def gru_step(gru: Gru, memory: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """h' = z h + (1 - z) tanh(W x + r (U h)), with the gates r and z."""
    new, old = (tf.split(affine(*pair), 3, axis=-1) for pair in zip(gru, (x, memory), strict=True))
    reset, kept = (tf.sigmoid(new[gate] + old[gate]) for gate in (0, 1))
    return kept * memory + (1 - kept) * tf.tanh(new[2] + reset * old[2])


def backward(mlp: Mlp, traced: Trace, output_gradient: tf.Tensor) -> list[tf.Tensor]:
    """For K-FAC: each sample's gradient at every layer's pre-activation, from the output's."""
    gradients = [output_gradient]
    for layer, x in zip(mlp[:0:-1], traced.inputs[:0:-1], strict=True):
        at_input = tf.matmul(gradients[0], layer[..., :-1, :], transpose_b=True)
        gradients.insert(0, tf.where(x > 0, at_input, 0.0))
    return gradients
