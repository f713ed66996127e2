"""The interface of a search. Each has a file beside this one, and a row in config/searches.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.data.demos import Demos
from mairl.evolution.problem import SearchProblem
from mairl.storage import archives


class Wave(NamedTuple):
    """The members that were played together, and their episodes."""

    members: np.ndarray  # indices into the population
    played: Demos  # `n_repeats` consecutive episodes for each member


class Scores(NamedTuple):
    fitness: np.ndarray  # [members]; higher is better, and it may be NaN
    variance: np.ndarray  # of each member's episode returns
    descriptors: np.ndarray  # [members, descriptors]
    steps: int  # env steps taken


class Searcher(ABC):
    """Proposes members, which are flat vectors of a policy's weights, and learns from their scores.

    Seed each generation's draws by the run's seed and the generation's number, so that a resumed
    run equals an unbroken one.
    """

    fittest: np.ndarray | None = None  # the member that the run tests; `tell` keeps it current

    def __init__(self, problem: SearchProblem) -> None:
        self.problem, self.settings = problem, problem.config.settings

    @abstractmethod
    def ask(self, generation: int) -> np.ndarray:
        """The members to score, float32 [pop_size, problem.layout.size]."""

    @abstractmethod
    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        """Update the search from the members' scores, and return metrics to log."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """The arrays to keep in a checkpoint, where each is stored as "search/NAME"."""

    @abstractmethod
    def restore(self, checkpoint: archives.Archive) -> None:
        """The inverse of `state`. It must also set `fittest`."""

    def observe(self, wave: Wave) -> None:  # noqa: B027
        """Receive episodes as they are played, between `ask` and `tell`."""

    def write_files(self, folder: Path, header: Mapping[str, Any]) -> None:  # noqa: B027
        """Write the search's own files into the run's folder, after each test."""

    def finish(self, folder: Path, say: Callable[[str], None]) -> dict[str, Any]:
        """Do any final work, and return entries to add to `Run.evolution`."""
        return {}


def max_mean_min(name: str, values: np.ndarray) -> dict[str, float]:
    summaries: dict[str, Any] = {"max": np.max, "mean": np.mean, "min": np.min}
    return {
        f"{name}_{key}": float(f(values)) if len(values) else np.nan for key, f in summaries.items()
    }
