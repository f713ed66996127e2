"""What a user's env gives in a little play, to check demonstrations against. No reward is read."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from mairl.environments import own
from mairl.environments.external import probe
from mairl.environments.external.copies import EnvCopy, StepArrays
from mairl.environments.external.protocols import wrap
from mairl.environments.factory import make_env
from mairl.environments.scenario import random_states
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, reported_as
from mairl.utils.imports import importing_from

STARTS, COPIES, CLIPPED_STEPS = 50, 10, 5


@contextmanager
def open_env(env: EnvId) -> Iterator[Any]:
    """Yield an `EnvCopy` of an external env, or a scenario."""
    assert env.factory is not None
    with importing_from(env.folder), reported_as(f"{env.name} failed", MairlError):
        if not env.external:
            yield env.factory()
            return
        with closing(wrap(env.factory(), env.name)) as wrapper:
            yield EnvCopy(wrapper, env.spec)


def by_agent(env: EnvId, results: Sequence[StepArrays]) -> list[np.ndarray]:
    return [
        np.reshape([each.obs[agent] for each in results if each.alive[agent]], [-1, size])
        for agent, size in enumerate(env.spec.obs_sizes)
    ]


def own_observations(env: EnvId) -> list[np.ndarray]:
    with reported_as(f"{env.name} failed", MairlError):
        return own.random_play(make_env(env))[0]


def first_observations(env: EnvId) -> list[np.ndarray]:
    """Return each agent's [episodes, size], of the episodes that it starts in."""
    results: list[StepArrays] = []
    if not (env.external or env.particles):
        return [each[0][each[0].any(axis=1)] for each in own_observations(env)]
    for first in range(COPIES):  # an env may draw its layout when it is built
        with open_env(env) as made:
            if env.particles:
                return list(map(np.array, made.observe(random_states(env.particles, STARTS, True))))
            results += map(made.reset, range(first, STARTS, COPIES))
    return by_agent(env, results)


def random_observations(env: EnvId) -> list[np.ndarray]:
    """Return each agent's observations [steps, size] in random play."""
    if not (env.external or env.particles):
        return [each.reshape(-1, each.shape[-1]) for each in own_observations(env)]
    with open_env(env) as made:
        if env.particles:
            return list(map(np.array, made.observe(random_states(env.particles, STARTS, False))))
        return by_agent(env, [before for before, _ in probe.random_steps(made)])


def clips_actions(env: EnvId, agent: int, far: np.ndarray) -> bool:
    """Return whether the agent's actions `far` do what they would at the bounds."""

    def seen(actions: np.ndarray) -> np.ndarray:
        with open_env(env) as copy:
            results = probe.random_episode(copy, 0, len(actions), {agent: actions})
            return np.hstack([obs for each in results for obs in each.obs])

    def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
        return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=1e-6)

    far, space = far[:CLIPPED_STEPS], env.spec.actions[agent].unscaled
    clipped = far.clip(*space.limits)
    inside = (clipped + space.decode(np.zeros(space.size))) / 2
    try:
        # Observations that do not show the actions at all would show nothing here either.
        at_bounds = seen(clipped)
        return are_alike(at_bounds, seen(far)) and not are_alike(at_bounds, seen(inside))
    except MairlError:  # it refuses them
        return False
