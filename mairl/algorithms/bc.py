"""Behaviour cloning (Pomerleau, 1991): supervised learning of the expert's actions, by K-FAC.

    L_i = -E_expert[log pi_i(a_i | o_i)]

It is a method of its own, and the initialisation of every other imitator.
"""

import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.actors import ActorBatch, actor_batches, observe_actor
from mairl.algorithms.kfac import Kfac, KfacNetwork
from mairl.algorithms.transitions import Transitions, real_size
from mairl.config.training import Config
from mairl.environments.symmetries import AUTO
from mairl.networks.network import Network
from mairl.policies.policy import Policy
from mairl.utils import prng
from mairl.utils.graph import Metrics

FULL_WEIGHT, FULL_WEIGHT_AT = 0.2, 2500  # transitions


def loss(actor: Network, batch: ActorBatch) -> tf.Tensor:
    """For each agent of a group."""
    return -batch.mean(batch.distribution(actor).log_prob(batch.action))


def weight(config: Config, demos: Transitions, remaining: tf.Tensor) -> tf.Tensor:
    """Of the BC loss in a policy step.

    Like a log-likelihood, `auto` grows with the data: a few episodes would hold the policy at
    a poor fit, and many keep it from drifting where the reward says little.
    """
    if config.settings.bc_coef == AUTO:
        return FULL_WEIGHT * tf.minimum(tf.cast(real_size(demos), tf.float32) / FULL_WEIGHT_AT, 1.0)
    return config.settings.bc_coef * remaining


def without_predictions(policy: Policy) -> Policy:
    """The policy with opponent models that give zeros, so that the weights on those stay 0.

    The models learn the demonstrations by heart, and then forget them for the learner's play.
    A clone that leans on their logits is lost once they do, unless its own steps are large.
    """
    return policy._replace(opponents=tf.nest.map_structure(tf.zeros_like, policy.opponents))


def update(
    config: Config,
    policy: Policy,
    optimizers: tuple[Kfac, ...],
    expert: Transitions,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Policy, tuple[Kfac, ...], Metrics]:
    settings, actors, losses = config.settings, [], []
    cloned = without_predictions(policy) if settings.plain_cloning else policy
    batches = actor_batches(config.env.spec, cloned, expert, config.sequence_length)
    for index, batch in enumerate(batches):
        actor, owners = KfacNetwork(policy.actors[index], optimizers[index]), config.owners[index]
        fisher_batch = batch.part(settings.fisher_rows)
        actor = observe_actor(actor, fisher_batch, owners, prng.fold(seed, index))
        with tf.GradientTape() as tape:
            tape.watch(actor.mlp)
            losses.append(loss(actor.mlp, batch))
        # At full length, steps fit a few episodes before the networks have found good features.
        length = 0.5 if settings.halve_bc_steps else 1.0
        limits = length * settings.lr * remaining, length**2 * settings.kl_clip, settings.damping
        actors += kfac.descend([actor], [tape.gradient(losses[-1], actor.mlp)], owners, *limits)
    policy = policy._replace(actors=tuple(actor.mlp for actor in actors))
    return policy, tuple(actor.kfac for actor in actors), {"bc_loss": tf.concat(losses, 0)}
