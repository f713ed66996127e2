"""--pretrain: the discriminator first trains against a learner that starts from nothing.

Against a cloned policy it sees only good play and random play, and its reward has traps between
the two, such as standing still near a goal. A learner that has to find the task falls into them,
so the discriminator learns to close them. That learner is then thrown away.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile

import tensorflow as tf
from tqdm import tqdm

from mairl.algorithms.train_step import TrainingData, TrainState
from mairl.config.training import Config
from mairl.training.steps import CompiledStep
from mairl.utils import prng

PRETRAINING = 2  # its seeds, beside those of `train_step.CLONING` and `UPDATING`


@contextmanager
def pretraining(
    config: Config,
    step: CompiledStep,
    state: TrainState,
    data: TrainingData,
    say: Callable[[str], None],
) -> Iterator[Callable[[], TrainState]]:
    """Pretrain in a thread while the block runs, and stop when it is left.

    Yields a function that waits for the untrained state with a trained discriminator.
    """
    settings, left = config.settings, threading.Event()
    total = math.ceil(settings.pretrain * settings.updates)
    say(f"pretraining: compiling, then {total * settings.timesteps_per_batch:,} steps")
    first = state._replace(seed=prng.fold(state.seed, PRETRAINING))
    step.compile(first, data)  # alone, since beside other work it would take more memory
    device = tf.identity(0.0).device

    def pretrain() -> TrainState:
        calls = takewhile(lambda _: not left.is_set(), step.run(first, data, total, "pretraining"))
        with tf.device(device):  # a scope holds only in its own thread
            bar = tqdm(calls, "pretraining", -(-total // step.every), disable=None)
            [(_, last, _)] = deque(bar, maxlen=1)
        # An external env's copies have moved on, and cannot be put back.
        return state._replace(adversary=last.adversary, envs=last.envs)

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(pretrain).result
        finally:
            left.set()
