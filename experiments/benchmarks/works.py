"""What the benchmarks time: stepping an env, and training in one."""

import importlib
import inspect
import time
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import mairl
from benchmarks.timing import Work
from mairl.algorithms.phases import Data, State, Updater
from mairl.algorithms.transitions import padded_demos
from mairl.api.plans import RunPlan
from mairl.environments.factory import make_env
from mairl.environments.spec import EnvId
from mairl.rollouts.rollout import Carry, playing_back, rollout, start
from mairl.rollouts.runner import SEGMENT_STEPS
from mairl.training.state import first_state
from mairl.utils import graph, prng

NAVIGATION, COPIES = "simple_spread", 1024


class Trainer(NamedTuple):
    work: Work
    compiling: float  # CPU-seconds
    algorithm: Any
    updater: Updater
    state: State  # the first
    data: Data


def mpe2_steps(name: str = "simple_spread_v4") -> Work:
    """Return work that plays an episode of an mpe2 env, with actions drawn beforehand."""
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


def compiled_steps(world: EnvId, copies: int = COPIES, observes: bool = True) -> Work:
    """Return work that steps through mairl's rollout, and keeps the observations and rewards."""
    env, seed, rng = make_env(world), prng.root_seed(0, 0), np.random.default_rng(0)
    action = tuple(
        tf.one_hot(rng.integers(g.action_size, size=[g.size, copies]), g.action_size)
        for g in env.spec.groups
    )

    @graph.compiled
    def play(carry: Carry, action: Any, seed: tf.Tensor) -> tuple[Carry, Any]:
        carry, played, _ = rollout(env, playing_back(action), carry, seed, SEGMENT_STEPS)
        played = played if observes else played._replace(obs=(), next_obs=())
        return carry, played._replace(action=())  # no peer copies the actions back either

    carry = start(env, seed, copies)

    def work() -> int:
        nonlocal carry
        carry, played = play(carry, action, seed)
        return played.age.numpy().size

    work()
    return work


def plan_run(algo: str | None, source: Any = NAVIGATION, **options: Any) -> RunPlan:
    """Return the plan of a long run. `source` is an expert's env, or an imitator's demos."""
    command = mairl.expert if algo == "mack" else mairl.imitate
    return inspect.unwrap(command)(source, algo=algo, **{"steps": 10**9} | options)


def first_inputs(plan: RunPlan, whole: bool = False) -> tuple[Updater, State, Data]:
    """Return the updater of a run's last phase, and the untrained state and the data for it."""
    algorithm, data = plan.root, Data(padded_demos(plan.demos) if plan.demos else None)
    state = first_state(algorithm, data, plan.demos)
    updater = Updater(algorithm, algorithm.phases(state)[-1], whole)
    return updater, state, algorithm.complete_data(data)


def trainer(algo: str | None, source: Any = NAVIGATION, **options: Any) -> Trainer:
    return trainer_of(plan_run(algo, source, **options))


def trainer_of(plan: RunPlan) -> Trainer:
    updater, state, data = first_inputs(plan)
    started = time.process_time()
    updater.compile(state, data)

    def work() -> int:
        nonlocal state
        state, _ = updater(state, data, updater.every, "the benchmark")
        return updater.every * updater.phase.steps

    return Trainer(work, time.process_time() - started, plan.root, updater, state, data)
