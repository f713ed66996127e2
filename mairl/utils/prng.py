"""Stateless seeds and random numbers, from a hash of a counter.

XLA fuses the hash into whatever reads it, as it cannot TensorFlow's Philox generator, which takes
about 8 times as long (results/speed.md).
"""

import math
from collections.abc import Sequence

from mairl.utils import tf

# Purposes of root seeds: under one --seed, no two of them share an episode.
TRAINING, EVALUATION, RECORDING, CALIBRATION, HELD_OUT = 0, 1, 2, 3, 4
TESTING, ACTING, FITNESS, ELITES, BLENDING, RANDOM_PLAY, DAGGER = 5, 6, 7, 8, 9, 10, 11
CLOSING_MAP = 12
STEPPING = 2**20  # a child of the seed of a reset that no reset takes
LONGEST_RANGE = 4096  # TensorFlow writes out a range in the program, as a constant


def root_seed(seed: int | tf.Tensor, purpose: int) -> tf.Tensor:
    """Return a stateless seed. Equal seeds for different purposes draw different numbers."""
    return tf.convert_to_tensor([seed, purpose], tf.int32)


def fold(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """Return the index-th child of a seed.

    `bits` needs its seeds to differ, not to be random, so a polynomial hash serves.
    tf.random.fold_in runs a whole generator, and each use adds to the compile time.
    """
    return seed * tf.constant([1_664_525_467, 747_796_405]) + (index + 1)


def split(seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    return [fold(seed, index) for index in range(count)]


def step_seeds(seed: tf.Tensor, time: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the seeds with which a rollout acts, steps and resets at that time."""
    acting, resetting = split(fold(seed, time), 2)
    return acting, fold(resetting, STEPPING), resetting


def scramble_bits(x: tf.Tensor) -> tf.Tensor:
    """Return Wellons's lowbias32, a bijection in which an input bit flips half the output's."""
    for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B):
        x = (x ^ tf.bitwise.right_shift(x, shift)) * factor
    return x ^ tf.bitwise.right_shift(x, 16)


def bits(seed: tf.Tensor, count: int) -> tf.Tensor:
    """Return a keyed hash of 0, 1, 2 and so on."""
    keys = scramble_bits(tf.bitcast(seed, tf.uint32))
    counter = tf.cast(tf.range(min(count, LONGEST_RANGE)), tf.uint32) + keys[0]
    if count > LONGEST_RANGE:
        starts = tf.cast(tf.range(0, count, LONGEST_RANGE), tf.uint32)
        counter = tf.reshape(starts[:, None] + counter, [-1])[:count]
    return scramble_bits(scramble_bits(counter) ^ keys[1])


def uniform(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Return numbers strictly between 0 and 1."""
    steps = tf.cast(tf.bitwise.right_shift(bits(seed, math.prod(shape)), 9), tf.int32)
    return tf.reshape((tf.cast(steps, tf.float32) + 0.5) / 2**23, shape)


def normal(seed: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    return math.sqrt(2) * tf.math.erfinv(2 * uniform(seed, shape) - 1)


def integers(seed: tf.Tensor, count: int, high: int | tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.bitwise.right_shift(bits(seed, count), 1), tf.int32) % high
