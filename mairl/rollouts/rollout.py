"""The one rollout, for training, evaluation and recording."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mairl.environments.base import Env, Steps
from mairl.policies.policy import Memory
from mairl.utils import graph, prng, tf
from mairl.utils.groups import Grouped

Act = Callable[[Grouped, Memory, tf.Tensor, tf.Tensor], tuple[Grouped, Memory]]  # `policy.act`


class Carry(NamedTuple):
    """Where the copies of an env stand between two rollouts."""

    state: Any
    age: tf.Tensor
    memory: Memory = ()


class Rollout(NamedTuple):
    carry: Carry
    steps: Steps
    states: Any  # after each step and before any reset; compiled away where nobody reads them


def playing_back(action: Grouped) -> Act:
    return lambda _obs, memory, _seed, _alive: (action, memory)


def start(env: Env, seed: tf.Tensor, copies: int) -> Carry:
    return Carry(env.reset(seed, copies), tf.zeros(copies, tf.int32))


def rollout(
    env: Env,
    act: Act,
    carry: Carry,
    seed: tf.Tensor,
    length: int,
    clock: Any = 0,
    compiles: bool = True,
) -> Rollout:
    """Take `length` steps in every copy, starting a new episode wherever one ends.

    A rollout that goes on from another under the same seed gives the steps so far as `clock`.
    `compiles` says whether XLA can compile `act`.
    """
    agents, copies = len(env.spec.agents), carry.age.shape[0]

    if compiles and not env.compiles:
        act = graph.compiled(act)

    def step(time: tf.Tensor, carry: Carry) -> tuple[Carry, tuple[Steps, Any]]:
        act_seed, step_seed, reset_seed = prng.step_seeds(seed, clock + time)
        obs = env.observe(carry.state)
        alive = tf.broadcast_to(env.acting(carry.state), [agents, copies])
        action, memory = act(obs, carry.memory, act_seed, alive[..., None])
        if env.has_absences:
            pairs = zip(env.spec.groups, action, strict=True)
            action = tuple(tf.where(alive[g.agents, :, None] > 0, each, 0.0) for g, each in pairs)
        state, reward, terminated = env.step(carry.state, action, step_seed)
        age = carry.age + 1
        truncated = ((age >= env.spec.horizon) | env.truncated(state)) & ~terminated
        ended = terminated | truncated
        kept = tuple(tf.where(ended[:, None], tf.zeros([], each.dtype), each) for each in memory)
        following = Carry(env.restart(state, ended, reset_seed), tf.where(ended, 0, age), kept)
        steps = Steps(obs, action, reward, env.observe(state), terminated, truncated, age, alive)
        steps = steps._replace(memory=carry.memory, next_memory=memory, waits=waits(state))
        return following, (steps, state)

    def waits(state: Any) -> Any:
        return tf.broadcast_to(env.acting(state), [agents, copies]) == 0 if env.turn_based else ()

    obs = env.observe(carry.state)
    action = tuple(tf.zeros([g.size, copies, g.action_size]) for g in env.spec.groups)
    reward, ended = tf.zeros([agents, copies]), tf.zeros(copies, tf.bool)
    step_like = Steps(obs, action, reward, obs, ended, ended, carry.age, reward)
    step_like = step_like._replace(memory=carry.memory, next_memory=carry.memory)
    like = step_like._replace(waits=waits(carry.state)), carry.state
    with tf.name_scope("rollout"):  # so that a profile can tell its kernels
        carry, (steps, states) = graph.scan(length, step, carry, like)
    return Rollout(carry, steps, states)
