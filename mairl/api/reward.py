"""A run's learned reward, as a function of the user's own transitions."""

from typing import Any

import numpy as np

from mairl.api.transitions import transitions
from mairl.policies.stored_rewards import StoredReward
from mairl.utils.device import load_tensorflow


class Reward:
    """A run's learned reward, to call on transitions of your own. `mairl.load_reward` makes one.

    Attributes:
        env: The name of the run's env.
        agents: The agents' names, in the env's order.
        at_end: Each agent's reward for a step after the episode has ended. A step is better than
            having finished only if its reward is above this.

    Example:
        >>> reward = mairl.load_reward("runs/airl")
        >>> with open("demos.pkl", "rb") as file:
        ...     episode = pickle.load(file)[0]
        >>> reward(episode["ob"], episode["ac"]) - reward.at_end  # [steps, agents]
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
        """Score each step on its own. The first three arguments are lists or dicts by agent.

        Args:
            obs: Raw observations, [steps, size].
            actions: Numbers [steps], one-hot vectors [steps, choices], or [steps, numbers] for
                other action spaces. Not needed if the reward depends on the state only.
            next_obs: Like `obs`. Needed for AIRL with `reward_from="logit"`.
            terminated: [steps], true where the step reached the goal. Needed for AIRL's logit,
                in an env whose episodes can end early.

        Returns:
            The rewards, [steps, agents].

        Raises:
            MairlError: A needed argument is missing, or an array does not fit the env.
        """
        given = transitions(self._config, obs, actions, next_obs, terminated)
        with load_tensorflow(self._gpu_id):
            return self._scorer.rewards(given)

    def __repr__(self) -> str:
        return f"Reward({self._config.algo} {self._config.disc_type}, {self.env})"
