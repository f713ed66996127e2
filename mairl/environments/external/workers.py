"""Copies of an external env spread over processes.

They are plain subprocesses: a fork would copy TensorFlow's threads, and multiprocessing's spawn
would run the user's script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partialmethod
from typing import IO, Any

from mairl.environments.external.vector import Copies
from mairl.environments.spec import Spec
from mairl.errors import EnvError, MairlError, reported_as

CLOSING_SECONDS = 5
START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from mairl.environments.external.workers import serve; serve()"
)


def send(pipe: IO[bytes] | None, message: Any) -> None:
    assert pipe is not None
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """Answer requests until the pipe closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the env prints must not get among the answers
    recipe, copies = pickle.load(sys.stdin.buffer), None
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, request = pickle.load(sys.stdin.buffer)
            try:
                with reported_as("in a worker", EnvError):
                    copies = copies or Copies(*pickle.loads(recipe))
                    answer: Any = getattr(copies, method)(request)
            except MairlError as error:
                answer = str(error)
            send(answers, answer)
    if copies:
        copies.close()


class Workers:
    """Like `Copies`."""

    def __init__(self, build: Callable[[], Any], name: str, spec: Spec, count: int) -> None:
        import cloudpickle

        with reported_as(f"cannot send {name} to a worker", MairlError):
            self.recipe = cloudpickle.dumps((build, name, spec))
        self.count, self.processes = count, list[subprocess.Popen[bytes]]()

    def start(self) -> None:
        self.processes = [
            # A session of its own, so that Ctrl-C reaches only the process that saves the run.
            subprocess.Popen(
                [sys.executable, "-c", START],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            for _ in range(self.count)
        ]
        for process in self.processes:
            self.tell(process, sys.path)
            self.tell(process, self.recipe)

    def tell(self, process: subprocess.Popen[bytes], message: Any) -> None:
        with suppress(OSError):  # its death is noticed when it does not answer
            send(process.stdin, message)

    def ask(self, method: str, request: Mapping[int, Any]) -> dict[int, Any]:
        if not self.processes:
            self.start()
        count, answers = self.count, dict[int, Any]()
        for index, process in enumerate(self.processes):
            self.tell(process, (method, {k: v for k, v in request.items() if k % count == index}))
        for process in self.processes:
            assert process.stdout is not None
            try:
                answer = pickle.load(process.stdout)
            except (EOFError, pickle.UnpicklingError):
                status = process.wait()
                how = f"by signal {-status}" if status < 0 else f"with exit status {status}"
                raise EnvError(f"its worker process {process.pid} died, {how}") from None
            if isinstance(answer, str):
                raise EnvError(answer)
            answers |= answer
        return answers

    reset = partialmethod(ask, "reset")
    step = partialmethod(ask, "step")
    render = partialmethod(ask, "render")

    def close(self) -> None:
        for process in self.processes:
            for pipe in (process.stdin, process.stdout):
                with suppress(OSError):
                    assert pipe is not None
                    pipe.close()
        for process in self.processes:
            try:
                process.wait(CLOSING_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self.processes = []
