"""Run the sweeps in experiments/papers, and keep their tables and plots in results/papers.

    python experiments/reproduce.py --seeds 3

Each file states its cost. Run again, it goes on from what is under --runs.
"""

import argparse
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from papers_page import LINKED, PAPERS, RUN_COLUMNS, RUNS, write_page
from score_page import CORRELATIONS
from scores import mean_coefficients
from tables import RESULTS, EpisodeQuota, hardware

import mairl
from mairl.api.resumption import finished
from mairl.evaluation.comparison.plan import VIDEO
from mairl.storage import runs
from mairl.utils.files import read_toml

STUDIES = {path.stem: path for path in sorted(Path(__file__).with_name("papers").glob("*.toml"))}
MAIN_STUDY, SHOWN_WORLD = "comparison", "simple_spread"

Tables = dict[str, Any]


def by_world(study: Path, seeds: int) -> Iterator[tuple[str, Tables]]:
    """The file cut to its first seeds, and split so that each world's results are kept early."""
    tables = read_toml(study)
    verb = next(iter(tables))  # the first step names the worlds
    key = "demos" if verb == "imitate" else "env"

    def cut(table: Tables) -> Tables:
        is_axis = isinstance(table.get("seed"), list)
        return table | {"seed": table["seed"][:seeds]} if is_axis else table

    later = {name: cut(table) for name, table in tables.items() if name != verb}
    for first in tables[verb] if isinstance(tables[verb], list) else [tables[verb]]:
        for world in first[key]:
            yield world, {verb: cut(first) | {key: world}} | later


def row_of(path: Path) -> dict[str, str]:
    """What a run says of itself, and no comparison does."""
    run, seed = finished(path), runs.read_manifest(path)["settings"]["seed"]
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


def keep(sweep: mairl.Sweep, out: Path, with_pictures: bool) -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    ledger = EpisodeQuota(out / RUNS, RUN_COLUMNS)
    patterns = ["*.csv", *LINKED] + ["interactions_*.pdf", VIDEO] * with_pictures
    for job in sweep.jobs:
        path = Path(job["path"])
        if job["verb"] == "compare":
            for file in (file for pattern in patterns for file in path.glob(pattern)):
                if "_agent" not in file.name:
                    shutil.copy(file, out)
        elif job["verb"] != "record":
            ledger.add(row_of(path))


def film_for_readme(sweep: mairl.Sweep) -> None:
    paths = [Path(job["path"]) for job in sweep.jobs]
    panels = [next(p for p in paths if p.name.endswith(f"-{a}-seed1")) for a in ("gail", "bc")]
    gif = RESULTS / "navigation.gif"
    mairl.render(["expert", *panels], episodes=4, size=280, seed=7, out=gif, force=True)


def reproduce(only: Sequence[str], seeds: int, folder: Path, **cluster: Any) -> None:
    for study, file in STUDIES.items():
        for world, tables in by_world(file, seeds):
            if not any(text in f"{study}/{world}" for text in only):
                continue
            part = Path(study, world.replace("/", "-"))
            (folder / part).mkdir(parents=True, exist_ok=True)
            (narrowed := folder / part / file.name).write_text(tomli_w.dumps(tables))
            sweep = mairl.sweep(narrowed, out=folder / part, **cluster)
            if sweep.failed:
                raise SystemExit(str(sweep))
            keep(sweep, PAPERS / part, with_pictures=study == MAIN_STUDY)
            if (study, world) == (MAIN_STUDY, SHOWN_WORLD):
                film_for_readme(sweep)
    write_page()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="'study/world' with any such text")
    parser.add_argument("--seeds", type=int, default=5, choices=range(1, 6))
    parser.add_argument("--runs", type=Path, default=Path("runs/papers"))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--scheduler")
    args = parser.parse_args()
    reproduce(args.only, args.seeds, args.runs, workers=args.workers, scheduler=args.scheduler)


if __name__ == "__main__":
    main()
