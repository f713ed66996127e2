"""A small convolutional encoder of each image in an observation.

A convolution is a dense layer on patches, which lets K-FAC train it (Grosse and Martens, 2016).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mairl.environments.spaces import Entities, Image, Observation
from mairl.errors import MairlError
from mairl.networks.encoder import (
    MOST_INPUTS,
    Encoder,
    Layers,
    Scaling,
    Shape,
    scaling_of,
    subsample,
)
from mairl.utils import tf

SMALL, LARGE, LAST = 16, 32, 4  # sides of feature maps


class Convolution(NamedTuple):
    kernel: int
    stride: int
    inputs: int  # channels
    height: int  # of its result
    width: int


def stack_frames(shape: Sequence[int]) -> tuple[int, int, int]:
    """Return an image's height, width and channels, with those of all its frames side by side."""
    *frames, height, width, channels = shape
    return height, width, math.prod(frames) * channels


@dataclass(frozen=True)
class Convolutional(Encoder):
    name: ClassVar[str] = "cnn"
    needs: ClassVar[str] = (
        "it observes no image. That needs an --env with a Box [height, width, channels]."
    )

    images: tuple[Image, ...]
    channels: int = 16

    @classmethod
    def of(cls, space: Observation, entities: Sequence[Entities], distances: bool) -> Self | None:
        for _, shape in space.images:
            height, width, channels = stack_frames(shape)
            if 16 * channels > MOST_INPUTS:
                raise MairlError(
                    f"its image is read as {height} x {width} pixels with {channels} channels. "
                    "Give it fewer in a wrapper, or pass --network mlp."
                )
        return cls(space.size, space.images) if space.images else None

    def convolutions(self, shape: Sequence[int]) -> Iterator[Convolution]:
        """Yield the layers. Each shrinks the image, but for the first on a small one."""
        height, width, channels = stack_frames(shape)
        if max(height, width) <= SMALL:
            yield Convolution(3, 1, channels, height, width)
            channels = self.channels
        while max(height, width) > LAST:
            kernel, stride = (4, 4) if max(height, width) > LARGE else (3, 2)
            height, width = math.ceil(height / stride), math.ceil(width / stride)
            yield Convolution(kernel, stride, channels, height, width)
            channels = self.channels

    @cached_property
    def other_columns(self) -> np.ndarray:
        pixels = [np.arange(math.prod(shape)) + start for start, shape in self.images]
        return np.setdiff1d(np.arange(self.size), np.concatenate(pixels))

    @property
    def outputs(self) -> int:
        last = [list(self.convolutions(shape))[-1] for _, shape in self.images]
        return len(self.other_columns) + self.channels * sum(c.height * c.width for c in last)

    @property
    def shapes(self) -> list[Shape]:
        layers = (each for _, shape in self.images for each in self.convolutions(shape))
        return [(each.kernel**2 * each.inputs + 1, self.channels) for each in layers]

    def scaling(self, obs: np.ndarray) -> Scaling:
        return scaling_by_channel(obs, self.images)

    def apply(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        *leading, batch, _ = x.shape
        found = [tf.gather(x, self.other_columns, axis=-1)] if len(self.other_columns) else []
        for start, shape in self.images:
            maps = tf.reshape(x[..., start : start + math.prod(shape)], [-1, *shape])
            if len(shape) == 4:
                maps = tf.reshape(tf.transpose(maps, [0, 2, 3, 1, 4]), [-1, *stack_frames(shape)])
            for each in self.convolutions(shape):
                rows = [*leading, batch * each.height * each.width, -1]
                maps = layers.hidden(tf.reshape(patches(maps, each), rows))
                maps = tf.reshape(maps, [-1, each.height, each.width, self.channels])
            found.append(tf.reshape(maps, [*leading, batch, -1]))
        return tf.concat(found, -1)


def patches(maps: tf.Tensor, layer: Convolution) -> tf.Tensor:
    """Return the patches, by slices: XLA cannot compile tf.image.extract_patches' gradient."""
    kernel, stride, _, *sides = layer
    spans = [stride * (side - 1) + 1 for side in sides]
    extra = [span + kernel - 1 - side for span, side in zip(spans, maps.shape[1:3], strict=True)]
    maps = tf.pad(maps, [(0, 0), *((each // 2, each - each // 2) for each in extra), (0, 0)])
    if kernel == stride:
        tiles = tf.reshape(maps, [-1, sides[0], kernel, sides[1], kernel * layer.inputs])
        return tf.transpose(tiles, [0, 1, 3, 2, 4])
    shifted = (
        maps[:, y : y + spans[0] : stride, x : x + spans[1] : stride]
        for y, x in product(range(kernel), repeat=2)
    )
    return tf.concat(list(shifted), -1)


def scaling_by_channel(obs: np.ndarray, images: Sequence[Image]) -> Scaling:
    """Return one scaling for all pixels, so that a pattern looks alike wherever it is."""
    sample = subsample(obs, obs.shape[1])
    found = np.array(scaling_of(sample))
    for start, (*frames, height, width, channels) in images:
        area = height * width
        for frame in range(math.prod(frames)):
            pixels = slice(first := start + frame * area * channels, first + area * channels)
            found[:, pixels] = np.tile(scaling_of(sample[:, pixels].reshape(-1, channels)), area)
    return found[0], found[1]
