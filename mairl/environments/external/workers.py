"""Whether training steps an external env in worker processes, where the user has not said."""

import logging
import time
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from mairl.environments.external.copies import LocalCopies, Stacked, WorkerCopies
from mairl.environments.external.probe import random_action
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, reported_as
from mairl.utils.device import cores
from mairl.utils.imports import importing_from

MOST_WORKERS = 16
FEWEST_STEPS = 20_000  # in a shorter run, starting the workers takes more than they save
SLOW_STEP = 1e-4  # seconds. A quicker step gains less than its messages cost
TRIAL_STEPS = 50

log = logging.getLogger("mairl")


def trial(env: EnvId, copies: LocalCopies | WorkerCopies) -> tuple[list[Stacked], float]:
    """The start of one seeded episode of random play, and the median seconds of a step."""
    rng, seconds = np.random.default_rng(0), list[float]()
    with reported_as(env.name, MairlError), importing_from(env.folder), closing(copies):
        played = copies.reset({0: 0})
        while played[-1].alive.any() and len(seconds) < TRIAL_STEPS:
            pairs = zip(env.spec.actions, played[-1].obs, strict=True)
            actions = [random_action(rng, space, obs[0]) for space, obs in pairs]
            started = time.perf_counter()
            played += copies.step({0: actions})
            seconds.append(time.perf_counter() - started)
    return played, float(np.median(seconds))


def numbers_in(played: list[Stacked]) -> np.ndarray:
    return np.hstack([part for each in played for part in (*each.obs, each.reward)])


def with_best_workers(env: EnvId, copies: int, steps: int) -> EnvId:
    """With a worker for each core, if the env is slow and plays there as it does here."""
    if not env.external or steps < FEWEST_STEPS or (count := min(cores(), copies)) < 2:
        return env
    assert env.factory is not None
    recipe, count = (env.factory, env.name, env.spec), min(count, MOST_WORKERS)
    with suppress(MairlError):  # if the env itself is at fault, training reports that
        here, seconds = trial(env, LocalCopies(*recipe))
        if seconds > SLOW_STEP:
            there, _ = trial(env, WorkerCopies(*recipe, 1))
            if np.array_equal(numbers_in(here), numbers_in(there)):
                log.info("%s steps in %d worker processes", env.name, count)
                return replace(env, workers=count)
    return env
