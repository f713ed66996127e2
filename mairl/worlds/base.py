"""What the rollout needs of an environment, and what it gives back."""

from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from mairl.core.groups import Grouped
from mairl.spec import Spec


class Env(Protocol):
    """Many copies of a world as pure functions. The last axis of every state tensor is the copy.

    The rollout owns the time limit and the resets.
    """

    spec: Spec

    def reset(self, seed: tf.Tensor, copies: int) -> Any: ...

    def observe(self, state: Any) -> Grouped: ...

    def step(self, state: Any, action: Grouped) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, rewards [agents, copies] and whether each episode terminated."""


class Steps(NamedTuple):
    """Experience with leading axes [time, agents, copies], or [time, copies] where joint."""

    obs: Grouped
    action: Grouped  # one-hot
    reward: tf.Tensor
    next_obs: Grouped  # before any reset, so never from another episode
    terminated: tf.Tensor
    truncated: tf.Tensor
    age: tf.Tensor  # steps that the episode has taken, this one included
