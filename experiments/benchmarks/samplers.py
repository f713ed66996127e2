"""Our samplers against TensorFlow Probability's, and our random numbers against TensorFlow's."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tables import markdown
from tensorflow_probability import distributions as tfd

from benchmarks.timing import Work, compare_rates
from mairl.environments.spaces import box, discrete
from mairl.policies.heads import ClippedNormal, MultiCategorical
from mairl.utils import graph, prng

SHAPE, CALLS = [3, 100, 5], 1000  # one step of navigation's rollout, so many times in one graph
Sampler = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def repeat_sampler(sample: Sampler) -> Work:
    @graph.compiled
    def draws(x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return graph.repeat(CALLS, lambda i, x: x / 2 + sample(x, prng.fold(seed, i)), x)

    def work() -> int:
        draws(tf.zeros(SHAPE), prng.root_seed(0, 0)).numpy()
        return CALLS

    work()
    return work


def measure(seconds: float, turns: int) -> str:
    unbounded = box(np.full(5, -np.inf), np.full(5, np.inf))
    cases: dict[str, tuple[Sampler, Sampler]] = {
        "categorical, against TensorFlow Probability": (
            lambda x, seed: MultiCategorical(discrete(5), x).sample(seed),
            lambda x, seed: tfd.OneHotCategorical(x, dtype=tf.float32).sample(seed=seed),
        ),
        "normal, against TensorFlow Probability": (
            lambda x, seed: ClippedNormal(unbounded, tf.concat([x, x], -1)).sample(seed),
            lambda x, seed: ClippedNormal(unbounded, tf.concat([x, x], -1)).normal.sample(
                seed=seed
            ),
        ),
        "uniform, against `tf.random.stateless_uniform`": (
            lambda _, seed: prng.uniform(seed, SHAPE),
            lambda _, seed: tf.random.stateless_uniform(SHAPE, seed),
        ),
    }
    lines = [
        [name, *compare_rates(repeat_sampler(ours), repeat_sampler(theirs), seconds, turns)]
        for name, (ours, theirs) in cases.items()
    ]
    header = ["sampler", "calls per CPU-second", "the library's", "ratio", "range"]
    return f"""
### Sampling under XLA, {" x ".join(map(str, SHAPE))} numbers a call

{markdown([header, *lines])}"""
