"""The adapter that compiles a JAX env into the rollout, as an `Env`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from mairl.environments.base import Env
from mairl.environments.external.probe import DEFAULT_HORIZON, action_of, observation_of
from mairl.environments.jax_envs.functions import Functions, gymnasium_space
from mairl.environments.spaces import Action, leaves
from mairl.environments.spec import Spec
from mairl.errors import MairlError
from mairl.utils import graph, prng, tf
from mairl.utils.groups import Grouped
from mairl.utils.jax_bridge import Leaves, for_copies

RESET_PARTS = 16  # the copies that have ended are reset this share of all at a time


class JaxState(NamedTuple):
    own: tuple[tf.Tensor, ...]  # the leaves of the library's state
    obs: Grouped  # [copies, agents, size], since it may not follow from the state alone
    present: tf.Tensor  # [copies, agents], as is the next
    acting: tf.Tensor
    truncated: tf.Tensor


def space_for(obs: Any, declared: Any) -> Any:
    """Return the space of an observation. Its own shapes count, as some envs declare others."""
    if hasattr(declared, "n") and getattr(obs, "size", 0) == 1:
        return gymnasium_space(declared)
    if isinstance(obs, dict):
        return gymnasium.spaces.Dict({key: space_for(each, None) for key, each in obs.items()})
    size = sum(each.size for each in jax.tree.leaves(obs))
    return gymnasium.spaces.Box(-np.inf, np.inf, getattr(obs, "shape", ()) or (size,))


def native_action(space: Action, own: Any, vector: Any) -> Any:
    """Return a vector as the library takes it."""
    if space.choices:
        parts = jnp.split(vector, np.cumsum(space.choices)[:-1])
        vector = jnp.stack([part @ np.arange(len(part), dtype=np.float32) for part in parts])
    return vector.reshape(own.shape).astype(own.dtype)


class JaxEnv(Env):
    def __init__(self, functions: Functions, name: str) -> None:
        self.functions = functions
        self.turn_based, self.declared_teams = functions.turn_based, functions.teams
        obs, state = functions.first
        is_masked = jax.eval_shape(functions.masks, state) is not None
        actions, observations = [], []
        spaces = functions.agents, obs, functions.observation_spaces, functions.action_spaces
        for agent, seen, declared, taken in zip(*spaces, strict=True):
            who = f"{name}: {agent}"
            actions.append(replace(action_of(gymnasium_space(taken), who), masked=is_masked))
            mask = actions[-1].size * is_masked
            observations.append(observation_of(space_for(seen, declared), mask, 0, who))
        names, horizon = tuple(map(str, functions.agents)), functions.horizon or DEFAULT_HORIZON
        self.spec = Spec(names, tuple(observations), tuple(actions), horizon)
        self.leaves = Leaves(state)
        self.start, self.advance = for_copies(self.start_copy), for_copies(self.step_copy)

    def pack(self, state: Any, obs: Sequence[Any], present: Any, truncated: Any) -> JaxState:
        masks, rows = self.functions.masks(state), []
        for index, (space, seen) in enumerate(zip(self.spec.observations, obs, strict=True)):
            parts = jax.tree.leaves(leaves(seen))
            if space.categories:
                parts = [jax.nn.one_hot(seen, space.categories[0][2])]
            parts += [masks[index] > 0] if masks else []
            rows.append(jnp.concatenate([jnp.ravel(each) for each in parts], dtype=jnp.float32))
        acting = present
        if masks:
            acting &= ~jnp.stack([self.functions.waits(each > 0) for each in masks])
        grouped = tuple(jnp.stack(rows[group.agents]) for group in self.spec.groups)
        truncated = jnp.asarray(truncated, bool).reshape(())
        return JaxState(self.leaves.flatten(state), grouped, present, acting, truncated)

    def start_copy(self, key: Any) -> JaxState:
        obs, state = self.functions.reset(key)
        return self.pack(state, obs, jnp.ones(len(obs), bool), False)

    def step_copy(self, key: Any, state: JaxState, action: Grouped) -> tuple[JaxState, Any, Any]:
        vectors, rows = ([x for group in each for x in group] for each in (action, state.obs))
        actions, owns = [], self.functions.action_spaces
        for index, (space, vector) in enumerate(zip(self.spec.actions, vectors, strict=True)):
            if space.masked:  # one that does not act takes the first action that it may
                allowed = rows[index][-space.size :]
                vector = jnp.where(
                    state.acting[index], vector, allowed * (jnp.cumsum(allowed) == 1)
                )
            actions.append(native_action(space, owns[index], vector))
        after = self.functions.step(key, self.leaves.unflatten(state.own), actions)
        rewards, finished = (jnp.hstack(each) for each in (after.rewards, after.finished))
        present = jnp.where(after.terminated | after.truncated, state.present, ~finished)
        following = self.pack(after.state, after.obs, present, after.truncated)
        terminated = jnp.asarray(after.terminated, bool).reshape(())
        return following, rewards.astype(jnp.float32), terminated

    def reset(self, seed: tf.Tensor, copies: int) -> JaxState:
        return self.start(seed, copies)

    def step(self, state: JaxState, action: Grouped, seed: tf.Tensor) -> tuple[JaxState, Any, Any]:
        by_copy = tuple(tf.transpose(each, [1, 0, 2]) for each in action)
        state, reward, terminated = self.advance(seed, action[0].shape[1], state, by_copy)
        return state, tf.transpose(reward), terminated if self.functions.terminates else False

    def restart(self, state: JaxState, ended: tf.Tensor, seed: tf.Tensor) -> JaxState:
        """Return the state with new episodes. A reset can cost a step, and few copies need one."""
        copies = ended.shape[0]
        size, ranks = -(-copies // RESET_PARTS), tf.cumsum(tf.cast(ended, tf.int32))

        def reset_part(part: tf.Tensor, state: JaxState) -> JaxState:
            # Past the last that has ended this is `copies`, where XLA writes nothing.
            places = tf.searchsorted(ranks, part * size + tf.range(size), side="right")[:, None]
            new = self.start(prng.fold(seed, part), size)
            return tf.nest.map_structure(
                lambda x, y: tf.tensor_scatter_nd_update(x, places, y), state, new
            )

        return graph.repeat((ranks[-1] + size - 1) // size, reset_part, state)

    def observe(self, state: JaxState) -> Grouped:
        return tuple(tf.transpose(each, [1, 0, 2]) for each in state.obs)

    def present(self, state: JaxState) -> tf.Tensor:
        return tf.transpose(state.present)

    def acting(self, state: JaxState) -> tf.Tensor:
        return tf.transpose(state.acting)

    def truncated(self, state: JaxState) -> tf.Tensor:
        return state.truncated

    def render(self, state: JaxState) -> np.ndarray:
        if (picture := self.functions.draw(self.leaves.unflatten(state.own))) is None:
            raise MairlError("its library cannot draw this env, so there can be no video of it.")
        return picture
