"""The user's own network: a Keras layer or model, as the encoder of an observation.

A checkpoint has its weights and its name, and loading one imports nothing. It is matched against
the networks that the user has named in this process, by its shapes and by a few of its outputs.
"""

import math
import random
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mairl.environments.spaces import Observation, Part
from mairl.errors import MairlError, reported_as
from mairl.networks.convolutional import scaling_by_channel
from mairl.networks.encoder import MOST_INPUTS, Encoder, Layers, Scaling, Shape
from mairl.utils import tf
from mairl.utils.device import start_tensorflow
from mairl.utils.graph import compiled
from mairl.utils.imports import import_object, importing_from, name_of

NAMED: list[Any] = []  # factories and layers
FINGERPRINT_SCALES = 1, 1, 5, 25  # of its inputs: some layers differ only on large ones


@dataclass(frozen=True)
class KerasLayer(Encoder):
    name: ClassVar[str] = "keras"
    is_dense: ClassVar[bool] = False

    factory: str
    shape: tuple[int, ...]  # of its input
    weight_shapes: tuple[tuple[int, ...], ...]
    width: int
    fingerprint: tuple[float, ...]  # its outputs for fixed weights and inputs

    @property
    def outputs(self) -> int:
        return self.width

    @property
    def shapes(self) -> list[Shape]:
        return [(math.prod(each[:-1]), math.prod(each[-1:])) for each in self.weight_shapes]

    def init(self, rng: np.random.Generator, count: int) -> list[np.ndarray]:
        """Return weights from the layer's own initialisers."""
        seeds = rng.integers(2**31, size=count).tolist()
        layers = [build_layer(match(self)[0], self.shape, seed) for seed in seeds]
        by_weight = zip(*(layer.trainable_weights for layer in layers), strict=True)
        return [
            np.reshape([each.numpy() for each in sets], [count, *shape])
            for sets, shape in zip(by_weight, self.shapes, strict=True)
        ]

    def scaling(self, obs: np.ndarray) -> Scaling:
        shape = Part((), self.shape, "", 0).image_shape
        return scaling_by_channel(obs, [(0, shape)] if shape else [])

    def apply(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        layer = match(self)[1]

        def of_team(inputs: tuple[list[tf.Tensor], tf.Tensor]) -> tf.Tensor:
            weights, x = inputs
            found = []
            for agent, rows in enumerate(tf.unstack(x)):
                pairs = zip(weights, self.weight_shapes, strict=True)
                own = [tf.reshape(each[agent % each.shape[0]], shape) for each, shape in pairs]
                found.append(call_layer(layer, own, tf.reshape(rows, [-1, *self.shape])))
            return tf.stack(found)

        inputs = [next(layers.weights) for _ in self.weight_shapes], x
        return of_team(inputs) if x.shape.rank == 3 else tf.vectorized_map(of_team, inputs)


def call_layer(layer: Any, weights: Iterable[tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    fixed = [each.value for each in layer.non_trainable_variables]  # dropout's unused seeds
    y, _ = layer.stateless_call(list(weights), fixed, x, training=False)
    return tf.reshape(tf.cast(y, tf.float32), [x.shape[0], -1])


def is_layer(value: object) -> bool:
    return hasattr(value, "stateless_call") and not isinstance(value, type)


def build_layer(network: Any, shape: tuple[int, ...], seed: int) -> Any:
    # Keras takes its initialisers' seeds from Python's generator.
    state = random.getstate()
    random.seed(seed)
    try:
        with tf.init_scope(), importing_from(Path.cwd()):
            if not is_layer(layer := network if is_layer(network) else network()):
                raise MairlError(f"it built a {type(layer).__name__}, and not a Keras 3 layer.")
            layer(tf.zeros([1, *shape]))
    finally:
        random.setstate(state)
    if layer.non_trainable_weights:
        raise MairlError(
            f"its weight {layer.non_trainable_weights[0].name!r} is not trainable. Frozen layers "
            "and batch normalisation are not supported: use LayerNormalization."
        )
    return layer


def describe_layer(network: Any, shape: tuple[int, ...]) -> tuple[KerasLayer, Any]:
    with reported_as(f"it failed on an input of the shape {[None, *shape]}", MairlError):
        layer, rng = build_layer(network, shape, 0), np.random.RandomState(0)
        shapes = tuple(tuple(each.shape) for each in layer.trainable_weights)
        weights = [rng.normal(size=s) / math.sqrt(math.prod(s[:-1])) for s in shapes]
        inputs = np.array([x * rng.normal(size=shape) for x in FINGERPRINT_SCALES], np.float32)
        with tf.init_scope():
            y = call_layer(
                layer, [tf.constant(w, tf.float32) for w in weights], tf.constant(inputs)
            )
    if not 0 < (width := y.shape[1]) <= MOST_INPUTS:
        raise MairlError(f"it gives {width:,} features, and 1 to {MOST_INPUTS:,} are supported.")
    fingerprint = tuple((y.numpy() @ rng.normal(size=width)).round(5).tolist())
    size = math.prod(shape)
    return KerasLayer(size, name_of(network), shape, shapes, width, fingerprint), layer


def name(network: Any) -> Any:
    """Import a module:factory that the user has named, and let stored networks use it."""
    start_tensorflow()  # before the module does, or our settings would come too late
    found = import_object(network) if isinstance(network, str) and ":" in network else network
    if not callable(found):
        raise MairlError(
            f"--network {network!r:.60} is not a Keras layer, nor a module:factory that builds one."
        )
    NAMED[:] = [*(each for each in NAMED if each is not found), found]
    return found


def check_compiles(layer: Any, shape: tuple[int, ...]) -> None:
    """Refuse NumPy, an `if` on a tensor and ops that XLA lacks, which would fail in training."""

    def gradients(weights: list[tf.Tensor], x: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch([weights, x])
            y = call_layer(layer, weights, x)
        return y, tape.gradient(y, [weights, x])

    with reported_as("XLA cannot compile it", MairlError):
        weights = [tf.zeros(each.shape) for each in layer.trainable_weights]
        compiled(gradients)(weights, tf.zeros([1, *shape]))


def encoder_of(network: Any, space: Observation) -> KerasLayer:
    """Return the encoder. An observation that is one array keeps its shape; any other is flat."""
    shape = space.shape if space.shape and math.prod(space.shape) == space.size else (space.size,)
    encoder, layer = describe_layer(name(network), shape)
    check_compiles(layer, shape)
    return replace(encoder, factory=network) if isinstance(network, str) else encoder


@cache
def match(stored: KerasLayer) -> tuple[Any, Any]:
    """Return the named network that computes what the stored one did, and a layer built by it."""
    for network in sorted(NAMED, key=lambda each: name_of(each) != stored.factory):
        with suppress(MairlError):
            found, layer = describe_layer(network, stored.shape)
            is_close = np.allclose(found.fingerprint, stored.fingerprint, rtol=1e-2, atol=1e-2)
            if is_close and (found.shapes, found.width) == (stored.shapes, stored.width):
                return network, layer
    if stored.factory.startswith("keras.") or "<" in stored.factory:
        raise MairlError(
            f"this needs a network that was given in Python, as a {stored.factory}. Add --network "
            "with a module:factory that builds the same."
        )
    if any(name_of(each) == stored.factory for each in NAMED):
        raise MairlError(
            f"{stored.factory} does not build the network that was trained. Put it back as it was."
        )
    raise MairlError(
        f"this needs the network {stored.factory}, and mairl imports only code that you name. "
        f"If you trust it, add --network {stored.factory}."
    )
