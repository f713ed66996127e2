"""Other people's envs and files: mpe2's envs compiled, and reading."""

import pickle
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from tables import markdown

from benchmarks.timing import compare_rates
from benchmarks.works import COPIES, compiled_steps, mpe2_steps
from mairl.data.demo_files import read_demos
from mairl.data.demos import Demos, concatenate
from mairl.data.formats import write_demos
from mairl.environments.particles import mpe2_specs
from mairl.environments.registry import resolve_env, shipped_demos
from mairl.utils.device import load_tensorflow


def write_csv(path: Path, demos: Demos) -> None:
    assert demos.actions is not None and demos.rewards is not None
    episode = np.repeat(np.arange(demos.episodes), demos.lengths)
    step = np.concatenate([np.arange(length) for length in demos.lengths])
    rows = [
        np.column_stack(
            [episode, step, np.full(demos.steps, i), obs, demos.actions[:, i], demos.rewards[:, i]]
        )
        for i, obs in enumerate(demos.obs)
    ]
    names = [
        "episode",
        "step",
        "agent",
        *(f"obs_{i}" for i in range(demos.obs_sizes[0])),
        "action",
        "reward",
    ]
    np.savetxt(path, np.vstack(rows), "%.7g", ",", header=",".join(names), comments="")


def write_original(path: Path, demos: Demos) -> None:
    """Write a pickle with NumPy's own pickling of arrays, as users' files have it."""
    write_demos(path, demos)
    path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes())))


def reading_cost(path: Path, turns: int) -> tuple[float, float]:
    """Return the CPU-seconds, and the most MiB allocated at once."""
    times = []
    for _ in range(turns):
        started = time.process_time()
        read_demos(path)
        times.append(time.process_time() - started)
    tracemalloc.start()
    read_demos(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return statistics.median(times), peak / 2**20


def reading_rows(folder: Path, turns: int) -> list[list[str]]:
    rows, shipped = [], read_demos(shipped_demos("simple_spread"))
    for suffix, write in ((".pkl", write_original), (".npz", write_demos), (".csv", write_csv)):
        costs = []
        for episodes in (1000, 10_000):
            write(
                path := folder / f"demos{suffix}",
                concatenate([shipped] * (episodes // shipped.episodes)),
            )
            costs.append(reading_cost(path, turns))
        cells = (
            (f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}")
            for few, many in zip(*costs, strict=True)
        )
        rows.append([f"`{suffix}`", *(cell for three in cells for cell in three)])
    return rows


def measure(seconds: float, turns: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        reading = reading_rows(Path(folder), turns)
        with load_tensorflow(-1):
            worlds = [
                [
                    f"`{name}`",
                    *compare_rates(
                        compiled_steps(resolve_env(name, {})),
                        mpe2_steps(name.removeprefix(mpe2_specs.PREFIX)),
                        seconds,
                        turns,
                    ),
                ]
                for name in mpe2_specs.SPECS
            ]
    rates = ["steps per CPU-second", "mpe2's", "ratio", "range"]
    costs = ["file", "1,000: seconds", "10,000", "ratio", "1,000: MiB", "10,000", "ratio"]
    return f"""
### Compiled envs at {COPIES:,} copies, against mpe2's stepping

{markdown([["env", *rates], *worlds])}
### Reading 10,000 episodes of navigation, against 1,000

{markdown([costs, *reading])}"""
