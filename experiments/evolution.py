"""Run the searches behind results/evolution.md, each on one core. Linux only.

    python experiments/evolution.py

With --only, the page's other sections are kept.
"""

import argparse
import os
import shutil
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import sphere
from commands import Done, run_mairl
from tables import RESULTS, hardware, markdown, write_section

import mairl
from mairl.storage import runs

SEEDS, FRESH_SEED, GOOD = (1, 2, 3), 1001, 0.9
NAVIGATION, ANT = "simple_spread", "gym/Ant-v5"
INTRODUCTION = """# Evolution

Written by `python experiments/evolution.py`. Settings were tuned on seeds from 100 up.
Returns are measured on episodes that the search never played.
Seconds are those of the whole command.
"""


def evolved(command: str, seed: int, folder: Path) -> Done:
    out = folder / "".join(c if c.isalnum() else "_" for c in f"{command} {seed}")
    words = [word.replace("RUNS/", f"{folder}/") for word in command.split()]
    return run_mairl([*words, f"--seed={seed}", f"--out={out}", "--force"])


def searches(env: str, folder: Path) -> str:
    rows = [["command", "seeds", "return", "random play", "episodes", "steps", "seconds"]]
    for algo in ("ga", "gasm"):
        command = f"evolve {env} --algo {algo}"
        done = [evolved(command, seed, folder) for seed in SEEDS]
        tables = [each.result["evaluations"] for each in done]
        columns = [
            map(str, SEEDS),
            *([f"{t[row]['returns'][0]:.1f}" for t in tables] for row in ("policy", "random")),
            [str(tables[0]["policy"]["episodes"])],
            [f"{each.result['steps']:,}" for each in done],
            [f"{each.seconds:.0f}" for each in done],
        ]
        rows.append([f"`{command}`", *map("; ".join, columns)])
    return markdown(rows)


def spheres(_: Path) -> str:
    rows = [["", "seeds", "coverage", "QD score"]]
    for name, search in {"mairl": sphere.ours, "ribs": sphere.theirs}.items():
        coverages, scores = zip(*map(search, SEEDS), strict=True)
        cells = map(str, SEEDS), (f"{x:.1%}" for x in coverages), (f"{x:,.0f}" for x in scores)
        rows.append([name, *map("; ".join, cells)])
    return f"The reduced benchmark of `experiments/sphere.py`.\n\n{markdown(rows)}"


def ant(folder: Path) -> str:
    command = f"evolve {ANT} --algo map-elites --preset small --save-gif"
    done = evolved(command, SEEDS[0], folder)
    path, found = Path(done.result["path"]), done.result["evolution"]
    for name in (runs.OCCUPANCY, runs.SCORE):
        shutil.copy(path / name, RESULTS / f"ant-{name}")
    with mairl.Population(ANT, pop_size=1) as population:
        still = population.save(population.start, folder / "still.npz", force=True)
    cell = ",".join(map(str, found["best_cell"]))
    policies: dict[str, str | Path] = {
        f"the fittest elite, in cell {cell}": f"{path}@{cell}",
        "the run's policy": path,
        "standing still": still,
    }
    lengths = [mairl.inspect(path)["settings"][name] for name in ("max_steps", "test_steps")]
    rows = [["", *(f"return over {steps:,} steps" for steps in lengths)]]
    for name, policy in policies.items():
        played = (
            mairl.evaluate(policy, env_arg={"max_episode_steps": steps}, seed=FRESH_SEED)
            for steps in lengths
        )
        rows.append([name, *(f"{e.returns[0]:.1f} +- {e.stderr[0]:.1f}" for e in played)])
    return f"""`mairl {command} --seed {SEEDS[0]}` filled {found["cells"]:,} of
10,000 cells in {done.seconds:.0f} seconds and {done.result["steps"]:,} steps.
The search uses 200-step episodes, and its periodic tests 1,000-step ones.
Returns are over 100 episodes, with standard errors.

{markdown(rows)}
![Occupied cells](ant-{runs.OCCUPANCY}) ![Each elite's fitness](ant-{runs.SCORE})
"""


def imitators(folder: Path) -> str:
    start = evolved(f"imitate {NAVIGATION} --algo gail", SEEDS[0], folder).result
    shutil.copy(mairl.inspect(start["path"])["checkpoint"], folder / "gail.npz")
    command = f"evolve {NAVIGATION} --algo map-elites --demos {NAVIGATION} --init RUNS/gail.npz"
    expert, random = (
        mairl.evaluate(name, env=NAVIGATION, seed=FRESH_SEED).returns[0]
        for name in ("expert", "random")
    )
    rows = [["seed", "cells", f"that score {GOOD}", "measured again", "median score", "seconds"]]
    for seed in SEEDS:
        done = evolved(command, seed, folder)
        path = Path(done.result["path"])
        axes = runs.read_manifest(path)["descriptors"]
        grid = mairl.MapElites(1, [(a["low"], a["high"]) for a in axes], [a["bins"] for a in axes])
        with np.load(path / runs.LATTICES) as saved:
            elites = saved["params_lattice"][saved["occupancy_lattice"] > 0]
        names = [axis["name"] for axis in axes]
        fresh: dict[str, Any] = {
            "pop_size": 16,
            "n_repeats": 1000,
            "seed": FRESH_SEED,
            "descriptors": names,
        }
        with mairl.Population(NAVIGATION, init=folder / "gail.npz", **fresh) as population:
            scores = (population.evaluate(elites) - random) / (expert - random)
            again = np.unique(grid.cell_of(population.descriptors[scores >= GOOD]), axis=0)
        counts = seed, len(elites), (scores >= GOOD).sum(), len(again)
        rows.append([*map(str, counts), f"{statistics.median(scores):.3f}", f"{done.seconds:.0f}"])
        if seed == SEEDS[0]:
            shutil.copy(path / runs.SCORE, RESULTS / "imitators.png")
    return f"""`mairl {command}`,
where `gail.npz` is `mairl imitate {NAVIGATION} --algo gail --seed {SEEDS[0]}`, which scores
{start["score"]:.3f}. Each elite then plays 1,000 fresh episodes.
An elite was assigned its cell from few episodes, so "measured again" counts the distinct cells
that the elites scoring {GOOD} or more fall in on the fresh episodes.

{markdown(rows)}
![Each elite's similarity to the demonstrations](imitators.png)
"""


PARTS = {
    "cartpole": lambda folder: searches("gym/CartPole-v1", folder),
    "communication": lambda folder: searches("simple_speaker_listener", folder),
    "sphere": spheres,
    "ant": ant,
    "imitators": imitators,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=Path, default=Path("runs/evolution"))
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for name in args.only:
        print(text := f"On one core of {hardware()}.\n\n{PARTS[name](args.runs)}", flush=True)
        write_section(RESULTS / "evolution.md", INTRODUCTION, PARTS, name, text)


if __name__ == "__main__":
    main()
