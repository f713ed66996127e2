"""An env stepped from Python, one step of the rollout at a time, with the caller's actions."""

from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.environments.spec import EnvId
from mairl.rollouts.rollout import Carry, playing_back, rollout, start
from mairl.utils import graph, prng, tf
from mairl.utils.groups import Grouped
from mairl.utils.prng import TESTING


def one_step(env: Env, carry: Carry, action: Grouped, seed: tf.Tensor) -> Any:
    seed, following = prng.split(seed, 2)
    carry, steps, states = rollout(env, playing_back(action), carry, seed, 1)
    last = tf.nest.map_structure(lambda each: each[0], (steps, states))
    return (
        carry,
        following,
        env.observe(carry.state),
        roles(env, last[1], carry.age.shape[0]),
        *last,
    )


def roles(env: Env, state: Any, copies: int) -> list[tf.Tensor]:
    """Return who is present and who acts next, each [agents, copies]."""
    shape = len(env.spec.agents), copies
    return [tf.broadcast_to(each, shape) > 0 for each in (env.present(state), env.acting(state))]


def compile_step(env_id: EnvId, **offered: Any) -> tuple[Env, Any]:
    env = make_env(env_id, **offered)
    return env, graph.compiled(partial(one_step, env), env.compiles)


shared_step = lru_cache(maxsize=16)(compile_step)  # for compiled envs, which hold no state


def per_agent(values: Grouped) -> list[np.ndarray]:
    return [agent for group in values for agent in np.array(group)]


class Stepper:
    def __init__(self, env_id: EnvId, num: int, **offered: Any) -> None:
        self.env_id, self.num, self.episode = env_id, num, 0
        made = compile_step(env_id, **offered) if env_id.external else shared_step(env_id)
        self.env, self.advance = made

    def reset(self, seed: list[int]) -> None:
        reset_seed, self.seed = prng.split(
            reduce(prng.fold, seed[1:], prng.root_seed(seed[0], TESTING)), 2
        )
        self.carry = self.env.run(start, self.env, reset_seed, self.num)
        self.obs = per_agent(self.env.observe(self.carry.state))
        self.present, self.acting = map(np.array, roles(self.env, self.carry.state, self.num))
        self.open_episode()

    def open_episode(self) -> None:
        """Start a new record of the first copy's states, actions and rewards, for rendering."""
        self.episode += 1
        self.states = [self.carry.state]
        self.actions = list[np.ndarray]()
        self.rewards = list[np.ndarray]()

    def step(self, actions: np.ndarray) -> Any:
        """Take actions [num, all agents' columns]. ValueError if one is not in its space."""
        spec = self.env_id.spec
        vectors = [
            a.encode(actions[:, own])
            for a, own in zip(spec.actions, spec.action_columns, strict=True)
        ]
        grouped = tuple(tf.constant(np.stack(vectors[group.agents])) for group in spec.groups)
        self.carry, self.seed, obs, found, steps, state = self.env.run(
            self.advance, self.carry, grouped, self.seed
        )
        self.obs, (self.present, self.acting) = per_agent(obs), map(np.array, found)
        self.states.append(state)
        self.actions.append(actions[0])
        self.rewards.append(steps.reward.numpy()[:, 0])
        return steps
