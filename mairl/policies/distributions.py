"""The distribution over action vectors that a network's output stands for.

TensorFlow Probability has these, but takes as long to import as TensorFlow, and samples slowly.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from mairl.environments.spaces import Action
from mairl.utils import prng

FORBIDDEN_LOGIT = -1e4  # finite, so that no product with a probability of 0 is NaN
# Of a deviation, in units of half an action's range. Cloning a script would shrink it to nothing,
# and leave no exploration.
LEAST_LOG_STD, MOST_LOG_STD = -3.0, 0.5
LOG_STD_SHIFT = 1.0  # so that an output of 0 is a deviation of 0.64
AT_BOUND = 1e-6
LOG_ROOT_TAU = math.log(math.tau) / 2
FAR_TAIL = -8.0  # in deviations; erfc underflows not far beyond
TEAM_AXES = 3  # agents, rows and features. A population's members come before, and share noise


def largest(scores: tf.Tensor) -> tf.Tensor:
    """One-hot, and the first among equals. XLA's argmax is slower than these two reductions."""
    places = np.arange(scores.shape[-1], dtype=np.float32)
    below = scores < tf.reduce_max(scores, -1, keepdims=True)
    first = tf.reduce_min(tf.where(below, np.inf, places), -1, keepdims=True)
    return tf.cast(tf.equal(places, first), tf.float32)


def drawn(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    noise = prng.uniform(seed, logits.shape[-TEAM_AXES:])
    return largest(logits - tf.math.log(-tf.math.log(noise)))


def normal_log_cdf(z: tf.Tensor) -> tf.Tensor:
    """Each branch reads only values at which its gradient is finite."""
    near, far = tf.maximum(z, FAR_TAIL), tf.minimum(z, FAR_TAIL)
    series = -far * far / 2 - LOG_ROOT_TAU + tf.math.log((1 - far**-2 + 3 * far**-4) / -far)
    return tf.where(z < FAR_TAIL, series, tf.math.log(tf.math.erfc(-near / math.sqrt(2)) / 2))


class Choices:
    """Independent categorical choices, as one-hot vectors side by side."""

    def __init__(self, action: Action, logits: tf.Tensor) -> None:
        self.sizes = action.choices
        self.parts = tf.split(logits, self.sizes, axis=-1) if len(self.sizes) > 1 else [logits]

    @cached_property
    def log_probs(self) -> tf.Tensor:
        return tf.concat([tf.nn.log_softmax(part) for part in self.parts], -1)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        seeds = prng.split(seed, len(self.parts)) if len(self.parts) > 1 else [seed]
        return tf.concat([drawn(p, s) for p, s in zip(self.parts, seeds, strict=True)], -1)

    def mode(self) -> tf.Tensor:
        return tf.concat([largest(part) for part in self.parts], -1)

    def log_prob(self, vector: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(vector * self.log_probs, -1)

    def entropy(self) -> tf.Tensor:
        return -self.log_prob(tf.exp(self.log_probs))

    def kl(self, other: "Choices") -> tf.Tensor:
        return tf.reduce_sum(tf.exp(self.log_probs) * (self.log_probs - other.log_probs), -1)

    def sampled_score(self, seed: tf.Tensor) -> tf.Tensor:
        """The gradient of a sample's log-likelihood at the output, for K-FAC."""
        return self.sample(seed) - tf.exp(self.log_probs)

    def agreement(self, vector: tf.Tensor) -> tf.Tensor:
        """The share of choices in which the likeliest is the one taken."""
        return tf.reduce_sum(self.mode() * vector, axis=-1) / len(self.sizes)


class Gaussian:
    """Independent normal numbers, clipped to their bounds.

    A bound's likelihood is the whole tail beyond it, so that demonstrators who saturate are cloned
    as such. Entropy and KL are those before clipping.
    """

    def __init__(self, action: Action, output: tf.Tensor) -> None:
        self.low, self.high = action.scaling[2]
        self.mean, spread = tf.split(output, 2, axis=-1)
        self.share = tf.sigmoid(spread + LOG_STD_SHIFT)
        self.log_std = LEAST_LOG_STD + (MOST_LOG_STD - LEAST_LOG_STD) * self.share
        self.std = tf.exp(self.log_std)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        noise = prng.normal(seed, self.mean.shape[-TEAM_AXES:])
        return tf.clip_by_value(self.mean + self.std * noise, self.low, self.high)

    def mode(self) -> tf.Tensor:
        return tf.clip_by_value(self.mean, self.low, self.high)

    def log_prob(self, vector: tf.Tensor) -> tf.Tensor:
        at_low, at_high = vector <= self.low + AT_BOUND, vector >= self.high - AT_BOUND
        z = (vector - self.mean) / self.std
        tail = normal_log_cdf(tf.where(at_low, z, -z))
        density = -z * z / 2 - self.log_std - LOG_ROOT_TAU
        return tf.reduce_sum(tf.where(at_low | at_high, tail, density), -1)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_std + LOG_ROOT_TAU + 0.5, axis=-1)

    def kl(self, other: "Gaussian") -> tf.Tensor:
        shift, growth = (self.mean - other.mean) / other.std, self.log_std - other.log_std
        return tf.reduce_sum((shift * shift + tf.math.expm1(2 * growth)) / 2 - growth, axis=-1)

    def sampled_score(self, seed: tf.Tensor) -> tf.Tensor:
        noise = prng.normal(seed, self.mean.shape)
        slope = (MOST_LOG_STD - LEAST_LOG_STD) * self.share * (1 - self.share)
        return tf.concat([noise / self.std, (tf.square(noise) - 1) * slope], axis=-1)

    def agreement(self, vector: tf.Tensor) -> tf.Tensor:
        """The share of numbers that the mode has within a twentieth of their range."""
        return tf.reduce_mean(tf.cast(tf.abs(self.mode() - vector) <= 0.1, tf.float32), axis=-1)


class Point:
    """A deterministic policy's continuous action: tanh between two bounds, and else clipped."""

    def __init__(self, action: Action, output: tf.Tensor) -> None:
        self.low, self.high = bounds = action.scaling[2]
        self.value = tf.where(np.isfinite(bounds).all(axis=0), tf.tanh(output), output)

    def mode(self) -> tf.Tensor:
        return tf.clip_by_value(self.value, self.low, self.high)

    def kl(self, other: "Point") -> tf.Tensor:
        """Points have no KL, so the squared distance stands in."""
        return tf.reduce_sum(tf.square(self.value - other.value), axis=-1)


class Uniform:
    """Random play among continuous actions. An unbounded side ends 2 from the other, or at 1."""

    def __init__(self, action: Action, leading: Sequence[int]) -> None:
        low, high = action.scaling[2]
        self.low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        self.span = np.where(np.isfinite(high), high - self.low, 2)
        self.shape = [*leading, action.size]

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        shares = tf.broadcast_to(prng.uniform(seed, self.shape[-TEAM_AXES:]), self.shape)
        return shares * self.span + self.low

    def mode(self) -> tf.Tensor:
        return tf.fill(self.shape, 0.5) * self.span + self.low


def distribution(action: Action, output: tf.Tensor, obs: tf.Tensor | None = None) -> Any:
    """`obs` holds the mask, where the action has one and the chooser knows it."""
    if not action.choices:
        return (Point if output.shape[-1] == action.size else Gaussian)(action, output)
    if action.masked and obs is not None:
        output = tf.where(obs[..., -action.size :] > 0, output, FORBIDDEN_LOGIT)
    return Choices(action, output)
