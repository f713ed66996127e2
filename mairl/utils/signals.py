"""Handling Ctrl-C and SIGTERM. Either saves a run and ends it, and a second Ctrl-C just ends it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

REPEAT_SECONDS = 0.05  # within which a second signal is the first, sent again to the process group
GRACE_SECONDS, POLL_SECONDS = 2.0, 0.1  # for a call that is under way when a signal comes


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


class Aborted(KeyboardInterrupt):
    """A second Ctrl-C arrived, so nothing more is saved."""


class Arrival(NamedTuple):
    kind: type[KeyboardInterrupt]
    time: float


EXCEPTIONS = {signal.SIGINT: KeyboardInterrupt, signal.SIGTERM: Terminated}
ARRIVED: list[Arrival] = []  # the first signal, for all threads to see, while it is being handled


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()  # no other gets signals


def is_second(number: int, first: float) -> bool:
    return number == signal.SIGINT and time.monotonic() - first > REPEAT_SECONDS


def check_stop(after_seconds: float = 0.0) -> None:
    """Raise for a signal that came at least so long ago."""
    for kind, arrived in ARRIVED[:1]:
        if time.monotonic() - arrived >= after_seconds:
            raise kind


@contextmanager
def handling(defers: bool = False) -> Iterator[None]:
    """Raise for either signal, at once or, if it `defers`, only in `check_stop`."""

    def on_signal(number: int, _: object) -> None:
        if not ARRIVED:
            ARRIVED.append(Arrival(EXCEPTIONS[signal.Signals(number)], time.monotonic()))
            if not defers:
                check_stop()
        elif is_second(number, ARRIVED[0].time):
            raise Aborted

    previous = {n: signal.signal(n, on_signal) for n in (EXCEPTIONS if is_main_thread() else ())}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if previous and getattr(previous[signal.SIGINT], "__module__", None) != __name__:
            ARRIVED.clear()  # this was the outermost


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Delay a first signal until the yielded function is called, so that no save is cut short."""
    with handling(defers=True):
        yield check_stop
        check_stop()


@contextmanager
def exit_on_second(message: str, status: int) -> Iterator[None]:
    """End the process on a second Ctrl-C, even inside TensorFlow, where no handler runs."""
    if not is_main_thread() or os.name != "posix":
        yield
        return
    incoming, outgoing = os.pipe()
    os.set_blocking(outgoing, False)

    def watch() -> None:
        first = None
        while number := os.read(incoming, 1):
            if first and is_second(number[0], first):
                with suppress(OSError):
                    os.write(2, message.encode())
                os._exit(status)
            first = first or (number[0] in EXCEPTIONS and time.monotonic())
        os.close(incoming)

    threading.Thread(target=watch, daemon=True).start()
    previous = signal.set_wakeup_fd(outgoing, warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.close(outgoing)


class CallThread:
    """Runs calls that may never return, so that their caller can still be stopped.

    An executor would not do, since Python waits for its threads when it exits.
    """

    def __init__(self) -> None:
        self.calls = SimpleQueue[Any]()
        self.last: Future[Any] | None = None
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        for function, future in iter(self.calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    def run(self, function: Callable[[], Any]) -> Any:
        self.last = future = Future[Any]()
        self.calls.put((function, future))
        while self.is_busy(POLL_SECONDS):
            check_stop(GRACE_SECONDS)
        return future.result()

    def is_busy(self, seconds: float = 0.0) -> bool:
        """Return whether the last call is still running, after waiting up to so long for it."""
        return self.last is not None and bool(wait([self.last], seconds).not_done)

    def close(self) -> None:
        self.calls.put(None)
