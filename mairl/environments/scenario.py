"""The base class for a particle env that a user writes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mairl.environments.particles.discs import Disc


class State(NamedTuple):
    """What a `Scenario`'s methods receive: float32 tensors, for many copies of the env at once.

    Attributes:
        pos: The agents' positions, [copies, agents, 2].
        vel: The agents' velocities, [copies, agents, 2].
        landmarks: The landmarks' positions, [copies, landmarks, 2].
        goal: The goal landmark, one-hot [copies, landmarks], or [copies, 0] without `has_goal`.
        words: What each agent said in the last step, side by side, [copies, all agents' words].
    """

    pos: Any
    vel: Any
    landmarks: Any
    goal: Any
    words: Any


class Scenario(ABC):
    """A particle env of your own: subclass it, and pass the class or "module:Class" as `env`.

    Its methods are compiled, so they must use TensorFlow's ops and no `if` on a tensor. Each gets
    a `State`, with `pos`, `vel`, `landmarks`, `goal` and `words`. `env_arg` goes to `__init__`.

    Attributes:
        agents: A `Disc` for each agent's name. Every disc starts uniformly in [-1, 1]^2.
        landmarks: A `Disc` for each landmark.
        horizon: The time limit, in steps.
        has_goal: Whether each episode draws one landmark as its goal.
        continuous_actions: Whether an action is a strength in [0, 1] for each move and word.

    Raises:
        MairlError: On first use, if an attribute is invalid, or a method fails or gives a
            wrong shape.

    Example:
        >>> class Home(mairl.Scenario):
        ...     agents = {"walker": mairl.Disc()}
        ...     def observe(self, state):
        ...         return [state.pos[:, 0]]
        ...     def reward(self, state):
        ...         return [-tf.norm(state.pos[:, 0], axis=-1)]
        >>> run = mairl.expert(Home, steps=100_000)
    """

    agents: Mapping[str, Disc]
    landmarks: Sequence[Disc] = ()
    horizon: int = 50
    has_goal: bool = False
    continuous_actions: bool = False

    @abstractmethod
    def observe(self, state: State) -> Sequence[Any]:
        """Return each agent's observation, a tensor [copies, size]."""

    @abstractmethod
    def reward(self, state: State) -> Sequence[Any]:
        """Return each agent's reward, a tensor [copies], for the state after a step."""

    def done(self, state: State) -> Any:
        """Return [copies], true where the episode terminates, or None for only a time limit."""
        return None
