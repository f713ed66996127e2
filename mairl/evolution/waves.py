"""Playing a population in parts, called waves, so that memory is bounded and every core has work.

In an external env, each thread has workers of its own and takes the next wave when it is free. So
one thread's policy runs while another's envs step, and a long episode holds up only its own wave.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue

import numpy as np

from mairl.evolution.emitters.emitter import Wave
from mairl.evolution.problem import SearchProblem
from mairl.policies.stored import on_device
from mairl.rollouts import runner
from mairl.utils import tf
from mairl.utils.imports import importing_from

WAVE_BYTES, EXTERNAL_COPIES = 2**30, 128  # of all threads together
MAX_THREADS = 4  # more would wait for Python's lock


class WavePlayer:
    """Plays a population's episodes. Close it to end its envs and their workers."""

    def __init__(self, problem: SearchProblem) -> None:
        search, self.layout = problem.search, problem.layout
        self.repeats, count = search.n_repeats, search.generation_size
        self.env = search.env_for(search.max_steps)
        wanted = problem.measures or search.top_paths or search.keeps_episodes
        self.keeps_steps = bool(wanted or search.imitates or self.env.external)
        threads = max(min(self.env.workers or 0, MAX_THREADS, count), 1)
        most = WAVE_BYTES // problem.member_bytes
        most = min(most, EXTERNAL_COPIES // self.repeats) if self.env.external else most
        self.size = math.ceil(count / threads / math.ceil(count / max(most, threads)))
        shares = np.array_split(range(self.env.workers or 0), threads)
        self.runners = [
            runner.population_runner(
                replace(self.env, workers=len(own)), self.repeats, self.size, i
            )
            for i, own in enumerate(shares)
        ]

    def play(
        self,
        members: np.ndarray,
        slots: np.ndarray,
        seed: tf.Tensor,
        check_stop: Callable[[], None],
    ) -> Iterator[Wave]:
        """Yield the waves of these slots, in order. All get the same starts and the same noise."""
        parts = np.split(slots, range(self.size, len(slots), self.size))
        if len(self.runners) == 1:
            yield from (self.wave(self.runners[0], members, s, seed, check_stop) for s in parts)
            return
        free, abandoned = SimpleQueue[runner.Runner](), threading.Event()
        for each in self.runners:
            free.put(each)

        def check() -> None:
            check_stop()
            if abandoned.is_set():
                raise CancelledError

        def work(own: np.ndarray) -> Wave:
            taken = free.get()
            try:
                with tf.device(seed.device):  # a new thread is in no device's scope
                    return self.wave(taken, members, own, seed, check)
            finally:
                free.put(taken)

        # One thread must not take the env's folder off the path while another starts a worker.
        with importing_from(self.env.folder), ThreadPoolExecutor(len(self.runners)) as pool:
            started: deque[Future[Wave]] = deque()
            try:
                for own in parts:
                    started.append(pool.submit(work, own))
                    if len(started) > 2 * len(self.runners):
                        yield started.popleft().result()
                while started:
                    yield started.popleft().result()
            finally:
                abandoned.set()

    def wave(
        self,
        player: runner.Runner,
        members: np.ndarray,
        slots: np.ndarray,
        seed: tf.Tensor,
        check_stop: Callable[[], None],
    ) -> Wave:
        check_stop()
        policy = on_device(self.layout.policy(members[np.resize(slots, self.size)]))
        episodes = len(slots) * self.repeats
        if not self.keeps_steps:
            lengths, returns = (each.numpy()[:episodes] for each in player.returns(policy, seed))
            return Wave(slots, lengths, returns, None)

        def segments() -> Iterator[runner.Segment]:
            for segment in player.segments(policy, seed, range(episodes)):
                check_stop()
                yield segment

        played = runner.first_episodes(self.env, segments())
        assert played.returns is not None
        return Wave(slots, played.lengths, played.returns, played)

    def close(self) -> None:
        for each in self.runners:
            each.env.close()
