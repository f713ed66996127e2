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

from typing import ClassVar

import numpy as np

from mairl.algorithms.adversarial import DECENTRALIZED, Adversarial
from mairl.algorithms.adversary import Labelled
from mairl.algorithms.discriminator import Discriminator, gradient_penalty, outputs
from mairl.algorithms.transitions import Transitions
from mairl.config.parts import Ineffective, option
from mairl.networks.network import Architecture
from mairl.policies.policy import Policy, log_probs
from mairl.utils import tf
from mairl.utils.parsers import NON_NEGATIVE, one_of


class Airl(Adversarial):
    """AIRL, whose learned reward can be used again in other envs.

    Example:
        run = mairl.imitate("simple_spread", algo=mairl.Airl(state_only=False))
    """

    name, needs_actions, disc_types = "airl", True, DECENTRALIZED
    without = ("optimizer", "clip_logit", "positive_reward")
    state_only = True
    h_penalty: float = option(0.1, "AIRL: gradient penalty on h", NON_NEGATIVE)
    temper_log_pi: bool = option(True, "AIRL: the logit weights log pi by --ent-coef")
    l2: float = option(0.0, "AIRL: penalty on the weights of g and h", NON_NEGATIVE)
    reward_from: str = option("g", "AIRL: the reward, g or logit", one_of("g", "logit"))
    rew_scale: float = option(
        0.0, "AIRL: above 0, turns on a zero-sum prior and weights its margin", NON_NEGATIVE
    )

    presets: ClassVar = {"paper": {"h_penalty": 0.0, "temper_log_pi": False, "l2": 0.1}}

    def init_discriminator(self, rng: np.random.Generator) -> Discriminator:
        weights, stacks = super().init_discriminator(rng), self.reads.stacks(self.networks)
        shaping = tuple(
            Architecture(stack.obs_inputs, self.disc_hidden, 1, stack.blocks).init(rng, owners)
            for stack, owners in zip(stacks, self.stack_owners, strict=True)
        )
        return weights._replace(shaping=shaping)

    def g(self, weights: Discriminator, policy: Policy, batch: Transitions) -> tf.Tensor:
        return super().logit(weights, policy, batch)

    def logit(self, weights: Discriminator, policy: Policy, batch: Transitions) -> tf.Tensor:
        h, next_h = (
            outputs(weights.shaping, self.reads.obs_inputs(policy, *seen))
            for seen in ((batch.obs, batch.memory), (batch.next_obs, batch.next_memory))
        )
        # With h = 0 after termination, shaping does not change which policy is best.
        shaping = self.learner.gamma * (1 - batch.terminated[..., 0]) * next_h - h
        log_pi = log_probs(self.spec, policy, batch.obs, batch.action, batch.memory)
        alpha = self.learner.ent_coef if self.temper_log_pi else 1.0
        return self.g(weights, policy, batch) + shaping - alpha * batch.alive[..., 0] * log_pi

    def usable_rows(self, batch: Transitions) -> tf.Tensor:
        return batch.has_next[..., 0]

    def penalty(self, weights: Discriminator, policy: Policy, batches: Labelled) -> tf.Tensor:
        total, expert = super().penalty(weights, policy, batches), batches[self.expert_label]
        if self.h_penalty:
            obs = self.reads.obs_inputs(policy, expert.obs, expert.memory)
            slope = gradient_penalty(weights.shaping, obs)
            total += self.h_penalty * self.live_share(expert) * slope
        if self.l2:
            layers = tf.nest.flatten((weights.mlps, weights.shaping))
            total += self.l2 * tf.add_n([tf.nn.l2_loss(layer) for layer in layers])
        if self.rew_scale:
            priors = [self.zero_sum_prior(self.g(weights, policy, b)) for b in batches.values()]
            total += tf.reduce_mean(priors)
        return total

    def zero_sum_prior(self, g: tf.Tensor) -> tf.Tensor:
        """Return a loss that makes g opposite on the two sides, and by `rew_scale` not 0."""
        first, second = (tf.gather(g, side) for side in self.task.env.sides)
        imbalance = tf.reduce_sum(tf.square(first[:, None] + second), [0, 1])
        margin = tf.reduce_sum(tf.nn.relu(1 - first[:, None]) + tf.nn.relu(1 + second), [0, 1])
        return tf.reduce_mean(imbalance + self.rew_scale * margin)

    def reward_logit(
        self, weights: Discriminator, policy: Policy, batch: Transitions, seed: tf.Tensor | None
    ) -> tf.Tensor:
        return (self.g if self.reward_from == "g" else self.logit)(weights, policy, batch)

    @property
    def reward_needs(self) -> set[str]:
        return super().reward_needs if self.reward_from == "g" else {"actions", "next_obs"}

    def ineffective(self) -> Ineffective:
        return {"rew_scale": (not self.task.env.sides, "where there are no opposing sides")}
