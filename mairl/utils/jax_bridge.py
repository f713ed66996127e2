"""Importing the libraries of the extra `jax`, and running a JAX function in TensorFlow's graphs."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mairl.errors import MairlError
from mairl.utils import prng, tf
from mairl.utils.device import start_tensorflow
from mairl.utils.imports import printing_to


def import_library(name: str, user: str) -> Any:
    """Return jax, jaxmarl or gymnax. `user` is what needs it, for the error."""
    if importlib.util.find_spec(name) is None:
        raise MairlError(f'{user} needs {name}. In mairl\'s folder, run: pip install ".[jax]"')
    # JAX would take most of a GPU's memory, and TensorFlow does the work.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    start_tensorflow()  # which Flax would import, without our settings
    with Path(os.devnull).open("w") as nowhere, printing_to(nowhere):  # JaxMARL lists its modules
        return importlib.import_module(name)


def keys_from(seed: tf.Tensor, copies: int) -> tf.Tensor:
    """Return the data of a JAX key for each copy, [copies, 2]."""
    return tf.reshape(prng.bits(seed, 2 * copies), [copies, 2])


def for_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return function(key, *nests of arrays) as one of (seed, copies, *nests of tensors).

    The tensors, and those that it returns, have the copies on their first axis.
    """
    platforms = ["cpu", *["cuda"] * bool(tf.config.get_visible_devices("GPU"))]
    import jax
    from jax.experimental import jax2tf

    def with_key(data: Any, *inputs: Any) -> Any:
        return function(jax.random.wrap_key_data(data, impl="threefry2x32"), *inputs)

    batched = jax.jit(jax.vmap(with_key))  # which keeps its traces for the next graph
    converted = jax2tf.convert(
        batched, with_gradient=False, native_serialization_platforms=platforms
    )
    return lambda seed, copies, *inputs: converted(keys_from(seed, copies), *inputs)


class Leaves:
    """Converts between JAX's nests of one structure, and tuples of plain arrays."""

    def __init__(self, like: Any) -> None:
        import jax

        self.likes, self.structure = jax.tree.flatten(jax.eval_shape(lambda x: x, like))

    def flatten(self, nest: Any) -> tuple[Any, ...]:
        """Return its leaves in the first nest's types, since a step may promote a number."""
        import jax

        return tuple(
            jax.random.key_data(leaf)
            if is_key(like)
            else jax.numpy.asarray(leaf, like.dtype).reshape(like.shape)
            for leaf, like in zip(self.structure.flatten_up_to(nest), self.likes, strict=True)
        )

    def unflatten(self, leaves: Any) -> Any:
        import jax

        pairs = zip(leaves, self.likes, strict=True)
        return self.structure.unflatten(
            jax.random.wrap_key_data(leaf) if is_key(like) else jax.numpy.asarray(leaf)
            for leaf, like in pairs
        )


def is_key(array: Any) -> bool:
    import jax

    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
