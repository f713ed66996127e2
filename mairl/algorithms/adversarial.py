"""What all adversarial methods share: the class that each one extends, and the training step.

A discriminator gives each transition a logit z, which is high for the expert's. With the label y
at 1 for the expert's transitions and 0 for the learner's, it minimises

    L = mean over the labels of E[loss(z, y)] + grad_penalty E_expert |df/dx|^2

where f(x) is the network's output, which is z unless a method builds z from more. The policy
maximises reward(z). As in DAC (Kostrikov et al., 2019), an episode that terminates spends the steps
left until the time limit in an absorbing state, whose logit is learned too.

The last discriminator knows only how the last policy differs from the expert. So, as in fictitious
play, the reward comes from the mean of its weights over training. A learner that starts from
cloning never shows it bad play. So some of the transitions with label 0 are random play, and
`training/pretraining.py` first trains it against a learner that starts from nothing.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import discriminator
from mairl.algorithms.adam import Adam, adam_step, init_adam
from mairl.algorithms.discriminator import END_GAIN, Discriminator
from mairl.algorithms.transitions import Transitions, sample
from mairl.config.training import Config
from mairl.networks.network import Architecture, Network
from mairl.policies.policy import Policy, blank_memory
from mairl.utils import graph, prng
from mairl.utils.graph import Metrics
from mairl.utils.groups import Grouped, average_shared

LARGEST_LOGIT = 23.03  # -log(1e-10), which the original code adds to D and to 1 - D

Labelled = dict[float, Transitions]  # batches by their label


class AdversarialMethod(ABC):
    """A method must define `reward`. Each other function has GAIL's form until it is overridden.

    All are pure functions of tensors, which are compiled. Logits are [outputs, batch], with an
    output for each agent or one for all.
    """

    expert_label = 1.0  # of the batch that is all the expert's

    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, config.settings

    def init(self, rng: np.random.Generator) -> Discriminator:
        """The first weights."""
        stacks, hidden = self.config.stacks, self.settings.disc_hidden
        mlps = tuple(
            Architecture(stack.inputs, hidden, stack.outputs, stack.blocks).init(rng, owners)
            for stack, owners in zip(stacks, self.config.stack_owners, strict=True)
        )
        return Discriminator(mlps, tf.zeros([sum(s.size * s.outputs for s in stacks), 1]))

    def labelled(
        self, policy: Policy, expert: Transitions, learner: Transitions, seed: tf.Tensor
    ) -> Labelled:
        """The batches of one step, with the labels 1 and 0 among them. All weigh the same."""
        return {1.0: expert, 0.0: learner}

    def inputs(self, policy: Policy, batch: Transitions) -> Grouped:
        return discriminator.inputs(self.config.method, policy, batch)

    def logit(self, weights: Discriminator, policy: Policy, batch: Transitions) -> tf.Tensor:
        return discriminator.outputs(weights.mlps, self.inputs(policy, batch))

    def usable(self, batch: Transitions) -> tf.Tensor:
        """[1, batch]: 1 for the transitions whose logit can be computed, and else 0."""
        return tf.ones_like(batch.has_next[..., 0])

    def loss(self, logit: tf.Tensor, label: float) -> tf.Tensor:
        """Elementwise: the cross-entropy of D = sigmoid(z)."""
        return tf.nn.softplus(logit) - label * logit

    def penalty(self, weights: Discriminator, policy: Policy, batches: Labelled) -> tf.Tensor:
        """The regularisers, as one number that is added to the loss."""
        if not self.settings.grad_penalty:
            return tf.constant(0.0)
        expert = batches[self.expert_label]
        slope = discriminator.gradient_penalty(weights.mlps, self.inputs(policy, expert))
        # Weighted like the expert's transitions, so that short episodes are not smoothed more.
        return self.settings.grad_penalty * live_share(self.config, expert) * slope

    @abstractmethod
    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        """Elementwise: the reward that the policy maximises."""

    def reward_logit(
        self, weights: Discriminator, policy: Policy, batch: Transitions, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """What `reward` is given. There is a seed in training, and none when a user scores."""
        return self.logit(weights, policy, batch)


def method_of(config: Config) -> AdversarialMethod:
    """An instance of the class that the table of methods names."""
    return pkgutil.resolve_name(f"mairl.algorithms.{config.method.algorithm}")(config)


def agent_rewards(method: AdversarialMethod, logit: tf.Tensor) -> tf.Tensor:
    """[agents, batch]. With --team-reward, each agent has its team's mean."""
    if method.settings.clip_logit:
        logit = tf.clip_by_value(logit, -LARGEST_LOGIT, LARGEST_LOGIT)
    env, reward = method.config.env, method.reward(logit)
    reward = tf.broadcast_to(reward, [len(env.spec.agents), reward.shape[1]])
    if not method.settings.team_reward:
        return reward
    teams = {agent: index for index, team in enumerate(env.allies) for agent in team}
    return average_shared(reward, [teams[agent] for agent in sorted(teams)])


def rewards(
    config: Config,
    weights: Discriminator,
    policy: Policy,
    batch: Transitions,
    seed: tf.Tensor | None = None,
) -> tf.Tensor:
    """The learned reward of each transition, [agents, batch]."""
    method = method_of(config)
    reward = agent_rewards(method, method.reward_logit(weights, policy, batch, seed))
    # With absorbing states, an absent agent's observation of zeros has a learned reward too.
    return reward if config.absorbs else reward * batch.alive[..., 0]


def absorbing_reward(config: Config, weights: Discriminator) -> tf.Tensor:
    """The reward of a step after the episode has terminated, [agents, 1]."""
    learned = agent_rewards(method_of(config), END_GAIN * weights.end)
    return learned if config.absorbs else tf.zeros_like(learned)


def live_share(config: Config, batch: Transitions) -> tf.Tensor:
    """The share of steps that are not absorbing, once episodes are padded to the time limit."""
    return 1 / (1 + tf.reduce_mean(batch.absorbed) * float(config.absorbs))


def total_loss(
    config: Config, weights: Discriminator, policy: Policy, batches: Labelled
) -> tuple[tf.Tensor, Metrics]:
    method = method_of(config)
    live = {label: live_share(config, batch) for label, batch in batches.items()}
    # For the accuracy: unequal shares shift every logit by this much, whatever the transition.
    threshold = tf.math.log(live[1] / live[0])
    loss = accuracy = 0.0
    for label, batch in batches.items():
        # With --hold-ends, a terminal transition counts again for each step left to the time limit.
        weight = method.usable(batch) * (1 + batch.absorbed[..., 0] * float(config.holds_ends))
        weight /= tf.maximum(tf.reduce_sum(weight), 1)
        logit = method.logit(weights, policy, batch)
        on_batch = tf.reduce_sum(weight * method.loss(logit, label), axis=1)
        on_absorbing = method.loss(END_GAIN * weights.end, label)[:, 0]
        loss += (live[label] * on_batch + (1 - live[label]) * on_absorbing) / len(batches)
        if label in (0, 1):
            correct = tf.cast((logit > threshold) == bool(label), tf.float32)
            accuracy += tf.reduce_sum(weight * correct, axis=1) / 2
    total = tf.reduce_sum(loss) + method.penalty(weights, policy, batches)
    return total, {"disc_loss": loss, "disc_accuracy": accuracy}


class Adversary(NamedTuple):
    """A discriminator in training."""

    weights: Discriminator
    adam: Adam
    pool: Transitions  # a replay buffer of the learner's transitions, as large as one batch
    average: Any = ()  # the mean of `weights` so far, if the reward comes from it

    @property
    def reward_weights(self) -> Discriminator:
        return self.average or self.weights


class FrozenReward(NamedTuple):
    """What `rewards` reads of a finished run."""

    weights: Discriminator
    policy: Policy


def init_adversary(
    rng: np.random.Generator, config: Config, policy: Policy, demos: Transitions
) -> Adversary:
    weights = method_of(config).init(rng)
    size, memory = config.settings.disc_batch, blank_memory(policy, 1)
    pool = tf.nest.map_structure(
        lambda leaf: tf.zeros([leaf.shape[0], size, leaf.shape[2]], leaf.dtype),
        demos._replace(age=(), memory=memory, next_memory=memory),
    )
    return Adversary(
        weights, init_adam(weights), pool, weights if config.settings.average_reward else ()
    )


def with_shared(
    config: Config, weights: Discriminator, share: Callable[[tf.Tensor, Sequence[int]], tf.Tensor]
) -> Discriminator:
    """share(layer, owners) in place of each layer."""
    if not config.settings.share_discriminators:
        return weights

    def shared(network: Network, owners: Sequence[int]) -> Network:
        return network.with_layers(share(layer, owners) for layer in network.layers)

    mlps, shaping = (
        tuple(map(shared, stacks, config.stack_owners))
        for stacks in (weights.mlps, weights.shaping)
    )
    return weights._replace(mlps=mlps, shaping=shaping)


def refilled(pool: Transitions, new: Transitions, share: tf.Tensor, seed: tf.Tensor) -> Transitions:
    """The pool with each transition replaced, with probability `share`, by one from `new`."""
    size = pool.absorbed.shape[1]
    pick_seed, place_seed = prng.split(seed, 2)
    replaced = prng.uniform(place_seed, [size, 1]) < share
    return tf.nest.map_structure(
        lambda new, old: tf.where(replaced, new, old),
        sample(new._replace(age=()), pick_seed, size),
        pool,
    )


def update(
    config: Config,
    adversary: Adversary,
    policy: Policy,
    sample_expert: Callable[[tf.Tensor, int], Transitions],
    learner: Transitions,
    random_play: Transitions | None,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Adversary, Metrics]:
    """`d_iters` Adam steps, each on a new batch of the expert's transitions."""
    settings, method = config.settings, method_of(config)
    pool_seed, demo_seed, label_seed, random_seed = prng.split(seed, 4)
    share = tf.where(adversary.adam.taken == 0, 1.0, settings.pool_refresh)
    pool = negatives = refilled(adversary.pool, learner, share, pool_seed)
    if random_play:
        negatives = refilled(pool, random_play, settings.random_play, random_seed)

    def step(index: tf.Tensor, carry: tuple[Adversary, Metrics]) -> tuple[Adversary, Metrics]:
        weights, adam, _, average = carry[0]
        expert = sample_expert(prng.fold(demo_seed, index), settings.disc_batch)
        batches = method.labelled(policy, expert, negatives, prng.fold(label_seed, index))
        with tf.GradientTape() as tape:
            tape.watch(weights)
            total, metrics = total_loss(config, weights, policy, batches)
        gradients = with_shared(config, tape.gradient(total, weights), average_shared)
        weights, adam = adam_step(adam, weights, gradients, settings.dis_lr * remaining)
        if average:
            average = tf.nest.map_structure(
                lambda mean, new: mean + (new - mean) / adam.taken, average, weights
            )
        return Adversary(weights, adam, pool, average), metrics

    zeros = tf.zeros(adversary.weights.end.shape[0])
    return graph.repeat(
        settings.d_iters, step, (adversary, {"disc_loss": zeros, "disc_accuracy": zeros})
    )
