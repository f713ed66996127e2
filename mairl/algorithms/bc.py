"""Behaviour cloning (Pomerleau, 1991): supervised learning of the expert's actions, by K-FAC.

    L_i = -E_expert[log pi_i(a_i | o_i)]

It is a method of its own, and the initialisation of every other imitator.
"""

import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.actors import ActorBatch, actor_batches, observe_actor
from mairl.algorithms.kfac import Kfac, KfacNetwork
from mairl.algorithms.transitions import Transitions
from mairl.config.training import Config
from mairl.policies import networks
from mairl.policies.policy import Policy
from mairl.utils import prng
from mairl.utils.graph import Metrics


def loss(actor: networks.Mlp, batch: ActorBatch) -> tf.Tensor:
    """For each agent of a group."""
    return -batch.mean(batch.distribution(actor).log_prob(batch.action))


def update(
    config: Config,
    policy: Policy,
    optimizers: tuple[Kfac, ...],
    expert: Transitions,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Policy, tuple[Kfac, ...], Metrics]:
    settings, actors, losses = config.settings, [], []
    for index, batch in enumerate(actor_batches(config.env.spec, policy, expert)):
        actor, owners = KfacNetwork(policy.actors[index], optimizers[index]), config.owners[index]
        fisher_batch = batch.part(slice(settings.fisher_rows))
        actor = observe_actor(actor, fisher_batch, owners, prng.fold(seed, index))
        with tf.GradientTape() as tape:
            tape.watch(actor.mlp)
            losses.append(loss(actor.mlp, batch))
        limits = settings.lr * remaining, settings.kl_clip, settings.damping
        actors += kfac.descend([actor], [tape.gradient(losses[-1], actor.mlp)], owners, *limits)
    policy = policy._replace(actors=tuple(actor.mlp for actor in actors))
    return policy, tuple(actor.kfac for actor in actors), {"bc_loss": tf.concat(losses, 0)}
