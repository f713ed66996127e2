"""GAIL (Ho and Ermon, 2016), for several agents as in MA-GAIL (Song et al., 2018).

A discriminator D = sigmoid(z) learns to tell the expert's transitions from the learner's, and the
policy is rewarded for transitions that look like the expert's:

    L   = -(E_expert[log D] + E_learner[log(1 - D)]) / 2
    r_i = z_i = log D_i - log(1 - D_i)

That reward is DAC's, and has either sign. The paper preset has the MA-GAIL code's, log D_i.
The decentralized, centralized and single types differ only in their networks' inputs and outputs,
which `Adversarial.disc_types` gives.
"""

from typing import ClassVar

import numpy as np

from mairl.algorithms.adversarial import Adversarial
from mairl.algorithms.adversary import Labelled
from mairl.algorithms.discriminator import Reads
from mairl.algorithms.transitions import Transitions
from mairl.config.parts import Ineffective, Values, option
from mairl.errors import MairlError
from mairl.policies.policy import Policy, sample_actions
from mairl.utils import tf

ZERO_SUM = "zero-sum"


class ZeroSum(Adversarial):
    """MA-GAIL for two opponents: D is high where agent 0 looks the more expert of the two.

    It trains on the expert's observations alone, with one agent's action drawn from the learner:
    label 1 if that is agent 1, 0 if it is agent 0, and 1/2 if it is neither. r_0 = 2D - 1 = -r_1.
    """

    name, needs_actions, expert_label = "gail", True, 0.5
    disc_types: ClassVar = {ZERO_SUM: Reads("all", "all", "shared")}
    without = ("optimizer", "state_only", "pool_refresh", "random_play", "pretrain")
    without += ("team_reward", "clip_logit", "absorbing", "hold_ends")  # type: ignore[assignment]
    without += ("positive_reward",)  # type: ignore[assignment]
    random_play = pretrain = 0.0
    team_reward = absorbing = hold_ends = False
    # It never sees where the learner goes, so only cloning keeps the policy on course. Nor has it
    # a history of learners to remember, and a mean would keep its first, random weights.
    disc_type, ent_coef, average_reward, dis_lr = ZERO_SUM, 0.0, False, 0.005

    def task_defaults(self) -> Values:
        return {"bc_coef": 5.0}

    def check(self) -> None:
        if (agents := len(self.spec.agents)) != 2:
            raise MairlError(
                f"--disc-type {ZERO_SUM} needs two agents, and {self.task.env.name} has {agents}. "
                "Choose another."
            )

    def label_batches(
        self, policy: Policy, expert: Transitions, learner: Transitions, seed: tf.Tensor
    ) -> Labelled:
        drawn = sample_actions(self.spec, policy, expert.obs, seed, expert.memory)
        parts = list(zip(self.spec.groups, drawn, expert.action, strict=True))

        def with_learner_as(agent: int) -> Transitions:
            swapped = (np.arange(2) == agent)[:, None, None] & (expert.alive > 0)
            action = tuple(tf.where(swapped[g.agents], new, old) for g, new, old in parts)
            return expert._replace(action=action)

        return {1.0: with_learner_as(1), 0.5: expert, 0.0: with_learner_as(0)}

    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        return tf.tanh(logit / 2) * [[1.0], [-1.0]]


class Gail(Adversarial):
    """GAIL, with a discriminator of any `disc_type`. It is the default method.

    Example:
        run = mairl.imitate("simple_spread", algo=mairl.Gail(disc_type="centralized"))
    """

    name = "gail"
    other_types: ClassVar = {ZERO_SUM: ZeroSum}
    logit_reward: bool = option(True, "GAIL's reward is the logit, in place of log D")
    presets: ClassVar = {"paper": {"logit_reward": False}}

    def reward(self, logit: tf.Tensor) -> tf.Tensor:
        return super().reward(logit) if self.logit_reward else tf.math.log_sigmoid(logit)

    def ineffective(self) -> Ineffective:
        return {"positive_reward": (not self.logit_reward, "with --logit-reward false")}
