"""What the commands return, and how each reads as text."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from mairl.evaluation.report.columns import agent_columns, by_column, table
from mairl.evaluation.report.returns import Evaluation, correlation_table, returns_table, score


def evolution_lines(found: dict[str, Any]) -> str:
    lines = [
        f"the policy is generation {found['best_generation']}'s best, of {found['generations']}, "
        f"with a fitness of {found['test_fitness']:.4g} in tests ({found['fitness']})"
    ]
    if "cells" in found:
        lines.append(
            f"{found['cells']:,} cells ({found['coverage']:.1%}), best fitness "
            f"{found['best_fitness']:.4g} in cell {','.join(map(str, found['best_cell']))}, "
            f"QD score {found['qd_score']:.6g} with no offset"
        )
    return "".join(f"\n{line}" for line in lines)


@dataclass(frozen=True)
class Run:
    """A finished run. It serves wherever a policy or a path is asked for."""

    path: Path
    env: str
    algo: str
    steps: int
    # The rows of the closing table: "policy" and "random" always, "bc_start" after cloning,
    # and "expert" where the demonstrator's return is known.
    evaluations: dict[str, Evaluation]
    symmetries: list[str]  # those applied to the demonstrations
    # With no simulator there are no evaluations, but per agent the "log_likelihood" and
    # "accuracy" on a number of held-out "steps".
    held_out: dict[str, Any] | None = None
    evolution: dict[str, Any] | None = None  # what a search found
    trained_share: float | None = None  # with --keep blend; the rest is the BC initialisation
    preset: str | None = None

    @property
    def scores(self) -> dict[str, float]:
        rows = self.evaluations
        if "expert" not in rows:
            return {}
        found = {name: score(each, rows["expert"], rows["random"]) for name, each in rows.items()}
        return {name: value for name, value in found.items() if value is not None}

    @property
    def score(self) -> float | None:
        return self.scores.get("policy")

    def __fspath__(self) -> str:
        return str(self.path)

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "env": self.env,
            "algo": self.algo,
            "preset": self.preset,
            "steps": self.steps,
            "symmetries": self.symmetries,
            "trained_share": self.trained_share,
            "held_out": self.held_out,
            "evolution": self.evolution,
            "score": self.score,
            "scores": self.scores,
            "evaluations": {name: each.to_json() for name, each in self.evaluations.items()},
        }

    def __str__(self) -> str:
        return f"{closing_table(self)}\nsaved in {self.path}"


def closing_table(run: Run) -> str:
    """A run's figures as text, without its path."""
    if (found := run.held_out) is not None:
        rows = [
            [name.replace("_", "-"), *(f"{x:.3f}" for x in by_column(found[name]))]
            for name in ("log_likelihood", "accuracy")
        ]
        shown = table([["", *agent_columns(found["agents"])], *rows])
        return f"the actions of {found['steps']} held-out steps\n{shown}"
    returns = returns_table(run.evaluations, run.scores)
    tables = returns + correlation_table(run.evaluations["policy"])
    note = f"\nsymmetries used: {', '.join(run.symmetries)}" if run.symmetries else ""
    if (share := run.trained_share) is not None and "bc_start" in run.evaluations:
        note += f"\nthe policy is a blend: {share:.0%} trained, {1 - share:.0%} BC initialisation"
    note += evolution_lines(run.evolution) if run.evolution else ""
    return f"{tables}{note}"


def stored_run(path: Path, stored: Mapping[str, Any]) -> Run:
    """The inverse of `Run.to_json`."""
    evaluations = {name: Evaluation(**each) for name, each in stored["evaluations"].items()}
    values: dict[str, Any] = {**stored, "path": path, "evaluations": evaluations}
    return Run(**{each.name: values[each.name] for each in fields(Run)})


@dataclass(frozen=True)
class Video:
    """A written video. It serves wherever a path is asked for."""

    path: Path
    env: str
    panels: list[str]
    episodes: int
    frames: int
    seconds: float
    returns: list[list[list[float] | None]]  # per panel and episode, each agent's

    def __fspath__(self) -> str:
        return str(self.path)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}

    def __str__(self) -> str:
        return (
            f"{self.env}: {', '.join(self.panels)}\n"
            f"episodes: {self.episodes}, frames: {self.frames}, seconds: {self.seconds:.1f}\n"
            f"saved in {self.path}"
        )


@dataclass(frozen=True)
class Comparison:
    """What `compare` wrote. The rows are those of the CSV files, with None for "unavailable"."""

    path: Path
    env: str
    returns: list[dict[str, Any]]
    kl: list[dict[str, Any]]
    curves: list[dict[str, Any]]
    notes: list[str]
    files: list[str]
    _text: str = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def to_json(self) -> dict[str, Any]:
        public = {name: value for name, value in asdict(self).items() if name != "_text"}
        return public | {"path": str(self.path)}

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Sweep:
    """What a sweep did, or in a dry run what it found. It serves wherever a path is asked for."""

    path: Path
    # Each has a "verb", "path", "state" and "error", and a finished run its "score" and "returns".
    jobs: list[dict[str, Any]]

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [job for job in self.jobs if job["state"] == "failed"]

    def __fspath__(self) -> str:
        return str(self.path)

    def to_json(self) -> dict[str, Any]:
        return {"path": str(self.path), "jobs": self.jobs, "failed": self.failed}

    def __str__(self) -> str:
        rows = [[f"in {self.path}", "state", "returns", "score"]]
        for job in self.jobs:
            returns = " ".join(f"{each:.1f}" for each in by_column(job.get("returns") or ()))
            score = "" if job.get("score") is None else f"{job['score']:.3f}"
            rows.append([Path(job["path"]).name, job["state"], returns, score])
        causes = [f"{Path(job['path']).name}: {job['error']}" for job in self.jobs if job["error"]]
        return "\n".join([table(rows, text_columns=2), *causes])
