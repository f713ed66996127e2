"""CoDAIL, and its ablation NC-DAIL (Liu et al., 2020).

Each agent's discriminator reads all agents' actions, and its reward is the logit z_i(o_i, a).
The two differ in the joint policy, which in CoDAIL does not factor:

    NC-DAIL   pi(a | o) = prod_i pi_i(a_i | o_i)
    CoDAIL    pi(a | o) = prod_i pi_i(a_i | o_i, a_<i),  where a_<i are earlier teammates' actions

CoDAIL's actors also read an opponent model sigma_i(a_-i | o_i), which `opponent_model.py` trains.
Without --in-turn it is the paper's code: agents act independently, and the reward is
z_i(o_i, a_i, b) with b ~ sigma_i, and no importance weights.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mairl.algorithms import discriminator
from mairl.algorithms.adversarial import DECENTRALIZED, Adversarial
from mairl.algorithms.discriminator import Discriminator
from mairl.algorithms.opponent_model import OpponentModels, sample_others
from mairl.algorithms.transitions import Transitions
from mairl.config.parts import Ineffective, Values, option
from mairl.config.task import where
from mairl.policies.policy import Policy, in_turn, init_policy
from mairl.utils import tf


class Ncdail(Adversarial):
    """NC-DAIL: each agent's discriminator reads all agents' actions.

    Example:
        run = mairl.imitate("simple_spread", algo=mairl.Ncdail(d_iters=2))
    """

    name, needs_actions = "ncdail", True
    disc_types: ClassVar = {k: v._replace(actions="all") for k, v in DECENTRALIZED.items()}
    without = ("optimizer", "state_only")


class Codail(OpponentModels, Ncdail):
    """CoDAIL: NC-DAIL with opponent models, and teammates who act in turn.

    Example:
        run = mairl.imitate("simple_spread", algo=mairl.Codail(in_turn=False))
    """

    name = "codail"
    in_turn: bool = option(True, "CoDAIL: each agent reads the actions of the teammates before it")
    plain_cloning: bool = option(False, "CoDAIL: clone without the opponent models' logits")
    presets: ClassVar = {"paper": {"in_turn": False, "plain_cloning": True}}

    def implied_defaults(self, usual: Values) -> Values:
        task = self.task
        return where((task.init, {"plain_cloning": False}), (task.frozen, {"in_turn": False}))

    def ineffective(self) -> Ineffective:
        return {"in_turn": (bool(self.task.frozen), "with --agent, whose partners act last")}

    def first_policy(
        self, rng: np.random.Generator, obs: Sequence[np.ndarray] | None, given: Policy | None
    ) -> Policy:
        how = self.task.env, self.networks, self.init_gain, obs
        policy = given or init_policy(rng, *how, not self.plain_cloning)
        return in_turn(self.spec, self.allies, policy) if self.in_turn else policy

    def policy_for_cloning(self, policy: Policy) -> Policy:
        """Return the policy, with opponent models that output zeros if `plain_cloning` is on.

        The models learn the demonstrations by heart, and then forget them for the learner's play.
        A clone that leans on their logits is lost once they do, unless its own steps are large.
        """
        if not self.plain_cloning:
            return policy
        return policy._replace(opponents=tf.nest.map_structure(tf.zeros_like, policy.opponents))

    def reward_logit(
        self, weights: Discriminator, policy: Policy, batch: Transitions, seed: tf.Tensor | None
    ) -> tf.Tensor:
        # A user's transitions are scored with the actions that they hold.
        if seed is None or self.in_turn:
            return self.logit(weights, policy, batch)
        inputs = self.reads.inputs(policy, batch, sample_others(self.spec, policy, batch, seed))
        return discriminator.outputs(weights.mlps, inputs)
