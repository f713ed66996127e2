"""Compilation, loops and random numbers. The package's only tf.function call is here."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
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


def all_finite(tree: Any) -> bool:
    """On the host, since XLA would compile a kernel for every leaf."""
    return all(np.isfinite(leaf).all() for leaf in tf.nest.flatten(tree))


def root_seed(seed: int, purpose: int) -> tf.Tensor:
    """A stateless seed. Equal seeds for different purposes draw different numbers."""
    return tf.constant([seed, purpose], tf.int32)


def fold(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """The index-th child of a seed.

    `bits` needs its seeds to differ, not to be random, so a polynomial hash serves.
    tf.random.fold_in runs a whole generator, and each use adds to the compile time.
    """
    return seed * tf.constant([1_664_525_467, 747_796_405]) + (index + 1)


def split(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    return [fold(seed, index) for index in range(count)]


def scrambled(x: tf.Tensor) -> tf.Tensor:
    """Wellons's lowbias32: a bijection in which each bit of input flips half of the output's."""
    for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B):
        x = (x ^ tf.bitwise.right_shift(x, shift)) * factor
    return x ^ tf.bitwise.right_shift(x, 16)


def bits(seed: tf.Tensor, count: int) -> tf.Tensor:
    """A keyed hash of 0, 1, 2 and so on. XLA fuses it into its reader, as it cannot Philox."""
    keys = scrambled(tf.bitcast(seed, tf.uint32))
    return scrambled(scrambled(tf.cast(tf.range(count), tf.uint32) + keys[0]) ^ keys[1])


def uniform(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Strictly between 0 and 1."""
    steps = tf.cast(tf.bitwise.right_shift(bits(seed, math.prod(shape)), 9), tf.int32)
    return tf.reshape((tf.cast(steps, tf.float32) + 0.5) / 2**23, shape)


def normal(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    return math.sqrt(2) * tf.math.erfinv(2 * uniform(seed, shape) - 1)


def integers(seed: tf.Tensor, count: int, high: int | tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.bitwise.right_shift(bits(seed, count), 1), tf.int32) % high
