"""The training loop: behaviour cloning, then updates from rollouts, then evaluation.

`train` is a run from start to finish. `job.run_loop` takes each phase to its end, and what one
step computes is in `algorithms/train_step.py`.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from mairl.algorithms.train_step import TrainingData, TrainState
from mairl.algorithms.transitions import Transitions
from mairl.config.training import Config
from mairl.data.demos import Demos
from mairl.data.tracks.tracks import Tracks
from mairl.evaluation.report.results import Run
from mairl.evaluation.report.returns import Evaluation, by_column
from mairl.policies.lookup import AnyPolicy
from mairl.policies.stored import StoredPolicy, StoredReward
from mairl.storage import archives
from mairl.training import summary, tracks, validation, weight_average
from mairl.training.dagger import Dagger
from mairl.training.early_stopping import EarlyStopping
from mairl.training.history import History, stored_history
from mairl.training.job import SNAPSHOTS, TrainingJob, next_part, run_loop, saved_on_stop
from mairl.training.logs import RunLog, brief, json_mean
from mairl.training.pretraining import pretraining
from mairl.training.state import (
    prepare,
    progress,
    resumed,
    training_data,
    with_shared_weights,
)
from mairl.training.steps import CompiledStep, compiled_steps, training_env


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
        history = stored_history(logs.path, config, state.policy, checkpoint)

        data = training_data(config, expert, reward)
        if demos and expert:
            lengths = demos.lengths
            if config.env.simulator == "none":  # so only held-out episodes can judge the policy
                expert, lengths, test_set = validation.train_test_split(expert, lengths)
            # A run that is stopped in here saves its untouched state, and starts again.
            if not state.cloned and not state.updates:
                with saved_on_stop(partial(history.save, state, snapshot=False)):
                    state = before_cloning(
                        logs, config, state, data._replace(expert=expert), lengths
                    )
            config = history.config = config.given_symmetries(state.symmetries.numpy())

        cloning, updating = compiled_steps(config)
        run_loop(logs, trainer := GradientTrainer(logs, history, cloning, state, expert))
        if updating:
            stopping = None
            if demos and config.settings.patience:
                stopping = EarlyStopping(history, demos, trainer.state)
            trainer = GradientTrainer(logs, history, updating, trainer.state, data, stopping)
            run_loop(logs, trainer)
        state = trainer.state
        if queried and expert:
            run_loop(
                logs, job := Dagger(logs, history, cloning, state, expert, queried, checkpoint)
            )
            state = job.state

    if recorded:
        logs.say("trained and saved; evaluating")
        return logs.finish(tracks.on_held_out(logs.path, config, state, recorded))
    if test_set:
        return logs.finish(summary.on_test_set(logs.path, config, state, test_set))
    trained_share = None
    if demos and updating and config.settings.keep == "blend":
        state, trained_share = weight_average.save_blend(logs, history, demos, state)
    logs.say("trained and saved; evaluating")
    return logs.finish(summary.in_env(history, state, demonstrator, trained_share))


def before_cloning(
    logs: RunLog, config: Config, state: TrainState, data: TrainingData, lengths: np.ndarray
) -> TrainState:
    """Choose the symmetries, shared weights and BC steps, and pretrain the discriminator."""

    def selection(config: Config) -> validation.Selection:
        cloning, _ = compiled_steps(config)
        assert data.expert
        return validation.Selection(config, cloning, logs.say, data.expert, lengths)

    state = selection(config).with_symmetries(state)
    config = config.given_symmetries(state.symmetries.numpy())
    if config.exchangeable:
        sharing = compress(config.env.spec.agents, config.exchangeable)
        logs.say(f"symmetries: {', '.join(sharing)} share weights with the agent before")
        state = with_shared_weights(config, state)
    updating, chosen = compiled_steps(config)[1], selection(config)
    if not (updating and config.settings.pretrain):
        return chosen.with_bc_total(state)
    chosen.cloning.compile(state, data.expert)
    # Neither reads the other's result, and one alone would not keep two cores busy.
    with pretraining(config, updating, state, data, logs.say) as finish:
        bc_total = chosen.with_bc_total(state).bc_total
        return finish()._replace(bc_total=bc_total)


class GradientTrainer(TrainingJob):
    """Cloning or updates. Inverses and metrics come at fixed steps, wherever a run was stopped."""

    def __init__(
        self,
        logs: RunLog,
        history: History,
        step: CompiledStep,
        state: TrainState,
        data: Transitions | TrainingData | None,
        stopping: EarlyStopping | None = None,
    ) -> None:
        self.logs, self.history, self.step = logs, history, step
        self.config = config = history.config
        self.state, self.data, self.stopping = state, data, stopping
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
        if stopping and stopping.stops:
            self.total = self.done

    def compile(self) -> None:
        self.step.compile(self.state, self.data)

    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        env, every = self.step.env, self.config.settings.inverse_every
        part_end = next_part(self.done, self.total, SNAPSHOTS)
        until = min(self.done - self.done % every + every, part_end)
        if env and not env.compiles:  # a slow env must not delay a checkpoint
            until = self.done + 1
        count, refreshes = until - self.done, until % every == 0 or until == self.total
        where = f"{self.name}'s updates {self.done + 1} to {until}"
        self.state, metrics = self.step(self.state, self.data, count, where, refreshes)
        self.done = until
        self.collect(metrics, count)
        if self.stopping and until == part_end < self.total:
            self.stopping.add(self.state.policy, until)
            if self.stopping.stops:
                steps = f"{until * self.unit_size:,} of {self.config.settings.steps:,} steps"
                self.logs.say(f"{self.name}: stopped at {steps}, with no gain (--patience)")
                self.total = until
        if refreshes or until == self.total:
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
        done = bool(self.stopping) and self.done == self.total
        return self.history.save(self.state, snapshot, done)
