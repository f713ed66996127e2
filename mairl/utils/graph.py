"""Compilation and loops. The package's only tf.function call is here."""

from collections.abc import Callable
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
