"""What runs on a Dask worker: start a job, and send its files back until it ends.

No shared disk is needed. Jobs run in a child process of the worker. TensorFlow never frees a
compiled graph, so the child is replaced when a job needs other graphs. If the child crashes, the
worker lives on.
"""

import io
import os
import queue
import shutil
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mairl import api
from mairl.errors import MairlError, MairlWarning
from mairl.storage import runs
from mairl.utils import compile_cache
from mairl.utils.device import open_only
from mairl.utils.files import atomic, writing
from mairl.utils.processes import Channel, Child, channel_to_parent
from mairl.version import __version__

Files = dict[str, bytes]  # by path within the folder, in an order that is safe to write in
Stamps = dict[Path, tuple[int, int]]  # size and modification time
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "OMP_NUM_THREADS": "1"}
POLL_SECONDS, REPORT_SECONDS = 1, 10
ABANDONED_SECONDS = 300  # a sweep that has not called for this long is taken to be dead
JOB_FOLDER = "<here>"  # at the start of a path, stands for the job's folder on the worker


def changed_files(folder: Path, sent: Stamps) -> Files:
    """Return the files that differ from their stamps in `sent`, and update it. A run may go on."""
    files: Files = {}
    # Checkpoints are read first and written last, so that none is ever ahead of the logs.
    for path in reversed([folder / runs.MANIFEST, *runs.own_files(folder)]):
        with suppress(FileNotFoundError):
            status = path.stat()
            if sent.get(path) != (stamp := (status.st_size, status.st_mtime_ns)):
                files[path.relative_to(folder).as_posix()], sent[path] = path.read_bytes(), stamp
    return dict(reversed(files.items()))


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise MairlError(f"a worker sent {name!r}, which is outside its run.")
        if name.startswith(runs.EVENTS) and (folder / name).is_file():
            # TensorBoard holds the file open, and would never see one that replaced it.
            with writing(folder / name), (folder / name).open("r+b") as events:
                if content.startswith(events.read()):
                    events.write(content[events.tell() :])
                    continue
        with atomic(folder / name) as file:
            file.write(content)
    with writing(folder):
        runs.drop_old_checkpoints(folder)


class JobRequest(NamedTuple):
    function: str  # its name in mairl.api
    keywords: dict[str, Any]
    files: Files
    graphs: str  # equal for jobs that share their compiled graphs
    version: str = __version__


class Report(NamedTuple):
    files: Files  # those that have changed since the last report
    ended: bool = False
    error: str | None = None
    crashed: bool = False  # whether trying again may help
    warning_texts: tuple[str, ...] = ()


class NoTerminal(io.TextIOWrapper):
    """Standard error, on which no progress bar is drawn over the sweep's."""

    def isatty(self) -> bool:
        return False


def run_jobs() -> None:
    """Run jobs in the child process, and answer each with its error, if any, and its warnings."""
    parent, requests = channel_to_parent(), queue.SimpleQueue[Any]()
    sys.stderr = NoTerminal(sys.stderr.buffer, errors="backslashreplace", line_buffering=True)
    threading.Thread(target=listen_or_exit, args=[parent, requests], daemon=True).start()
    while True:
        (function, keywords), error = requests.get(), None
        with warnings.catch_warnings(record=True) as caught:
            try:
                open_only(keywords["gpu_id"])
                getattr(api, function)(**keywords)
            except MairlError as known:
                error = str(known)
            except Exception as other:
                traceback.print_exc()
                error = f"{type(other).__name__}: {' '.join(str(other).split())[:400]}"
        parent.send((error, [str(w.message) for w in caught if w.category is MairlWarning]))


def listen_or_exit(parent: Channel, requests: queue.SimpleQueue[Any]) -> None:
    """Queue the worker's requests, and end the child when the worker ends, even within a job."""
    for request in parent:
        requests.put(request)
    os._exit(0)


class JobProcess:
    """A worker's child process, and the folder in which it runs one job after another."""

    def __init__(self, graphs: str, scratch: str) -> None:
        self.graphs, self.root = graphs, Path(tempfile.mkdtemp(prefix="mairl-", dir=scratch))
        self.folder = self.root.absolute() / "run"
        self.sent = Stamps()
        self.last_call = time.monotonic()
        # It is ended by a signal, so it could neither keep compiled code nor clear it away.
        self.child = Child(run_jobs, ONE_THREAD | dict(os.environ) | {compile_cache.VARIABLE: ""})
        self.answers = queue.SimpleQueue[Any]()
        for target in (self.listen, self.close_when_abandoned):
            threading.Thread(target=target, daemon=True).start()

    def listen(self) -> None:
        with self.child.incoming:
            for answer in self.child:
                self.answers.put(answer)
        self.answers.put(None)

    def close_when_abandoned(self) -> None:
        while self.root.exists() and time.monotonic() - self.last_call < ABANDONED_SECONDS:
            time.sleep(REPORT_SECONDS)
        self.close()

    def begin(self, request: JobRequest) -> None:
        self.last_call = time.monotonic()
        shutil.rmtree(self.folder, ignore_errors=True)
        write_files(request.files, self.folder)
        self.sent = Stamps()
        changed_files(self.folder, self.sent)  # the sweep has these already
        keywords = {
            name: value.replace(JOB_FOLDER, str(self.folder)) if isinstance(value, str) else value
            for name, value in request.keywords.items()
        }
        self.child.send((request.function, keywords))

    def has_new_checkpoint(self) -> bool:
        return any(
            path not in self.sent for path in runs.list_saved(self.folder / runs.CHECKPOINTS)
        )

    def report(self) -> Report:
        """Wait for the job's end or its next checkpoint, for REPORT_SECONDS at most."""
        self.last_call = time.monotonic()
        while time.monotonic() - self.last_call < REPORT_SECONDS:
            with suppress(queue.Empty):
                return self.final_report(self.answers.get(timeout=POLL_SECONDS))
            if self.has_new_checkpoint():
                break
        # The evaluation marks a run as done, so it is kept for the final report.
        files = changed_files(self.folder, self.sent)
        files.pop(runs.EVALUATION, None)
        self.sent.pop(self.folder / runs.EVALUATION, None)
        return Report(files)

    def final_report(self, answer: tuple[str | None, list[str]] | None) -> Report:
        files = changed_files(self.folder, self.sent)
        if answer is None:
            error = f"its process died, {self.child.cause_of_death()}."
            return Report(files, ended=True, error=error, crashed=True)
        error, *texts = (
            text.replace(str(self.folder), JOB_FOLDER) for text in (answer[0] or "", *answer[1])
        )
        return Report(files, ended=True, error=error or None, warning_texts=tuple(texts))

    def close(self) -> None:
        self.child.close()
        shutil.rmtree(self.root, ignore_errors=True)


PROCESSES: dict[tuple[str, str], JobProcess] = {}  # by sweep and worker


def work(sweep: str, request: JobRequest | None) -> Report:
    """Begin the requested job, if any, and return the next report of the one that is running."""
    from distributed import get_worker

    worker = get_worker()
    process = PROCESSES.get(key := (sweep, worker.address))
    if request is None:
        return process.report() if process else Report({}, True, "its worker lost it.", True)
    if request.version != __version__:
        return Report({}, True, f"its worker has mairl {__version__}, not {request.version}.")
    if not process or process.graphs != request.graphs or process.child.process.poll() is not None:
        close_process(sweep, worker)
        process = PROCESSES[key] = JobProcess(request.graphs, worker.local_directory)
    process.begin(request)
    return process.report()


def close_process(sweep: str, dask_worker: Any) -> None:
    """End the sweep's child process on a worker, which `Client.run` passes as `dask_worker`."""
    if process := PROCESSES.pop((sweep, dask_worker.address), None):
        process.close()
