"""Our step of Ant-v5 against Gymnasium's."""

from typing import Any

import gymnasium
import numpy as np
from tables import markdown

from benchmarks.timing import Work, compared
from mairl.environments.external.ant import LeanAnt


def random_steps(env: Any) -> Work:
    actions = np.random.default_rng(0).uniform(-1, 1, [500, 8]).astype(np.float32)

    def work() -> int:
        env.reset(seed=0)
        for action in actions:
            if env.step(action)[2]:
                env.reset()
        return len(actions)

    return work


def measure(seconds: float, turns: int) -> str:
    import mujoco  # noqa: F401  # if it is missing, this names it and the part is skipped

    ours, theirs = LeanAnt(gymnasium.make("Ant-v5")), gymnasium.make("Ant-v5")
    cells = compared(random_steps(ours), random_steps(theirs), seconds, turns)
    return f"""
### Stepping Ant-v5 with random actions, against Gymnasium's own step

{markdown([["steps per CPU-second", "Gymnasium's", "ratio", "range"], cells])}"""
