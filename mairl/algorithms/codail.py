"""CoDAIL, and its ablation NC-DAIL (Liu et al., 2020).

Each agent's discriminator reads all agents' actions, and has GAIL's loss on the real joint actions.
NC-DAIL rewards those actions. CoDAIL draws the others' from the agent's opponent model sigma_i:

    NC-DAIL   r_i = z_i(o_i, a_i, a_-i) = log D_i - log(1 - D_i)
    CoDAIL    r_i = z_i(o_i, a_i, b),  with b ~ sigma_i(. | o_i)

As in the paper's code, there are no importance weights. `opponent_model.py` trains sigma.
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
        if seed is None:  # a user's transitions are scored with the actions that they hold
            return self.logit(weights, policy, batch)
        predicted = opponent_model.sample_actions(self.config.env.spec, policy, batch, seed)
        inputs = discriminator.inputs(self.config.method, policy, batch, predicted)
        return discriminator.outputs(weights.mlps, inputs)
