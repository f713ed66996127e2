"""A task that needs memory: each agent sees one of four cues once, and must keep answering it."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CUES, STEPS = 4, 12


class Cue(ParallelEnv):  # type: ignore[misc]
    """The best return is 12, and with no memory 1 + 11 / 4."""

    metadata: ClassVar = {"name": "cue"}
    possible_agents = ("left", "right")

    def observation_space(self, agent: str) -> Any:
        return spaces.Box(0, 1, (CUES,))

    def action_space(self, agent: str) -> Any:
        return spaces.Discrete(CUES)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self.time = list(self.possible_agents), 0
        cues = np.random.default_rng(seed).integers(CUES, size=len(self.agents))
        self.cues = dict(zip(self.agents, cues, strict=True))
        obs = {agent: np.eye(CUES, dtype=np.float32)[cue] for agent, cue in self.cues.items()}
        return obs, {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> Any:
        agents, self.time = self.agents, self.time + 1
        self.agents = agents * (self.time < STEPS)
        return (
            {agent: np.zeros(CUES, np.float32) for agent in agents},
            {agent: float(actions[agent] == self.cues[agent]) for agent in agents},
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, not self.agents),
            {agent: {} for agent in agents},
        )


class Remember:
    def reset(self) -> None:
        self.cues: dict[str, int] = {}

    def act(self, obs: dict[str, np.ndarray]) -> dict[str, int]:
        self.cues = self.cues or {agent: int(seen.argmax()) for agent, seen in obs.items()}
        return self.cues
