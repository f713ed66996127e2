"""The one policy type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.core import graph, nets
from mairl.core.distributions import Uniform, distribution
from mairl.core.groups import Grouped, side_by_side
from mairl.spec import Spec


class Policy(NamedTuple):
    """Each field has one entry per group of like agents."""

    actors: tuple[nets.Mlp, ...]  # one with no layers plays continuous actions at random
    obs_mean: tuple[tf.Tensor, ...]
    obs_std: tuple[tf.Tensor, ...]
    # Opponent models, if the method has them: o_i to what every other agent's actor would put out.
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
        guesses = spec.others_outputs(group) * models_opponents
        sizes = (group.obs_size + guesses, *hidden, group.action.outputs)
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


def distributions(spec: Spec, policy: Policy, obs: Grouped) -> list[Any]:
    parts = zip(spec.groups, policy.actors, actor_inputs(policy, obs), obs, strict=True)
    return [
        distribution(group.action, nets.forward(actor, x), seen)
        if actor
        else Uniform(group.action, x.shape[:-1])
        for group, actor, x, seen in parts
    ]


def log_probs(spec: Spec, policy: Policy, obs: Grouped, action: Grouped) -> tf.Tensor:
    """log pi_i(a_i | o_i), [agents, rows]."""
    pairs = zip(distributions(spec, policy, obs), action, strict=True)
    return tf.concat([pi.log_prob(taken) for pi, taken in pairs], axis=0)


def act(spec: Spec, policy: Policy, obs: Grouped, seed: tf.Tensor, det: bool = False) -> Grouped:
    """A sample of each agent's action, or with `det` the likeliest."""
    return tuple(
        each.mode() if det else each.sample(graph.fold(seed, index))
        for index, each in enumerate(distributions(spec, policy, obs))
    )
