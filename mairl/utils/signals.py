"""Ctrl-C and SIGTERM, which both save a run and end it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


RAISED = {signal.SIGINT: KeyboardInterrupt, signal.SIGTERM: Terminated}


@contextmanager
def handling(on_signal: Callable[[type[KeyboardInterrupt]], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    previous = {
        number: signal.signal(number, lambda number, _: on_signal(RAISED[signal.Signals(number)]))
        for number in (RAISED if is_main else ())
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
    """Hold both back until the function is called, so that the state is saved whole."""
    arrived: list[type[KeyboardInterrupt]] = []

    def check_stop() -> None:
        if arrived:
            raise arrived[0]

    with handling(arrived.append):
        yield check_stop
