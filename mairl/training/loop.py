"""The one training loop: calls that do the work, with progress and checkpoints between them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from mairl.errors import DivergedError, EnvError
from mairl.training.logs import RunLog
from mairl.utils import signals

CHECKPOINT_SECONDS, SNAPSHOTS = 50, 20


class TrainingJob(ABC):
    """Gradient steps or generations. Its state is whole after any call, even one that raises."""

    name: str
    done: int
    total: int
    unit: str  # what progress is counted in
    unit_size: int  # how many of those a step is
    snapshots: int

    def compile(self) -> None:  # noqa: B027
        """Do what would otherwise distort the time left."""

    @abstractmethod
    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        """Take some steps, log them and sum them up. A long call asks `check_stop` on the way."""

    @abstractmethod
    def save(self, snapshot: bool) -> Path: ...


@contextmanager
def saved_on_stop(save: Callable[[], Path]) -> Iterator[None]:
    try:
        yield
    except (DivergedError, EnvError) as error:
        raise type(error)(f"{error} The last good state is in {save()}.") from error.__cause__
    except KeyboardInterrupt as stop:
        with signals.deferred():
            raise type(stop)(f"Saved in {save()}. Go on with mairl resume.") from None


def next_part(done: int, total: int, parts: int) -> int:
    """The step at which the next of so many equal parts ends."""
    return -(-(done * parts // total + 1) * total // parts)


def run_loop(logs: RunLog, work: TrainingJob) -> None:
    """Take all of the work's steps. However it ends, the last good state is on disk."""
    first, size = work.done, work.unit_size
    if first >= work.total:
        return
    logs.say(f"{work.name}: compiling, then {(work.total - first) * size:,} {work.unit}")
    started = saved_at = time.monotonic()
    with signals.deferred() as check_stop, saved_on_stop(lambda: work.save(snapshot=False)):
        work.compile()
        compiled_at, unit = time.monotonic(), f" {work.unit}"
        with tqdm(
            None,
            work.name,
            work.total * size,
            initial=first * size,
            unit=unit,
            unit_scale=size > 1,
            disable=None,
        ) as bar:
            while (before := work.done) < work.total:
                headline = work.advance(lambda: time.monotonic() - started, check_stop)
                bar.set_postfix_str(headline, refresh=False)
                bar.update((work.done - before) * size)

                due = work.done >= next_part(before, work.total, SNAPSHOTS)
                if due or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                    work.save(work.done >= next_part(before, work.total, work.snapshots))
                    saved_at = time.monotonic()
                    pace = (saved_at - compiled_at) / (work.done - first)
                    left = tqdm.format_interval(pace * (work.total - work.done))
                    tell = logs.say if bar.disable else logs.note
                    tell(f"{work.name}: {work.done / work.total:.0%}, {left} left, {headline}")
                check_stop()
