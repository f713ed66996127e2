"""The training loop: behaviour cloning, then updates from rollouts, then evaluation.

`train` is a run from start to finish. `job.run_loop` takes each phase to its end, and what one
step computes is in `algorithms/train_step.py`.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import variety
from mairl.algorithms.train_step import (
    TrainingData,
    TrainState,
    clone_step,
    refresh_inverses,
    update_step,
)
from mairl.algorithms.transitions import Transitions
from mairl.config.training import Config
from mairl.data.demos import Demos
from mairl.data.tracks.tracks import Tracks
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.errors import DivergedError
from mairl.evaluation.report.results import Run
from mairl.evaluation.report.returns import Evaluation, by_column
from mairl.policies.lookup import AnyPolicy
from mairl.policies.stored import StoredPolicy, StoredReward
from mairl.storage import archives
from mairl.training import summary, tracks, validation, weight_average
from mairl.training.dagger import Dagger
from mairl.training.job import SNAPSHOTS, TrainingJob, next_part, run_loop, saved_on_stop
from mairl.training.logs import RunLog, brief, json_mean
from mairl.training.pretraining import pretrained
from mairl.training.state import (
    prepare,
    progress,
    resumed,
    save,
    training_data,
    with_shared_weights,
)
from mairl.utils import graph


def train(
    logs: RunLog,
    config: Config,
    demos: Demos | None,
    demonstrator: StoredPolicy | Evaluation | None,
    init: StoredPolicy | None,
    reward: StoredReward | None,
    checkpoint: archives.Archive | None,
    queried: AnyPolicy | None = None,
    recorded: Sequence[Tracks] = (),
) -> Run:
    env = training_env(config)
    with closing(env) if env else nullcontext():
        given = tracks.expert_transitions(config, env) if recorded else demos
        state, expert = prepare(config, given, env, init)
        state, test_set = resumed(config, state, checkpoint), None

        data = training_data(config, expert, reward)
        if demos and expert:
            lengths = demos.lengths
            if config.env.simulator == "none":  # so only held-out episodes can judge the policy
                expert, lengths, test_set = validation.train_test_split(expert, lengths)
            # A run that is stopped in here saves its untouched state, and starts again.
            if not state.cloned and not state.updates:
                with saved_on_stop(partial(save, logs.path, config, state, snapshot=False)):
                    state = before_cloning(
                        logs, config, state, data._replace(expert=expert), lengths
                    )
            config = config.given_symmetries(state.symmetries.numpy())

        cloning, updating = compiled_steps(config)
        run_loop(logs, trainer := GradientTrainer(logs, config, cloning, state, expert))
        if updating:
            run_loop(logs, trainer := GradientTrainer(logs, config, updating, trainer.state, data))
        state = trainer.state
        if queried and expert:
            run_loop(logs, job := Dagger(logs, config, cloning, state, expert, queried, checkpoint))
            state = job.state

    if recorded:
        logs.say("trained and saved; evaluating")
        return logs.finish(tracks.on_held_out(logs.path, config, state, recorded))
    if test_set:
        return logs.finish(summary.on_test_set(logs.path, config, state, test_set))
    trained_share = None
    if demos and updating and config.settings.keep == "blend":
        state, trained_share = weight_average.save_blend(logs, config, demos, state)
    logs.say("trained and saved; evaluating")
    return logs.finish(summary.in_env(logs.path, config, state, demonstrator, trained_share))


def before_cloning(
    logs: RunLog, config: Config, state: TrainState, data: TrainingData, lengths: np.ndarray
) -> TrainState:
    """Choose the symmetries, shared weights and BC steps, and pretrain the discriminator."""

    def selection(config: Config) -> validation.Selection:
        cloning, _ = compiled_steps(config)
        assert data.expert
        return validation.Selection(
            config, cloning.advance, cloning.refresh, logs.say, data.expert, lengths
        )

    state = selection(config).with_symmetries(state)
    config = config.given_symmetries(state.symmetries.numpy())
    if config.exchangeable:
        sharing = compress(config.env.spec.agents, config.exchangeable)
        logs.say(f"symmetries: {', '.join(sharing)} share weights with the agent before")
        state = with_shared_weights(config, state)
    state = selection(config).with_bc_total(state)
    if config.settings.pretrain:
        return pretrained(config, compiled_steps(config)[1], state, data, logs.say)
    return state


class CompiledStep(NamedTuple):
    advance: Any  # (state, data, count) -> (state, metrics), by `count` steps in one computation
    refresh: Any  # state -> state with new K-FAC inverses; outside XLA, which is slow at them
    env: Env | None = None  # None in cloning. It must be closed after each run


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
    return compile_steps(unseeded(config))


@lru_cache(maxsize=64)  # TensorFlow never frees a compiled graph, so evicting one saves little
def compile_steps(config: Config) -> tuple[CompiledStep, CompiledStep | None]:
    def compiled(step: Any, optimizer: str, env: Env | None = None) -> CompiledStep:
        advance = graph.many_steps(step, config.settings.inverse_every, not env or env.compiles)
        refresh = graph.compiled(partial(refresh_inverses, optimizer), xla=False)
        return CompiledStep(advance, refresh, env)

    cloning = compiled(partial(clone_step, config), "bc_kfac")
    env: Any = training_env(config)
    if config.method.closed_loop:
        return cloning, compiled(partial(variety.update_step, config, env), "bc_kfac", env)
    if not config.method.rolls_out:
        return cloning, None
    return cloning, compiled(partial(update_step, config, env), "acktr", env)


class GradientTrainer(TrainingJob):
    """Cloning or updates. Inverses and metrics come at fixed steps, wherever a run was stopped."""

    def __init__(
        self,
        logs: RunLog,
        config: Config,
        step: CompiledStep,
        state: TrainState,
        data: Transitions | TrainingData | None,
    ) -> None:
        self.logs, self.config, self.step = logs, config, step
        self.state, self.data = state, data
        if step.env is None:
            self.name, self.done, self.total = "bc", int(state.cloned), int(state.bc_total)
            self.unit, self.unit_size = "batches", 1
        else:
            self.name, self.done, self.total = (
                config.algo,
                int(state.updates),
                config.settings.updates,
            )
            self.unit, self.unit_size = "steps", config.settings.timesteps_per_batch
        # Of cloning that updates follow, only the result is kept as a snapshot.
        self.snapshots = SNAPSHOTS if self.name == config.algo else 1
        self.unlogged: list[dict[str, np.ndarray]] = []
        self.headline = ""

    def compile(self) -> None:
        self.step.advance(self.state, self.data, tf.constant(0))

    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        env, every = self.step.env, self.config.settings.inverse_every
        until = min(
            self.done - self.done % every + every, next_part(self.done, self.total, SNAPSHOTS)
        )
        if env and not env.compiles:  # a slow env must not delay a checkpoint
            until = self.done + 1
        count = until - self.done
        state, metrics = self.step.advance(self.state, self.data, tf.constant(count))
        if env:
            env.check()
        if not graph.all_finite(state):
            raise DivergedError(
                f"the weights stopped being finite in {self.name}'s updates {self.done + 1} to "
                f"{until}. Try lower rates."
            )
        refreshes = until % every == 0 or until == self.total
        self.state, self.done = self.step.refresh(state) if refreshes else state, until
        self.collect({name: value.numpy()[:count] for name, value in metrics.items()}, count)
        if refreshes:
            self.log_metrics(seconds())
        return self.headline

    def collect(self, by_step: dict[str, np.ndarray], count: int) -> None:
        """Log the episodes that have ended, and keep the rest for the next line of metrics."""
        if "lengths" in by_step:
            lengths = by_step.pop("lengths")
            update, step, copy = np.nonzero(lengths)
            returns, lengths = by_step.pop("returns")[update, step, :, copy], lengths[lengths > 0]
            before = (self.done - count + update) * self.unit_size
            self.logs.episodes(
                before + (step + 1) * self.config.settings.num_envs, lengths, returns
            )
            by_step = {"returns": returns, "mean_length": lengths} | by_step
        self.unlogged.append(by_step)

    def log_metrics(self, seconds: float) -> None:
        done, calls, self.unlogged = progress(self.config, self.state), self.unlogged, []
        by_step = {name: np.concatenate([each[name] for each in calls]) for name in calls[0]}
        row = {"updates": done["updates"], "steps": done["steps"]}
        row["bc_iters"] = int(self.state.cloned)
        if "returns" in by_step:
            row["episodes"] = len(by_step["returns"])
        row |= {name: json_mean(values) for name, values in by_step.items()}
        self.logs.metrics(row | {"seconds": round(seconds, 2)}, cloning=not self.step.env)
        name = next(each for each in ("returns", "variety_loss", "bc_loss") if each in row)
        self.headline = f"{name} {brief(row[name] and by_column(row[name]))}"

    def save(self, snapshot: bool) -> Path:
        return save(self.logs.path, self.config, self.state, snapshot)
