"""Child processes that exchange pickled messages with their parent.

They are plain subprocesses: a fork would copy TensorFlow's threads, and multiprocessing's spawn
would run a script that has no main guard again.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

START = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {0} import {1}; {1}()"


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        with suppress(OSError):  # the other side has died, which `receive` reports
            pickle.dump(message, self.outgoing, pickle.HIGHEST_PROTOCOL)
            self.outgoing.flush()

    def receive(self) -> Any:
        """The next message, or None if the other side has ended."""
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(self.incoming)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.receive, None)


def channel_to_parent() -> Channel:
    """On descriptors of its own, so that an env can print, read, and start processes."""
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return channel


def kill_on_hangup(pipe: IO[Any], group: int) -> None:
    """Have Linux kill a process group when the pipe's writer ends, however that ends.

    The group need not be able to act, as one that is blocked in a user's env is not.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class Child(Channel):
    """A process that runs `main`, a module's function that calls `channel_to_parent`."""

    def __init__(self, main: Callable[[], None], environ: Mapping[str, str] | None = None) -> None:
        self.lifeline = [os.fdopen(fd, mode) for fd, mode in zip(os.pipe(), "rw", strict=True)]
        self.process = subprocess.Popen(
            [sys.executable, "-c", START.format(main.__module__, main.__name__), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environ,
            pass_fds=[self.lifeline[0].fileno()] if sys.platform == "linux" else [],
            start_new_session=True,  # so that Ctrl-C reaches only the parent, which saves the run
        )
        kill_on_hangup(self.lifeline[0], self.process.pid)
        assert self.process.stdout and self.process.stdin
        super().__init__(self.process.stdout, self.process.stdin)

    def cause_of_death(self) -> str:
        status = self.process.wait()
        return f"by signal {-status}" if status < 0 else f"with exit status {status}"

    def ask_to_exit(self) -> None:
        with suppress(OSError):
            self.outgoing.close()

    def close(self, grace_seconds: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_seconds)
        self.process.kill()
        self.process.wait()
        self.ask_to_exit()
        for end in reversed(self.lifeline):  # which ends what the child has started, too
            end.close()
