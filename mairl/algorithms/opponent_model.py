"""Opponent models, as in CoDAIL (Liu et al., 2020): each agent predicts the others' actions.

    L_i = -E[sum over j != i of log sigma_ij(a_j | o_i)]

They take K-FAC steps, and the actor reads their logits beside its observation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.kfac import Kfac, KfacNetwork
from mairl.algorithms.transitions import Transitions, weighted_mean
from mairl.config.training import Config
from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.policies.distributions import distribution
from mairl.policies.policy import Policy, normalize
from mairl.utils import prng
from mairl.utils.graph import Metrics
from mairl.utils.groups import Grouped, others

Heads = list[tuple[Action, tf.Tensor]]


def heads(spec: Spec, group: int, value: tf.Tensor, width: Callable[[Action], int]) -> Heads:
    """A value laid out as `others` has it, as [agents, batch, others, width] for each group."""
    counts = [(g.size - (index == group), g.action) for index, g in enumerate(spec.groups)]
    counts = [(count, action) for count, action in counts if count]
    parts = tf.split(value, [count * width(action) for count, action in counts], axis=-1)
    return [
        (action, tf.reshape(part, [*part.shape[:2], count, width(action)]))
        for part, (count, action) in zip(parts, counts, strict=True)
    ]


def predictions(spec: Spec, group: int, output: tf.Tensor) -> list[Any]:
    return [distribution(*head) for head in heads(spec, group, output, lambda a: a.outputs)]


def joined(parts: list[tf.Tensor]) -> tf.Tensor:
    """The inverse of `heads`."""
    return tf.concat([tf.reshape(part, [*part.shape[:2], -1]) for part in parts], axis=-1)


def sample_actions(spec: Spec, policy: Policy, batch: Transitions, seed: tf.Tensor) -> Grouped:
    """For each agent, the others' actions as its own model would draw them."""
    sampled = []
    for index, x in enumerate(normalize(policy, batch.obs)):
        found = predictions(spec, index, policy.opponents[index](x))
        seeds = prng.split(prng.fold(seed, index), len(found))
        parts = zip(found, seeds, presence(spec, index, batch), strict=True)
        sampled.append(joined([there * each.sample(own) for each, own, there in parts]))
    return tuple(sampled)


def presence(spec: Spec, group: int, batch: Transitions) -> list[tf.Tensor]:
    """Whether each other agent acted, laid out as `heads` with a width of 1."""
    alive = others(tuple(batch.alive[g.agents] for g in spec.groups))[group]
    return [value for _, value in heads(spec, group, alive, lambda _: 1)]


def loss(
    spec: Spec, group: int, output: tf.Tensor, batch: Transitions
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each agent's mean of -sum_j log sigma_ij(a_j | o_i), and its accuracy on each other agent."""
    taken = heads(spec, group, others(batch.action)[group], lambda action: action.size)
    pairs = [(pi, a) for pi, (_, a) in zip(predictions(spec, group, output), taken, strict=True)]
    both = joined(presence(spec, group, batch)) * batch.alive[spec.groups[group].agents]
    log_probs = both * tf.concat([pi.log_prob(a) for pi, a in pairs], axis=-1)
    correct = tf.concat([pi.accuracy(a) for pi, a in pairs], axis=-1)
    return -tf.reduce_mean(tf.reduce_sum(log_probs, axis=-1), axis=1), weighted_mean(both, correct)


def sampled_score(spec: Spec, group: int, seed: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    found = predictions(spec, group, output)
    pairs = zip(found, prng.split(seed, len(found)), strict=True)
    return joined([each.sampled_score(own) for each, own in pairs])


def update(
    config: Config,
    policy: Policy,
    optimizers: tuple[Kfac, ...],
    batch: Transitions,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Policy, tuple[Kfac, ...], Metrics]:
    settings, spec = config.settings, config.env.spec
    inputs = normalize(policy, batch.obs)
    models, losses, accuracies = [], [], []
    for index, (mlp, owners) in enumerate(zip(policy.opponents, config.owners, strict=True)):
        score = partial(sampled_score, spec, index, prng.fold(seed, index))
        fisher_batch = inputs[index][:, -settings.fisher_rows :]
        model = kfac.observe(KfacNetwork(mlp, optimizers[index]), fisher_batch, score, owners)
        with tf.GradientTape() as tape:
            tape.watch(mlp)
            total, accuracy = loss(spec, index, mlp(inputs[index]), batch)
        limits = settings.lr * remaining, settings.kl_clip, settings.damping
        models += kfac.descend([model], [tape.gradient(total, mlp)], owners, *limits)
        losses.append(total)
        accuracies.append(accuracy)
    metrics = {"opponent_loss": tf.concat(losses, 0), "opponent_accuracy": tf.concat(accuracies, 0)}
    policy = policy._replace(opponents=tuple(model.mlp for model in models))
    return policy, tuple(model.kfac for model in models), metrics
