"""Whole commands by the wall clock: to the first update, to a good score, and on two cores."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import Done, run_mairl
from tables import markdown

import mairl
from benchmarks.timing import CORES, UnavailableError, ratio_cells
from benchmarks.works import NAVIGATION
from mairl.storage import runs

GOOD, SEED = 0.95, 1
STARTS = [
    f"imitate {NAVIGATION} --algo gail --symmetries none",
    f"imitate {NAVIGATION} --algo gail --bc-iters 0",
    f"expert {NAVIGATION}",
]
METHODS = ["", *(f"--algo {algo}" for algo in ("gail", "airl", "ncdail", "codail", "constant"))]
METHODS += ["--algo bc", "--algo bc --preset aided"]
ON_TWO_CORES = METHODS[:2]


def importing() -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", "import tensorflow"], check=True, capture_output=True)
    return time.monotonic() - started


def starting(words: str) -> float:
    """Seconds until the first row of metrics, which takes 20 updates."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mairl", *words.split(), "--out=run"]
        started, metrics = time.monotonic(), Path(folder, "run", runs.METRICS)
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
            while not (metrics.exists() and metrics.stat().st_size):
                if process.poll() is not None:
                    raise RuntimeError(f"mairl {words} failed")
                time.sleep(0.05)
            process.kill()
            return time.monotonic() - started


def imitating(method: str, out: Path, cores: int) -> Done:
    words = ["imitate", NAVIGATION, *method.split(), f"--seed={SEED}", f"--out={out}"]
    return run_mairl(words, cores=CORES[:cores])


def until_good(run: Path, started: float) -> list[str]:
    """When the first snapshot that scores `GOOD` was written, and the final policy's score."""

    def played(policy: Path | str) -> float:
        return mairl.evaluate(policy, env=NAVIGATION, seed=SEED).returns[0]

    low, high = played("random"), played("expert")
    saved = [*runs.saved(run / runs.SNAPSHOTS), Path(mairl.inspect(run)["checkpoint"])]
    good = (path for path in saved if played(path) >= low + GOOD * (high - low))
    when = next((f"{path.stat().st_mtime - started:.0f}" for path in good), "never")
    return [when, f"{(played(run) - low) / (high - low):.3f}"]


def label(method: str) -> str:
    return f"`{method}`" if method else "no `--algo`"


def measure(_seconds: float, turns: int) -> str:
    if len(CORES) < 2:
        raise UnavailableError("a second core")
    starts = [["`mairl`", "seconds", "the import's", "ratio", "range"]]
    for words in STARTS:
        pairs = [(starting(words), importing()) for _ in range(turns)]
        starts.append([f"`{words}`", *ratio_cells(pairs, ".1f")])
    scores = [["method", f"seconds to {GOOD}", "final score", "seconds in all", "peak MiB"]]
    cores = [["method", "seconds on one core", "on two", "ratio", "peak MiB on two"]]
    for method in METHODS:
        with tempfile.TemporaryDirectory() as folder:
            started, one = time.time(), imitating(method, run := Path(folder, "one"), 1)
            cells = f"{one.seconds:.0f}", f"{one.peak_mib:.0f}"
            scores.append([label(method), *until_good(run, started), *cells])
            if method in ON_TWO_CORES:
                two = imitating(method, Path(folder, "two"), 2)
                gain = f"{two.seconds:.0f}", f"{one.seconds / two.seconds:.2f}"
                cores.append([label(method), cells[0], *gain, f"{two.peak_mib:.0f}"])
    return f"""Only the last table uses the second. The last two have one run in each cell.

### From the command to its 20th update, against a bare `import tensorflow`

In the first row the updates are BC steps. Validation of symmetries logs no updates, so it is off.

{markdown(starts)}
### From `mairl imitate {NAVIGATION} --seed {SEED}` to a score of {GOOD}

The time is that of the first snapshot to score so much over 1,000 episodes. A run saves one after
cloning and after each twentieth of its steps, and does not know their scores.

{markdown(scores)}
### The whole command on two cores, against one

{markdown(cores)}"""
