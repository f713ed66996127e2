"""--match-noise: a Gaussian policy is delivered as random as its demonstrator, and no more.

A clone's standard deviation is the demonstrator's noise plus the clone's own error, and sampling
the second only shakes it. A Gaussian process tells them apart: what varies with the observations,
however sharply, is the kernel's, and what is left is its noise term (Rasmussen and Williams, 2006).
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.transitions import Transitions, real_size, take, weighted_mean
from mairl.networks.network import Network
from mairl.policies.policy import LEAST_NOISE
from mairl.utils import tf
from mairl.utils.groups import Grouped, joint

# Steps in a row lie close together, and so show how smooth the demonstrator is.
STRETCHES, STRETCH = 16, 50
LENGTH_SCALES = 1, 4  # in median distances
NOISE_RATIOS = np.logspace(-8, 3, 45)  # of its variance to the kernel's
FEWEST_STEPS = 20


class Noise(NamedTuple):
    std: Grouped  # of the demonstrator's actions, [agents, 1, size]; below 0 where it is unknown
    demos: Transitions  # where a policy's noise is compared with that


def noise_std(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the noise in each column of y, by the marginal likelihood under a Matern kernel."""
    distances = pdist((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-8))
    unit, costs, variances = np.median(distances) or 1.0, [], []
    for length in LENGTH_SCALES:
        r = np.sqrt(3) * squareform(distances) / (length * unit)
        values, vectors = np.linalg.eigh((1 + r) * np.exp(-r))
        spectra = np.maximum(values, 0) + NOISE_RATIOS[:, None]
        scale = (1 / spectra) @ np.square(vectors.T @ (y - y.mean(axis=0))) / len(y) + 1e-30
        costs.append(len(y) * np.log(scale) + np.log(spectra).sum(axis=1, keepdims=True))
        variances.append(scale * NOISE_RATIOS[:, None])
    return np.sqrt(np.vstack(variances)[np.vstack(costs).argmin(axis=0), range(y.shape[1])])


def unknown_noise(demos: Transitions) -> Noise:
    size = int(real_size(demos))
    starts = np.linspace(0, max(size - STRETCH, 0), STRETCHES).astype(int)
    rows = np.add.outer(starts, range(STRETCH)).ravel() % size
    return Noise(tuple(-tf.ones_like(each[:, :1]) for each in demos.action), take(demos, rows))


def measured_noise(noise: Noise) -> Noise:
    """Return it with each agent's noise, given all agents' observations, and any style."""
    demos = noise.demos
    x, y = (joint(tuple(tf.cast(v, tf.float64) for v in each))[0].numpy() for each in demos[:2])
    x = np.hstack([x, *(each[0] for each in demos.memory[:1])])
    distinct = np.unique(np.hstack([x, y]), axis=0, return_index=True)[1]  # a twin has no noise
    x, y, acts = x[distinct], y[distinct], demos.alive.numpy()[:, distinct, 0] > 0
    sizes = [each.shape[2] for each in demos.action for _ in range(len(each))]
    acts, std = np.repeat(acts, sizes, axis=0), -np.ones(y.shape[1], np.float32)
    for rows in np.unique(acts[acts.sum(axis=1) >= FEWEST_STEPS], axis=0):
        columns = (acts == rows).all(axis=1)
        std[columns] = noise_std(x[rows], y[rows][:, columns])
    parts = np.split(std, np.cumsum([each.shape.num_elements() for each in noise.std])[:-1])
    return noise._replace(std=tuple(map(tf.reshape, parts, (each.shape for each in noise.std))))


def noise_share(actor: Network, batch: ActorBatch, std: tf.Tensor) -> tf.Tensor:
    """Return the share of a group's standard deviations that leaves `std`, and at most 1."""
    squares = batch.distribution(actor).spread() ** 2
    own = tf.sqrt(weighted_mean(batch.alive[..., None], squares))[:, None]
    return tf.where(std < 0, 1.0, tf.clip_by_value(std / tf.maximum(own, 1e-6), LEAST_NOISE, 1))
