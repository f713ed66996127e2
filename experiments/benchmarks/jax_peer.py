"""JaxMARL's envs, and a plain PPO loop over them. It runs in a process of its own.

Each line of input is JSON: the name of a kind of work, its options, and the seconds to do it for.
Each answer is a line with its steps per CPU-second, or for "learning" its latest mean reward.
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
        self.choices = self.env.action_space(self.env.agents[0]).n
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


class Repeated:
    """Work that scans a step. `outputs` are those of its latest call."""

    def __init__(self, step: Callable[[Any, Any], Any], carry: Any, length: int, steps: int):
        self.call = jax.jit(lambda at, key: jax.lax.scan(step, at, jax.random.split(key, length)))
        self.carry, self.calls, self.steps = carry, 0, length * steps

    def __call__(self) -> int:
        self.calls += 1
        found = self.call(self.carry, jax.random.key(self.calls))
        self.carry, self.outputs = jax.block_until_ready(found)
        return self.steps


def stepping(copies: int, length: int, **env: str) -> Work:
    """Actions that were drawn beforehand. Every step's observations, masks and rewards are kept."""
    world = World(copies, **env)
    action = jax.random.randint(
        jax.random.key(0), (copies, len(world.env.agents)), 0, world.choices
    )

    def step(state: Any, key: Any) -> Any:
        obs, state, reward, done = world.step(key, state, action)
        return state, (obs, world.masks(state), reward, done)

    return Repeated(step, world.reset(jax.random.key(0))[1], length, copies)


def init_mlp(key: Any, sizes: Sequence[int], last_gain: float) -> Any:
    draw, gains = jax.nn.initializers.orthogonal(), [2**0.5] * (len(sizes) - 2) + [last_gain]
    layers = zip(jax.random.split(key, len(gains)), pairwise(sizes), gains, strict=True)
    return [(gain * draw(k, shape), jnp.zeros(shape[1])) for k, shape, gain in layers]


def forward(mlp: Any, x: Any) -> Any:
    for weight, bias in mlp[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ mlp[-1][0] + mlp[-1][1]


def value_of(weights: Any, obs: Any) -> Any:
    """A centralized critic, which reads an agent's own observation first."""
    everyone = jnp.concatenate([jnp.roll(obs, -n, -2) for n in range(obs.shape[-2])], -1)
    return forward(weights["critic"], everyone)[..., 0]


def policy_of(weights: Any, obs: Any, mask: Any) -> Any:
    logits = forward(weights["actor"], obs)
    return jax.nn.log_softmax(jnp.where(mask, logits, -1e10) if mask.shape[-1] else logits)


def taken(log_pi: Any, action: Any) -> Any:
    return jnp.sum(log_pi * jax.nn.one_hot(action, log_pi.shape[-1]), -1)


def ppo_loss(weights: Any, batch: Any) -> Any:
    obs, mask, action, old, advantage, target = batch
    log_pi = policy_of(weights, obs, mask)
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


def ppo(
    copies: int, length: int, hidden: Sequence[int], epochs: int, minibatches: int, **env: str
) -> Work:
    """The agents share one actor and one critic."""
    world, keys = World(copies, **env), jax.random.split(jax.random.key(0), 3)
    obs, state = world.reset(keys[0])
    agents, width = obs.shape[1:]
    weights = {
        "actor": init_mlp(keys[1], [width, *hidden, world.choices], 0.01),
        "critic": init_mlp(keys[2], [agents * width, *hidden, 1], 1.0),
    }
    adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2.5e-4, eps=1e-5))

    def descend(learner: Any, batch: Any) -> Any:
        change, moments = adam.update(jax.grad(ppo_loss)(learner[0], batch), learner[1])
        return (optax.apply_updates(learner[0], change), moments), None

    def update(carry: Any, key: Any) -> Any:
        learner, place = carry
        play_key, order_key = jax.random.split(key)

        def play(place: Any, key: Any) -> Any:
            action_key, step_key = jax.random.split(key)
            masks = world.masks(place[1])
            mask = world.stacked(masks) if masks else place[0][..., :0]
            log_pi = policy_of(learner[0], place[0], mask)
            action = jax.random.categorical(action_key, log_pi)
            obs, state, reward, done = world.step(step_key, place[1], action)
            return (obs, state), (place[0], mask, action, taken(log_pi, action), reward, done)

        place, played = jax.lax.scan(play, place, jax.random.split(play_key, length))
        obs, mask, action, old, reward, done = played
        value = value_of(learner[0], jnp.concatenate([obs, place[0][None]]))
        advantage = advantages(reward, done, value)
        rows = obs, mask, action, old, advantage, advantage + value[:-1]

        def epoch(learner: Any, key: Any) -> Any:
            order = jax.random.permutation(key, length * copies).reshape(minibatches, -1)
            batches = [each.reshape(length * copies, *each.shape[2:])[order] for each in rows]
            return jax.lax.scan(descend, learner, batches)

        learner, _ = jax.lax.scan(epoch, learner, jax.random.split(order_key, epochs))
        return (learner, place), reward.mean()

    carry = (weights, adam.init(weights)), (obs, state)
    return Repeated(update, carry, UPDATES_A_CALL, copies * length)


def main() -> None:
    # JaxMARL prints as it is imported, and only answers may reach the standard output.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    print(f"JaxMARL {version('jaxmarl')} on JAX {version('jax')}", file=answers)
    kinds: dict[str, Callable[..., Work]] = {"stepping": stepping, "ppo": ppo, "learning": ppo}
    ready: dict[str, Any] = {}
    for line in sys.stdin:
        kind, options, seconds = json.loads(line)
        if (name := f"{kind} {options}") not in ready:
            ready[name] = kinds[kind](**options)
            for _ in range(2):  # the second call compiles too, for the types that the first gave
                ready[name]()
        started, steps = time.process_time(), 0
        while time.process_time() - started < seconds:
            steps += ready[name]()
        rate = steps / (time.process_time() - started)
        print(float(ready[name].outputs.mean()) if kind == "learning" else rate, file=answers)


if __name__ == "__main__":
    main()
