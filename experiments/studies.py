"""Pages of results in which each row is a run, over several seeds."""

import argparse
import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tables import RESULTS, hardware, markdown, write_section

import mairl

EPISODES = 1000
FIGURES = "figures.json"

Figures = dict[str, float]


class Case(NamedTuple):
    """A row of a table. With `one_seed`, only the first seed is run."""

    label: str
    measure: Callable[..., Figures]
    options: dict[str, Any]
    one_seed: bool = False
    form: str = "{:.3f}"


def train(out: Path, demos: Any, **options: Any) -> mairl.Run:
    if (out / "run.json").exists():
        return mairl.resume(out, env=options.get("env"))
    keep = None if options.get("algo") in ("bc", "dagger") else "last"
    return mairl.imitate(demos, out=out, keep=keep, **options)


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
        return mean_return(policy, seed, env=options.get("env"))

    best = run.evaluations["expert"].returns
    if isinstance(demos, Path):
        best = mairl.inspect(demos)["returns"]
    worst = statistics.mean(run.evaluations["random"].returns)
    found = {"score": played("policy", run)}
    if "bc_start" in run.evaluations:
        found["bc"] = played("bc_start", bc_start(run))
    return {name: (each - worst) / (statistics.mean(best) - worst) for name, each in found.items()}


def figures_of(folder: Path, case: Case, seed: int) -> Figures:
    out = folder / f"{case.label.replace(' ', '-')}-seed{seed}"
    if not (out / FIGURES).exists():
        figures = case.measure(out, seed, **case.options)
        (out / FIGURES).write_text(json.dumps(figures))
    return json.loads((out / FIGURES).read_text())


def table(folder: Path, cases: Sequence[Case], seeds: Sequence[int]) -> str:
    found = {
        case.label: [figures_of(folder, case, s) for s in seeds[: 1 if case.one_seed else None]]
        for case in cases
    }
    columns = list(dict.fromkeys(name for runs in found.values() for name in runs[0]))
    form = cases[0].form
    rows = [
        [label, *("; ".join(form.format(r[c]) for r in runs if c in r) for c in columns)]
        for label, runs in found.items()
    ]
    return markdown([["run", *columns], *rows])


def main(
    usage: str,
    page: str,
    introduction: str,
    captions: Mapping[str, str],
    record_demonstrations: Callable[[Path], None],
    studies: Callable[[Path], Mapping[str, Sequence[Case]]],
) -> None:
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("--only", nargs="+", default=list(captions), choices=captions)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--runs", type=Path, default=Path("runs") / page)
    args = parser.parse_args()
    record_demonstrations(args.runs)
    head = introduction.format(hardware=hardware(), seeds=", ".join(map(str, args.seeds)))
    for name in args.only:
        text = table(args.runs / name, studies(args.runs)[name], args.seeds)
        write_section(RESULTS / f"{page}.md", head, captions, name, f"{captions[name]}\n\n{text}")
