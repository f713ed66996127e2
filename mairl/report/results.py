"""What the commands return, and how each reads as text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mairl.report import correlation
from mairl.spec import EnvId
from mairl.store.demos import Demos

MOST_COLUMNS = 8  # of agents


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


@dataclass(frozen=True)
class Evaluation:
    """Mean undiscounted true returns over whole episodes. The lists are per agent."""

    env: str
    env_args: dict[str, Any]
    agents: list[str]
    episodes: int
    returns: list[float]
    stderr: list[float | None]  # None from a single episode
    mean_length: float
    reward_correlation: dict[str, Any] | None = None  # where a learned reward came with the policy
    opposed: bool = False  # whether the agents are known to form opposing sides

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return returns_table({"policy": self}, {}) + correlation_table(self)


def summarize(env: EnvId, rounds: Iterable[Demos]) -> Evaluation:
    parts: list[Any] = [(each.returns, each.lengths) for each in rounds]
    returns, lengths = map(np.concatenate, zip(*parts, strict=True))
    episodes, agents = returns.shape
    stderr: list[float | None] = [None] * agents
    if episodes > 1:
        stderr = (returns.std(axis=0, ddof=1) / np.sqrt(episodes)).tolist()
    return Evaluation(
        env.name,
        env.args,
        list(env.spec.agents),
        episodes,
        returns.mean(axis=0).tolist(),
        stderr,
        float(lengths.mean()),
        opposed=bool(env.sides),
    )


def score(played: Evaluation, expert: Evaluation, random: Evaluation) -> float | None:
    """(return - random) / (expert - random), on means over the agents.

    Among opponents a higher return may only mean a weaker opponent, so there is no score.
    Nor is there where the expert leaves any agent no better off than random play does.
    """
    span = np.mean(expert.returns) - np.mean(random.returns)
    if played.opposed or not np.greater(expert.returns, random.returns).all():
        return None
    return float((np.mean(played.returns) - np.mean(random.returns)) / span)


def agent_columns(agents: Sequence[str]) -> list[str]:
    return [*agents] if len(agents) <= MOST_COLUMNS else [f"mean of {len(agents)} agents"]


def by_column(per_agent: Sequence[float | None]) -> list[float | None]:
    """A crowd's mean, where a column for each agent would not fit on a screen."""
    if len(per_agent) <= MOST_COLUMNS:
        return [*per_agent]
    known = [value for value in per_agent if value is not None]
    return [float(np.mean(known)) if known else None]


def returns_table(evaluations: dict[str, Evaluation], scores: dict[str, float]) -> str:
    first = next(iter(evaluations.values()))
    rows = [["", *agent_columns(first.agents), "length", "episodes", "score" if scores else ""]]
    for name, each in evaluations.items():
        cells = [
            f"{mean:.1f}" + ("" if error is None else f" +- {error:.1f}")
            for mean, error in zip(by_column(each.returns), by_column(each.stderr), strict=True)
        ]
        shown_score = f"{scores[name]:.3f}" if name in scores else ""
        rows.append([name, *cells, f"{each.mean_length:.1f}", str(each.episodes), shown_score])
    return f"{first.env}: return per agent, mean +- standard error\n{table(rows)}"


def correlation_table(evaluation: Evaluation) -> str:
    found = evaluation.reward_correlation
    if found is None:
        return ""
    rows = [["", *agent_columns(evaluation.agents)]]
    for key, label in correlation.ROWS.items():
        pairs = zip(*(by_column(found[key][x]) for x in ("pearson", "spearman")), strict=True)
        rows.append([label, *("-" if p is None else f"{p:.2f} / {s:.2f}" for p, s in pairs)])
    return (
        "\n\nlearned against true reward: Pearson / Spearman, "
        f"with returns discounted by {found['gamma']:g}\n{table(rows)}"
    )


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
    trained_share: float | None = None  # with --keep blend; the rest is the cloned start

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
        if (found := self.held_out) is not None:
            rows = [
                [name.replace("_", "-"), *(f"{x:.3f}" for x in by_column(found[name]))]
                for name in ("log_likelihood", "accuracy")
            ]
            shown = table([["", *agent_columns(found["agents"])], *rows])
            return f"the actions of {found['steps']} held-out steps\n{shown}\nsaved in {self.path}"
        returns = returns_table(self.evaluations, self.scores)
        tables = returns + correlation_table(self.evaluations["policy"])
        note = f"\nsymmetries used: {', '.join(self.symmetries)}" if self.symmetries else ""
        if (share := self.trained_share) is not None and "bc_start" in self.evaluations:
            note += f"\nthe policy is a blend: {share:.0%} trained, {1 - share:.0%} cloned start"
        note += evolution_lines(self.evolution) if self.evolution else ""
        return f"{tables}{note}\nsaved in {self.path}"


def stored_run(path: Path, stored: Mapping[str, Any]) -> Run:
    """The inverse of `Run.to_json`."""
    evaluations = {name: Evaluation(**each) for name, each in stored["evaluations"].items()}
    where = path, stored["env"], stored["algo"], stored["steps"]
    found = stored.get("symmetries", []), stored.get("held_out"), stored.get("evolution")
    return Run(*where, evaluations, *found, stored.get("trained_share"))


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
        return {"path": str(self.path), "jobs": self.jobs, "failed": len(self.failed)}

    def __str__(self) -> str:
        rows = [[f"in {self.path}", "state", "returns", "score"]]
        for job in self.jobs:
            returns = " ".join(f"{each:.1f}" for each in by_column(job.get("returns") or ()))
            score = "" if job.get("score") is None else f"{job['score']:.3f}"
            rows.append([Path(job["path"]).name, job["state"], returns, score])
        causes = [f"{Path(job['path']).name}: {job['error']}" for job in self.jobs if job["error"]]
        return "\n".join([table(rows, text_columns=2), *causes])
