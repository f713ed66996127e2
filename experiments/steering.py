"""An env with two right ways to act in every state, and none between them."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import mairl

STEPS, EPISODES = 10, 30


class Steering(gymnasium.Env[Any, Any]):
    """A step pays 1 for steering 0.4 to 0.8 to either side."""

    observation_space, action_space = spaces.Box(-20, 20, (2,)), spaces.Box(-1, 1, (1,))

    def observe(self) -> np.ndarray:
        return np.array([self.np_random.uniform(-1, 1), self.time], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action: Any) -> Any:
        self.time += 1
        return self.observe(), float(0.4 < abs(action[0]) < 0.8), False, self.time >= STEPS, {}


class EitherSide:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def act(self, obs: dict[str, Any]) -> dict[str, np.ndarray]:
        return {agent: self.rng.normal(self.rng.choice([-0.6, 0.6]), 0.03, 1) for agent in obs}


def record_steering(out: Path) -> None:
    mairl.record(EitherSide(), env="steering:Steering", episodes=EPISODES, out=out)
