"""Handing jobs to workers, and bringing their files back as they are written."""

import logging
import time
import uuid
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mairl.errors import MairlError, MairlWarning
from mairl.policies.stored import is_built_in, read_checkpoint
from mairl.storage import checkpoints, runs
from mairl.sweeps import worker
from mairl.sweeps.folder import BEGUN, DONE, FAILED, NEW, mark
from mairl.sweeps.jobs import Job
from mairl.sweeps.transfer import packed, unpack
from mairl.sweeps.worker import HERE, Order, Report
from mairl.utils import locks

POLL_SECONDS, MOST_CRASHES = 0.1, 3  # in a row, with no checkpoint between them
POLICY = "policy.npz"

log = logging.getLogger("mairl")


@dataclass
class Flight:
    job: Job
    future: Any
    claim: ExitStack


def recording_order(job: Job, machine: dict[str, Any]) -> Order:
    keywords, parcel = job.keywords | machine | {"out": f"{HERE}/{runs.DEMOS}"}, {}
    if not is_built_in(policy := keywords["policy"]):
        parcel[POLICY] = read_checkpoint(policy).path.read_bytes()
        member = "" if Path(policy).exists() else "@" + str(policy).rpartition("@")[2]
        keywords["policy"] = f"{HERE}/{POLICY}{member}"
    return Order("record", keywords, parcel, job.graphs)


def order_of(job: Job, gpu_id: int | None) -> Order:
    """A run is begun here, and then holds all that a worker needs to resume it."""
    if job.state == NEW:
        mark(job.path, job.identity)
        job.state = BEGUN
    locks.clear_leftovers(job.path, job.path / runs.CHECKPOINTS, job.path / runs.SNAPSHOTS)
    machine: dict[str, Any] = {"gpu_id": gpu_id}
    if job.env.external:  # the other cores have runs of their own
        machine["env_workers"] = job.options.get("env_workers", 0)
    if job.verb == "record":
        return recording_order(job, machine)
    if not (job.path / runs.CHECKPOINTS).exists():
        with warnings.catch_warnings():
            warnings.simplefilter("default" if job.source else "ignore", MairlWarning)  # said once
            job.start().write(job.path)
    checkpoints.rewind(job.path, checkpoints.newest_in(job.path / runs.CHECKPOINTS))
    keywords = {"run": HERE, "descriptors": job.options.get("descriptors")} | machine
    if job.env.simulator != "none":
        keywords["env"] = job.env.name
    return Order("resume", keywords, packed(job.path, {}), job.graphs)


class Dispatcher:
    """Each worker has one job at a time, and keeps to jobs that it has compiled for.

    A failure may be the worker's fault. So it is final only on a worker whose last report brought
    a checkpoint or a finished job, or once every worker has tried.
    """

    def __init__(self, client: Any, jobs: Sequence[Job], gpu_id: int | None) -> None:
        self.client, self.jobs, self.gpu_id, self.token = client, jobs, gpu_id, uuid.uuid4().hex
        self.waiting = {job: job.graphs for job in jobs if job.state != DONE}
        self.flights: dict[str, Flight] = {}  # by the worker's address, as is the next
        self.compiled: dict[str, str] = {}
        self.crashes = Counter[Job]()
        self.failed_on = defaultdict[Job, set[str]](set)
        self.workers: list[str] = []
        self.sound: set[str] = set()
        self.bar = tqdm(None, "sweep", len(jobs), unit=" jobs", disable=None)
        self.bar.update(len(jobs) - len(self.waiting))

    def say(self, message: str) -> None:
        with tqdm.external_write_mode():
            log.info("%s", message)

    def end(self, job: Job, error: str | None) -> None:
        job.state = FAILED if error else DONE
        job.error = error and error.replace(HERE, str(job.path))
        self.bar.update()
        if error or self.bar.disable:
            count = sum(each.state in (DONE, FAILED) for each in self.jobs)
            cause = f": {job.error}" if error else ""
            self.say(f"{count} of {len(self.jobs)}: {job.path.name} {job.state}{cause}")
        for follower in [each for each in self.waiting if error and each.source is job]:
            del self.waiting[follower]
            self.end(follower, f"it needs {job.path.name}, which failed.")

    def submit(self, address: str, order: Order | None) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(worker.work, self.token, order, workers=[address], pure=False)

    def untried(self, job: Job) -> set[str]:
        return {*self.workers} - self.failed_on[job]

    def give_work(self, address: str) -> None:
        ready = [
            job
            for job in self.waiting
            if (job.source is None or job.source.state == DONE)
            and (address not in self.failed_on[job] or not self.untried(job))
        ]
        if not ready:
            return
        own, busy = self.compiled.get(address), {self.compiled[each] for each in self.flights}
        job = min(ready, key=lambda job: (self.waiting[job] != own, self.waiting[job] in busy))
        self.compiled[address] = self.waiting.pop(job)
        try:
            with ExitStack() as claim:
                claim.enter_context(locks.locked(job.path))
                if job.state == BEGUN and job.product.exists():  # by a resume of the user's
                    return self.end(job, None)
                future = self.submit(address, order_of(job, self.gpu_id))
                self.flights[address] = Flight(job, future, claim.pop_all())
        except MairlError as error:
            self.end(job, str(error))

    def take(self, address: str, report: Report) -> None:
        flight = self.flights[address]
        job = flight.job
        try:
            unpack(report.parcel, job.path)
        except MairlError as error:
            self.compiled[address] = ""
            with suppress(Exception):
                self.client.run(worker.leave, self.token, workers=[address])
            report = Report({}, True, str(error))
        if any(name.startswith(runs.CHECKPOINTS) for name in report.parcel):
            self.crashes[job] = 0
            self.sound.add(address)
        if not report.ended:
            flight.future = self.submit(address, None)
            return
        self.flights.pop(address).claim.close()
        for warning_text in report.warning_texts:
            warnings.warn(warning_text.replace(HERE, str(job.path)), MairlWarning, stacklevel=2)
        if not report.error:
            self.sound.add(address)
            return self.end(job, None)
        self.crashes[job] += report.crashed
        self.failed_on[job].add(address)
        again = address not in self.sound and bool(self.untried(job))
        self.sound.discard(address)
        if self.crashes[job] < MOST_CRASHES if report.crashed else again:
            cause = report.error.replace(HERE, str(job.path))
            self.say(f"{job.path.name}: {cause} It goes on from its last checkpoint.")
            self.waiting = {job: job.graphs} | self.waiting
        else:
            self.end(job, report.error)

    def report_of(self, address: str, alive: bool) -> Report | None:
        future = self.flights[address].future
        if not alive:
            future.cancel()
            return Report({}, True, "its worker died.", crashed=True)
        if not future.done():
            return None
        try:
            return future.result(timeout=worker.LEASE_SECONDS if future.status == "error" else 60)
        except MairlError as error:
            return Report({}, True, f"on its worker: {error}")
        except Exception as error:
            future.cancel()
            return Report({}, True, f"Dask failed: {type(error).__name__}: {error}.", crashed=True)

    def addresses(self) -> list[str]:
        try:
            return list(self.client.nthreads())
        except Exception as error:
            raise MairlError(
                f"lost the Dask scheduler ({error}). Run the sweep again to go on."
            ) from None

    def run(self) -> None:
        had_workers = True
        try:
            while self.waiting or self.flights:
                addresses = self.workers = self.addresses()
                if had_workers and not addresses:
                    self.say("waiting for a worker")
                had_workers = bool(addresses)
                for address in list(self.flights):
                    if report := self.report_of(address, address in addresses):
                        self.take(address, report)
                for address in addresses:
                    if address not in self.flights:
                        self.give_work(address)
                time.sleep(POLL_SECONDS)
        finally:
            self.bar.close()
            for flight in self.flights.values():
                flight.claim.close()
            with suppress(Exception):  # else the runners end when their leases do
                self.client.run(worker.leave, self.token, callback_timeout=10)
