"""The results that the commands return, and how each prints."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from mairl.environments.tracks.spec import TRACKS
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
class SavedResult:
    """A result that can be passed wherever a path is expected."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def to_json(self) -> dict[str, Any]:
        """Return the dict that `--json` prints."""
        public = {name: value for name, value in asdict(self).items() if name[0] != "_"}
        return public | {"path": str(self.path)}


@dataclass(frozen=True)
class Run(SavedResult):
    """A finished run of `imitate`, `expert` or `evolve`. It can be passed as a policy or a path.

    Attributes:
        path: The run's folder.
        env, algo, preset: The names of its env, its method and its preset, if any.
        steps: The env steps taken in training.
        evaluations: An `Evaluation` for each row of the printed table: "policy" and "random",
            "bc_start" after BC initialisation, and "expert" if its return is known. Empty if the
            env has no simulator.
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
        """(return - random) / (expert - random) for each of `evaluations`, where it is defined."""
        rows = self.evaluations
        if "expert" not in rows:
            return {}
        found = {name: score(each, rows["expert"], rows["random"]) for name, each in rows.items()}
        return {name: value for name, value in found.items() if value is not None}

    @property
    def score(self) -> float | None:
        """The policy's score: 0 at random play, 1 at the expert's return, or None if undefined."""
        return self.scores.get("policy")

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"score": self.score, "scores": self.scores}

    def __str__(self) -> str:
        return f"{final_evaluation(self)}\nsaved in {self.path}"


def final_evaluation(run: Run) -> str:
    """A run's results as text, without its path."""
    if run.env == TRACKS:
        if run.tracks is None:
            return "no window was held out. Measure it on other tracks: mairl evaluate RUN --tracks"
        return f"prediction of the held-out end of the tracks\n{run.tracks}"
    if (found := run.held_out) is not None:
        rows = [
            [name.replace("_", "-"), *(f"{x:.3f}" for x in by_column(found[name]))]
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
    if (share := run.trained_share) is not None and "bc_start" in run.evaluations:
        note += f"\nthe weights are a blend: {share:.0%} trained, {1 - share:.0%} BC initialisation"
    note += evolution_lines(run.evolution) if run.evolution else ""
    return f"{tables}{note}"


def stored_run(path: Path, stored: Mapping[str, Any]) -> Run:
    """The inverse of `Run.to_json`."""
    evaluations = {name: Evaluation(**each) for name, each in stored["evaluations"].items()}
    values: dict[str, Any] = {**stored, "path": path, "evaluations": evaluations}
    values["tracks"] = TrackEvaluation(**stored["tracks"]) if stored.get("tracks") else None
    return Run(**{each.name: values[each.name] for each in fields(Run)})


@dataclass(frozen=True)
class Video(SavedResult):
    """A video that `mairl.render` wrote. It can be passed as a path.

    Attributes:
        path, env: The file, and the env's name.
        panels: The label of each panel.
        episodes, frames, seconds: The video's length.
        returns: Per panel and episode, each agent's return, or None for demonstrations that have
            no rewards.

    Example:
        >>> video = mairl.render("expert", "random", env="simple_spread", out="both.gif")
        >>> print(video.panels, video.seconds)
    """

    env: str
    panels: list[str]
    episodes: int
    frames: int
    seconds: float
    returns: list[list[list[float] | None]]

    def __str__(self) -> str:
        return (
            f"{self.env}: {', '.join(self.panels)}\n"
            f"episodes: {self.episodes}, frames: {self.frames}, seconds: {self.seconds:.1f}\n"
            f"saved in {self.path}"
        )


@dataclass(frozen=True)
class Simulation(SavedResult):
    """The tracks that `mairl.simulate` wrote. It can be passed as a path.

    Attributes:
        path: The file.
        agents: Their ids.
        start: The last frame that was observed.
        steps, samples: The length and the number of the joint futures.

    Example:
        >>> future = mairl.simulate(run, "plaza", steps=50)
        >>> mairl.render(future, out="future.mp4")
    """

    agents: list[str]
    start: float
    steps: int
    samples: int

    def __str__(self) -> str:
        return (
            f"agents: {len(self.agents)}, steps after frame {self.start}: {self.steps}, samples: "
            f"{self.samples}\nsaved in {self.path}"
        )


@dataclass(frozen=True)
class Comparison(SavedResult):
    """The tables that `mairl.compare` wrote. It can be passed as a path.

    Attributes:
        path, env: The folder, which holds report.html, and the env's name.
        returns, kl, curves: The rows of the CSV files of returns, KL divergences and learning
            curves, each a dict by column, with None for "unavailable". For tracks, `returns` has
            the errors.
        notes: The notes under the tables.
        files: The names of the files written.

    Example:
        >>> report = mairl.compare("expert", demos="simple_spread", episodes=100)
        >>> scores = {row["method"]: row["score"] for row in report.returns}
    """

    env: str
    returns: list[dict[str, Any]]
    kl: list[dict[str, Any]]
    curves: list[dict[str, Any]]
    notes: list[str]
    files: list[str]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Sweep(SavedResult):
    """The jobs of `mairl.sweep`, and the state of each. It can be passed as a path.

    Attributes:
        path: The sweep's folder.
        jobs: A dict per job, with "verb" (its command), "path", "state" and "error". A finished
            run also has "score" and "returns".

    Example:
        >>> done = mairl.sweep("grid.toml")
        >>> errors = [job["error"] for job in done.failed]
    """

    jobs: list[dict[str, Any]]

    @property
    def failed(self) -> list[dict[str, Any]]:
        """The jobs whose state is "failed"."""
        return [job for job in self.jobs if job["state"] == "failed"]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"failed": self.failed}

    def __str__(self) -> str:
        rows = [[f"in {self.path}", "state", "returns", "score"]]
        for job in self.jobs:
            returns = " ".join(f"{each:.4g}" for each in by_column(job.get("returns") or ()))
            score = "" if job.get("score") is None else f"{job['score']:.3f}"
            rows.append([Path(job["path"]).name, job["state"], returns, score])
        causes = [f"{Path(job['path']).name}: {job['error']}" for job in self.jobs if job["error"]]
        return "\n".join([table(rows, text_columns=2), *causes])
