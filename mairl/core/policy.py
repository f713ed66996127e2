"""The one policy type, and its action distributions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from mairl.core import graph, nets
from mairl.core.groups import Grouped, side_by_side
from mairl.spec import Spec


class Policy(NamedTuple):
    """Each field has one entry per group of like agents."""

    actors: tuple[nets.Mlp, ...]
    obs_mean: tuple[tf.Tensor, ...]
    obs_std: tuple[tf.Tensor, ...]
    # Opponent models, if the method has them: o_i to logits of every other agent's action.
    opponents: tuple[nets.Mlp, ...] = ()


def init_policy(
    rng: np.random.Generator,
    spec: Spec,
    hidden: Sequence[int],
    output_gain: float,
    owners: Sequence[Sequence[int]],
    sample: Sequence[np.ndarray] | None,
    models_opponents: bool = False,
) -> Policy:
    """An untrained policy that standardises by `sample`: [agents, rows, features] per group."""
    actors, means, stds, opponents = [], [], [], []
    for index, group in enumerate(spec.groups):
        guesses = spec.others_actions(group) * models_opponents
        sizes = (group.obs_size + guesses, *hidden, group.action_size)
        actors.append(nets.init_mlp(rng, owners[index], sizes, output_gain))
        if models_opponents:
            sizes = (group.obs_size, *hidden, guesses)
            opponents.append(nets.init_mlp(rng, owners[index], sizes, output_gain))
        rows = np.zeros((1, 1, group.obs_size)) if sample is None else sample[index]
        mean, std = rows.mean((0, 1), np.float64), rows.std((0, 1), np.float64)
        means.append(tf.constant(mean, tf.float32))
        stds.append(tf.constant(np.where(std > 1e-4, std, 1.0), tf.float32))
    return Policy(tuple(actors), tuple(means), tuple(stds), tuple(opponents))


def normalize(policy: Policy, obs: Grouped) -> Grouped:
    parts = zip(obs, policy.obs_mean, policy.obs_std, strict=True)
    return tuple((value - mean) / std for value, mean, std in parts)


def actor_inputs(policy: Policy, obs: Grouped) -> Grouped:
    """The standardised observations, then the logits of any opponent model."""
    obs = normalize(policy, obs)
    if not policy.opponents:
        return obs
    return side_by_side(obs, tuple(map(nets.forward, policy.opponents, obs)))


def distribution(logits: tf.Tensor) -> Any:
    """The distribution over one-hot actions that an actor's output stands for."""
    return tfp.distributions.OneHotCategorical(logits=logits, dtype=tf.float32)


def distributions(policy: Policy, obs: Grouped) -> list[Any]:
    pairs = zip(policy.actors, actor_inputs(policy, obs), strict=True)
    return [distribution(nets.forward(actor, x)) for actor, x in pairs]


def log_probs(policy: Policy, obs: Grouped, action: Grouped) -> tf.Tensor:
    """log pi_i(a_i | o_i), [agents, rows]."""
    pairs = zip(distributions(policy, obs), action, strict=True)
    return tf.concat([pi.log_prob(taken) for pi, taken in pairs], axis=0)


def act(policy: Policy, obs: Grouped, seed: tf.Tensor, det: bool = False) -> Grouped:
    """A sample of each agent's action, or with `det` the likeliest."""
    return tuple(
        each.mode() if det else each.sample(seed=graph.fold(seed, index))
        for index, each in enumerate(distributions(policy, obs))
    )
