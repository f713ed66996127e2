"""The steps of cloning and of updates, each compiled once to take many in a call."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import tensorflow as tf

from mairl.algorithms import variety
from mairl.algorithms.train_step import TrainState, clone_step, refresh_inverses, update_step
from mairl.config.training import Config
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.errors import DivergedError
from mairl.utils import graph
from mairl.utils.device import release_memory
from mairl.utils.graph import Metrics


class CompiledStep:
    """A call takes up to `every` steps, checks that the state is finite, and refreshes K-FAC.

    With `whole`, all of that is one XLA computation, as suits a GPU. Otherwise the steps are.
    """

    def __init__(
        self, step: Callable[..., Any], optimizer: str, every: int, env: Env | None, whole: bool
    ) -> None:
        self.every, self.env = every, env  # None in cloning. It must be closed after each run
        xla = not env or env.compiles
        self.steps = graph.many_steps(step, every, xla)

        def advance(state: TrainState, data: Any, count: tf.Tensor, refreshes: tf.Tensor) -> Any:
            state, metrics = self.steps(state, data, count)
            finite = graph.all_finite(state)
            refreshed = partial(refresh_inverses, optimizer, state)
            return tf.cond(finite & refreshes, refreshed, lambda: state), metrics, finite

        self.advance = graph.compiled(advance, xla and whole)

    def __call__(
        self, state: TrainState, data: Any, count: int, where: str, refreshes: bool = True
    ) -> tuple[TrainState, Metrics]:
        """`where` names the steps in an error."""
        run = self.env.run if self.env else operator.call
        state, metrics, finite = run(
            self.advance, state, data, tf.constant(count), tf.constant(refreshes)
        )
        if not finite:
            raise DivergedError(f"the weights stopped being finite in {where}. Try lower rates.")
        return state, {name: rows.numpy()[:count] for name, rows in metrics.items()}

    def compile(self, state: TrainState, data: Any) -> None:
        self.advance(state, data, tf.constant(0), tf.constant(False))
        release_memory()

    def run(
        self, state: TrainState, data: Any, total: int, where: str
    ) -> Iterator[tuple[int, TrainState, Metrics]]:
        """The steps taken, the state and the metrics, after each call."""
        for done in range(0, total, self.every):
            state, metrics = self(state, data, count := min(self.every, total - done), where)
            yield done + count, state, metrics


def unseeded(config: Config) -> Config:
    return replace(config, settings=replace(config.settings, seed=0))


def training_env(config: Config) -> Env | None:
    """The env that the compiled updates step, whichever agents come to share weights."""
    return env_for(unseeded(replace(config, exchangeable=None)))


@cache  # a compiled graph holds on to its env
def env_for(config: Config) -> Env | None:
    return make_env(config.env) if config.method.rolls_out or config.env.of_tracks else None


def compiled_steps(config: Config) -> tuple[CompiledStep, CompiledStep | None]:
    """The steps of cloning and of updates. Runs that differ only in their seed share them."""
    return compile_steps(unseeded(config), "GPU" in tf.identity(0.0).device)


@lru_cache(maxsize=64)  # TensorFlow never frees a compiled graph, so evicting one saves little
def compile_steps(config: Config, whole: bool) -> tuple[CompiledStep, CompiledStep | None]:
    def compiled(step: Any, optimizer: str, env: Env | None = None) -> CompiledStep:
        return CompiledStep(step, optimizer, config.settings.inverse_every, env, whole)

    cloning = compiled(partial(clone_step, config), "bc_kfac")
    env: Any = training_env(config)
    if config.method.closed_loop:
        return cloning, compiled(partial(variety.update_step, config, env), "bc_kfac", env)
    if not config.method.rolls_out:
        return cloning, None
    return cloning, compiled(partial(update_step, config, env), "acktr", env)
