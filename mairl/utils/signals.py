"""Handling Ctrl-C and SIGTERM. Either one saves a run and ends it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


EXCEPTIONS = {signal.SIGINT: KeyboardInterrupt, signal.SIGTERM: Terminated}


@contextmanager
def handling(on_signal: Callable[[type[KeyboardInterrupt]], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    previous = {
        number: signal.signal(number, lambda got, _: on_signal(EXCEPTIONS[signal.Signals(got)]))
        for number in (EXCEPTIONS if is_main else ())
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def raise_now(kind: type[KeyboardInterrupt]) -> None:
    raise kind


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Delay both signals until the yielded function is called, so that no save is cut short."""
    arrived: list[type[KeyboardInterrupt]] = []

    def check_stop() -> None:
        if arrived:
            raise arrived[0]

    with handling(arrived.append):
        yield check_stop
