"""The driver of the pages under results/ in which each row is a run, over several seeds.

The pages share one folder of runs, so no run is trained twice, and a second call goes on.
After a change to mairl, delete that folder.
"""

import argparse
import json
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tables import RESULTS, hardware, markdown, write_section

import mairl

EPISODES = 1000
FIGURES, HARDWARE = "figures.json", "hardware.txt"

Figures = dict[str, float]


class Case(NamedTuple):
    """A row of a table. With `one_seed`, only the first seed is run."""

    label: str
    measure: Callable[..., Figures]
    options: dict[str, Any]
    one_seed: bool = False


class Study(NamedTuple):
    """A section of a page."""

    caption: str
    cases: Sequence[Case]
    form: str = "{:.3f}"


def train(out: Path, demos: Any, **options: Any) -> mairl.Run:
    """`demos` may be a function that records them."""
    if (out / "run.json").exists():
        return mairl.resume(out, env=options.get("env"), expert=options.get("expert"))
    return mairl.imitate(demos() if callable(demos) else demos, out=out, **options)


def mean_return(policy: Any, seed: int, **options: Any) -> float:
    return statistics.mean(mairl.evaluate(policy, episodes=EPISODES, seed=seed, **options).returns)


def bc_start(run: mairl.Run) -> Path:
    return run.path / "snapshots/update-0000000.npz"


def scores(out: Path, seed: int, demos: Any, **options: Any) -> Figures:
    """Against all of a file's episodes, however many the run has kept."""
    run = train(out, demos, seed=seed, **options)

    def played(row: str, policy: Any) -> float:
        if run.evaluations[row].episodes == EPISODES:
            return statistics.mean(run.evaluations[row].returns)
        return mean_return(policy, seed, env=options.get("env") or run.env)

    best = (
        mairl.inspect(demos())["returns"] if callable(demos) else run.evaluations["expert"].returns
    )
    worst = played("random", "random")
    found = {"score": played("policy", run)}
    if "bc_start" in run.evaluations:
        found["bc"] = played("bc_start", bc_start(run))
    return {name: (each - worst) / (statistics.mean(best) - worst) for name, each in found.items()}


def folder_of(study: Path, case: Case, seed: int) -> Path:
    return study / "-".join([*re.findall(r"[\w.]+", case.label), f"seed{seed}"])


def figures_of(study: Path, case: Case, seed: int) -> Figures:
    if not (file := (out := folder_of(study, case, seed)) / FIGURES).exists():
        figures = case.measure(out, seed, **case.options)
        out.mkdir(parents=True, exist_ok=True)
        (out / HARDWARE).write_text(hardware())
        file.write_text(json.dumps(figures))
    return json.loads(file.read_text())


def row_of(study: Path, seeds: Sequence[int], case: Case) -> list[Figures]:
    return [figures_of(study, case, seed) for seed in seeds[: 1 if case.one_seed else None]]


def table(folder: Path, study: Study, seeds: Sequence[int], mapping: Any = map) -> str:
    measured = mapping(partial(row_of, folder, seeds), study.cases)
    found = dict(zip((case.label for case in study.cases), measured, strict=True))
    columns = list(dict.fromkeys(name for runs in found.values() for name in runs[0]))
    rows = [
        [label, *("; ".join(study.form.format(r[c]) for r in runs if c in r) for c in columns)]
        for label, runs in found.items()
    ]
    return markdown([["", *columns], *rows])


def main(
    usage: str, page: str, introduction: str, studies: Callable[[Path], Mapping[str, Study]]
) -> argparse.Namespace:
    names = list(studies(Path()))
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("--only", nargs="+", default=names, choices=names)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--runs", type=Path, default=Path("runs/results"))
    args = parser.parse_args()
    for name in args.only:
        study = studies(args.runs)[name]
        seeds = args.seeds[: 1 if all(case.one_seed for case in study.cases) else None]
        # A process for each row, since TensorFlow never frees a compiled graph.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            found = table(args.runs / page / name, study, seeds, pool.map)
        machines = {each.read_text() for each in (args.runs / page / name).glob(f"*/{HARDWARE}")}
        origin = f"Seeds: {', '.join(map(str, seeds))}. On {' or '.join(sorted(machines))}."
        text = f"{study.caption}\n\n{found}\n{origin}\n"
        write_section(RESULTS / f"{page}.md", introduction, names, name, text)
    return args
