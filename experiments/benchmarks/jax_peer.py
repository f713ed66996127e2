"""JaxMARL's envs, and a plain PPO loop over its navigation. It runs in a process of its own.

Each line of input is JSON: the name of a kind of work, its options, and the seconds to do it for.
Each answer is a line with its steps per CPU-second.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import optax

GAMMA, LAMBDA, CLIP, ENTROPY, VALUE_WEIGHT = 0.99, 0.95, 0.2, 0.01, 0.5
UPDATES_A_CALL = 20

Work = Callable[[], int]


class World:
    """Copies of an env, with arrays [copies, agents, ...]. An ended episode starts again."""

    def __init__(self, copies: int, name: str = "MPE_simple_spread_v3", map_name: str = "") -> None:
        import jaxmarl
        from jaxmarl.environments.smax import map_name_to_scenario

        options = {"scenario": map_name_to_scenario(map_name)} if map_name else {}
        self.env, self.copies = jaxmarl.make(name, **options), copies
        methods = {"HeuristicEnemySMAX": "get_avail_actions", "hanabi": "get_legal_moves"}
        self.masks = jax.vmap(getattr(self.env, methods[name])) if name in methods else lambda _: ()

    def stacked(self, per_agent: Any) -> Any:
        return jnp.stack([per_agent[name] for name in self.env.agents], 1)

    def reset(self, key: Any) -> Any:
        obs, state = jax.vmap(self.env.reset)(jax.random.split(key, self.copies))
        return self.stacked(obs), state

    def step(self, key: Any, state: Any, action: Any) -> Any:
        actions = dict(zip(self.env.agents, action.T, strict=True))
        keys = jax.random.split(key, self.copies)
        obs, state, reward, done, _ = jax.vmap(self.env.step)(keys, state, actions)
        return self.stacked(obs), state, self.stacked(reward), self.stacked(done)


def repeated(step: Callable[[Any, Any], Any], carry: Any, length: int, steps: int) -> Work:
    call = jax.jit(lambda carry, key: jax.lax.scan(step, carry, jax.random.split(key, length)))
    calls = 0

    def work() -> int:
        nonlocal carry, calls
        carry, _ = jax.block_until_ready(call(carry, jax.random.key(calls := calls + 1)))
        return length * steps

    return work


def stepping(copies: int, length: int, **env: str) -> Work:
    """Actions that were drawn beforehand. Every step's observations, masks and rewards are kept."""
    world = World(copies, **env)
    choices = world.env.action_space(world.env.agents[0]).n
    action = jax.random.randint(jax.random.key(0), (copies, len(world.env.agents)), 0, choices)

    def step(state: Any, key: Any) -> Any:
        obs, state, reward, done = world.step(key, state, action)
        return state, (obs, world.masks(state), reward, done)

    return repeated(step, world.reset(jax.random.key(0))[1], length, copies)


def init_mlp(key: Any, sizes: Sequence[int]) -> Any:
    draw = jax.nn.initializers.orthogonal()
    keys = jax.random.split(key, len(sizes) - 1)
    return [(draw(k, s), jnp.zeros(s[1])) for k, s in zip(keys, pairwise(sizes), strict=True)]


def forward(mlp: Any, x: Any) -> Any:
    for weight, bias in mlp[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ mlp[-1][0] + mlp[-1][1]


def value_of(weights: Any, obs: Any) -> Any:
    """A centralized critic, which reads an agent's own observation first."""
    everyone = jnp.concatenate([jnp.roll(obs, -n, -2) for n in range(obs.shape[-2])], -1)
    return forward(weights["critic"], everyone)[..., 0]


def taken(log_pi: Any, action: Any) -> Any:
    return jnp.sum(log_pi * jax.nn.one_hot(action, log_pi.shape[-1]), -1)


def ppo_loss(weights: Any, batch: Any) -> Any:
    obs, action, old, advantage, target = batch
    log_pi = jax.nn.log_softmax(forward(weights["actor"], obs))
    ratio = jnp.exp(taken(log_pi, action) - old)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    entropy = -jnp.sum(jnp.exp(log_pi) * log_pi, -1)
    error = value_of(weights, obs) - target
    return jnp.mean(VALUE_WEIGHT * error**2 - gain - ENTROPY * entropy)


def advantages(reward: Any, done: Any, value: Any) -> Any:
    """`value` has one more step than the others."""
    going = GAMMA * (1 - done)
    errors = reward + going * value[1:] - value[:-1]

    def back(later: Any, step: Any) -> Any:
        return (step[0] + step[1] * LAMBDA * later,) * 2

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, going), reverse=True)[1]


def ppo(copies: int, length: int, hidden: Sequence[int], epochs: int, minibatches: int) -> Work:
    """The agents share one actor and one critic."""
    world, keys = World(copies), jax.random.split(jax.random.key(0), 3)
    obs, state = world.reset(keys[0])
    agents, width = obs.shape[1:]
    weights = {
        "actor": init_mlp(keys[1], [width, *hidden, 5]),
        "critic": init_mlp(keys[2], [agents * width, *hidden, 1]),
    }
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2.5e-4))

    def descend(learner: Any, batch: Any) -> Any:
        change, moments = adam.update(jax.grad(ppo_loss)(learner[0], batch), learner[1])
        return (optax.apply_updates(learner[0], change), moments), None

    def update(carry: Any, key: Any) -> Any:
        learner, place = carry
        play_key, order_key = jax.random.split(key)

        def play(place: Any, key: Any) -> Any:
            action_key, step_key = jax.random.split(key)
            log_pi = jax.nn.log_softmax(forward(learner[0]["actor"], place[0]))
            action = jax.random.categorical(action_key, log_pi)
            obs, state, reward, done = world.step(step_key, place[1], action)
            return (obs, state), (place[0], action, taken(log_pi, action), reward, done)

        place, played = jax.lax.scan(play, place, jax.random.split(play_key, length))
        obs, action, old, reward, done = played
        value = value_of(learner[0], jnp.concatenate([obs, place[0][None]]))
        advantage = advantages(reward, done, value)
        rows = obs, action, old, advantage, advantage + value[:-1]

        def epoch(learner: Any, key: Any) -> Any:
            order = jax.random.permutation(key, length * copies).reshape(minibatches, -1)
            batches = [each.reshape(-1, *each.shape[2:])[order] for each in rows]
            return jax.lax.scan(descend, learner, batches)

        learner, _ = jax.lax.scan(epoch, learner, jax.random.split(order_key, epochs))
        return (learner, place), reward.mean()

    carry = (weights, adam.init(weights)), (obs, state)
    return repeated(update, carry, UPDATES_A_CALL, copies * length)


def main() -> None:
    # JaxMARL prints as it is imported, and only answers may reach the standard output.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(f"JaxMARL {version('jaxmarl')} on JAX {version('jax')}", file=answers)
    kinds: dict[str, Callable[..., Work]] = {"stepping": stepping, "ppo": ppo}
    ready: dict[str, Work] = {}
    for line in sys.stdin:
        kind, options, seconds = json.loads(line)
        if (name := f"{kind} {options}") not in ready:
            ready[name] = kinds[kind](**options)
            for _ in range(2):  # the second call compiles too, for the types that the first gave
                ready[name]()
        started, steps = time.process_time(), 0
        while time.process_time() - started < seconds:
            steps += ready[name]()
        print(steps / (time.process_time() - started), file=answers)


if __name__ == "__main__":
    main()
