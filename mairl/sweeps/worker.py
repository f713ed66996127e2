"""What runs on a Dask worker: start a job, and report on it until it ends.

Jobs run in a process of the worker's own. TensorFlow never frees a compiled graph, so that process
is replaced when a job needs other graphs. Its crash is then also no crash of the worker.
"""

import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mairl.storage import runs
from mairl.sweeps.transfer import Parcel, Stamps, packed, unpack
from mairl.version import __version__

START = "import sys; sys.path[:] = sys.argv[1:]; from mairl.sweeps.runner import serve; serve()"
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
LOOK_SECONDS, REPORT_SECONDS = 1, 10
LEASE_SECONDS = 300  # with no call for so long, the sweep has been killed
HERE = "<here>"  # at a path's start, stands for the job's folder on the worker


class Order(NamedTuple):
    verb: str
    keywords: dict[str, Any]
    parcel: Parcel
    graphs: str
    version: str = __version__


class Report(NamedTuple):
    parcel: Parcel
    ended: bool = False
    error: str | None = None
    crashed: bool = False  # whether trying again may help
    warning_texts: tuple[str, ...] = ()


class Runner:
    def __init__(self, graphs: str, scratch: str) -> None:
        self.graphs, self.root = graphs, Path(tempfile.mkdtemp(prefix="mairl-", dir=scratch))
        self.folder = self.root.absolute() / "run"
        self.sent = Stamps()
        self.called = time.monotonic()
        self.process = subprocess.Popen(
            [sys.executable, "-c", START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=ONE_THREAD | dict(os.environ),
            start_new_session=True,  # Ctrl-C is for the sweep
        )
        self.answers = queue.SimpleQueue[str]()
        for work in (self.listen, self.watch):
            threading.Thread(target=work, daemon=True).start()

    def listen(self) -> None:
        for line in self.process.stdout or ():
            self.answers.put(line)
        self.answers.put("")

    def watch(self) -> None:
        while self.root.exists():
            time.sleep(REPORT_SECONDS)
            if time.monotonic() - self.called > LEASE_SECONDS:
                self.close()

    def begin(self, order: Order) -> None:
        self.called = time.monotonic()
        shutil.rmtree(self.folder, ignore_errors=True)
        unpack(order.parcel, self.folder)
        packed(self.folder, sent := Stamps())
        self.sent = sent
        keywords = {
            name: value.replace(HERE, str(self.folder)) if isinstance(value, str) else value
            for name, value in order.keywords.items()
        }
        with suppress(OSError):  # its death is noticed when it does not answer
            print(json.dumps([order.verb, keywords]), file=self.process.stdin, flush=True)

    def has_new_checkpoint(self) -> bool:
        return any(path not in self.sent for path in runs.saved(self.folder / runs.CHECKPOINTS))

    def report(self) -> Report:
        """Wait for the job's end or its next checkpoint, but not for long."""
        self.called = time.monotonic()
        while time.monotonic() - self.called < REPORT_SECONDS:
            with suppress(queue.Empty):
                return self.last_report(self.answers.get(timeout=LOOK_SECONDS))
            if self.has_new_checkpoint():
                break
        # A run has ended only when its process says so.
        parcel = packed(self.folder, self.sent)
        self.sent.pop(self.folder / runs.EVALUATION, None)
        return Report({name: each for name, each in parcel.items() if name != runs.EVALUATION})

    def last_report(self, answer: str) -> Report:
        parcel = packed(self.folder, self.sent)
        if not answer:
            status = self.process.wait()
            how = f"by signal {-status}" if status < 0 else f"with exit status {status}"
            return Report(parcel, True, f"its process died, {how}.", crashed=True)
        error, warning_texts = json.loads(answer.replace(json.dumps(str(self.folder))[1:-1], HERE))
        return Report(parcel, True, error, warning_texts=tuple(warning_texts))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            assert self.process.stdin is not None
            self.process.stdin.close()
        shutil.rmtree(self.root, ignore_errors=True)


RUNNERS: dict[tuple[str, str], Runner] = {}  # by sweep and worker


def work(sweep: str, order: Order | None) -> Report:
    """The task: begin the order, or else go on with the last one."""
    from distributed import get_worker

    worker = get_worker()
    runner = RUNNERS.get(slot := (sweep, worker.address))
    if order is None:
        return runner.report() if runner else Report({}, True, "its worker forgot it.", True)
    if order.version != __version__:
        return Report({}, True, f"its worker has mairl {__version__}, not {order.version}.")
    if runner is None or runner.graphs != order.graphs or runner.process.poll() is not None:
        if runner:
            runner.close()
        runner = RUNNERS[slot] = Runner(order.graphs, worker.local_directory)
    runner.begin(order)
    return runner.report()


def leave(sweep: str) -> None:
    for slot in [slot for slot in RUNNERS if slot[0] == sweep]:
        RUNNERS.pop(slot).close()
