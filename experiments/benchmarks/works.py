"""What the benchmarks time: stepping an env, and training in one."""

import importlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from benchmarks.timing import Work
from mairl.algorithms.train_step import TrainState
from mairl.config.methods import algos
from mairl.config.training import Config
from mairl.config.validation import configure
from mairl.data.demo_files import read_demos
from mairl.data.demos import Demos
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.environments.registry import PAPER_ENVS, shipped_demos
from mairl.environments.spec import EnvId
from mairl.rollouts.rollout import Carry, playing_back, rollout, start
from mairl.rollouts.runner import SEGMENT_STEPS
from mairl.training import steps
from mairl.training.state import prepare, training_data
from mairl.utils import graph, prng

NAVIGATION, COPIES = "simple_spread", 1024


class Trainer(NamedTuple):
    work: Work
    compiling: float  # CPU-seconds
    config: Config
    env: Env
    first: TrainState
    program: Callable[[], str]  # as optimised HLO


def mpe2_steps(name: str = "simple_spread_v4") -> Work:
    """Whole episodes of an mpe2 env, with actions that were drawn beforehand."""
    env, rng = importlib.import_module(f"mpe2.{name}").parallel_env(), np.random.default_rng(0)
    actions = [
        {a: int(rng.integers(env.action_space(a).n)) for a in env.possible_agents}
        for _ in range(25)
    ]

    def episode() -> int:
        env.reset()
        for action in actions:
            env.step(action)
        return len(actions)

    return episode


def compiled_steps(world: EnvId, copies: int = COPIES) -> Work:
    """Through the one rollout, with resets, and with every observation and reward kept."""
    env, seed, rng = make_env(world), prng.root_seed(0, 0), np.random.default_rng(0)
    action = tuple(
        tf.one_hot(rng.integers(g.action_size, size=[g.size, copies]), g.action_size)
        for g in env.spec.groups
    )

    @graph.compiled
    def play(carry: Carry, action: Any, seed: tf.Tensor) -> tuple[Carry, Any]:
        carry, played, _ = rollout(env, playing_back(action), carry, seed, SEGMENT_STEPS)
        return carry, played._replace(action=())  # no peer copies the actions back either

    carry = start(env, seed, copies)

    def work() -> int:
        nonlocal carry
        carry, played = play(carry, action, seed)
        return played.age.numpy().size

    work()
    return work


def configured(
    algo: str | None,
    world: EnvId = PAPER_ENVS[NAVIGATION],
    disc_type: str | None = None,
    preset: str | None = None,
    **options: Any,
) -> tuple[Config, Demos | None]:
    """An imitator has the demonstrations that ship."""
    demos = None if algo in algos(imitating=False) else read_demos(shipped_demos(world.name))
    config = configure(bool(demos), algo, disc_type, preset, world, {"steps": 10**9} | options)
    return config, demos


def trainer(*positional: Any, **options: Any) -> Trainer:
    return trainer_of(*configured(*positional, **options))


def trainer_of(config: Config, demos: Demos | None) -> Trainer:
    phase, count = steps.compiled_steps(config)[1], config.settings.inverse_every
    assert phase and phase.env
    state, rows = prepare(config, demos, env := phase.env)
    data = training_data(config, rows)
    started = time.process_time()
    phase.compile(state, data)

    def call() -> int:
        nonlocal state
        state, _ = phase(state, data, count, config.algo)
        return count * config.settings.timesteps_per_batch

    def program() -> str:
        lowering = phase.steps.experimental_get_compiler_ir(state, data, tf.constant(count))
        return lowering(stage="optimized_hlo")

    return Trainer(call, time.process_time() - started, config, env, state, program)
