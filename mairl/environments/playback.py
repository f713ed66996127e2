"""Recorded actions, played back in an env: for observations that a file lacks, and for videos."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.base import Env
from mairl.environments.external.adapter import ExternalEnv
from mairl.utils import graph, prng, tf
from mairl.utils.groups import Grouped

SEEDS = "seeds"  # the array of demonstrations that has an `Origin` for each episode
UNSEEDED = -1


class Origin(NamedTuple):
    """Where an episode's random draws came from, so that it can be played again."""

    seed: int = 0  # with `purpose`, that of its round of episodes
    purpose: int = 0
    copies: int = 1  # in its round. With 0, `seed` is what a user gave to the env's own reset
    copy: int = 0
    is_alone: int = 0  # whether it was cut out of its round, as for a user's policy


class Moment(NamedTuple):
    """The copies after a step, or at the start."""

    state: Any
    obs: list[np.ndarray]  # per agent, [copies, size]
    acting: np.ndarray  # [agents, copies], as is the reward
    reward: np.ndarray
    terminated: np.ndarray  # [copies]
    truncated: np.ndarray  # by the env itself


class Playback:
    def __init__(self, env: Env) -> None:
        self.env = env
        self.reset, self.first, self.advance = (
            graph.compiled(each, env.compiles) for each in (env.reset, self.look, self.step)
        )

    def look(self, copies: int, state: Any, reward: Any = 0.0, terminated: Any = False) -> Any:
        env, shape = self.env, [len(self.env.spec.agents), copies]
        reward, acting = (tf.broadcast_to(x, shape) for x in (reward, env.acting(state)))
        ends = (tf.broadcast_to(x, [copies]) for x in (terminated, env.truncated(state)))
        return state, env.observe(state), acting > 0, reward, *ends

    def step(self, copies: int, state: Any, action: Grouped, seed: Any, time: Any) -> Any:
        acting = tf.cast(self.look(copies, state)[2], tf.float32)[..., None]
        pairs = zip(action, self.env.spec.groups, strict=True)
        action = tuple(vectors * acting[group.agents] for vectors, group in pairs)
        return self.look(copies, *self.env.step(state, action, prng.step_seeds(seed, time)[1]))

    def begin(self, origin: Origin) -> tuple[Any, tf.Tensor, int]:
        """Return the first state, the steps' seed and the copies, as `Runner` has them."""
        env = self.env
        if isinstance(env, ExternalEnv):
            env.only = [origin.copy]
            if not origin.copies:
                own = None if origin.seed == UNSEEDED else origin.seed
                return env.run(partial(env.reset_with, own)), prng.root_seed(0, 0), 1
        origin = origin if origin.copies else Origin()
        seed, copies = prng.root_seed(origin.seed, origin.purpose), origin.copies
        state = env.run(self.reset, prng.fold(seed, 0), copies)
        if origin.is_alone:
            state, seed, copies = env.take(state, [origin.copy]), prng.fold(seed, origin.copy), 1
        return state, prng.fold(seed, 1), copies

    def play(self, origin: Origin, actions: Sequence[np.ndarray]) -> Iterator[Moment]:
        """Yield the start and each step, for each agent's vectors [time, copies or 1, size].

        No episode starts again, so what follows an end means nothing.
        """
        state, seed, copies = self.begin(origin)
        found, groups = self.first(copies, state), self.env.spec.groups
        for time in count():
            state, obs, *rest = found
            yield Moment(state, [x for group in obs for x in group.numpy()], *map(np.array, rest))
            if time == len(actions[0]):
                return
            action = tuple(np.stack([x[time] for x in actions[g.agents]]) for g in groups)
            found = self.env.run(self.advance, copies, state, action, seed, tf.constant(time))
