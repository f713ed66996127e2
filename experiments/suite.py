"""The default method on other people's data, with no option but the env. Writes results/suite.md.

    python experiments/suite.py FOLDER [--seeds 1 2 3] [--workers 2]

FOLDER has Overcooked's clean_train_trials.pickle and clean_test_trials.pickle: docs/libraries.md.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from other_envs import LAYOUTS, listed, play_back
from tables import RESULTS, hardware, markdown

import mairl

METHODS: dict[str, dict[str, Any]] = {
    "default": {},
    "`constant`": {"algo": "constant", "preset": "aided"},
    "`bc`": {"algo": "bc"},
}
COLUMNS = "return over the people's", "its clone's", "cross-entropy", "less its clone's", "seconds"
FORMS = ".2f", ".2f", ".2f", "+.3f", ".0f"
INTRODUCTION = """# People's play

Written by `python experiments/suite.py FOLDER`.

`mairl imitate clean_train_trials.pickle --env overcooked/LAYOUT`, from the games of Carroll et al.
(2019). A return is the mean of 1,000 games of 400 steps with sampled actions, over that of the
training pairs in as many steps. The cross-entropy is of the test pairs' actions, in nats.
`constant` is the control, with the default's help and no discriminator. A cell lists each seed, and
the controls have only the first. The defaults were chosen on these layouts, with other seeds, by
both measures, so the test pairs are not untouched.
"""


def cross_entropy(policy: Any, games: Path) -> float:
    agent = mairl.load_policy(policy)
    with np.load(games) as played:
        laws = agent.distribution({f"player_{k}": played[f"obs{k}"] for k in (0, 1)}).values()
        pairs = zip(laws, played["actions"].T, strict=True)
        return -float(np.mean([pi.log_prob(taken) for pi, taken in pairs]))


def measure(data: Path, job: tuple[str, str, int]) -> list[float]:
    layout, method, seed = job
    with tempfile.TemporaryDirectory() as folder:
        how: dict[str, Any] = {"env": f"overcooked/{layout}"} | METHODS[method]
        started = time.monotonic()
        run = mairl.imitate(
            data / "clean_train_trials.pickle", seed=seed, out=Path(folder, "run"), **how
        )
        seconds, table = (
            time.monotonic() - started,
            pd.read_pickle(data / "clean_test_trials.pickle"),
        )
        test = play_back(table[table.layout_name == LAYOUTS[layout]], layout, Path(folder, "a.npz"))
        shares = {
            k: v.returns[0] / run.evaluations["expert"].returns[0]
            for k, v in run.evaluations.items()
        }
        own = cross_entropy(run, test)
        if "bc_start" not in shares:
            return [shares["policy"], np.nan, own, np.nan, seconds]
        clone = cross_entropy(run.path / "snapshots/update-0000000.npz", test)
        return [shares["policy"], shares["bc_start"], own, own - clone, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    seeds = {method: args.seeds[: None if method == "default" else 1] for method in METHODS}
    jobs = [(layout, m, seed) for m in METHODS for layout in LAYOUTS for seed in seeds[m]]
    # A process for each few runs, since TensorFlow never frees a compiled graph.
    with ProcessPoolExecutor(args.workers, max_tasks_per_child=1) as pool:
        found = dict(
            zip(
                jobs,
                pool.map(partial(measure, args.folder), jobs, chunksize=len(args.seeds)),
                strict=True,
            )
        )
    rows = [["layout", "method", *COLUMNS]]
    for layout, method in ((layout, method) for layout in LAYOUTS for method in METHODS):
        columns = np.transpose([found[layout, method, seed] for seed in seeds[method]])
        cells = (
            "" if np.isnan(x).all() else listed(x, form)
            for x, form in zip(columns, FORMS, strict=True)
        )
        rows.append([f"`{layout}`", method, *cells])
    means = (
        statistics.mean(found[layout, "default", seed][0] for layout in LAYOUTS)
        for seed in args.seeds
    )
    (RESULTS / "suite.md").write_text(
        f"{INTRODUCTION}\n{markdown(rows)}\nThe default's mean over the layouts is "
        f"{listed(means, '.2f')}. Seeds: {listed(args.seeds, 'd')}. Runs at once: {args.workers}. "
        f"On {hardware()}.\n"
    )


if __name__ == "__main__":
    main()
