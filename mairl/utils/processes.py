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

from mairl.errors import EnvError, MairlError, reported_as

START = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {0} import {1}; {1}()"


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        with suppress(OSError):  # the other side has died, which `receive` reports
            pickle.dump(message, self.outgoing, pickle.HIGHEST_PROTOCOL)
            self.outgoing.flush()

    def receive(self) -> Any:
        """Return the next message, or None if the other side has ended."""
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(self.incoming)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.receive, None)


def channel_to_parent() -> Channel:
    """Return a channel on descriptors of its own, so that an env can print and read."""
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


def pickle_factory(factory: Callable[[], Any], name: str) -> bytes:
    import cloudpickle

    with reported_as(f"cannot send {name} to a worker", MairlError):
        return cloudpickle.dumps(factory)


def serve() -> None:
    """Answer each of the parent's requests with a result in a list, or with an error's text."""
    parent = channel_to_parent()
    pickled_factory, served = parent.receive(), None
    for method, args, keywords in parent:
        try:
            with reported_as("in a worker", EnvError):
                served = pickle.loads(pickled_factory)() if served is None else served
                answer: object = [getattr(served, method)(*args, **keywords)]
        except MairlError as error:
            answer = str(error)
        parent.send(answer)
    if served is not None:
        served.close()


class Worker(Child):
    """A process that builds an env, or copies of one, and calls its methods on request."""

    def __init__(self, pickled_factory: bytes) -> None:
        super().__init__(serve)
        self.send(pickled_factory)

    def request(self, method: str, *args: Any, **keywords: Any) -> None:
        self.send((method, args, keywords))

    def result(self) -> Any:
        if (answer := self.receive()) is None:
            raise EnvError(f"its worker process {self.process.pid} died, {self.cause_of_death()}")
        if isinstance(answer, str):
            raise EnvError(answer)
        return answer[0]

    def ask_to_exit(self) -> None:
        super().ask_to_exit()
        self.incoming.close()  # or it may wait to send an answer that nobody reads
