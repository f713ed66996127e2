"""GAIL (Ho and Ermon, 2016), for several agents as in MA-GAIL (Song et al., 2018).

A discriminator D = sigmoid(z) learns to tell the expert's transitions from the learner's, and the
policy is rewarded for transitions that look like the expert's:

    L   = -(E_expert[log D] + E_learner[log(1 - D)]) / 2
    r_i = z_i = log D_i - log(1 - D_i)

That reward is DAC's, and has either sign. The paper preset has the MA-GAIL code's, log D_i.
The decentralized, centralized and single types differ only in their networks' inputs and outputs,
which the table of methods gives.
"""

import numpy as np
import tensorflow as tf

from mairl.algorithms.adversarial import AdversarialMethod, Labelled
from mairl.algorithms.transitions import Transitions
from mairl.policies.policy import Policy, sampled


class Gail(AdversarialMethod):
    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        return logit if self.settings.logit_reward else tf.math.log_sigmoid(logit)


class ZeroSumGail(AdversarialMethod):
    """MA-GAIL for two opponents: D is high where agent 0 looks the more expert of the two.

    It trains on the expert's observations alone, with one agent's action drawn from the learner:
    label 1 if that is agent 1, 0 if it is agent 0, and 1/2 if it is neither. r_0 = 2D - 1 = -r_1.
    """

    expert_label = 0.5

    def labelled(
        self, policy: Policy, expert: Transitions, learner: Transitions, seed: tf.Tensor
    ) -> Labelled:
        spec = self.config.env.spec
        drawn = sampled(spec, policy, expert.obs, seed, expert.memory)
        parts = list(zip(spec.groups, drawn, expert.action, strict=True))

        def with_learner_as(agent: int) -> Transitions:
            swapped = (np.arange(2) == agent)[:, None, None] & (expert.alive > 0)
            action = tuple(tf.where(swapped[g.agents], new, old) for g, new, old in parts)
            return expert._replace(action=action)

        return {1.0: with_learner_as(1), 0.5: expert, 0.0: with_learner_as(0)}

    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        return tf.tanh(logit / 2) * [[1.0], [-1.0]]
