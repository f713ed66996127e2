"""A stored policy as an agent that acts on NumPy observations."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from mairl.device import load_tensorflow
from mairl.errors import MairlError, refuse_keywords
from mairl.spec import parse_bool
from mairl.store.files import finite
from mairl.store.policies import StoredPolicy


@cache
def compiled_act() -> Any:
    from mairl.core import graph, policy

    return graph.compiled(
        lambda pi, obs, seed, n, det: policy.act(pi, obs, graph.fold(seed, n), det)
    )


def numbers(value: Any, size: int, name: str) -> np.ndarray:
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise MairlError(f"{name} must be an array of numbers.") from None
    if array.ndim not in (1, 2) or array.shape[-1] != size or not array.size:
        raise MairlError(f"{name} has shape {list(array.shape)}, not [{size}] or [num, {size}].")
    return finite(array, name)


class Agent:
    """What `mairl.load_policy` returns: one policy for a whole team."""

    def __init__(self, stored: StoredPolicy, seed: int, gpu_id: int | None) -> None:
        self._spec, self._calls = stored.env.spec, 0
        with load_tensorflow(gpu_id):
            from mairl import playing
            from mairl.core import graph

            self._policy = playing.on_device(stored)
            self._seed = graph.root_seed(seed, playing.ACTING)
        self.env: str = stored.env.name
        self.agents: list[str] = list(self._spec.agents)

    def act(self, obs: Any, det: bool = False, **options: Any) -> Any:
        """Action numbers, sampled or with `det` the likeliest.

        All agents' observations side by side, [num, size], give an array [num, agents]. A dict of
        observations by agent gives a dict. Without the axis `num`, the actions have none either.
        """
        import tensorflow as tf

        refuse_keywords(options, self.act)
        seen = self._per_agent(obs)
        grouped = tuple(np.stack(np.atleast_2d(*seen)[g.agents]) for g in self._spec.groups)
        self._calls += 1
        with tf.device(self._seed.device):
            inputs = tuple(map(tf.constant, grouped)), self._seed, tf.constant(self._calls)
            one_hots = compiled_act()(self._policy, *inputs, parse_bool("det", det))
        actions = np.concatenate([each.numpy().argmax(axis=-1) for each in one_hots])
        actions = actions.reshape(len(seen), *seen[0].shape[:-1])
        return (
            dict(zip(self.agents, actions, strict=True)) if isinstance(obs, Mapping) else actions.T
        )

    def _per_agent(self, obs: Any) -> list[np.ndarray]:
        sizes = self._spec.obs_sizes
        if not isinstance(obs, Mapping):
            return np.split(numbers(obs, sum(sizes), "obs"), np.cumsum(sizes)[:-1], axis=-1)
        if set(obs) != set(self.agents):
            raise MairlError(f"obs needs the keys {self.agents}, and has {list(obs)}.")
        seen = [numbers(obs[a], n, f"obs[{a!r}]") for a, n in zip(self.agents, sizes, strict=True)]
        if len({each.shape[:-1] for each in seen}) > 1:
            raise MairlError("obs must hold as many observations for each agent.")
        return seen

    def __repr__(self) -> str:
        return f"Agent({self.env})"
