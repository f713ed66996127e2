"""K-FAC (Martens and Grosse, 2015): natural gradients from Kronecker factors, in a trust region.

A dense layer's Fisher block is taken as A (x) S, where A is the second moment of its inputs (with
a 1 appended) and S that of the sampled gradients at its pre-activation. Every tensor has a leading
axis of agents. A layer that serves many pixels or entities has the mean of A and the sum of S over
them (Grosse and Martens, 2016). Weights of any other kind take Adam's steps, by the same calls.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from mairl.algorithms.adam import adam_step, init_adam
from mairl.networks.gru import History
from mairl.networks.network import Network
from mairl.utils.graph import in_xla
from mairl.utils.groups import average_shared

MOMENTUM = 0.9
FACTOR_DECAY = 0.99
SMALLEST_EIGENVALUE = 1e-6
ADAM_RATE = 3e-3  # for a K-FAC rate of 1

Layers = tuple[tf.Tensor, ...]


class Factor(NamedTuple):
    moment: tf.Tensor
    # The eigendecomposition of `moment` at the last refresh.
    values: tf.Tensor
    vectors: tf.Tensor


class Kfac(NamedTuple):
    """The optimizer of one stack of networks, with one entry per dense layer."""

    inputs: tuple[Factor, ...]
    outputs: tuple[Factor, ...]
    velocity: Layers
    batches: tf.Tensor
    adam: Any = ()  # of the other weights, if there are any


def init_kfac(network: Network) -> Kfac:
    """Curvature starts as the identity: until the first refresh, steps are clipped momentum SGD."""

    def identity(layer: tf.Tensor, axis: int) -> Factor:
        eye = tf.eye(layer.shape[axis], batch_shape=layer.shape[:1])
        return Factor(eye, tf.ones(eye.shape[:2]), eye)

    dense, others = network.parted()
    return Kfac(
        inputs=tuple(identity(layer, 1) for layer in dense),
        outputs=tuple(identity(layer, 2) for layer in dense),
        velocity=tuple(tf.zeros_like(layer) for layer in dense),
        batches=tf.constant(0.0),
        adam=others and init_adam(others),
    )


class KfacNetwork(NamedTuple):
    """A stack of networks with its optimizer. Checkpoints store them under these names."""

    mlp: Network
    kfac: Kfac


def observe(
    optimized: KfacNetwork,
    x: tf.Tensor,
    score: Callable[[tf.Tensor], tf.Tensor],
    owners: Sequence[int],
    history: History | None = None,
) -> KfacNetwork:
    """Average in a batch. score(output) is the gradient there of a sample's log-likelihood."""
    network, kfac = optimized
    weight = tf.maximum(1 / (kfac.batches + 1), 1 - FACTOR_DECAY)
    with tf.GradientTape() as tape:
        tape.watch(network)
        output, traces, *_ = network.forward(x, history)
    gradients = tape.gradient(output, [each.preactivation for each in traces], score(output))

    def average(factor: Factor, rows: tf.Tensor, count: int) -> Factor:
        moment = average_shared(tf.matmul(rows, rows, transpose_a=True) / count, owners)
        return factor._replace(moment=factor.moment + weight * (moment - factor.moment))

    inputs = [tf.pad(each.input, [(0, 0), (0, 0), (0, 1)], constant_values=1.0) for each in traces]
    kfac = kfac._replace(
        inputs=tuple(average(f, a, a.shape[1]) for f, a in zip(kfac.inputs, inputs, strict=True)),
        outputs=tuple(
            average(f, s, x.shape[1]) for f, s in zip(kfac.outputs, gradients, strict=True)
        ),
        batches=kfac.batches + 1,
    )
    return KfacNetwork(network, kfac)


def host_eigh(moment: tf.Tensor) -> list[tf.Tensor]:
    """With TensorFlow's solver, which on a CPU is far faster than XLA's."""
    # Agents that share weights are neighbours with equal moments, so one solves for all.
    differs = tf.reduce_any(moment[1:] != moment[:-1], [1, 2])
    distinct = tf.boolean_mask(moment, tf.concat([[True], differs], 0))
    owners = tf.cumsum(tf.concat([[0], tf.cast(differs, tf.int32)], 0))
    # Dead units leave denormal rows, on which its float32 form fails to converge.
    found = tf.linalg.eigh(tf.cast(distinct, tf.float64))
    return [
        tf.ensure_shape(tf.gather(tf.cast(each, tf.float32), owners), moment.shape[:rank])
        for each, rank in zip(found, (2, 3), strict=True)
    ]


def refresh(kfac: Kfac) -> Kfac:
    """Decompose the factors anew."""

    def decompose(factor: Factor) -> Factor:
        values, vectors = (tf.linalg.eigh if in_xla() else host_eigh)(factor.moment)
        return Factor(factor.moment, tf.where(values < SMALLEST_EIGENVALUE, 0.0, values), vectors)

    return kfac._replace(
        inputs=tuple(map(decompose, kfac.inputs)), outputs=tuple(map(decompose, kfac.outputs))
    )


def refresh_all(tree: Any) -> Any:
    """`refresh` every optimizer among nested tuples."""
    if isinstance(tree, Kfac):
        return refresh(tree)
    if not isinstance(tree, tuple):
        return tree
    return getattr(type(tree), "_make", tuple)(map(refresh_all, tree))


def precondition(kfac: Kfac, gradients: Layers, damping: float) -> Layers:
    """Solve (A (x) S + damping I) v = g for each layer."""

    def solve(a: Factor, s: Factor, gradient: tf.Tensor) -> tf.Tensor:
        rotated = tf.matmul(a.vectors, gradient, transpose_a=True) @ s.vectors
        scaled = rotated / (a.values[:, :, None] * s.values[:, None, :] + damping)
        return tf.matmul(a.vectors @ scaled, s.vectors, transpose_b=True)

    return tuple(map(solve, kfac.inputs, kfac.outputs, gradients))


def descend(
    optimized: Sequence[KfacNetwork],
    gradients: Sequence[Network],
    owners: Sequence[int],
    rate: tf.Tensor,
    kl_clip: float | tf.Tensor,
    damping: float,
) -> list[KfacNetwork]:
    """One step of networks that share each agent's trust region.

    c = min(1, sqrt(kl_clip / (rate^2 v.g)));  m <- 0.9 m + c v;  w <- w - 0.1 rate m.
    Agents that share weights take their mean gradient, at the rate divided by their number.
    """
    shared = tf.nest.map_structure(lambda layer: average_shared(layer, owners), list(gradients))
    dense, others = zip(*(each.parted() for each in shared), strict=True)
    directions = [
        precondition(network.kfac, gradient, damping)
        for network, gradient in zip(optimized, dense, strict=True)
    ]
    pairs = zip(tf.nest.flatten(directions), tf.nest.flatten(dense), strict=True)
    squared_norm = sum(tf.reduce_sum(v * g, [1, 2], keepdims=True) for v, g in pairs)
    rates = rate / tf.constant([[[float(owners.count(owner))]] for owner in owners])
    shrink = tf.sqrt(kl_clip / tf.maximum(rates**2 * squared_norm, kl_clip))

    stepped = []
    for (network, kfac), direction, gradient in zip(optimized, directions, others, strict=True):
        velocity = tuple(
            MOMENTUM * m + shrink * v for m, v in zip(kfac.velocity, direction, strict=True)
        )
        (layers, rest), adam = network.parted(), kfac.adam
        moved = (w - rates * (1 - MOMENTUM) * m for w, m in zip(layers, velocity, strict=True))
        if rest:
            rest, adam = adam_step(adam, rest, gradient, ADAM_RATE * rate)
        kfac = kfac._replace(velocity=velocity, adam=adam)
        stepped.append(KfacNetwork(network.with_parts(moved, rest), kfac))
    return stepped
