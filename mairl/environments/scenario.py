"""What users subclass to write a particle env of their own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mairl.environments.particles.discs import Disc


class State(NamedTuple):
    """Tensors whose first axis is the copy of the env."""

    pos: Any  # [copies, agents, 2]
    vel: Any  # [copies, agents, 2]
    landmarks: Any  # [copies, landmarks, 2]
    goal: Any  # one-hot [copies, landmarks], or [copies, 0] without has_goal
    words: Any  # [copies, all agents' words side by side], as said in the last step


class Scenario(ABC):
    """An env on mairl's physics. Its methods are compiled, so they must use TensorFlow's ops."""

    agents: Mapping[str, Disc]
    landmarks: Sequence[Disc] = ()
    horizon: int = 50
    has_goal: bool = False
    continuous_actions: bool = False

    @abstractmethod
    def observe(self, state: State) -> Sequence[Any]:
        """For each agent, [copies, size]."""

    @abstractmethod
    def reward(self, state: State) -> Sequence[Any]:
        """For each agent, [copies], in the state after a step."""

    def done(self, state: State) -> Any:
        """[copies], true where the episode has ended. None if only the time limit ends it."""
        return None
