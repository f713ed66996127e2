"""The adapter: an env that steps in Python, under the same rollout as the compiled ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.environments.base import Env
from mairl.environments.external.vector import Copies, Seen
from mairl.environments.external.workers import Workers
from mairl.environments.spec import EnvId
from mairl.errors import EnvError, reported_as
from mairl.utils.groups import Grouped


class View(NamedTuple):
    """What the copies last showed. Their real state stays in Python."""

    obs: Grouped
    alive: tf.Tensor  # [agents, copies]
    reward: tf.Tensor
    truncated: tf.Tensor


class ExternalEnv(Env):
    compiles = False

    def __init__(self, env: EnvId, **offered: Any) -> None:
        assert env.factory is not None
        self.spec, self.name, build = env.spec, env.name, partial(env.factory, **offered)
        self.copies: Copies | Workers = Copies(build, env.name, env.spec)
        # Mesa and TensorFlow each bring an LLVM, and the two can crash in one process.
        if workers := env.workers or int(env.draws_with_gl and "render_mode" in offered):
            self.copies = Workers(build, env.name, env.spec, workers)
        self.forgiving = env.forgiving
        self.failure: EnvError | None = None
        # If set, only these copies are used, each for one episode after a reset.
        self.only: Sequence[int] | None = None

    def call(self, work: Callable[..., None], count: int, *inputs: tf.Tensor) -> View:
        """Do `work` in Python. An error waits for `check`, since TensorFlow would bury it."""

        def guarded(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                with reported_as(f"{self.name} failed", EnvError):
                    if self.failure is None:
                        work(*arrays)
            except EnvError as error:
                self.failure = error
            if self.failure is not None:
                self.clear(count)
            return [each.copy() for each in (*self.view.obs, *self.view[1:])]

        like = self.blank(count)
        leaves = tf.nest.flatten(like)
        found = tf.numpy_function(guarded, inputs, [leaf.dtype for leaf in leaves])
        shaped = [tf.ensure_shape(x, leaf.shape) for x, leaf in zip(found, leaves, strict=True)]
        return tf.nest.pack_sequence_as(like, shaped)

    def blank(self, count: int) -> View:
        obs = tuple(np.zeros([g.size, count, g.obs_size], np.float32) for g in self.spec.groups)
        alive, reward = np.zeros([2, len(self.spec.agents), count], np.float32)
        return View(obs, alive, reward, np.zeros(count, bool))

    def clear(self, count: int) -> None:
        self.view = self.blank(count)

    def show(self, answers: dict[int, Seen]) -> None:
        if not answers:
            return
        numbers = list(answers)
        obs, alive, reward, truncated = zip(*answers.values(), strict=True)
        for group, shown in zip(self.spec.groups, self.view.obs, strict=True):
            shown[:, numbers] = np.swapaxes([each[group.agents] for each in obs], 0, 1)
        self.view.alive[:, numbers] = np.transpose(alive)
        self.view.reward[:, numbers] = np.transpose(reward)
        self.view.truncated[numbers] = truncated
        if all(np.isfinite(each).all() for each in (*self.view.obs, self.view.reward)):
            return
        rows = [row for group in self.view.obs for row in group]
        for agent, seen, paid in zip(self.spec.agents, rows, self.view.reward, strict=True):
            for what, values in (("observation", seen), ("reward", paid)):
                if np.isfinite(values).all():
                    continue
                if not self.forgiving:
                    raise EnvError(f"{agent}'s {what} held NaN or infinity")
                broken = ~np.isfinite(values).reshape(len(values), -1).all(axis=1)
                seen[broken], self.view.alive[:, broken] = 0, 0
                self.view.reward[:, broken] = np.nan

    def start_copies(self, numbers: Sequence[int], seed: np.ndarray, distinct: int) -> None:
        sequence = np.random.SeedSequence(seed.view(np.uint32).tolist())
        seeds = sequence.generate_state(distinct) >> 1  # some envs want 31 bits
        self.show(self.copies.reset({n: int(seeds[n % distinct]) for n in numbers}))

    def reset(self, seed: tf.Tensor, copies: int) -> View:
        return self.reset_alike(seed, copies, 1)

    def reset_alike(self, seed: tf.Tensor, distinct: int, times: int) -> View:
        copies = distinct * times

        def work(seed: np.ndarray) -> None:
            self.clear(copies)
            self.start_copies(range(copies) if self.only is None else self.only, seed, distinct)

        return self.call(work, copies, seed)

    def restart(self, state: View, ended: tf.Tensor, seed: tf.Tensor) -> View:
        def work(ended: np.ndarray, seed: np.ndarray, _: np.ndarray) -> None:
            if self.only is not None:
                self.view.alive[:, ended] = 0
            elif ended.any():
                self.start_copies(np.flatnonzero(ended).tolist(), seed, len(ended))
            for group, shown in zip(self.spec.groups, self.view.obs, strict=True):
                shown *= self.view.alive[group.agents, :, None]

        # The state is passed only so that this call follows the step that made it.
        return self.call(work, ended.shape[0], ended, seed, state.truncated)

    def step(self, state: View, action: Grouped) -> tuple[View, tf.Tensor, tf.Tensor]:
        def work(*vectors: np.ndarray) -> None:
            pairs = zip(self.spec.groups, vectors, strict=True)
            columns = [
                agent for group, each in pairs for agent in group.action.decode(each).tolist()
            ]
            going = np.flatnonzero(self.view.alive.any(axis=0)).tolist()
            self.show(self.copies.step({copy: [each[copy] for each in columns] for copy in going}))

        state = self.call(work, state.truncated.shape[0], *action)
        return state, state.reward, self.is_over(state) & ~state.truncated

    def is_over(self, state: View) -> tf.Tensor:
        return tf.reduce_max(state.alive, axis=0) == 0

    def observe(self, state: View) -> Grouped:
        return state.obs

    def alive(self, state: View) -> tf.Tensor:
        return state.alive

    def cut(self, state: View) -> tf.Tensor:
        return self.is_over(state) & state.truncated

    def picture(self, copy: int) -> Any:
        with reported_as(f"{self.name} failed to render", EnvError):
            return self.copies.render({copy: None})[copy]

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure

    def close(self) -> None:
        """A later reset builds new copies."""
        self.failure = None
        with suppress(Exception):  # an env that has failed may fail again, and hide the cause
            self.copies.close()
