"""Behaviour cloning: K-FAC steps on -log pi(a | o) over demonstration rows."""

import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.acktr import Metrics, cloning_loss, observe_actor
from mairl.algorithms.kfac import Kfac, KfacNetwork
from mairl.algorithms.transitions import Transitions, by_group
from mairl.config.training import Config
from mairl.policies.policy import Policy
from mairl.utils import prng


def clone(
    config: Config,
    policy: Policy,
    optimizers: tuple[Kfac, ...],
    rows: Transitions,
    remaining: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Policy, tuple[Kfac, ...], Metrics]:
    settings, actors, losses = config.settings, [], []
    for index, (taken, owners) in enumerate(
        zip(by_group(config.env.spec, policy, rows), config.owners, strict=True)
    ):
        actor = KfacNetwork(policy.actors[index], optimizers[index])
        actor = observe_actor(
            actor, taken.part(slice(settings.fisher_rows)), owners, prng.fold(seed, index)
        )
        with tf.GradientTape() as tape:
            tape.watch(actor.mlp)
            losses.append(cloning_loss(actor.mlp, taken))
        gradient = tape.gradient(losses[-1], actor.mlp)
        rate = settings.lr * remaining
        actors += kfac.descend(
            [actor], [gradient], owners, rate, settings.kl_clip, settings.damping
        )
    policy = policy._replace(actors=tuple(actor.mlp for actor in actors))
    return policy, tuple(actor.kfac for actor in actors), {"bc_loss": tf.concat(losses, 0)}
