"""A run's learned reward, as a function of the user's own transitions."""

from typing import Any

import numpy as np

from mairl.api.transitions import transitions
from mairl.policies.stored_rewards import StoredReward
from mairl.utils.device import load_tensorflow


class Reward:
    """What `mairl.load_reward` returns. Call it on transitions.

    `at_end` is each agent's reward for a step after the episode has ended. Only the difference
    from it says whether a step is better or worse than having finished.
    """

    def __init__(self, stored: StoredReward, gpu_id: int | None) -> None:
        self._config, self._gpu_id = stored.config, gpu_id
        with load_tensorflow(gpu_id):
            from mairl.evaluation.evaluator import LearnedReward

            self._scorer = LearnedReward(stored)
        self.env: str = stored.config.env.name
        self.agents: list[str] = list(stored.config.env.spec.agents)
        self.at_end: list[float] = self._scorer.at_end.tolist()

    def __call__(
        self, obs: Any, actions: Any = None, next_obs: Any = None, terminated: Any = None
    ) -> np.ndarray:
        """Rewards [steps, agents]. The first three have one entry per agent, as in a pickle.

        obs, next_obs: arrays [steps, size]. actions: numbers [steps], or one-hot [steps, choices].
        terminated: [steps], true where the step reached the goal.
        """
        given = transitions(self._config, obs, actions, next_obs, terminated)
        with load_tensorflow(self._gpu_id):
            return self._scorer.rewards(given)

    def __repr__(self) -> str:
        return f"Reward({self._config.algo} {self._config.disc_type}, {self.env})"
