"""Connecting to the user's Dask scheduler, or starting a local cluster."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mairl.errors import MairlError
from mairl.utils.device import cores, memory_bytes
from mairl.utils.files import reason

LOOPBACK, SCRATCH = "127.0.0.1", ".workers"
CONNECT_SECONDS, RUN_BYTES = 5, 2 * 2**30

log = logging.getLogger("mairl")


def usual_workers(jobs: int) -> int:
    return max(1, int(min(cores(), memory_bytes() / RUN_BYTES, jobs)))


@contextmanager
def connected(address: str) -> Iterator[Any]:
    from distributed import Client

    is_file = address.endswith(".json")
    if is_file and not Path(address).is_file():
        raise MairlError(f"{address} does not exist. Start dask scheduler --scheduler-file first.")
    where = {"scheduler_file" if is_file else "address": address}
    try:
        client = Client(**where, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # a bad address fails in many ways
        raise MairlError(
            f"cannot reach a Dask scheduler at {address} ({reason(error)}). Start one with dask "
            "scheduler, or leave --scheduler out."
        ) from None
    with client:
        yield client


@contextmanager
def local(workers: int, out: Path, dashboard: bool) -> Iterator[Any]:
    """The workers are threads that only watch over the jobs' processes.

    To start worker processes, Dask would run a script that has no main guard again.
    """
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        scratch = out.absolute() / SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)  # a killed sweep leaves it behind
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        # Nothing would replace a worker that was dropped as silent while the machine slept.
        settings: dict[str, Any] = {"distributed.scheduler.worker-ttl": None}
        if not dashboard:
            settings |= {f"distributed.{each}.http.routes": [] for each in ("scheduler", "worker")}
        stack.enter_context(dask.config.set(settings))
        path = sys.path.copy()
        cluster = LocalCluster(
            n_workers=workers,
            processes=False,
            protocol="tcp",
            threads_per_worker=1,
            host=LOOPBACK,
            memory_limit=0,
            local_directory=str(scratch),
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
        )
        sys.path[:] = path  # Dask puts its scratch folders first, and would leave some there
        stack.enter_context(cluster)
        if dashboard:
            log.info("dashboard: %s", cluster.dashboard_link)
        yield stack.enter_context(Client(cluster, set_as_default=False))
