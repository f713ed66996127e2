"""The one training loop: compiled calls, with progress, metrics and checkpoints between them."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from mairl.config import Config
from mairl.core.trees import to_arrays
from mairl.errors import DivergedError, EnvError
from mairl.learn.acktr import Metrics
from mairl.learn.phases import Phase
from mairl.learn.rows import Rows
from mairl.learn.train import TrainState
from mairl.logs import RunLog, brief
from mairl.store import runs

CHECKPOINT_SECONDS = 50


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C into a flag, so that the state is saved whole."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    previous = signal.signal(signal.SIGINT, lambda *_: pressed.set()) or signal.default_int_handler
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)


def progress(config: Config, state: TrainState) -> dict[str, Any]:
    """How far a run has come. Where cloning is all there is, its steps are the updates."""
    settings, cloned, updates = config.settings, int(state.cloned), int(state.updates)
    if not config.method.rolls_out:
        return {"updates": cloned, "steps": 0, "complete": cloned == settings.bc_iters}
    steps = updates * settings.timesteps_per_batch
    return {"updates": updates, "steps": steps, "complete": updates == settings.updates}


def save(path: Path, config: Config, state: TrainState, snapshot: bool) -> Path:
    return runs.save(path, config.to_json() | progress(config, state), to_arrays(state), snapshot)


def saved_interrupt(path: Path, config: Config, state: TrainState) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"Saved in {save(path, config, state, snapshot=False)}")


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


def json_mean(values: np.ndarray) -> Any:
    """JSON has no NaN, which is what the mean of no episodes is."""
    known = len(values) and np.isfinite(values).all()
    return values.mean(axis=0, dtype=float).round(6).tolist() if known else None


def headline(row: dict[str, Any]) -> str:
    name = "bc_loss" if "bc_loss" in row else "returns"
    return f"{name} {brief(row[name])}"


def run_phase(
    logs: RunLog, config: Config, phase: Phase, state: TrainState, demos: Rows | None
) -> TrainState:
    """Take all of a phase's steps. However it ends, the last good state is on disk."""
    path, size = logs.path, phase.total * phase.unit_size
    logs.say(f"{phase.name}: compiling, then {size:,} {phase.unit}")
    started = saved_at = time.monotonic()
    with deferred_interrupt() as interrupted, ExitStack() as stack:
        phase.advance(state, demos, tf.constant(0))  # compile before the bar starts its clock
        compiled_at, unit = time.monotonic(), f" {phase.unit}"
        bar = tqdm(desc=phase.name, total=size, unit=unit, unit_scale=True, disable=None)
        stack.enter_context(bar)
        for done in range(0, phase.total, config.settings.inverse_every):
            count = min(config.settings.inverse_every, phase.total - done)
            advanced, metrics, finite = phase.advance(state, demos, tf.constant(count))
            try:
                phase.check()
            except EnvError as error:
                kept = save(path, config, state, snapshot=False)
                raise EnvError(f"{error} The last good state is in {kept}.") from error.__cause__
            if not finite:
                kept = save(path, config, state, snapshot=False)
                raise DivergedError(
                    f"the weights stopped being finite in {phase.name}'s updates {done + 1} to "
                    f"{done + count}. The last good state is in {kept}. Try lower rates."
                )
            state = phase.refresh(advanced)

            row = log_call(logs, config, state, metrics, count, time.monotonic() - started)
            bar.set_postfix_str(headline(row), refresh=False)
            bar.update(count * phase.unit_size)

            parts = [at * phase.snapshots // phase.total for at in (done, done + count)]
            snapshot = parts[1] > parts[0]
            if snapshot or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                save(path, config, state, snapshot)
                saved_at = time.monotonic()
                share = (done + count) / phase.total
                left = tqdm.format_interval((saved_at - compiled_at) * (1 / share - 1))
                tell = logs.say if bar.disable else logs.note
                tell(f"{phase.name}: {share:.0%}, {left} left, {headline(row)}")
            if interrupted.is_set():
                raise saved_interrupt(path, config, state)
    return state
