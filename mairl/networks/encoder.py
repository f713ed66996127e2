"""What a network must define: an encoder of one agent's observation. This one is the MLP's.

Every network is an encoder, and then dense layers. Those read the encoding beside whatever else
an actor, a critic or a discriminator is given, such as actions.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mairl.environments.spaces import Entities, Observation
from mairl.utils import tf

Shape = tuple[int, int]
Scaling = tuple[np.ndarray, np.ndarray]  # each feature's mean and standard deviation

MOST_INPUTS = 4096  # of a dense layer: K-FAC decomposes a square matrix of this size
NEAR = 0.1  # keeps the logarithm of a distance finite
ROUNDING, TINY = 1e-6, 1e-12  # a smaller deviation, relative or not, is no more than rounding
FAR = 100  # deviations from 0
SCALING_NUMBERS = 2**22  # of the observations from which an encoder's scaling is estimated


class Trace(NamedTuple):
    """What K-FAC needs of a dense layer. Each row is one use of its weights."""

    input: tf.Tensor
    preactivation: tf.Tensor


class Layers:
    """Hands out a network's weights in order, each [..., agents, rows, columns]."""

    def __init__(
        self, weights: Sequence[tf.Tensor], activation: Callable[[tf.Tensor], tf.Tensor]
    ) -> None:
        self.weights, self.activation = iter(weights), activation
        self.traces: list[Trace] = []

    def dense(self, x: tf.Tensor) -> tf.Tensor:
        """Return `x` through the next layer, whose last row is the bias."""
        layer = next(self.weights)
        self.traces.append(Trace(x, x @ layer[..., :-1, :] + layer[..., -1:, :]))
        return self.traces[-1].preactivation

    def hidden(self, x: tf.Tensor) -> tf.Tensor:
        return self.activation(self.dense(x))


@dataclass(frozen=True)
class Encoder:
    """Passes the observation on as it is. A subclass's fields are stored in checkpoints as JSON."""

    name: ClassVar[str] = "mlp"
    needs: ClassVar[str] = ""  # why an env does not fit, if `of` is None for all its agents
    is_dense: ClassVar[bool] = True  # if so K-FAC trains its weights, and otherwise Adam

    size: int  # of an observation

    @classmethod
    def of(cls, space: Observation, entities: Sequence[Entities], distances: bool) -> Self | None:
        """Return the encoder for an agent, or None if it observes nothing of this kind."""
        return cls(space.size)

    @property
    def inputs(self) -> int:
        """Return the width of `features`."""
        return self.size

    @property
    def outputs(self) -> int:
        return self.size

    @property
    def shapes(self) -> list[Shape]:
        """Return the shapes of an agent's weights, in order: (inputs + 1, outputs) if dense."""
        return []

    def init(self, rng: np.random.Generator, count: int) -> list[np.ndarray]:
        """Return `count` sets of first weights."""
        return [orthogonal(rng, count, shape) for shape in self.shapes]

    def features(self, obs: tf.Tensor) -> tf.Tensor:
        """Return what is computed from observations with no weights, before standardising."""
        return obs

    def scaling(self, obs: np.ndarray) -> Scaling:
        """Return the mean and deviation of the `features` of observations [rows, size]."""
        return scaling_of(obs)

    def apply(self, layers: Layers, x: tf.Tensor) -> tf.Tensor:
        """Return the encoding [..., agents, batch, outputs] of [..., agents, batch, inputs]."""
        return x

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name} | asdict(self)


def orthogonal(
    rng: np.random.Generator, count: int, shape: Shape, gain: float = np.sqrt(2)
) -> np.ndarray:
    """Return dense layers with orthogonal weights and zero biases."""
    draws = rng.normal(size=(count, shape[0] - 1, shape[1]))
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    return np.pad(gain * left @ right, [(0, 0), (0, 1), (0, 0)])


def is_rounded_zero(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return which features are 0 but for rounding, like a cosine of 1e-8 beside a 1."""
    return np.hypot(mean, std) < np.finfo(np.float32).eps * np.minimum(std.max(initial=0), 1)


def scaling_of(obs: np.ndarray) -> Scaling:
    """Return each feature's mean and deviation. A constant one gets a deviation of 1."""
    axes = tuple(range(obs.ndim - 1))
    mean, std = obs.mean(axes, np.float64), obs.std(axes, np.float64)
    varies = (std > np.maximum(ROUNDING * np.abs(mean), TINY)) & ~is_rounded_zero(mean, std)
    return mean.astype(np.float32), np.where(varies, std, 1.0).astype(np.float32)


def origin_of(obs: np.ndarray) -> np.ndarray:
    """Return what to subtract from [rows, size] so that float32 holds their differences."""
    if obs.dtype == np.uint8:
        return np.zeros(obs.shape[-1], np.float32)
    seen = obs[obs.any(axis=1)] if obs.any() else obs  # those of absent agents are zeros
    mean, std = seen.mean(0, np.float64), seen.std(0, np.float64)
    return np.where((std > 0) & (np.abs(mean) > FAR * std), mean, 0).astype(np.float32)


def subsample(obs: np.ndarray, numbers_per_row: int) -> np.ndarray:
    rows = np.random.RandomState(0).permutation(len(obs))
    return obs[rows[: max(SCALING_NUMBERS // numbers_per_row, 1)]].astype(np.float32)
