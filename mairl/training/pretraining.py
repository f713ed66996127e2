"""--pretrain: the discriminator first trains against a learner that starts from nothing.

Against a cloned policy it sees only good play and random play, and its reward has traps between
the two, such as standing still near a goal. A learner that has to find the task falls into them,
so the discriminator learns to close them. That learner is then thrown away.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from mairl.algorithms.train_step import TrainingData, TrainState
from mairl.config.training import Config
from mairl.errors import DivergedError
from mairl.utils import graph, prng

PRETRAINING = 2  # its seeds, beside those of `train_step.CLONING` and `UPDATING`


def pretrained(
    config: Config, step: Any, state: TrainState, data: TrainingData, say: Callable[[str], None]
) -> TrainState:
    """The untrained state with a trained discriminator. `step` is a `loop.CompiledStep`."""
    settings = config.settings
    total, every = math.ceil(settings.pretrain * settings.updates), settings.inverse_every
    say(f"pretraining: compiling, then {total * settings.timesteps_per_batch:,} steps")
    trial = state._replace(seed=prng.fold(state.seed, PRETRAINING))
    for done in tqdm(range(0, total, every), desc="pretraining", disable=None):
        trial, _ = step.advance(trial, data, tf.constant(min(every, total - done)))
        step.env.check()
        if not graph.all_finite(trial):
            raise DivergedError("the weights stopped being finite in pretraining. Try lower rates.")
        trial = step.refresh(trial)
    # An external env's copies have moved on, and cannot be put back.
    return state._replace(adversary=trial.adversary, envs=trial.envs)
