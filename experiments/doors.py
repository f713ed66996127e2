"""Three agents that see nothing, and succeed if they take three different doors."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

DOORS, ROUNDS = 3, 10


class Doors(ParallelEnv):  # type: ignore[misc]
    """Each round is worth 1 / ROUNDS, so a return is the share of rounds that succeeded."""

    def __init__(self) -> None:
        self.possible_agents = [f"agent_{index}" for index in range(DOORS)]
        self.metadata, self.max_cycles = {"name": "doors"}, ROUNDS

    def observation_space(self, agent: str) -> Box:
        return Box(0, 1, (1,))

    def action_space(self, agent: str) -> Discrete[Any]:
        return Discrete(DOORS)

    def for_each(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self.round = list(self.possible_agents), 0
        return self.for_each(np.zeros(1, np.float32)), self.for_each({})

    def step(self, actions: dict[str, int]) -> Any:
        self.round += 1
        if is_over := self.round == ROUNDS:
            self.agents = []
        reward = (len(set(map(int, actions.values()))) == DOORS) / ROUNDS
        return tuple(map(self.for_each, (np.zeros(1, np.float32), reward, False, is_over, {})))
