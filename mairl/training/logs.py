"""What a run writes as it goes: a text log, JSON lines, TensorBoard events and its episodes."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from mairl.errors import MairlError
from mairl.evaluation.report.markup import csv_lines
from mairl.storage import runs
from mairl.training.result import Run, final_evaluation
from mairl.utils import files, tf

CLOCKS = ("updates", "steps", "bc_iters", "seconds")

log = logging.getLogger("mairl")


def scalars(name: str, value: Any, agents: Sequence[str]) -> Iterator[tuple[str, float]]:
    """Yield a metric's tags and numbers. A list is by agent, and a list in it by other agent."""
    if not isinstance(value, list):
        yield from [] if value is None else [(name, value)]
        return
    labels = agents if len(value) == len(agents) else range(len(value)) if value[1:] else ["all"]
    for agent, each in zip(labels, value, strict=False):
        yield from scalars(f"{name}/{agent}", each, [other for other in agents if other != agent])


def brief(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(brief, value))
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def json_mean(values: np.ndarray) -> Any:
    """Return the mean of the rows, or None if there is none, since JSON has no NaN."""
    known = len(values) and np.isfinite(values).all()
    return values.mean(axis=0, dtype=float).round(6).tolist() if known else None


class RunLog:
    def __init__(self, path: Path, agents: Sequence[str]) -> None:
        self.path, self.agents = path, agents
        self.events = path / runs.EVENTS / f"{runs.EVENTS_PREFIX}{int(time.time())}.{os.getpid()}"
        with self.writing_events():
            self.events.parent.mkdir(exist_ok=True)
            self.writer = tf.io.TFRecordWriter(os.fsencode(self.events.absolute()))
        self.add_event(file_version="brain.Event:2")

    def forget_after(self, steps: int) -> None:
        """Have TensorBoard drop what a stopped run logged past its checkpoint."""
        for _ in range(2):  # it takes the first that it meets for the run's own start
            self.add_event(step=steps + 1, session_log={"status": "START"})

    def append(self, path: Path, content: bytes) -> None:
        with files.writing(path), path.open("ab") as file:
            file.write(content)

    def note(self, message: str) -> None:
        """Add to the text log."""
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n"
        self.append(self.path / runs.TEXT_LOG, line.encode(errors="replace"))

    def say(self, message: str) -> None:
        """Add to the text log, and tell the user."""
        log.info("%s", message)
        self.note(message)

    @contextmanager
    def writing_events(self) -> Iterator[None]:
        with files.writing(self.events):
            try:
                yield
            except tf.errors.OpError as error:
                raise OSError(error.message) from None

    def add_event(self, **fields: Any) -> None:
        # tf.summary would need the tensorboard package, and an op for each number.
        event = tf.compat.v1.Event(wall_time=time.time(), **fields)
        with self.writing_events():
            self.writer.write(event.SerializeToString())
            self.writer.flush()

    def metrics(self, row: Mapping[str, Any], offline: int | None = None) -> None:
        """Log a row. `offline` counts the updates of a phase that takes no env steps."""
        self.append(self.path / runs.METRICS, json.dumps(row).encode() + b"\n")
        self.note(", ".join(f"{name} {brief(value)}" for name, value in row.items()))
        prefix, step = ("", row["steps"]) if offline is None else ("cloning/", offline)
        values = [
            {"tag": tag, "simple_value": number}
            for name, value in row.items()
            if name not in CLOCKS
            for tag, number in scalars(prefix + name, value, self.agents)
        ]
        self.add_event(step=step, summary={"value": values})

    def episodes(self, steps: np.ndarray, lengths: np.ndarray, returns: np.ndarray) -> None:
        """Log the run's steps when each episode ended, lengths, and returns [episodes, agents]."""
        path = self.path / runs.EPISODES
        has_header = path.exists() and path.stat().st_size
        header = "" if has_header else csv_lines([["steps", "length", *self.agents]])
        line = "%d,%d" + ",%.5g" * len(self.agents) + "\n"
        numbers = np.column_stack([steps, lengths, returns]).ravel().tolist()
        self.append(path, (header + line * len(steps) % tuple(numbers)).encode())

    def finish(self, run: Run) -> Run:
        runs.write_evaluation(self.path, run.to_json())
        self.note(final_evaluation(run))
        return run


@contextmanager
def run_log(path: Path, agents: Sequence[str]) -> Iterator[RunLog]:
    """Yield a run's logs, and note in them any error that stops the run."""
    opened = RunLog(path, agents)
    try:
        yield opened
    except (Exception, KeyboardInterrupt) as error:
        with suppress(MairlError):  # a full disk must not hide the first error
            opened.note(f"stopped by {type(error).__name__}: {error}")
        raise
    finally:
        with suppress(tf.errors.OpError):
            opened.writer.close()
