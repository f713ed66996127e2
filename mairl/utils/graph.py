"""Compilation and loops."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from mairl.utils import tf
from mairl.utils.device import on_gpu, start_tensorflow

Tree = TypeVar("Tree")
Metrics = dict[str, tf.Tensor]
ARRAYS = np.ndarray, np.generic


def compiled(function: Callable[..., Any], xla: bool = True, signature: Any = None) -> Any:
    return tf.function(function, input_signature=signature, jit_compile=xla, autograph=False)


def concrete(function: Any, *fixed: Any) -> Callable[..., Any]:
    """Return a compiled function with its first arguments given, for a loop in Python to call.

    `tf.function` takes several times as long to find a trace as a small step takes to run. Here one
    is found by the arrays' shapes and types and by Python's values alone. So the arguments must
    keep their structure, and tensors their shapes.
    """
    flatten, constant, tensor = tf.nest.flatten, tf.constant, start_tensorflow().Tensor
    held, traces = [x for x in flatten(fixed) if isinstance(x, tensor)], dict[Any, Any]()

    def call(*arguments: Any) -> Any:
        key, tensors = list[Any](), held.copy()
        for leaf in flatten(arguments):
            if isinstance(leaf, ARRAYS):
                key.append((leaf.shape, leaf.dtype))
                tensors.append(constant(leaf))
            elif isinstance(leaf, tensor):
                tensors.append(leaf)
            else:
                key.append((leaf,))
        if (found := traces.get(index := tuple(key))) is None:
            trace = function.get_concrete_function(*fixed, *arguments)
            found = traces[index] = trace, trace.captured_inputs, packer(trace.structured_outputs)
        trace, captured, pack = found
        return pack(iter(trace.inference_fn.call_flat(*tensors, *captured)))

    return call


def packer(like: Any) -> Callable[[Iterator[Any]], Any]:
    """Return a faster `tf.nest.pack_sequence_as`, for this one structure."""
    if isinstance(like, tuple):
        parts, make = list(map(packer, like)), getattr(type(like), "_make", tuple)
        return lambda tensors: make([part(tensors) for part in parts])
    if type(like) is dict:
        named = {name: packer(like[name]) for name in sorted(like)}
        return lambda tensors: like | {name: part(tensors) for name, part in named.items()}
    if hasattr(like, "with_layers"):  # a network
        return lambda tensors: like.with_layers(islice(tensors, len(like.layers)))
    if tf.is_tensor(like):
        return next
    return lambda tensors: tf.nest.map_structure(lambda x: x if x is None else next(tensors), like)


def in_xla() -> bool:
    """Return whether the caller is being traced for XLA."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def unfused(x: tf.Tensor) -> tf.Tensor:
    """Return `x`, which XLA must compute whole before anything reads it.

    On a CPU, a loop fused with a concatenation, a gather or a short sum is not vectorised.
    """
    if not in_xla() or on_gpu():
        return x
    from tensorflow.compiler.tf2xla.python.xla import optimization_barrier

    @tf.custom_gradient
    def barrier(x: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return tf.ensure_shape(optimization_barrier(x)[0], x.shape), lambda gradient: gradient

    return barrier(x)


def repeat(count: int | tf.Tensor, body: Callable[[tf.Tensor, Tree], Tree], carry: Tree) -> Tree:
    """Return the carry after carry = body(i, carry) for i in range(count). It is traced once."""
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
    """Return the carry as `repeat` does, and each step's second result, shaped `like`, stacked."""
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


def many_steps(step: Callable[[Any, Any], tuple[Any, Metrics]], most: int, xla: bool) -> Any:
    """Return one computation for `count` steps: (state, data, count) -> (state, metrics).

    Each metric has `most` rows, of which the steps fill the first `count`.
    """
    traced_step = compiled(step, xla=False)  # traced once, for its shapes and for the loop

    def advance(state: Any, data: Any, count: tf.Tensor) -> tuple[Any, Metrics]:
        def body(index: tf.Tensor, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
            state, metrics = traced_step(carry[0], data)
            return state, {
                name: tf.tensor_scatter_nd_update(rows, [[index]], metrics[name][None])
                for name, rows in carry[1].items()
            }

        shapes = traced_step.get_concrete_function(state, data).structured_outputs[1]
        zeros = {name: tf.zeros([most, *like.shape], like.dtype) for name, like in shapes.items()}
        return repeat(count, body, (state, zeros))

    return compiled(advance, xla)


def restore(like: Any, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Any:
    """Return the nest of `archives.to_arrays`, in the shapes of `like`. An empty axis may grow."""
    if hasattr(like, "layers"):  # a network
        return like.with_layers(restore(like.layers, arrays, prefix))
    if isinstance(like, dict):
        return {name: restore(each, arrays, f"{prefix}{name}/") for name, each in like.items()}
    if isinstance(like, tuple | list):
        names = getattr(like, "_fields", range(len(like)))
        parts = [restore(p, arrays, f"{prefix}{n}/") for n, p in zip(names, like, strict=True)]
        return type(like)(*parts) if hasattr(like, "_fields") else type(like)(parts)
    if (name := prefix.rstrip("/")) not in arrays and 0 in like.shape:
        return like
    sizes = zip((array := arrays[name]).shape, like.shape, strict=False)
    if array.ndim != len(like.shape) or any(wanted not in (0, size) for size, wanted in sizes):
        raise ValueError(f"{name!r} has shape {list(array.shape)}, not {list(like.shape)}")
    return tf.constant(array.astype(like.dtype.as_numpy_dtype))


def all_finite(tree: Any) -> tf.Tensor:
    """Return whether all floats are finite. It takes one pass: XLA compiles a kernel for each."""
    leaves = (leaf for leaf in tf.nest.flatten(tree) if leaf.dtype.is_floating)
    numbers = tf.concat([tf.reshape(tf.cast(leaf, tf.float32), [-1]) for leaf in leaves], 0)
    return tf.reduce_all(tf.math.is_finite(numbers))
