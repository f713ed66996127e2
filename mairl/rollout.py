"""The one rollout, for training, evaluation and recording."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from mairl.core import graph
from mairl.core.groups import Grouped
from mairl.worlds.base import Env, Steps

Act = Callable[[Grouped, tf.Tensor], Grouped]


class Carry(NamedTuple):
    """Where the copies of a world stand between two rollouts."""

    state: Any
    age: tf.Tensor


class Rollout(NamedTuple):
    carry: Carry
    steps: Steps
    states: Any  # after each step and before any reset; compiled away where nobody reads them


def start(env: Env, seed: tf.Tensor, copies: int) -> Carry:
    return Carry(env.reset(seed, copies), tf.zeros(copies, tf.int32))


def rollout(env: Env, act: Act, carry: Carry, seed: tf.Tensor, length: int) -> Rollout:
    """Take `length` steps in every copy, starting a new episode wherever one ends."""
    copies = carry.age.shape[0]

    def step(time: tf.Tensor, carry: Carry) -> tuple[Carry, tuple[Steps, Any]]:
        act_seed, reset_seed = graph.split(graph.fold(seed, time), 2)
        obs = env.observe(carry.state)
        action = act(obs, act_seed)
        state, reward, terminated = env.step(carry.state, action)
        age = carry.age + 1
        truncated = (age >= env.spec.horizon) & ~terminated
        following = tf.nest.map_structure(
            lambda fresh, old: tf.where(terminated | truncated, fresh, old),
            start(env, reset_seed, copies),
            Carry(state, age),
        )
        steps = Steps(obs, action, reward, env.observe(state), terminated, truncated, age)
        return following, (steps, state)

    obs = env.observe(carry.state)
    action = tuple(tf.zeros([g.size, copies, g.action_size]) for g in env.spec.groups)
    reward, ended = tf.zeros([len(env.spec.agents), copies]), tf.zeros(copies, tf.bool)
    like = Steps(obs, action, reward, obs, ended, ended, carry.age), carry.state
    carry, (steps, states) = graph.scan(length, step, carry, like)
    return Rollout(carry, steps, states)
