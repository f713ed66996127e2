"""Compilation, loops and random numbers. The package's only tf.function call is here."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

Tree = TypeVar("Tree")


def compiled(function: Callable[..., Any], xla: bool = True) -> Any:
    return tf.function(function, jit_compile=xla, autograph=False)


def repeat(count: int | tf.Tensor, body: Callable[[tf.Tensor, Tree], Tree], carry: Tree) -> Tree:
    """carry <- body(i, carry) for i in range(count), as a loop that is traced once."""
    if isinstance(count, int) and count == 1:
        return body(tf.constant(0), carry)
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, carry: (index + 1, body(index, carry)),
        (tf.constant(0), carry),
    )[1]


def scan(
    length: int, body: Callable[[tf.Tensor, Tree], tuple[Tree, Any]], carry: Tree, like: Any
) -> tuple[Tree, Any]:
    """`repeat` that stacks each step's second result, which has the types and shapes of `like`."""
    tapes = [
        tf.TensorArray(leaf.dtype, length, element_shape=leaf.shape)
        for leaf in tf.nest.flatten(like)
    ]

    def step(index: tf.Tensor, state: tuple[Tree, list[Any]]) -> tuple[Tree, list[Any]]:
        carry, output = body(index, state[0])
        leaves = zip(state[1], tf.nest.flatten(output), strict=True)
        return carry, [tape.write(index, leaf) for tape, leaf in leaves]

    carry, tapes = repeat(length, step, (carry, tapes))
    stacked = [
        tf.ensure_shape(tape.stack(), [length, *leaf.shape])
        for tape, leaf in zip(tapes, tf.nest.flatten(like), strict=True)
    ]
    return carry, tf.nest.pack_sequence_as(like, stacked)


def all_finite(tree: Any) -> tf.Tensor:
    leaves = [leaf for leaf in tf.nest.flatten(tree) if leaf.dtype.is_floating]
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(leaf)) for leaf in leaves])


def root_seed(seed: int, purpose: int) -> tf.Tensor:
    """A stateless seed. Equal seeds for different purposes draw different numbers."""
    return tf.constant([seed, purpose], tf.int32)


def fold(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """The index-th child of a seed.

    Philox needs its seeds to differ, not to be random, so a polynomial hash serves.
    tf.random.fold_in runs a whole generator, and each use adds to the compile time.
    """
    return seed * tf.constant([1_664_525_467, 747_796_405]) + (index + 1)


def split(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    return [fold(seed, index) for index in range(count)]


def uniform(seed: tf.Tensor, shape: Sequence[int], low: float = 0, high: float = 1) -> tf.Tensor:
    # A flat Philox draw is several times faster under XLA than the default.
    flat = tf.random.stateless_uniform([math.prod(shape)], seed, low, high, alg="philox")
    return tf.reshape(flat, shape)


def normal(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    return tf.reshape(tf.random.stateless_normal([math.prod(shape)], seed, alg="philox"), shape)


def integers(seed: tf.Tensor, count: int, high: int | tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform([count], seed, 0, high, tf.int32, alg="philox")
