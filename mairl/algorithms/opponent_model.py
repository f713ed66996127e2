"""Opponent models, as in CoDAIL (Liu et al., 2020): each agent predicts the others' actions.

    L_i = -E[sum over j != i of log sigma_ij(a_j | o_i)]

The actor reads their logits beside its observation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.optimizers.optimizer import Optimized
from mairl.algorithms.phases import Data, State
from mairl.algorithms.transitions import Transitions, weighted_mean
from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.errors import MairlError
from mairl.networks.network import head_for
from mairl.policies.heads import HEADS
from mairl.policies.policy import Policy, normalize
from mairl.utils import prng, tf
from mairl.utils.graph import Metrics
from mairl.utils.groups import Grouped, others

Heads = list[tuple[Action, tf.Tensor]]


def split_heads(spec: Spec, group: int, value: tf.Tensor, width: Callable[[Action], int]) -> Heads:
    """Return a value of the other agents, split by group into [agents, batch, others, width]."""
    counts = [(g.size - (index == group), g.action) for index, g in enumerate(spec.groups)]
    counts = [(count, action) for count, action in counts if count]
    parts = tf.split(value, [count * width(action) for count, action in counts], axis=-1)
    return [
        (action, tf.reshape(part, [*part.shape[:2], count, width(action)]))
        for part, (count, action) in zip(parts, counts, strict=True)
    ]


def predictions(spec: Spec, group: int, output: tf.Tensor) -> list[Any]:
    return [
        HEADS[head_for(a)](a, y) for a, y in split_heads(spec, group, output, lambda a: a.outputs)
    ]


def join_heads(parts: list[tf.Tensor]) -> tf.Tensor:
    """Return the parts of `split_heads` side by side again."""
    return tf.concat([tf.reshape(part, [*part.shape[:2], -1]) for part in parts], axis=-1)


def sample_others(spec: Spec, policy: Policy, batch: Transitions, seed: tf.Tensor) -> Grouped:
    """Return, for each agent, the others' actions as its own model draws them."""
    sampled = []
    for index, x in enumerate(normalize(policy, batch.obs)):
        found = predictions(spec, index, policy.opponents[index](x))
        seeds = prng.split(prng.fold(seed, index), len(found))
        parts = zip(found, seeds, presence(spec, index, batch), strict=True)
        sampled.append(join_heads([there * each.sample(own) for each, own, there in parts]))
    return tuple(sampled)


def presence(spec: Spec, group: int, batch: Transitions) -> list[tf.Tensor]:
    """Return whether each other agent acted, as [agents, batch, others, 1] for each group."""
    alive = others(tuple(batch.alive[g.agents] for g in spec.groups))[group]
    return [value for _, value in split_heads(spec, group, alive, lambda _: 1)]


def loss(
    spec: Spec, group: int, output: tf.Tensor, batch: Transitions
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each agent's loss, and its accuracy on each other agent."""
    taken = split_heads(spec, group, others(batch.action)[group], lambda action: action.size)
    pairs = [(pi, a) for pi, (_, a) in zip(predictions(spec, group, output), taken, strict=True)]
    both = join_heads(presence(spec, group, batch)) * batch.alive[spec.groups[group].agents]
    log_probs = both * tf.concat([pi.log_prob(a) for pi, a in pairs], axis=-1)
    correct = tf.concat([pi.accuracy(a) for pi, a in pairs], axis=-1)
    return -tf.reduce_mean(tf.reduce_sum(log_probs, axis=-1), axis=1), weighted_mean(both, correct)


def sampled_score(spec: Spec, group: int, seed: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    found = predictions(spec, group, output)
    pairs = zip(found, prng.split(seed, len(found)), strict=True)
    return join_heads([each.sampled_score(own) for each, own in pairs])


class OpponentModels(Algorithm):
    """An algorithm with opponent models, which take a step on each batch that its actors do."""

    models_opponents = True
    optimizer: Any

    def init(self, state: State, data: Data, rng: np.random.Generator) -> State:
        optimizers = tuple(map(self.optimizer.init, state["policy"].opponents))
        return super().init(state, data, rng) | {"opponent_optimizers": optimizers}

    def fit_models(
        self, state: State, batch: Transitions, seed: tf.Tensor
    ) -> tuple[State, Metrics]:
        policy, found = state["policy"], []
        inputs = zip(normalize(policy, batch.obs), self.networks.owners, strict=True)
        for index, (x, owners) in enumerate(inputs):
            model = Optimized(policy.opponents[index], state["opponent_optimizers"][index])
            score = partial(sampled_score, self.spec, index, prng.fold(seed, index))
            model = self.optimizer.observe(model, x, score, owners)
            with tf.GradientTape() as tape:
                tape.watch(model.network)
                total, accuracy = loss(self.spec, index, model.network(x), batch)
            model = self.optimizer.step(model, tape.gradient(total, model.network), owners)
            found.append((*model, total, accuracy))
        models, optimizers, losses, accuracies = zip(*found, strict=True)
        own = {"policy": policy._replace(opponents=models), "opponent_optimizers": optimizers}
        metrics = {"opponent_loss": losses, "opponent_accuracy": accuracies}
        return state | own, {name: tf.concat(each, 0) for name, each in metrics.items()}

    def check(self) -> None:
        if len(self.spec.agents) < 2:
            raise MairlError(
                f"{self.name} needs two agents, and {self.task.env.name} has 1. Choose another."
            )
