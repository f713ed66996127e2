"""Copies of an external env, spread over worker processes."""

import pickle
from collections.abc import Callable, Mapping
from functools import partialmethod
from typing import Any

from mairl.environments.external.copies import LocalCopies
from mairl.environments.spec import Spec
from mairl.errors import EnvError, MairlError, reported_as
from mairl.utils.processes import Child, channel_to_parent

CLOSING_SECONDS = 5


def serve() -> None:
    """The worker's main function. It answers each request with a result, or an error's text."""
    parent = channel_to_parent()
    pickled_arguments, copies = parent.receive(), None
    for method, request in parent:
        try:
            with reported_as("in a worker", EnvError):
                copies = copies or LocalCopies(*pickle.loads(pickled_arguments))
                answer = getattr(copies, method)(request)
        except MairlError as error:
            answer = str(error)
        parent.send(answer)
    if copies:
        copies.close()


class WorkerCopies:
    """Has the methods of `LocalCopies`. Copy k lives in worker k modulo their count."""

    def __init__(self, build: Callable[[], Any], name: str, spec: Spec, count: int) -> None:
        import cloudpickle

        with reported_as(f"cannot send {name} to a worker", MairlError):
            self.pickled_arguments = cloudpickle.dumps((build, name, spec))
        self.count, self.workers = count, list[Child]()

    def ask(self, method: str, request: Mapping[int, Any]) -> dict[int, Any]:
        if not self.workers:
            self.workers = [Child(serve) for _ in range(self.count)]
            for worker in self.workers:
                worker.send(self.pickled_arguments)
        for index, worker in enumerate(self.workers):
            worker.send((method, {k: v for k, v in request.items() if k % self.count == index}))
        answers: dict[int, Any] = {}
        for worker in self.workers:
            answer = worker.receive()
            if answer is None:
                answer = f"its worker process {worker.process.pid} died, {worker.cause_of_death()}"
            if isinstance(answer, str):
                raise EnvError(answer)
            answers |= answer
        return answers

    reset = partialmethod(ask, "reset")
    step = partialmethod(ask, "step")
    render = partialmethod(ask, "render")

    def close(self) -> None:
        for worker in self.workers:
            worker.ask_to_exit()
            worker.incoming.close()  # or it may wait to send an answer that nobody reads
        while self.workers:
            self.workers.pop().close(CLOSING_SECONDS)
