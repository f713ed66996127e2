"""Rewrite the tables of results/papers/README.md from the CSV files beside it."""

import csv
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tables import RESULTS, markdown

from mairl.environments.registry import PAPER_ENVS

Row = dict[str, str]

PAPERS = RESULTS / "papers"
RUNS = "runs.csv"
# The comparison's files that the page links, with each link's text.
LINKED = {
    "all_result_*.md": "returns",
    "kl_*.md": "KL",
    "hyper_result_*.md": "by D:G and entropy",
    "curves_*.pdf": "learning curves",
    "video.mp4": "video",
}
CORRELATIONS = ["returns", "constant_returns", "per_step"]
RUN_COLUMNS = ["run", "algo", "seed", "steps", "return", "random", "still", "cells"]
RUN_COLUMNS += ["symmetries", "trained_share", *CORRELATIONS, "hardware"]

# MA-AIRL (Yu, Song and Ermon, 2019) after 55M steps. Second-hand, and not checked against it.
PUBLISHED_RETURNS = {
    "simple_spread": {"expert": -43.195, "random": -391.3, "gail": -52.81, "airl": -47.515},
    "simple_speaker_listener": {
        "expert": -12.712,
        "random": -125.8,
        "gail": -12.811,
        "airl": -12.727,
    },
}
PUBLISHED_CORRELATIONS = {
    "simple_spread": "0.882 / 0.934",
    "simple_speaker_listener": "0.848 / 0.936",
    "simple_push": "0.694 / 0.721",
}


def read(folder: Path, pattern: str) -> list[Row]:
    tables = (csv.DictReader(path.read_text().splitlines()) for path in folder.glob(pattern))
    return [row for table in tables for row in table]


def folders(study: str) -> Iterator[tuple[str, Path]]:
    return ((env, PAPERS / study / env) for env in PAPER_ENVS if (PAPERS / study / env).exists())


def cell(rows: Sequence[Row], column: str, form: str) -> str:
    """Each seed's figure, after their mean if there are several."""
    values = [float(row[column]) for row in rows]
    each = "; ".join(format(value, form) for value in values)
    return f"**{statistics.mean(values):{form}}** ({each})" if len(values) > 1 else each


def files_line(folder: Path) -> str:
    links = [
        f"[{label}]({path.relative_to(PAPERS)})"
        for pattern, label in LINKED.items()
        for path in folder.glob(pattern)
    ]
    return ", ".join([*links, f"[all files]({folder.relative_to(PAPERS)})"])


def env_table(env: str, folder: Path, published: dict[str, float]) -> str:
    returns, kls = read(folder, "all_result_*.csv"), read(folder, "kl_*.csv")
    sides, names = PAPER_ENVS[env].sides, PAPER_ENVS[env].spec.agents
    columns = {"return": ("agent0", ".1f"), "score": ("score", ".3f")}
    if sides:
        columns = {f"{names[s[0]]}'s gap": (f"gap_agent{s[0]}", "+.1f") for s in sides}
    rows = [["method", *columns, "KL", *["published return"] * bool(published)]]
    for method in dict.fromkeys(row["method"] for row in returns):
        own, kl = ([row for row in rows if row["method"] == method] for rows in (returns, kls))
        cells = [cell(own, *column) for column in columns.values()]
        cells.append(cell(kl, "total_kl", ".3f") or f"{float(kls[0]['floor']):.3f} (the floor)")
        rows.append([f"`{method}`", *cells, *[str(published.get(method, ""))] * bool(published)])
    runs = [row for row in read(folder, RUNS) if row["algo"] != "mack"]
    seeds = ", ".join(sorted({row["seed"] for row in runs}))
    return f"**`{env}`**, seeds: {seeds}. See {files_line(folder)}.\n\n{markdown(rows)}"


def study_tables(study: str) -> str:
    published = PUBLISHED_RETURNS if study == "comparison" else {}
    return "\n".join(
        env_table(env, folder, published.get(env, {})) for env, folder in folders(study)
    )


def correlations(_: str) -> str:
    rows = [["env", "AIRL's reward", "a constant", "AIRL's, per step", "published"]]
    for env, folder in folders("comparison"):
        runs = [row for row in read(folder, RUNS) if row["algo"] == "airl"]
        cells = ("; ".join(row[name] or "undefined" for row in runs) for name in CORRELATIONS)
        rows.append([f"`{env}`", *cells, PUBLISHED_CORRELATIONS.get(env, "")])
    return markdown(rows)


def evolution(study: str) -> str:
    columns = ["algo", "seed", "steps", "return", "random", "still", "cells"]
    rows = [
        [f"[`{folder.name}`]({folder.relative_to(PAPERS)})", *(row[name] for name in columns)]
        for folder in sorted(PAPERS.glob(f"{study}/*"))
        for row in read(folder, RUNS)
    ]
    return markdown([["env", *columns], *rows]) if rows else ""


def machines(_: str) -> str:
    return f"Run on {' or '.join(sorted({r['hardware'] for r in read(PAPERS, f'*/*/{RUNS}')}))}.\n"


OTHER_BLOCKS: dict[str, Callable[[str], str]] = {
    "correlations": correlations,
    "evolution": evolution,
    "hardware": machines,
}


def filled(page: str) -> str:
    """The page, with the text between each `<!-- NAME -->` and `<!-- end -->` regenerated."""

    def block(found: re.Match[str]) -> str:
        text = OTHER_BLOCKS.get(name := found[1], study_tables)(name) or "Not run yet.\n"
        return f"<!-- {name} -->\n\n{text}\n<!-- end -->"

    return re.sub(r"<!-- ([\w-]+) -->.*?<!-- end -->", block, page, flags=re.DOTALL)


def write_page() -> None:
    page = PAPERS / "README.md"
    page.write_text(filled(page.read_text()))
