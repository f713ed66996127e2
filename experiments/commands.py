"""Run a mairl command and measure its time and peak memory. Linux only."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

# A child's peak memory starts at its parent's size, so a small process launches the command.
LAUNCHER = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


class Done(NamedTuple):
    result: Any
    seconds: float
    peak_mib: float  # of its largest process


def launcher(cores: Sequence[int] = ()) -> list[str]:
    """Return a prefix that runs a command on these cores, and then prints its peak KiB."""
    pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    return [sys.executable, "-c", LAUNCHER, *pinned]


def run_mairl(words: Sequence[str], folder: str | None = None, cores: Sequence[int] = ()) -> Done:
    command = [*launcher(cores), sys.executable, "-m", "mairl", *words, "--json"]
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"mairl {' '.join(words)} failed:\n{done.stderr}")
    result, peak = done.stdout.splitlines()
    return Done(json.loads(result), time.monotonic() - started, int(peak) / 1024)
