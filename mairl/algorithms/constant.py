"""The control: an imitator with all the same help, and a constant in place of a learned reward.

An ended episode is worth 0, so this is termination bias alone (Kostrikov et al., 2019).
"""

from mairl.algorithms.imitator import Imitator
from mairl.algorithms.phases import Data, State
from mairl.algorithms.reinforcement import Seeds
from mairl.algorithms.transitions import Transitions
from mairl.config.parts import option
from mairl.environments.base import Steps
from mairl.utils import tf
from mairl.utils.graph import Metrics
from mairl.utils.parsers import number


class Constant(Imitator):
    name = "constant"
    step_reward: float = option(
        -1.0, "constant: the reward of a step; take 1 where ending is failure", number()
    )

    def rewards(
        self, state: State, steps: Steps, batch: Transitions, data: Data, seeds: Seeds
    ) -> tuple[State, tf.Tensor, tf.Tensor, Metrics]:
        return state, self.step_reward * steps.alive, tf.constant(0.0), {}
