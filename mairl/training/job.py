"""Taking one phase of training or evolution to its end, with progress and checkpoints."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mairl.errors import DivergedError, EnvError
from mairl.training.logs import RunLog
from mairl.utils import signals

SNAPSHOTS = 20  # equal parts of a phase, each of which ends with a checkpoint
CHECKPOINT_SECONDS = 50  # between checkpoints, where a part takes longer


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
    with signals.deferred() as check_stop, save_on_stop(lambda: job.save(snapshot=False)):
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
                    line = f"{job.name}: {job.done / job.total:.0%}, {left} left, {headline}"
                    tell(line.removesuffix(", "))
                check_stop()


def next_part(done: int, total: int, parts: int) -> int:
    """Return the step at which the next of so many equal parts ends."""
    return -(-(done * parts // total + 1) * total // parts)


@contextmanager
def save_on_stop(save: Callable[[], Path]) -> Iterator[None]:
    try:
        yield
    except (DivergedError, EnvError) as error:
        raise type(error)(f"{error} The last good state is in {save()}.") from error.__cause__
    except signals.Aborted:
        raise
    except KeyboardInterrupt as stop:
        with signals.deferred():
            raise type(stop)(f"Saved in {save()}. Go on with mairl resume.") from None
