"""A stack of networks, one for each agent of a group: its architecture and its weights."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from mairl.environments.spaces import Action
from mairl.networks import gru
from mairl.networks.encoder import Encoder, Layers, Shape, Trace, orthogonal
from mairl.networks.gru import History
from mairl.networks.table import MLP, stored_encoder
from mairl.utils import tf

ACTIVATIONS = "relu", "tanh"
# The names of the distributions that an actor's output may stand for: see `policies/heads.py`.
CATEGORICAL, GREEDY, NORMAL, DETERMINISTIC = "categorical", "greedy", "normal", "deterministic"
UNIFORM, MIXTURE = "uniform", "mixture"

Block = tuple[Encoder, int]  # so many observations side by side, which share the encoder


def head_for(action: Action, deterministic: bool = False) -> str:
    if action.choices:
        return GREEDY if deterministic else CATEGORICAL
    return DETERMINISTIC if deterministic or not action.is_noisy else NORMAL


@dataclass(frozen=True)
class Architecture:
    """Encoders of the observations that lead the input, and then dense layers on all of it."""

    inputs: int
    hidden: tuple[int, ...]
    outputs: int
    blocks: tuple[Block, ...] = ()
    recurrent: bool = False  # whether the first hidden layer is a GRU
    activation: str = "relu"
    head: str = ""  # of an actor

    def __post_init__(self) -> None:
        blocks = [each for each in self.blocks if each[1]]
        while blocks and blocks[-1][0].name == MLP:  # the rest of the input passes anyway
            blocks.pop()
        object.__setattr__(self, "blocks", tuple(blocks))

    @property
    def encoder(self) -> Encoder:
        """Return the encoder of the agent's own observation."""
        return self.blocks[0][0] if self.blocks else Encoder(self.inputs)

    @property
    def encoded(self) -> int:
        """Return the width of what the first hidden layer reads."""
        return self.inputs + sum(count * (e.outputs - e.inputs) for e, count in self.blocks)

    @property
    def encoder_shapes(self) -> list[Shape]:
        return [shape for encoder, _ in self.blocks for shape in encoder.shapes]

    @property
    def dense_shapes(self) -> list[Shape]:
        """Return the shapes of the layers after the encoders and any GRU."""
        sizes = (self.encoded, *self.hidden, self.outputs)[self.recurrent :]
        return [(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]

    @property
    def shapes(self) -> list[Shape]:
        gates = gru.shapes(self.encoded, self.hidden[0]) if self.recurrent else []
        return [*self.encoder_shapes, *gates, *self.dense_shapes]

    @property
    def is_dense(self) -> list[bool]:
        """Return whether each of the weights is a dense layer."""
        flags = [encoder.is_dense for encoder, _ in self.blocks for _ in encoder.shapes]
        return flags + [True] * (len(self.shapes) - len(flags))

    def init(
        self, rng: np.random.Generator, owners: Sequence[int], output_gain: float = 1.0
    ) -> "Network":
        """Return an untrained network, in which agents with the same owner start equal."""
        count, (*hidden, last) = max(owners) + 1, self.dense_shapes
        sets = [layer for encoder, _ in self.blocks for layer in encoder.init(rng, count)]
        sets += gru.init(rng, count, self.encoded, self.hidden[0]) if self.recurrent else []
        sets += [orthogonal(rng, count, shape) for shape in hidden]
        sets.append(orthogonal(rng, count, last, output_gain))
        return Network(self, tuple(tf.constant(each[list(owners)], tf.float32) for each in sets))

    def zeros(self, agents: int) -> "Network":
        return Network(self, tuple(np.zeros([agents, *each], np.float32) for each in self.shapes))

    def to_json(self) -> str:
        blocks = [(encoder.to_json(), count) for encoder, count in self.blocks]
        return json.dumps({"name": self.encoder.name} | vars(self) | {"blocks": blocks})


def stored_architecture(text: str) -> Architecture:
    """Return the architecture that `Architecture.to_json` has written."""
    stored = json.loads(text)
    if stored["activation"] not in ACTIVATIONS:
        raise ValueError(f"it has an unknown activation, {stored['activation']!r}")
    return Architecture(
        int(stored["inputs"]),
        tuple(map(int, stored["hidden"])),
        int(stored["outputs"]),
        tuple((stored_encoder(encoder), int(count)) for encoder, count in stored["blocks"]),
        bool(stored["recurrent"]),
        stored["activation"],
        str(stored["head"]),
    )


class Pass(NamedTuple):
    output: tf.Tensor
    traces: list[Trace]  # one for each dense layer
    memory: tf.Tensor = ()  # a GRU's, before each row
    next_memory: tf.Tensor = ()


@dataclass(frozen=True, eq=False)
class Network:
    """An architecture and its weights. `tf.nest`, loops and gradients see only its layers."""

    architecture: Architecture
    layers: tuple[tf.Tensor, ...]  # each [agents, rows, columns], after any axis of a population

    def __tf_flatten__(self) -> tuple[tuple[Architecture], tuple[tf.Tensor, ...]]:
        return (self.architecture,), self.layers

    @classmethod
    def __tf_unflatten__(cls, static: tuple[Architecture], layers: Iterable[tf.Tensor]) -> Self:
        return cls(static[0], tuple(layers))

    def __call__(self, x: tf.Tensor, history: History | None = None) -> tf.Tensor:
        """Return the output [..., agents, batch, outputs] for [..., agents, batch, inputs]."""
        return self.forward(x, history).output

    def forward(
        self,
        x: tf.Tensor,
        history: History | None = None,
        activation: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> Pass:
        architecture, memory = self.architecture, tuple[Any, ...]()
        layers = Layers(self.layers, activation or getattr(tf.nn, architecture.activation))
        if architecture.blocks:
            *leading, batch, _ = x.shape
            widths = [encoder.inputs * count for encoder, count in architecture.blocks]
            *parts, rest = tf.split(x, [*widths, architecture.inputs - sum(widths)], axis=-1)
            encoded = [
                encoder.apply(layers, tf.reshape(part, [*leading, batch * count, -1]))
                for part, (encoder, count) in zip(parts, architecture.blocks, strict=True)
            ]
            x = tf.concat([*(tf.reshape(y, [*leading, batch, -1]) for y in encoded), rest], -1)
        if architecture.recurrent:
            assert history is not None
            _, x = memory = gru.apply(layers, x, history)
        for _ in architecture.dense_shapes[:-1]:
            x = layers.hidden(x)
        return Pass(layers.dense(x), layers.traces, *memory)

    def with_layers(self, layers: Iterable[tf.Tensor]) -> "Network":
        return Network(self.architecture, tuple(layers))

    def share_weights(self, owners: Sequence[int]) -> "Network":
        """Return the network in which each agent has the weights of the first with its owner."""
        firsts = [owners.index(owner) for owner in owners]
        return self.with_layers(tf.gather(layer, firsts) for layer in self.layers)

    def split_dense(self) -> tuple[tuple[tf.Tensor, ...], tuple[tf.Tensor, ...]]:
        """Return the dense layers, and the other weights."""
        flags = self.architecture.is_dense
        others = compress(self.layers, [not each for each in flags])
        return tuple(compress(self.layers, flags)), tuple(others)

    def with_parts(self, dense: Iterable[tf.Tensor], others: Iterable[tf.Tensor]) -> "Network":
        parts = {True: iter(dense), False: iter(others)}
        return self.with_layers(next(parts[flag]) for flag in self.architecture.is_dense)

    def widen(self, count: int) -> "Network":
        """Return it with more inputs at the end, whose weights are 0."""
        layers, first = list(self.layers), len(self.architecture.encoder_shapes)
        weights = tf.pad(layers[first][:, :-1], [(0, 0), (0, count), (0, 0)])
        layers[first] = tf.concat([weights, layers[first][:, -1:]], axis=1)
        inputs = self.architecture.inputs + count
        return Network(replace(self.architecture, inputs=inputs), tuple(layers))

    def fix_inputs(self, values: np.ndarray) -> "Network":
        """Return it without its last inputs, whose values are now part of the bias."""
        layers, first, count = list(self.layers), len(self.architecture.encoder_shapes), len(values)
        kept, fixed, bias = np.split(np.asarray(layers[first]), [-count - 1, -1], axis=1)
        layers[first] = np.concatenate([kept, bias + values[None] @ fixed], 1, dtype=np.float32)
        inputs = self.architecture.inputs - count
        return Network(replace(self.architecture, inputs=inputs), tuple(layers))


def mlp_of(layers: Sequence[tf.Tensor], head: str = "") -> Network:
    """Return the ReLU network that these dense layers make."""
    *hidden, outputs = (layer.shape[-1] for layer in layers)
    inputs = layers[0].shape[-2] - 1
    return Network(Architecture(inputs, tuple(hidden), outputs, head=head), tuple(layers))
