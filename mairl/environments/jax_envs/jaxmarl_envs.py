"""JaxMARL's envs. Their one flag for an episode's end is also set at the time limit."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import numpy as np
from jaxmarl.environments import SMAX, Hanabi, Overcooked, OvercookedV2, overcooked_layouts
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from mairl.environments.external.probe import LONGEST_TRIED
from mairl.environments.jax_envs import functions
from mairl.environments.jax_envs.functions import Outcome
from mairl.environments.jax_envs.jaxmarl_pictures import draw_state
from mairl.environments.teams import Teams
from mairl.errors import MairlError, unknown
from mairl.utils.jax_bridge import Leaves


def look_up(kind: str, name: Any, table: Any) -> Any:
    if name not in table:
        raise unknown(kind, name, table)
    return table[name]


def make(name: str, /, **options: Any) -> Any:
    if name not in jaxmarl.registered_envs:
        raise unknown("JaxMARL env", name, jaxmarl.registered_envs)
    options.pop("max_episode_steps", None)  # mairl's own limit
    if "SMAX" in name and "map_name" in options:
        options["scenario"] = look_up(
            "map_name", str(options.pop("map_name")), MAP_NAME_TO_SCENARIO
        )
    if name == "overcooked" and "layout" in options:
        options["layout"] = look_up("layout", str(options["layout"]), overcooked_layouts)
    return jaxmarl.make(name, **options)


def rewound(state: Any, steps: Any) -> Any:
    """Return the state as if so many steps had been taken."""
    if hasattr(state, "step"):
        return state.replace(step=jnp.full_like(state.step, steps))
    return state.replace(state=rewound(state.state, steps))  # beside the scripted enemy's


class Functions(functions.Functions):
    def __init__(self, built: Any, limit: int | None) -> None:
        self.inner = env = functions.innermost(built)
        self.env = functions.with_step(built, lambda *inputs, **_: env.step_env(*inputs[:3]))
        self.agents = list(env.agents)
        self.observation_spaces = [built.observation_space(agent) for agent in self.agents]
        self.action_spaces = [built.action_space(agent) for agent in self.agents]
        self.is_hanabi = isinstance(env, Hanabi)
        self.is_smax = isinstance(getattr(env, "_env", env), SMAX)
        if self.is_smax:
            sides = (np.flatnonzero(env.teams[: len(self.agents)] == side) for side in (0, 1))
            members = tuple(tuple(side.tolist()) for side in sides if len(side))
            self.teams = Teams(members, compete=len(members) > 1)
        elif isinstance(env, Hanabi | Overcooked | OvercookedV2):
            self.teams = Teams((tuple(range(len(self.agents))),))
        key = jax.random.key(0)
        self.turn_based = self.is_hanabi or (not self.is_smax and self.starts_with_waiting(key))
        self.terminates = any(functions.reads(self.ends, key, key, self.blank_actions)[1:])
        self.has_clock = hasattr(env, "max_steps") and (
            self.is_smax or hasattr(functions.unwrap_state(self.env, self.first[1]), "step")
        )
        self.horizon = self.time_limit()
        if limit and self.horizon and limit > self.horizon:
            raise MairlError(
                f"max_episode_steps can only shorten this env's {self.horizon} steps. Its own "
                "option, such as max_steps, lengthens them."
            )

    def starts_with_waiting(self, key: Any) -> bool:
        masks = jax.jit(lambda: self.masks(self.reset(key)[1]))()
        return any(self.waits(each > 0) for each in masks or ())

    def ends(self, first_key: Any, key: Any, actions: Sequence[Any]) -> Any:
        """Return whether the episode is over, after each of many steps with the same actions."""

        def step(state: Any, key: Any) -> tuple[Any, Any]:
            _, state, _, done, _ = self.inner.step_env(
                key, leaves.unflatten(state), self.by_name(actions)
            )
            return leaves.flatten(state), done["__all__"]

        leaves = Leaves(first := self.inner.reset(first_key)[1])
        return jax.lax.scan(step, leaves.flatten(first), jax.random.split(key, LONGEST_TRIED))[1]

    def time_limit(self) -> int | None:
        """Return the most steps in an episode. Some envs take one more than their `max_steps`."""
        env, key = self.inner, jax.random.key(0)
        if not self.terminates:  # then JAX compiles the clock alone
            ends = np.asarray(jax.jit(self.ends)(key, key, self.blank_actions))
            return int(ends.argmax()) + 1 if ends.any() else None
        if self.is_hanabi:  # each hint needs a token, and each further token a card
            return 2 * int(env.deck_size) + env.max_info_tokens
        if self.is_smax:
            return int(env.max_steps) + 1
        if not self.has_clock:
            return None

        def last_step() -> Any:
            state = rewound(env.reset(key)[1], env.max_steps - 1)
            return env.step_env(key, state, self.by_name(self.blank_actions))[3]["__all__"]

        return int(env.max_steps) + (not jax.jit(last_step)())

    def by_name(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.agents, values, strict=True))

    def in_order(self, values: Any) -> list[Any]:
        return [values[agent] for agent in self.agents]

    def reset(self, key: Any) -> tuple[Sequence[Any], Any]:
        obs, state = self.env.reset(key)
        return self.in_order(obs), state

    def step(self, key: Any, state: Any, actions: Sequence[Any]) -> Outcome:
        obs, following, rewards, done, _ = self.env.step(key, state, self.by_name(actions))
        ended = done["__all__"]
        # It has terminated if it would have ended with time to spare.
        terminated = ended & self.terminates
        if self.is_smax:
            terminated &= self.inner.is_terminal(rewound(self.own(following), 0))
        elif self.terminates and self.has_clock:
            early = self.inner.step_env(key, rewound(self.own(state), 0), self.by_name(actions))
            terminated &= early[3]["__all__"] | (self.own(following).step < self.inner.max_steps)
        finished = [done[agent] & ~ended for agent in self.agents]
        by_agent = self.in_order(obs), self.in_order(rewards), finished
        return Outcome(*by_agent, terminated, ended & ~terminated, following)

    def own(self, state: Any) -> Any:
        return functions.unwrap_state(self.env, state)

    def masks(self, state: Any) -> Sequence[Any] | None:
        if not all(hasattr(space, "n") for space in self.action_spaces):
            return None
        allowed = self.inner.get_legal_moves if self.is_hanabi else self.inner.get_avail_actions
        try:
            return self.in_order(allowed(self.own(state)))
        except NotImplementedError:
            return None

    def waits(self, mask: Any) -> Any:
        # Hanabi's last action does nothing, and is the only one for those who wait.
        return mask[-1] if self.is_hanabi else super().waits(mask)

    def draw(self, state: Any) -> np.ndarray | None:
        return draw_state(self.inner, self.own(state))
