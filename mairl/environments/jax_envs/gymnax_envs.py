"""gymnax's envs. Their `step_env` tells a termination, and `is_truncated` the time limit."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import gymnasium
import gymnax
import jax
import numpy as np

from mairl.environments.jax_envs import functions
from mairl.environments.jax_envs.functions import Outcome
from mairl.errors import unknown


def make(name: str, /, **options: Any) -> tuple[Any, Any]:
    """Return the env and its parameters. An option is one of those, or else the constructor's."""
    if name not in gymnax.registered_envs:
        raise unknown("gymnax env", name, gymnax.registered_envs)
    options.pop("max_episode_steps", None)  # `Functions` sets it, as for a user's factory
    names = {each.name for each in fields(gymnax.make(name)[1])}
    env, params = gymnax.make(name, **{k: v for k, v in options.items() if k not in names})
    return env, params.replace(**{k: v for k, v in options.items() if k in names})


class Functions(functions.Functions):
    agents = ("agent_0",)

    def __init__(self, built: Any, limit: int | None) -> None:
        env, params = built if isinstance(built, tuple) else (built, built.default_params)
        self.params = params.replace(max_steps_in_episode=limit) if limit else params
        self.inner, self.horizon = functions.innermost(env), int(self.params.max_steps_in_episode)
        self.env = functions.with_step(env, self.step_on)
        self.observation_spaces = [env.observation_space(self.params)]
        self.action_spaces = [env.action_space(self.params)]
        inputs = jax.random.key(0), self.first[1], self.blank_actions
        self.terminates = any(functions.reads(lambda *x: self.step(*x).terminated, *inputs))

    def step_on(self, key: Any, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        """Return what the library's `step` does, but for the new episode after an end."""
        obs, state, reward, terminated, info = self.inner.step_env(key, state, action, params)
        truncated = self.inner.is_truncated(state, params)
        info = info | {"terminated": terminated, "truncated": truncated, "final_observation": obs}
        return obs, state, reward, terminated, truncated, info

    def reset(self, key: Any) -> tuple[Sequence[Any], Any]:
        obs, state = self.env.reset(key, self.params)
        return [obs], state

    def step(self, key: Any, state: Any, actions: Sequence[Any]) -> Outcome:
        obs, state, reward, terminated, cut, _ = self.env.step(key, state, actions[0], self.params)
        return Outcome([obs], [reward], [False], terminated, cut, state)

    @cached_property
    def twin(self) -> Any:
        """Return the Gymnasium env that draws a classic one. gymnax makes one for every frame."""
        from gymnax.visualize import vis_gym

        env = gymnasium.make(self.inner.name, render_mode="rgb_array").unwrapped
        vis_gym.set_gym_params(env, self.inner.name, self.params)
        return env

    def draw(self, state: Any) -> np.ndarray | None:
        from gymnax.visualize import Visualizer, vis_gym

        env, state = self.inner, functions.unwrap_state(self.env, state)
        if env.name in vis_gym.SUPPORTED_GYM_ENVS:
            self.twin.state = vis_gym.get_gym_state(state, env.name)
            self.twin.last_u = getattr(state, "last_u", None)  # a pendulum's torque
            return self.twin.render()
        (drawn := Visualizer(env, self.params, [state])).init()
        picture = functions.pixels_of(drawn.fig)
        return picture if hasattr(drawn, "im") else None
