"""--mixture: where a demonstrator acts in several ways in one state, their mean suits none."""

from dataclasses import replace

import numpy as np

from mairl.algorithms.noise import Noise
from mairl.networks.network import MIXTURE, NORMAL, Network
from mairl.policies.heads import COMPONENTS
from mairl.policies.policy import Policy
from mairl.utils import tf

FIRST_SPREAD = 0.6  # of the components' means, in halves of an action's range
# Of an action's standard deviation. With less noise than this, a demonstrator has one way to act.
LEAST_NOISE = 0.2
LEAST_GAIN = 0.2  # in nats of held-out likelihood


def with_mixture(policy: Policy, rng: np.random.Generator) -> Policy:
    """Return the untrained policy with a mixture in place of each normal distribution."""

    def widened(actor: Network) -> Network:
        if actor.architecture.head != NORMAL:
            return actor
        mean, spread = np.split(actor.layers[-1].numpy(), 2, axis=-1)
        means = np.repeat(mean[None], COMPONENTS, axis=0)
        places = np.linspace([-FIRST_SPREAD] * mean.shape[-1], FIRST_SPREAD, COMPONENTS)
        means[:, :, -1] += rng.permuted(places, axis=0)[:, None]  # equal ones would stay equal
        logits = np.zeros([*mean.shape[:2], COMPONENTS], np.float32)
        last = tf.constant(np.concatenate([*means, spread, logits], axis=-1))
        architecture = replace(actor.architecture, outputs=last.shape[-1], head=MIXTURE)
        return Network(architecture, (*actor.layers[:-1], last))

    return policy._replace(actors=tuple(map(widened, policy.actors)))


def may_have_modes(policy: Policy, noise: Noise | tuple[()]) -> bool:
    """Return whether any normal distribution's actions vary in one state, or that is unknown."""
    normal = [index for index, x in enumerate(policy.actors) if x.architecture.head == NORMAL]
    if not noise:
        return bool(normal)
    spreads = ((noise.std[k], np.std(noise.demos.action[k], 1, keepdims=True)) for k in normal)
    return any(np.any((own < 0) | (own > LEAST_NOISE * whole)) for own, whole in spreads)
