"""Run the sweeps in experiments/papers, and keep their tables and plots in results/papers.

    python experiments/reproduce.py --seeds 3

Each sweep file states its cost. A second call resumes the runs under --runs.
"""

import argparse
import csv
import shutil
import statistics
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from papers_page import CORRELATIONS, LINKED, PAPERS, RUN_COLUMNS, RUNS, write_page
from tables import RESULTS, hardware

import mairl

STUDIES = {path.stem: path for path in sorted(Path(__file__).with_name("papers").glob("*.toml"))}
MAIN_STUDY, README_ENV = "comparison", "simple_spread"

Tables = dict[str, Any]


def by_env(study: Path, seeds: int) -> Iterator[tuple[str, Tables]]:
    """Split a study into a sweep per env, with its first seeds, so that results are saved early."""
    tables = tomllib.loads(study.read_text())
    command = next(iter(tables))  # the first step names the envs
    key = "demos" if command == "imitate" else "env"

    def cut(table: Tables) -> Tables:
        is_axis = isinstance(table.get("seed"), list)
        return table | {"seed": table["seed"][:seeds]} if is_axis else table

    later = {name: cut(table) for name, table in tables.items() if name != command}
    for first in tables[command] if isinstance(tables[command], list) else [tables[command]]:
        for env in first[key]:
            yield env, {command: cut(first) | {key: env}} | later


def mean_coefficients(correlation: dict[str, list[float | None]]) -> str:
    """Pearson / Spearman, as means over the agents for which they are defined."""
    defined = [[x for x in correlation[name] if x is not None] for name in ("pearson", "spearman")]
    return " / ".join(f"{statistics.mean(values):.2f}" for values in defined if values)


def row_of(path: Path) -> dict[str, str]:
    """A finished run's figures that the comparison's tables lack."""
    run, seed = mairl.resume(path), mairl.inspect(path)["settings"]["seed"]
    row = {"run": path.name, "algo": run.algo, "seed": str(seed), "steps": str(run.steps)}
    row["trained_share"] = "" if run.trained_share is None else str(run.trained_share)
    row["symmetries"] = " ".join(run.symmetries)
    for column, name in (("return", "policy"), ("random", "random"), ("still", "still")):
        if name in run.evaluations:
            row[column] = f"{run.evaluations[name].returns[0]:.1f}"
    row["cells"] = str((run.evolution or {}).get("cells", ""))
    if correlation := run.evaluations["policy"].reward_correlation:
        row |= {name: mean_coefficients(correlation[name]) for name in CORRELATIONS}
    return row | {"hardware": hardware()}


def save_results(sweep: mairl.Sweep, study: str, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    # The page links videos for the main study only, and no plots for evolution.
    skipped = {MAIN_STUDY: [], "evolution": [".mp4", ".pdf"]}.get(study, [".mp4"])
    with (out / RUNS).open("w", newline="") as table:
        writer = csv.DictWriter(table, RUN_COLUMNS, lineterminator="\n")
        writer.writeheader()
        for job in sweep.jobs:
            path = Path(job["path"])
            if job["verb"] == "compare":
                for file in (file for pattern in ("*.csv", *LINKED) for file in path.glob(pattern)):
                    if file.suffix not in skipped:
                        shutil.copy(file, out)
            elif job["verb"] != "record":
                writer.writerow(row_of(path))


def render_readme_gif(sweep: mairl.Sweep) -> None:
    paths = [Path(job["path"]) for job in sweep.jobs]
    panels = [next(p for p in paths if p.name.endswith(f"-{a}-seed1")) for a in ("gail", "bc")]
    gif = RESULTS / "navigation.gif"
    mairl.render(["expert", *panels], episodes=4, size=280, seed=7, out=gif, force=True)


def reproduce(only: Sequence[str], seeds: int, folder: Path, **cluster: Any) -> None:
    for study, file in STUDIES.items():
        for env, tables in by_env(file, seeds):
            if not any(text in f"{study}/{env}" for text in only):
                continue
            part = Path(study, env.replace("/", "-"))
            (folder / part).mkdir(parents=True, exist_ok=True)
            (narrowed := folder / part / file.name).write_text(tomli_w.dumps(tables))
            sweep = mairl.sweep(narrowed, out=folder / part, **cluster)
            if sweep.failed:
                raise SystemExit(str(sweep))
            save_results(sweep, study, PAPERS / part)
            if (study, env) == (MAIN_STUDY, README_ENV):
                render_readme_gif(sweep)
    write_page()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of 'study/env' names")
    parser.add_argument("--seeds", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--runs", type=Path, default=Path("runs/papers"))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--scheduler")
    args = parser.parse_args()
    reproduce(args.only, args.seeds, args.runs, workers=args.workers, scheduler=args.scheduler)


if __name__ == "__main__":
    main()
