"""An env stepped from Python, one step of the rollout at a time, with the caller's actions."""

from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.environments.spec import EnvId
from mairl.rollouts.rollout import Carry, playing_back, rollout, start
from mairl.utils import graph, prng, tf
from mairl.utils.groups import Grouped
from mairl.utils.prng import TESTING


class Stepped(NamedTuple):
    """What a step gives, as arrays. The observations are those before any reset."""

    next_obs: list[np.ndarray]
    reward: np.ndarray  # [agents, copies]
    terminated: np.ndarray
    truncated: np.ndarray


def one_step(env: Env, carry: Carry, action: Grouped, seed: tf.Tensor) -> Any:
    """Return the carry, the seed, the state before any reset, and all that `Stepper` reads."""
    seed, following = prng.split(seed, 2)
    carry, steps, states = rollout(env, playing_back(action), carry, seed, 1)
    kept = states, steps.next_obs, steps.reward, steps.terminated, steps.truncated
    state, next_obs, reward, *ends = tf.nest.map_structure(lambda each: each[0], kept)
    flags = tf.concat([roles(env, state, carry.age.shape[0]), tf.stack(ends)], 0)
    return carry, following, state, next_obs, reward, flags


def roles(env: Env, state: Any, copies: int) -> tf.Tensor:
    """Return who is present, and below that who acts next, as [2 * agents, copies]."""
    both, shape = (env.present(state), env.acting(state)), (len(env.spec.agents), copies)
    return tf.concat([tf.broadcast_to(each, shape) > 0 for each in both], 0)


def first_step(env: Env, copies: int, seeds: tf.Tensor) -> Any:
    """Return the carry, the seed for stepping, and the `roles`, for a root seed and its folds."""
    root = reduce(prng.fold, tf.unstack(seeds[1:]), prng.root_seed(seeds[0], TESTING))
    reset_seed, seed = prng.split(root, 2)
    carry = start(env, reset_seed, copies)
    return carry, seed, roles(env, carry.state, copies)


def compile_step(env_id: EnvId, copies: int, **offered: Any) -> tuple[Env, Any, Any, Any]:
    env = make_env(env_id, **offered)
    functions = partial(first_step, env, copies), partial(one_step, env), env.observe
    begin, advance, observe = (graph.concrete(graph.compiled(x, env.compiles)) for x in functions)
    return env, begin, advance, observe


shared_step = lru_cache(maxsize=16)(compile_step)  # for compiled envs, which hold no state


def per_agent(values: Grouped) -> list[np.ndarray]:
    return [agent for group in values for agent in group.numpy()]


class Stepper:
    def __init__(self, env_id: EnvId, num: int, **offered: Any) -> None:
        self.env_id, self.num, self.episode = env_id, num, 0
        made = compile_step(env_id, num, **offered) if env_id.external else shared_step(env_id, num)
        self.env, self.begin, self.advance, self.observe = made

    def run(self, function: Any, *inputs: Any) -> Any:
        with tf.device("/CPU:0"):  # a GPU would wait for each step
            return self.env.run(function, *inputs)

    @property
    def obs(self) -> list[np.ndarray]:
        return per_agent(self.run(self.observe, self.carry.state))

    def reset(self, seed: list[int]) -> None:
        self.carry, self.seed, flags = self.run(self.begin, np.array(seed, np.int32))
        self.present, self.acting = np.split(flags.numpy(), 2)
        self.open_episode()

    def open_episode(self) -> None:
        """Start a new record of the first copy's states, actions and rewards, for rendering."""
        self.episode += 1
        self.states = [self.carry.state]
        self.actions = list[np.ndarray]()
        self.rewards = list[np.ndarray]()

    def step(self, actions: np.ndarray) -> Stepped:
        """Take actions [num, all agents' columns]. ValueError if one is not in its space."""
        spec, grouped = self.env_id.spec, []
        for group in spec.groups:
            own = spec.action_columns[group.agents]
            rows = actions[:, own[0].start : own[-1].stop].reshape(self.num * group.size, -1)
            vectors = group.action.encode(rows).reshape(self.num, group.size, -1)
            grouped.append(vectors.swapaxes(0, 1))
        self.carry, self.seed, state, next_obs, reward, flags = self.run(
            self.advance, self.carry, tuple(grouped), self.seed
        )
        reward, flags, agents = reward.numpy(), flags.numpy(), len(spec.agents)
        self.present, self.acting = flags[:agents], flags[agents:-2]
        self.states.append(state)
        self.actions.append(actions[0])
        self.rewards.append(reward[:, 0])
        return Stepped(per_agent(next_obs), reward, flags[-2], flags[-1])
