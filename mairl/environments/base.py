"""The interface through which the rollout steps an env, and the steps that it collects."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spec import Spec
from mairl.environments.teams import Teams
from mairl.utils import tf
from mairl.utils.groups import Grouped


class Env(ABC):
    """Many copies of an env, as functions of tensors. Subclass it, and pass the class as `env`.

    Its methods are compiled, so they must use TensorFlow's ops, and no `if` on a tensor. A state
    is any nest of tensors with the copies on their first axis. mairl applies the time limit, and
    starts new episodes. `env_arg` goes to `__init__`.

    Attributes:
        spec: Its agents, spaces and time limit, from `mairl.env_spec`.

    Example:
        class Line(mairl.Env):
            spec = mairl.env_spec(["walker"], observations=1, actions=2, horizon=10)
            def reset(self, seed, copies):
                return tf.random.stateless_uniform([copies], seed, -5, 5)
            def observe(self, place):
                return place[None, :, None]
            def step(self, place, action, seed):
                place += action[0][0, :, 1] - action[0][0, :, 0]
                return place, -tf.abs(place)[None], False
    """

    spec: Spec
    compiles = True  # whether XLA can compile its methods
    in_step = False  # whether all copies must start their episodes together
    has_absences = True  # whether the actions of those that do not act must be made 0
    declared_teams = Teams()  # if there are none, the rewards of random play show them
    copy_axis = 0  # of each tensor in a state

    @cached_property
    def turn_based(self) -> bool:
        """Return whether those that do not act wait for their turn."""
        return type(self).acting is not Env.acting

    @abstractmethod
    def reset(self, seed: tf.Tensor, copies: int) -> Any:
        """Return the first state of so many episodes. `seed` is for `tf.random.stateless_*`."""

    @abstractmethod
    def observe(self, state: Any) -> Grouped:
        """Return a tensor [agents, copies, size] for each group of neighbours with equal spaces."""

    @abstractmethod
    def step(self, state: Any, action: Grouped, seed: tf.Tensor) -> tuple[Any, Any, Any]:
        """Return the next state, rewards [agents, copies], and [copies] whether each terminated.

        `action` has a tensor [agents, copies, size] for each group. Discrete choices are one-hot.
        """

    def present(self, state: Any) -> tf.Tensor:
        """Return [agents, copies], with 1 for those in the episode. By default all are."""
        return tf.constant(1.0)

    def acting(self, state: Any) -> tf.Tensor:
        """Return [agents, copies], with 1 for those whose turn it is. By default all present act.

        One that waits observes zeros, and its rewards belong to its last move.
        """
        return self.present(state)

    def truncated(self, state: Any) -> tf.Tensor:
        """Return [copies], true where the env ends an episode that has not terminated."""
        return tf.constant(False)

    def render(self, state: Any) -> Any:
        """Return a picture, uint8 [height, width, 3], of one copy's state as NumPy arrays."""
        return None

    def picture(self, state: Any, copy: int) -> Any:
        one = tf.nest.map_structure(lambda each: np.take(each, copy, self.copy_axis), state)
        return self.render(one)

    def take(self, state: Any, copies: Any) -> Any:
        return tf.nest.map_structure(lambda x: tf.gather(x, copies, axis=self.copy_axis), state)

    def reset_repeated(self, seed: tf.Tensor, distinct: int, times: int) -> Any:
        """Return `distinct` first states, all repeated `times` times."""

        def repeat(x: tf.Tensor) -> tf.Tensor:
            return tf.tile(x, np.where(self.is_copy_axis(x), times, 1))

        return tf.nest.map_structure(repeat, self.reset(seed, distinct))

    def restart(self, state: Any, ended: tf.Tensor, seed: tf.Tensor) -> Any:
        """Return the state with a new episode in each copy that has ended."""

        def choose(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(ended, np.where(self.is_copy_axis(new), -1, 1)), new, old)

        return tf.nest.map_structure(choose, self.reset(seed, ended.shape[0]), state)

    def is_copy_axis(self, tensor: tf.Tensor) -> np.ndarray:
        return np.arange(rank := tensor.shape.rank) == self.copy_axis % rank

    def run(self, graph: Callable[..., Any], *inputs: Any) -> Any:
        """Return the result of a graph that steps this env. It raises any error of the env's."""
        return graph(*inputs)

    def close(self) -> None:  # noqa: B027
        """Release its processes and other resources."""


class Steps(NamedTuple):
    """Experience with leading axes [time, agents, copies], or [time, copies] if shared by all."""

    obs: Grouped  # zeros for an agent that is absent, or waits for its turn
    action: Grouped  # as vectors; likewise zeros
    reward: tf.Tensor
    next_obs: Grouped  # before any reset, so never from another episode
    terminated: tf.Tensor
    truncated: tf.Tensor
    age: tf.Tensor  # the episode's length so far, this step included
    alive: tf.Tensor  # 1 for the agents that acted
    memory: Grouped = ()  # of recurrent actors, before the step
    next_memory: Grouped = ()  # like `next_obs`
    absorbing: Any = ()  # for a learner: the part of `reward` that is for the steps after the end
    waits: Any = ()  # in a turn-based env: true for the agents that do not act in the next step
