"""A finished run, as the commands that train return it, and how it prints."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from mairl.environments.tracks.spec import TRACKS
from mairl.evaluation.report.results import SavedResult
from mairl.evaluation.report.returns import (
    Evaluation,
    agent_columns,
    by_column,
    correlation_table,
    returns_table,
    score,
    table,
    why_no_score,
)
from mairl.evaluation.tracks.errors import TrackEvaluation


def evolution_lines(found: dict[str, Any]) -> str:
    lines = [
        f"the policy is the fittest member of generation {found['best_generation']} of "
        f"{found['generations']}, with a test fitness of {found['test_fitness']:.4g} "
        f"({found['fitness']})"
    ]
    if "cells" in found:
        lines.append(
            f"{found['cells']:,} cells ({found['coverage']:.1%}), best fitness "
            f"{found['best_fitness']:.4g} in cell {','.join(map(str, found['best_cell']))}, "
            f"QD score {found['qd_score']:.6g} (offset 0)"
        )
    return "".join(f"\n{line}" for line in lines)


@dataclass(frozen=True)
class Run(SavedResult):
    """A finished run of `imitate`, `expert` or `evolve`. It can be passed as a policy or a path.

    Attributes:
        path: The run's folder.
        env, algo, preset: The names of its env, its method and its preset, if any.
        steps: The env steps taken in training.
        evaluations: An `Evaluation` for each row of the printed table: "policy" and "random",
            "bc_start" after BC initialisation, "expert" if its return is known, "style K" for each
            style, and "still" if doing nothing scores well. Empty if the env has no simulator.
        symmetries: Those that were used to augment the demonstrations.
        held_out: With no simulator, the "log_likelihood" and "accuracy" of each of the "agents"
            on a number of held-out "steps". Otherwise None.
        evolution: After `evolve`, what the search found, such as "test_fitness". Otherwise None.
        trained_share: With keep="blend", the policy is an average of the trained weights, with
            this share, and the BC initialisation's. Otherwise None.
        tracks: For tracks, a `TrackEvaluation` on their held-out ends, if they are long enough.

    Example:
        >>> run = mairl.imitate("simple_spread", algo="bc")
        >>> print(run.score, run.evaluations["policy"].returns)
        >>> mairl.render(run)
    """

    env: str
    algo: str
    steps: int
    evaluations: dict[str, Evaluation]
    symmetries: list[str]
    held_out: dict[str, Any] | None = None
    evolution: dict[str, Any] | None = None
    trained_share: float | None = None
    preset: str | None = None
    tracks: TrackEvaluation | None = None

    @property
    def scores(self) -> dict[str, float]:
        """Return (R - random) / (expert - random) for each of `evaluations`, where defined."""
        rows = self.evaluations
        if "expert" not in rows:
            return {}
        found = {name: score(each, rows["expert"], rows["random"]) for name, each in rows.items()}
        return {name: value for name, value in found.items() if value is not None}

    @property
    def score(self) -> float | None:
        """Return the policy's score: 0 at random play, 1 at the expert's return, or None."""
        return self.scores.get("policy")

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"score": self.score, "scores": self.scores}

    def __str__(self) -> str:
        return f"{final_evaluation(self)}\nsaved in {self.path}"


def final_evaluation(run: Run) -> str:
    """Return a run's results as text, without its path."""
    if run.env == TRACKS:
        if run.tracks is None:
            return "no window was held out. Measure it on other tracks: mairl evaluate RUN --tracks"
        return f"prediction of the held-out end of the tracks\n{run.tracks}"
    if (found := run.held_out) is not None:
        rows = [
            [
                name.replace("_", "-"),
                *("-" if x is None else f"{x:.3f}" for x in by_column(found[name])),
            ]
            for name in ("log_likelihood", "accuracy")
        ]
        shown = table([["", *agent_columns(found["agents"])], *rows])
        return f"prediction of the actions in {found['steps']} held-out steps\n{shown}"
    returns = returns_table(run.evaluations, run.scores)
    tables = returns + correlation_table(run.evaluations["policy"])
    note = f"\nsymmetries used: {', '.join(run.symmetries)}" if run.symmetries else ""
    expert, random = (run.evaluations.get(name) for name in ("expert", "random"))
    if expert and random and (cause := why_no_score(expert, random)):
        note += f"\nthere is no score, since {cause}"
    if "still" in run.scores:
        note += (
            f"\ndoing nothing scores {run.scores['still']:.2f}, so judge each score against that"
        )
    if (share := run.trained_share) is not None and "bc_start" in run.evaluations:
        note += f"\nthe weights are a blend: {share:.0%} trained, {1 - share:.0%} BC initialisation"
    note += evolution_lines(run.evolution) if run.evolution else ""
    return f"{tables}{note}"


def stored_run(path: Path, stored: Mapping[str, Any]) -> Run:
    """Return the run that `Run.to_json` has stored."""
    evaluations = {name: Evaluation(**each) for name, each in stored["evaluations"].items()}
    values: dict[str, Any] = {**stored, "path": path, "evaluations": evaluations}
    values["tracks"] = TrackEvaluation(**stored["tracks"]) if stored.get("tracks") else None
    return Run(**{each.name: values[each.name] for each in fields(Run)})
