"""Opponent models: K-FAC steps on the likelihood of what the other agents did."""

import tensorflow as tf

from mairl.config import Config
from mairl.core import graph, nets
from mairl.core.groups import Grouped, others
from mairl.core.policy import Policy, distribution, normalize
from mairl.learn import kfac
from mairl.learn.acktr import Metrics
from mairl.learn.kfac import Kfac, Learner
from mairl.learn.rows import Rows
from mairl.spec import Spec


def heads(spec: Spec, group: int, value: tf.Tensor) -> list[tf.Tensor]:
    """A value laid out as `others` has it, as [agents, rows, others, actions] for each group."""
    counts = [(g.size - (index == group), g.action_size) for index, g in enumerate(spec.groups)]
    counts = [(count, actions) for count, actions in counts if count]
    parts = tf.split(value, [count * actions for count, actions in counts], axis=-1)
    return [tf.reshape(p, [*p.shape[:2], *shape]) for p, shape in zip(parts, counts, strict=True)]


def joined(parts: list[tf.Tensor]) -> tf.Tensor:
    """The inverse of `heads`."""
    return tf.concat([tf.reshape(part, [*part.shape[:2], -1]) for part in parts], axis=-1)


def drawn(spec: Spec, group: int, logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    split = enumerate(heads(spec, group, logits))
    return joined([distribution(z).sample(seed=graph.fold(seed, index)) for index, z in split])


def guess(spec: Spec, policy: Policy, obs: Grouped, seed: tf.Tensor) -> Grouped:
    """For each agent, the others' actions as its own model would draw them."""
    pairs = enumerate(zip(policy.opponents, normalize(policy, obs), strict=True))
    return tuple(drawn(spec, i, nets.forward(mlp, x), graph.fold(seed, i)) for i, (mlp, x) in pairs)


def loss(
    spec: Spec, group: int, logits: tf.Tensor, taken: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each agent's mean of -sum_j log sigma_ij(a_j | o_i), and its accuracy on each other agent."""
    pairs = list(zip(heads(spec, group, logits), heads(spec, group, taken), strict=True))
    log_probs = tf.concat([distribution(z).log_prob(a) for z, a in pairs], axis=-1)
    correct = tf.concat([tf.argmax(z, -1) == tf.argmax(a, -1) for z, a in pairs], axis=-1)
    return (
        -tf.reduce_mean(tf.reduce_sum(log_probs, axis=-1), axis=1),
        tf.reduce_mean(tf.cast(correct, tf.float32), axis=1),
    )


def update(
    config: Config,
    policy: Policy,
    optimizers: tuple[Kfac, ...],
    rows: Rows,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Policy, tuple[Kfac, ...], Metrics]:
    settings, spec = config.settings, config.env.spec
    inputs, taken = normalize(policy, rows.obs), others(rows.action)
    models, losses, accuracies = [], [], []
    for index, (mlp, owners) in enumerate(zip(policy.opponents, config.owners, strict=True)):
        traced = nets.trace(mlp, inputs[index][:, -settings.fisher_rows :])
        logits = traced.preactivations[-1]
        probs = joined([tf.nn.softmax(z) for z in heads(spec, index, logits)])
        sampled = drawn(spec, index, logits, graph.fold(seed, index)) - probs
        model = Learner(mlp, kfac.observe(optimizers[index], mlp, traced, sampled, owners))
        with tf.GradientTape() as tape:
            tape.watch(mlp)
            total, accuracy = loss(spec, index, nets.forward(mlp, inputs[index]), taken[index])
        limits = settings.lr * remaining, settings.kl_clip, settings.damping
        models += kfac.descend([model], [tape.gradient(total, mlp)], owners, *limits)
        losses.append(total)
        accuracies.append(accuracy)
    metrics = {"opponent_loss": tf.concat(losses, 0), "opponent_accuracy": tf.concat(accuracies, 0)}
    policy = policy._replace(opponents=tuple(model.mlp for model in models))
    return policy, tuple(model.kfac for model in models), metrics
