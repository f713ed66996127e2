"""What the adapter asks of each library: one copy of an env, as JAX functions that never reset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from mairl.environments.teams import Teams


class Outcome(NamedTuple):
    obs: Sequence[Any]  # by agent, as are the next two
    rewards: Sequence[Any]
    finished: Sequence[Any]  # whether each has left an episode that goes on
    terminated: Any
    truncated: Any
    state: Any


class Functions(ABC):
    """Its `__init__` takes what a factory built, and any time limit that the user has set."""

    agents: Sequence[str]
    observation_spaces: Sequence[Any]  # the library's, by agent
    action_spaces: Sequence[Any]
    horizon: int | None  # unless it has none
    terminates: bool  # whether an episode can end before that
    turn_based = False
    teams = Teams()  # where the library declares them

    @abstractmethod
    def reset(self, key: Any) -> tuple[Sequence[Any], Any]:
        """Return each agent's observation, and the state."""

    @abstractmethod
    def step(self, key: Any, state: Any, actions: Sequence[Any]) -> Outcome: ...

    def masks(self, state: Any) -> Sequence[Any] | None:
        """Return each agent's flags for the actions that it may take, if the env has any."""
        return None

    def waits(self, mask: Any) -> Any:
        """Return whether the agent with this mask must wait for its turn."""
        return ~mask.any()

    @abstractmethod
    def draw(self, state: Any) -> np.ndarray | None:
        """Return the library's picture of a state, if it has one."""

    @cached_property
    def first(self) -> tuple[Sequence[Any], Any]:
        """Return the shapes and types of what `reset` does."""
        return jax.eval_shape(self.reset, jax.random.key(0))

    @property
    def blank_actions(self) -> list[Any]:
        return [jnp.zeros(space.shape, space.dtype) for space in self.action_spaces]


def reads(function: Callable[..., Any], *inputs: Any) -> list[bool]:
    """Return whether the function's result depends on each input. Nothing is run."""
    traced = jax.make_jaxpr(function)(*inputs).jaxpr
    used = iter(dce_jaxpr(traced, [True] * len(traced.outvars))[1])
    return [any([next(used) for _ in jax.tree.leaves(each)]) for each in inputs]  # noqa: C419


def innermost(env: Any) -> Any:
    """Return the env inside any wrappers. Of both libraries, those have no `step_env`."""
    return env if hasattr(type(env), "step_env") else innermost(env._env)


def unwrap_state(env: Any, state: Any) -> Any:
    """Return the state of the `innermost` env."""
    while env is not innermost(env) and hasattr(state, "env_state"):
        state = state.env_state
    return state


def with_step(env: Any, step: Callable[..., Any]) -> Any:
    """Return a copy of the env and its wrappers, in which the innermost has this `step`.

    Each library's own `step` starts a new episode where one ends, and wrappers call that.
    """
    copy = object.__new__(type(env))
    own = {"step": step} if env is innermost(env) else {"_env": with_step(env._env, step)}
    vars(copy).update(vars(env) | own)
    return copy


def gymnasium_space(space: Any) -> Any:
    """Return a library's action space as Gymnasium's, or as it is if there is none like it."""
    if hasattr(space, "n"):
        return gymnasium.spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return gymnasium.spaces.MultiDiscrete(np.asarray(space.num_categories))
    if hasattr(space, "low"):
        low, high = (np.broadcast_to(np.float32(x), space.shape) for x in (space.low, space.high))
        return gymnasium.spaces.Box(low, high)
    return space


def pixels_of(figure: Any) -> np.ndarray:
    """Return what a Matplotlib figure shows, and close it."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pyplot.close(figure)
    (canvas := FigureCanvasAgg(figure)).draw()  # type: ignore[no-untyped-call]
    return np.array(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
