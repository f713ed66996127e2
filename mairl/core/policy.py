"""The one policy type, and its action distributions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from mairl.core import graph, nets
from mairl.core.groups import Grouped
from mairl.spec import Spec


class Policy(NamedTuple):
    """Each field has one entry per group of like agents."""

    actors: tuple[nets.Mlp, ...]
    obs_mean: tuple[tf.Tensor, ...]
    obs_std: tuple[tf.Tensor, ...]


def init_policy(
    rng: np.random.Generator,
    spec: Spec,
    hidden: Sequence[int],
    output_gain: float,
    owners: Sequence[Sequence[int]],
    sample: Sequence[np.ndarray] | None,
) -> Policy:
    """An untrained policy that standardises by `sample`: [agents, rows, features] per group."""
    actors, means, stds = [], [], []
    for index, group in enumerate(spec.groups):
        sizes = (group.obs_size, *hidden, group.action_size)
        actors.append(nets.init_mlp(rng, owners[index], sizes, output_gain))
        rows = np.zeros((1, 1, group.obs_size)) if sample is None else sample[index]
        mean, std = rows.mean((0, 1), np.float64), rows.std((0, 1), np.float64)
        means.append(tf.constant(mean, tf.float32))
        stds.append(tf.constant(np.where(std > 1e-4, std, 1.0), tf.float32))
    return Policy(tuple(actors), tuple(means), tuple(stds))


def policy_from_arrays(arrays: Mapping[str, Any]) -> Policy:
    """The policy in a checkpoint, from its fields as nested tuples of arrays."""
    return Policy(**tf.nest.map_structure(lambda x: tf.constant(x, tf.float32), dict(arrays)))


def normalize(policy: Policy, obs: Grouped) -> Grouped:
    parts = zip(obs, policy.obs_mean, policy.obs_std, strict=True)
    return tuple((value - mean) / std for value, mean, std in parts)


def distribution(logits: tf.Tensor) -> Any:
    """The distribution over one-hot actions that an actor's output stands for."""
    return tfp.distributions.OneHotCategorical(logits=logits, dtype=tf.float32)


def distributions(policy: Policy, obs: Grouped) -> list[Any]:
    pairs = zip(policy.actors, normalize(policy, obs), strict=True)
    return [distribution(nets.forward(actor, x)) for actor, x in pairs]


def act(policy: Policy, obs: Grouped, seed: tf.Tensor) -> Grouped:
    return tuple(
        each.sample(seed=graph.fold(seed, index))
        for index, each in enumerate(distributions(policy, obs))
    )
