"""A phase of gradient steps, as work for the one loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mairl.algorithms.train_step import TrainState
from mairl.algorithms.transitions import Transitions
from mairl.config.training import Config
from mairl.errors import DivergedError
from mairl.evaluation.report.columns import by_column
from mairl.storage import runs
from mairl.training.logs import RunLog, brief, json_mean
from mairl.training.loop import SNAPSHOTS, TrainingJob, next_part, run_loop
from mairl.training.phases import Phase
from mairl.utils import graph


def progress(config: Config, state: TrainState) -> dict[str, Any]:
    """How far a run has come. Where cloning is all there is, its steps are the updates."""
    settings, cloned, updates = config.settings, int(state.cloned), int(state.updates)
    if not config.method.rolls_out:
        return {"updates": cloned, "steps": 0, "complete": cloned == int(state.bc_total)}
    steps = updates * settings.timesteps_per_batch
    return {"updates": updates, "steps": steps, "complete": updates == settings.updates}


def save(path: Path, config: Config, state: TrainState, snapshot: bool) -> Path:
    header = config.to_json() | progress(config, state)
    return runs.save(path, header, state, state.policy if snapshot else None)


class GradientTrainer(TrainingJob):
    """K-FAC's inverses and the rows of metrics come at fixed updates, wherever calls end."""

    def __init__(
        self,
        logs: RunLog,
        config: Config,
        phase: Phase,
        state: TrainState,
        demos: Transitions | None,
    ) -> None:
        self.logs, self.config, self.phase = logs, config, phase
        self.state, self.demos = state, demos
        self.name, self.total, self.done = phase.name, phase.total, int(phase.done(state))
        self.snapshots = SNAPSHOTS if phase.name == config.algo else 1  # the BC initialisation
        self.unit, self.unit_size = phase.unit, phase.unit_size
        self.unlogged: list[dict[str, np.ndarray]] = []
        self.headline = "no metrics yet"

    def compile(self) -> None:
        self.phase.advance(self.state, self.demos, tf.constant(0))

    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        phase, every = self.phase, self.config.settings.inverse_every
        count = min(
            every - self.done % every, next_part(self.done, self.total, SNAPSHOTS) - self.done
        )
        count = count if phase.compiles else 1  # a slow env must not delay a checkpoint
        advanced, metrics = phase.advance(self.state, self.demos, tf.constant(count))
        phase.check()
        if not graph.all_finite(advanced):
            raise DivergedError(
                f"the weights stopped being finite in {phase.name}'s updates {self.done + 1} to "
                f"{self.done + count}. Try lower rates."
            )
        ends_row = (self.done + count) % every == 0 or self.done + count == self.total
        self.state, self.done = phase.refresh(advanced) if ends_row else advanced, self.done + count
        self.log_call({name: value.numpy()[:count] for name, value in metrics.items()}, count)
        if ends_row:
            self.log_row(seconds())
        return self.headline

    def log_call(self, by_step: dict[str, np.ndarray], count: int) -> None:
        settings = self.config.settings
        if (lengths := by_step.pop("lengths", None)) is not None:
            update, step, copy = np.nonzero(lengths)
            returns, lengths = by_step.pop("returns")[update, step, :, copy], lengths[lengths > 0]
            before = (self.done - count + update) * settings.timesteps_per_batch
            self.logs.episodes(before + (step + 1) * settings.num_envs, lengths, returns)
            by_step = {"returns": returns, "mean_length": lengths} | by_step
        self.unlogged.append(by_step)

    def log_row(self, seconds: float) -> None:
        done, calls, self.unlogged = progress(self.config, self.state), self.unlogged, []
        by_step = {name: np.concatenate([each[name] for each in calls]) for name in calls[0]}
        row = {"updates": done["updates"], "steps": done["steps"]}
        row["bc_iters"] = int(self.state.cloned)
        if not (cloning := "returns" not in by_step):
            row["episodes"] = len(by_step["returns"])
        row |= {name: json_mean(values) for name, values in by_step.items()}
        self.logs.metrics(row | {"seconds": round(seconds, 2)}, cloning)
        name = "bc_loss" if cloning else "returns"
        self.headline = f"{name} {brief(row[name] and by_column(row[name]))}"

    def save(self, snapshot: bool) -> Path:
        return save(self.logs.path, self.config, self.state, snapshot)


def run_phase(
    logs: RunLog, config: Config, phase: Phase, state: TrainState, demos: Transitions | None
) -> TrainState:
    run_loop(logs, work := GradientTrainer(logs, config, phase, state, demos))
    return work.state
