"""The results that the commands return, and how each prints."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mairl.evaluation.report.returns import by_column, table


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
        agents: Their ids, with those who arrive.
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
            the errors, and `curves` the simulations' measures over time.
        cross_play: Likewise, with `cross_play=True`.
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
    cross_play: list[dict[str, Any]] = field(default_factory=list)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Sweep(SavedResult):
    """The jobs of `mairl.sweep`, and the state of each. It can be passed as a path.

    Attributes:
        path: The sweep's folder.
        jobs: A dict per job, with "verb" (its command), "path", "state" and "error". A finished
            run also has "score" and "returns".
        aggregate: If several tasks were compared, a dict for each method: its interquartile mean
            score over them, "iqm", with the interval's "low" and "high".

    Example:
        >>> done = mairl.sweep("grid.toml")
        >>> errors = [job["error"] for job in done.failed]
    """

    jobs: list[dict[str, Any]]
    aggregate: list[dict[str, Any]] = field(default_factory=list)
    _text: str = field(default="", repr=False)

    @property
    def failed(self) -> list[dict[str, Any]]:
        """Return the jobs whose state is "failed"."""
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
        return "\n".join([table(rows, text_columns=2), *causes]) + self._text
