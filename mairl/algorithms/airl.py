"""AIRL (Fu et al., 2018), for several agents as in MA-AIRL (Yu et al., 2019).

The discriminator's logit is built from a reward g, a shaping term h and the policy, so that g
can recover the expert's reward:

    z_i = g_i(o) + gamma h_i(o') - h_i(o) - alpha log pi_i(a_i | o_i)
    L   = GAIL's loss + h_penalty E_expert |dh/do|^2 + l2 |weights|^2 / 2
    r_i = g_i, or z_i with --reward-from logit

The papers have alpha = 1, for a learner whose entropy bonus is 1. Ours has a bonus of ent_coef,
so that is alpha: with more, g and h are spent on cancelling log pi.
GAIL's gradient penalty is on g, and --rew-scale adds a zero-sum prior on g.
"""

import numpy as np
import tensorflow as tf

from mairl.algorithms.adversarial import AdversarialMethod, Labelled, live_share
from mairl.algorithms.discriminator import Discriminator, gradient_penalty, obs_inputs, outputs
from mairl.algorithms.transitions import Transitions
from mairl.networks.network import Architecture
from mairl.policies.policy import Policy, log_probs


class Airl(AdversarialMethod):
    def init(self, rng: np.random.Generator) -> Discriminator:
        weights, hidden = super().init(rng), self.settings.disc_hidden
        shaping = tuple(
            Architecture(stack.obs_inputs, hidden, 1, stack.blocks).init(rng, owners)
            for stack, owners in zip(self.config.stacks, self.config.stack_owners, strict=True)
        )
        return weights._replace(shaping=shaping)

    def g(self, weights: Discriminator, policy: Policy, batch: Transitions) -> tf.Tensor:
        return outputs(weights.mlps, self.inputs(policy, batch))

    def logit(self, weights: Discriminator, policy: Policy, batch: Transitions) -> tf.Tensor:
        h, next_h = (
            outputs(weights.shaping, obs_inputs(self.config.method, policy, *seen))
            for seen in ((batch.obs, batch.memory), (batch.next_obs, batch.next_memory))
        )
        # With h = 0 after termination, shaping does not change which policy is best.
        shaping = self.settings.gamma * (1 - batch.terminated[..., 0]) * next_h - h
        log_pi = log_probs(self.config.env.spec, policy, batch.obs, batch.action, batch.memory)
        alpha = self.settings.ent_coef if self.settings.temper_log_pi else 1.0
        return self.g(weights, policy, batch) + shaping - alpha * batch.alive[..., 0] * log_pi

    def usable(self, batch: Transitions) -> tf.Tensor:
        return batch.has_next[..., 0]

    def penalty(self, weights: Discriminator, policy: Policy, batches: Labelled) -> tf.Tensor:
        settings, expert = self.settings, batches[self.expert_label]
        total = super().penalty(weights, policy, batches)
        if settings.h_penalty:
            obs = obs_inputs(self.config.method, policy, expert.obs, expert.memory)
            slope = gradient_penalty(weights.shaping, obs)
            total += settings.h_penalty * live_share(self.config, expert) * slope
        if settings.l2:
            layers = tf.nest.flatten((weights.mlps, weights.shaping))
            total += settings.l2 * tf.add_n([tf.nn.l2_loss(layer) for layer in layers])
        if settings.rew_scale:
            priors = [self.zero_sum_prior(self.g(weights, policy, b)) for b in batches.values()]
            total += tf.reduce_mean(priors)
        return total

    def zero_sum_prior(self, g: tf.Tensor) -> tf.Tensor:
        """Push g to opposite values on the two sides, and by `rew_scale` away from g = 0."""
        first, second = (tf.gather(g, side) for side in self.config.env.sides)
        imbalance = tf.reduce_sum(tf.square(first[:, None] + second), [0, 1])
        margin = tf.reduce_sum(tf.nn.relu(1 - first[:, None]) + tf.nn.relu(1 + second), [0, 1])
        return tf.reduce_mean(imbalance + self.settings.rew_scale * margin)

    def reward_logit(
        self, weights: Discriminator, policy: Policy, batch: Transitions, seed: tf.Tensor | None
    ) -> tf.Tensor:
        term = self.g if self.settings.reward_from == "g" else self.logit
        return term(weights, policy, batch)

    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        return logit
