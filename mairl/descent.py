"""A phase of gradient steps, as work for the one loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mairl.config import Config
from mairl.errors import DivergedError
from mairl.learn.acktr import Metrics
from mairl.learn.phases import Phase
from mairl.learn.rows import Rows
from mairl.learn.train import TrainState
from mairl.logs import RunLog, brief, json_mean
from mairl.loop import SNAPSHOTS, Work, drive
from mairl.store import runs


def progress(config: Config, state: TrainState) -> dict[str, Any]:
    """How far a run has come. Where cloning is all there is, its steps are the updates."""
    settings, cloned, updates = config.settings, int(state.cloned), int(state.updates)
    if not config.method.rolls_out:
        return {"updates": cloned, "steps": 0, "complete": cloned == settings.bc_iters}
    steps = updates * settings.timesteps_per_batch
    return {"updates": updates, "steps": steps, "complete": updates == settings.updates}


def save(path: Path, config: Config, state: TrainState, snapshot: bool) -> Path:
    header = config.to_json() | progress(config, state)
    return runs.save(path, header, state, state.policy if snapshot else None)


def log_call(
    logs: RunLog, config: Config, state: TrainState, metrics: Metrics, count: int, seconds: float
) -> dict[str, Any]:
    """Log the `count` steps that led to `state`, and give their row of metrics."""
    done, settings = progress(config, state), config.settings
    by_step = {name: value.numpy()[:count] for name, value in metrics.items()}
    lengths, returns = by_step.pop("lengths", None), by_step.pop("returns", None)
    row = {"updates": done["updates"], "steps": done["steps"], "bc_iters": int(state.cloned)}
    if lengths is not None and returns is not None:
        update, step, copy = np.nonzero(lengths)
        before = done["steps"] - (count - update) * settings.timesteps_per_batch
        ended = {"returns": returns[update, step, :, copy], "mean_length": lengths[lengths > 0]}
        ended_at = before + (step + 1) * settings.num_envs
        logs.episodes(ended_at, ended["mean_length"], ended["returns"])
        row["episodes"], by_step = len(copy), ended | by_step
    row |= {name: json_mean(values) for name, values in by_step.items()}
    row["seconds"] = round(seconds, 2)
    logs.metrics(row, cloning=lengths is None)
    return row


class Descent(Work):
    def __init__(
        self, logs: RunLog, config: Config, phase: Phase, state: TrainState, demos: Rows | None
    ) -> None:
        self.logs, self.config, self.phase, self.state, self.demos = (
            logs,
            config,
            phase,
            state,
            demos,
        )
        self.name, self.total = phase.name, phase.total
        self.snapshots = SNAPSHOTS if phase.name == config.algo else 1  # the cloned start
        self.unit, self.unit_size, self.done = phase.unit, phase.unit_size, 0

    def compile(self) -> None:
        self.phase.advance(self.state, self.demos, tf.constant(0))

    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        phase, count = self.phase, min(self.config.settings.inverse_every, self.total - self.done)
        advanced, metrics, finite = phase.advance(self.state, self.demos, tf.constant(count))
        phase.check()
        if not finite:
            raise DivergedError(
                f"the weights stopped being finite in {phase.name}'s updates {self.done + 1} to "
                f"{self.done + count}. Try lower rates."
            )
        self.state, self.done = phase.refresh(advanced), self.done + count
        row = log_call(self.logs, self.config, self.state, metrics, count, seconds())
        name = "bc_loss" if "bc_loss" in row else "returns"
        return f"{name} {brief(row[name])}"

    def save(self, snapshot: bool) -> Path:
        return save(self.logs.path, self.config, self.state, snapshot)


def run_phase(
    logs: RunLog, config: Config, phase: Phase, state: TrainState, demos: Rows | None
) -> TrainState:
    drive(logs, work := Descent(logs, config, phase, state, demos))
    return work.state
