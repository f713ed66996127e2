"""CoDAIL, and its ablation NC-DAIL (Liu et al., 2020).

Each agent's discriminator reads all agents' actions, and its reward is the logit z_i(o_i, a).
The two differ in the joint policy, which in CoDAIL does not factor:

    NC-DAIL   pi(a | o) = prod_i pi_i(a_i | o_i)
    CoDAIL    pi(a | o) = prod_i pi_i(a_i | o_i, a_<i),  where a_<i are earlier teammates' actions

CoDAIL's actors also read an opponent model sigma_i(a_-i | o_i), which `opponent_model.py` trains.
Without --in-turn it is the paper's code: agents act independently, and the reward is
z_i(o_i, a_i, b) with b ~ sigma_i, and no importance weights.
"""

import tensorflow as tf

from mairl.algorithms import discriminator, opponent_model
from mairl.algorithms.adversarial import AdversarialMethod
from mairl.algorithms.discriminator import Discriminator
from mairl.algorithms.transitions import Transitions
from mairl.policies.policy import Policy


class Ncdail(AdversarialMethod):
    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        return logit


class Codail(Ncdail):
    def reward_logit(
        self, weights: Discriminator, policy: Policy, batch: Transitions, seed: tf.Tensor | None
    ) -> tf.Tensor:
        # A user's transitions are scored with the actions that they hold.
        if seed is None or self.settings.in_turn:
            return self.logit(weights, policy, batch)
        predicted = opponent_model.sample_actions(self.config.env.spec, policy, batch, seed)
        inputs = discriminator.inputs(self.config.method, policy, batch, predicted)
        return discriminator.outputs(weights.mlps, inputs)
