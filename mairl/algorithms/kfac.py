"""K-FAC (Martens and Grosse, 2015): natural gradients from Kronecker factors, in a trust region.

A dense layer's Fisher block is taken as A (x) S, where A is the second moment of its inputs (with
a 1 appended) and S that of the sampled gradients at its pre-activation. Every tensor has a leading
axis of agents.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from mairl.policies import networks
from mairl.utils.groups import average_shared

MOMENTUM = 0.9
FACTOR_DECAY = 0.99
SMALLEST_EIGENVALUE = 1e-6


class Factor(NamedTuple):
    moment: tf.Tensor
    # The eigendecomposition of `moment` at the last refresh.
    values: tf.Tensor
    vectors: tf.Tensor


class Kfac(NamedTuple):
    """The optimizer of one stack of networks, with one entry per layer."""

    inputs: tuple[Factor, ...]
    outputs: tuple[Factor, ...]
    velocity: networks.Mlp
    batches: tf.Tensor


def init_kfac(mlp: networks.Mlp) -> Kfac:
    """Curvature starts as the identity: until the first refresh, steps are clipped momentum SGD."""

    def identity(layer: tf.Tensor, axis: int) -> Factor:
        eye = tf.eye(layer.shape[axis], batch_shape=layer.shape[:1])
        return Factor(eye, tf.ones(eye.shape[:2]), eye)

    return Kfac(
        inputs=tuple(identity(layer, 1) for layer in mlp),
        outputs=tuple(identity(layer, 2) for layer in mlp),
        velocity=tuple(tf.zeros_like(layer) for layer in mlp),
        batches=tf.constant(0.0),
    )


def observe(
    kfac: Kfac, mlp: networks.Mlp, traced: networks.Trace, sampled: tf.Tensor, owners: Sequence[int]
) -> Kfac:
    """Average in a batch. `sampled` is the gradient of a sample's log-likelihood at the output."""
    weight = tf.maximum(1 / (kfac.batches + 1), 1 - FACTOR_DECAY)

    def average(factor: Factor, rows: tf.Tensor) -> Factor:
        moment = average_shared(tf.matmul(rows, rows, transpose_a=True) / rows.shape[1], owners)
        return factor._replace(moment=factor.moment + weight * (moment - factor.moment))

    inputs = [tf.pad(x, [(0, 0), (0, 0), (0, 1)], constant_values=1.0) for x in traced.inputs]
    return kfac._replace(
        inputs=tuple(map(average, kfac.inputs, inputs)),
        outputs=tuple(map(average, kfac.outputs, networks.backward(mlp, traced, sampled))),
        batches=kfac.batches + 1,
    )


def refresh(kfac: Kfac) -> Kfac:
    """Decompose the factors anew. Call it outside XLA, whose eigensolver is far slower."""

    def decompose(factor: Factor) -> Factor:
        # Agents that share weights are neighbours with equal moments, so one solves for all.
        moment = factor.moment
        differs = tf.reduce_any(moment[1:] != moment[:-1], [1, 2])
        distinct = tf.boolean_mask(moment, tf.concat([[True], differs], 0))
        owners = tf.cumsum(tf.concat([[0], tf.cast(differs, tf.int32)], 0))
        # Dead units leave denormal rows, on which the float32 solver fails to converge.
        values, vectors = tf.linalg.eigh(tf.cast(distinct, tf.float64))
        values = tf.where(values < SMALLEST_EIGENVALUE, tf.zeros_like(values), values)
        found = (tf.gather(tf.cast(each, tf.float32), owners) for each in (values, vectors))
        return Factor(moment, *found)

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


def precondition(kfac: Kfac, gradients: networks.Mlp, damping: float) -> networks.Mlp:
    """Solve (A (x) S + damping I) v = g for each layer."""

    def solve(a: Factor, s: Factor, gradient: tf.Tensor) -> tf.Tensor:
        rotated = tf.matmul(a.vectors, gradient, transpose_a=True) @ s.vectors
        scaled = rotated / (a.values[:, :, None] * s.values[:, None, :] + damping)
        return tf.matmul(a.vectors @ scaled, s.vectors, transpose_b=True)

    return tuple(map(solve, kfac.inputs, kfac.outputs, gradients))


class KfacNetwork(NamedTuple):
    """A stack of networks with its optimizer."""

    mlp: networks.Mlp
    kfac: Kfac


def descend(
    optimized: Sequence[KfacNetwork],
    gradients: Sequence[networks.Mlp],
    owners: Sequence[int],
    rate: tf.Tensor,
    kl_clip: float | tf.Tensor,
    damping: float,
) -> list[KfacNetwork]:
    """One step of networks that share each agent's trust region.

    c = min(1, sqrt(kl_clip / (rate^2 v.g)));  m <- 0.9 m + c v;  w <- w - 0.1 rate m.
    Agents that share weights take their mean gradient, at the rate divided by their number.
    """
    gradients = [tuple(average_shared(layer, owners) for layer in each) for each in gradients]
    directions = [
        precondition(network.kfac, gradient, damping)
        for network, gradient in zip(optimized, gradients, strict=True)
    ]
    pairs = zip(tf.nest.flatten(directions), tf.nest.flatten(gradients), strict=True)
    squared_norm = sum(tf.reduce_sum(v * g, [1, 2], keepdims=True) for v, g in pairs)
    rate = rate / tf.constant([[[float(owners.count(owner))]] for owner in owners])
    shrink = tf.sqrt(kl_clip / tf.maximum(rate**2 * squared_norm, kl_clip))

    stepped = []
    for (mlp, kfac), direction in zip(optimized, directions, strict=True):
        velocity = tuple(
            MOMENTUM * m + shrink * v for m, v in zip(kfac.velocity, direction, strict=True)
        )
        mlp = tuple(w - rate * (1 - MOMENTUM) * m for w, m in zip(mlp, velocity, strict=True))
        stepped.append(KfacNetwork(mlp, kfac._replace(velocity=velocity)))
    return stepped
