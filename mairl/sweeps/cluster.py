"""A Dask client, of the user's scheduler or of local worker processes."""

import logging
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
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
def without_main() -> Iterator[None]:
    """Keep multiprocessing from running the user's script again in each worker."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def local(workers: int, out: Path, dashboard: bool) -> Iterator[Any]:
    import dask
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        shutil.rmtree(scratch := out.absolute() / SCRATCH, ignore_errors=True)  # of a killed sweep
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.enter_context(without_main())
        routes: dict[str, list[str]] = {
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
        }
        stack.enter_context(dask.config.set({} if dashboard else routes))
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=LOOPBACK,
            memory_limit=0,
            local_directory=str(scratch),
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        if dashboard:
            log.info("dashboard: %s", cluster.dashboard_link)
        yield stack.enter_context(Client(cluster, set_as_default=False))
