"""The interface through which the rollout steps an env, and the steps that it collects."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from mairl.environments.spec import Spec
from mairl.utils.groups import Grouped


class Env(ABC):
    """Many copies of an env. The rollout applies the time limit and restarts episodes."""

    spec: Spec
    compiles = True  # whether XLA can compile its methods
    in_step = False  # whether all copies must start their episodes together

    @abstractmethod
    def reset(self, seed: tf.Tensor, copies: int) -> Any: ...

    def reset_repeated(self, seed: tf.Tensor, distinct: int, times: int) -> Any:
        """Draw `distinct` initial states, and repeat them `times` times."""
        starts = self.reset(seed, distinct)
        return tf.nest.map_structure(
            lambda x: tf.tile(x, [1] * (x.shape.rank - 1) + [times]), starts
        )

    @abstractmethod
    def observe(self, state: Any) -> Grouped: ...

    @abstractmethod
    def step(self, state: Any, action: Grouped) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, rewards [agents, copies] and whether each episode terminated."""

    def restart(self, state: Any, ended: tf.Tensor, seed: tf.Tensor) -> Any:
        """Reset the copies that have ended. Each state tensor's last axis is the copy."""
        fresh = self.reset(seed, ended.shape[0])
        return tf.nest.map_structure(lambda new, old: tf.where(ended, new, old), fresh, state)

    def alive(self, state: Any) -> tf.Tensor:
        """1 for the agents that act, as [agents, copies] or a scalar."""
        return tf.constant(1.0)

    def cut(self, state: Any) -> tf.Tensor:
        """True for the copies whose episode the env itself has truncated."""
        return tf.constant(False)

    def run(self, graph: Callable[..., Any], *inputs: Any) -> Any:
        """The result of a graph that steps this env. It raises any error of the env's."""
        return graph(*inputs)

    def close(self) -> None:  # noqa: B027
        """Release its processes and other resources."""


class Steps(NamedTuple):
    """Experience with leading axes [time, agents, copies], or [time, copies] if shared by all."""

    obs: Grouped  # zeros for an agent that is absent
    action: Grouped  # as vectors; zeros for an agent that is absent
    reward: tf.Tensor
    next_obs: Grouped  # before any reset, so never from another episode
    terminated: tf.Tensor
    truncated: tf.Tensor
    age: tf.Tensor  # the episode's length so far, this step included
    alive: tf.Tensor  # 1 for the agents that acted
    memory: Grouped = ()  # of recurrent actors, before the step
    next_memory: Grouped = ()  # like `next_obs`
