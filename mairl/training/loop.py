"""The training loop: behaviour cloning, then updates from rollouts, then evaluation.

`train` is a run from start to finish. `run_loop` takes each phase to its end, with progress and
checkpoints, and evolution uses it too. What one step computes is in `algorithms/train_step.py`.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tqdm import tqdm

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
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.errors import DivergedError, EnvError
from mairl.evaluation.report.results import Run
from mairl.evaluation.report.returns import Evaluation, by_column
from mairl.policies.stored import StoredPolicy, StoredReward
from mairl.storage import archives
from mairl.training import summary, validation, weight_average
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
from mairl.utils import graph, signals

SNAPSHOTS = 20  # equal parts of a phase, each of which ends with a checkpoint
CHECKPOINT_SECONDS = 50  # between checkpoints, where a part takes longer


def train(
    logs: RunLog,
    config: Config,
    demos: Demos | None,
    demonstrator: StoredPolicy | Evaluation | None,
    init: StoredPolicy | None,
    reward: StoredReward | None,
    checkpoint: archives.Archive | None,
) -> Run:
    env = training_env(config)
    with closing(env) if env else nullcontext():
        state, expert = prepare(config, demos, env, init)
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


class TrainingJob(ABC):
    """A phase of gradient steps or generations. Its state is whole even after a call raises."""

    name: str
    done: int
    total: int
    unit: str  # what progress is shown in
    unit_size: int  # how many of those a step is
    snapshots: int

    def compile(self) -> None:  # noqa: B027
        """Do what would otherwise distort the estimate of the time left."""

    @abstractmethod
    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        """Take some steps, log them, and return a summary. A long call polls `check_stop`."""

    @abstractmethod
    def save(self, snapshot: bool) -> Path:
        """Write a checkpoint, and with `snapshot` the policy alone as well."""


def run_loop(logs: RunLog, job: TrainingJob) -> None:
    """Take all of the job's steps. However it ends, the last good state is on disk."""
    first, size = job.done, job.unit_size
    if first >= job.total:
        return
    logs.say(f"{job.name}: compiling, then {(job.total - first) * size:,} {job.unit}")
    started = saved_at = time.monotonic()
    with signals.deferred() as check_stop, saved_on_stop(lambda: job.save(snapshot=False)):
        job.compile()
        compiled_at = time.monotonic()
        units: dict[str, Any] = {"unit": f" {job.unit}", "unit_scale": size > 1}
        with tqdm(
            desc=job.name, total=job.total * size, initial=first * size, disable=None, **units
        ) as bar:
            while (before := job.done) < job.total:
                headline = job.advance(lambda: time.monotonic() - started, check_stop)
                bar.set_postfix_str(headline, refresh=False)
                bar.update((job.done - before) * size)
                due = job.done >= next_part(before, job.total, SNAPSHOTS)
                if due or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                    job.save(job.done >= next_part(before, job.total, job.snapshots))
                    saved_at = time.monotonic()
                    pace = (saved_at - compiled_at) / (job.done - first)
                    left = tqdm.format_interval(pace * (job.total - job.done))
                    tell = logs.say if bar.disable else logs.note
                    tell(f"{job.name}: {job.done / job.total:.0%}, {left} left, {headline}")
                check_stop()


def next_part(done: int, total: int, parts: int) -> int:
    """The step at which the next of so many equal parts ends."""
    return -(-(done * parts // total + 1) * total // parts)


@contextmanager
def saved_on_stop(save: Callable[[], Path]) -> Iterator[None]:
    try:
        yield
    except (DivergedError, EnvError) as error:
        raise type(error)(f"{error} The last good state is in {save()}.") from error.__cause__
    except KeyboardInterrupt as stop:
        with signals.deferred():
            raise type(stop)(f"Saved in {save()}. Go on with mairl resume.") from None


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
    return make_env(config.env) if config.method.rolls_out else None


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
    if (env := training_env(config)) is None:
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
        self.headline = "no metrics yet"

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
        if self.step.env:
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
        if self.step.env:
            row["episodes"] = len(by_step["returns"])
        row |= {name: json_mean(values) for name, values in by_step.items()}
        self.logs.metrics(row | {"seconds": round(seconds, 2)}, cloning=not self.step.env)
        name = "returns" if self.step.env else "bc_loss"
        self.headline = f"{name} {brief(row[name] and by_column(row[name]))}"

    def save(self, snapshot: bool) -> Path:
        return save(self.logs.path, self.config, self.state, snapshot)
