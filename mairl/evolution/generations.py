"""Generations, as work for the one loop."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.data.demo_files import DemoFiles
from mairl.data.demos import Demos, concatenate, keep_episodes
from mairl.data.formats import arrays_of, demos_of_archive, write_demos
from mairl.errors import DivergedError
from mairl.evolution import outputs
from mairl.evolution.ga import GeneticSearch, MapElitesSearch, Searcher, spread
from mairl.evolution.scores import PopulationEvaluator, Scores, Wave
from mairl.storage import archives, runs
from mairl.training.logs import RunLog, brief, json_mean
from mairl.training.loop import SNAPSHOTS, TrainingJob


class Champion(NamedTuple):
    """The member that did best in a test."""

    member: np.ndarray
    test_fitness: float
    generation: int


class Generations(TrainingJob):
    unit, unit_size, snapshots = "generations", 1, SNAPSHOTS

    def __init__(self, logs: RunLog, evaluator: PopulationEvaluator) -> None:
        self.logs, self.evaluator, self.problem = logs, evaluator, evaluator.problem
        self.config, self.settings = evaluator.problem.config, evaluator.settings
        self.name, self.done, self.total = self.config.algo, 0, self.settings.max_iter
        self.searcher: Searcher = (
            MapElitesSearch if self.config.search.archives else GeneticSearch
        )(self.problem)
        self.steps, self.non_finite = 0, 0
        self.champion: Champion | None = None
        self.paths: Demos | None = None  # the best episodes so far

    def restore(self, checkpoint: archives.Archive) -> None:
        header, arrays = checkpoint.header, checkpoint.arrays
        with archives.fields_of(checkpoint.path):
            self.searcher.restore(checkpoint)
            self.done, self.steps = header["updates"], header["steps"]
            self.non_finite = int(arrays["non_finite"])
            if "champion/member" in arrays:
                member, fitness, at = (arrays[f"champion/{name}"] for name in Champion._fields)
                self.champion = Champion(member, float(fitness), int(at))
            paths = {k.removeprefix("paths/"): v for k, v in arrays.items() if "paths/" in k}
            if paths:
                stored = demos_of_archive(checkpoint._replace(arrays=paths))
                self.paths = DemoFiles([checkpoint.path], [stored]).in_env(self.config.env)

    def best_paths(self, so_far: Demos | None, played: Demos) -> Demos:
        joined = concatenate([*([so_far] if so_far else []), replace(played, env=self.config.env)])
        assert joined.returns is not None
        returns = joined.returns[:, self.config.agents].mean(axis=1)
        best = np.argsort(-returns, kind="stable")[: self.settings.top_paths]
        return keep_episodes(joined, np.isin(range(len(returns)), best) & np.isfinite(returns))

    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        settings, paths = self.settings, self.paths
        waves: list[Wave] = []
        ended: list[Any] = []

        def on_wave(wave: Wave) -> None:
            nonlocal paths
            ended.append((wave.played.lengths, wave.played.returns))
            waves.extend([wave] * self.config.search.safe)
            paths = self.best_paths(paths, wave.played) if settings.top_paths else None

        members = self.searcher.ask(self.done)
        scores = self.evaluator.score(members, self.done, on_wave, check_stop)
        if not ended:
            raise DivergedError("no member's weights are finite. Try smaller steps.")
        found = self.searcher.tell(self.done, members, scores, waves)
        self.done, self.steps, self.paths = self.done + 1, self.steps + scores.steps, paths

        lengths, returns = map(np.concatenate, zip(*ended, strict=True))
        self.logs.episodes(self.steps - scores.steps + lengths.cumsum(), lengths, returns)
        row: dict[str, Any] = {"updates": self.done, "steps": self.steps, "episodes": len(lengths)}
        row |= {"returns": json_mean(returns), "mean_length": json_mean(lengths)}
        row |= self.summary(scores) | found
        if self.done % settings.test_interval == 0 or self.done == self.total:
            row["test_fitness"] = self.test()
        row = {
            k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
        }
        if self.done % settings.log_interval == 0 or "test_fitness" in row:
            self.logs.metrics(row | {"seconds": round(seconds(), 2)}, cloning=False)
        shown = ("fitness_max", "cells", "test_fitness")
        return ", ".join(f"{name} {brief(row[name])}" for name in shown if name in row)

    def summary(self, scores: Scores) -> dict[str, Any]:
        finite = np.isfinite(scores.fitness) & np.isfinite(scores.descriptors).all(axis=1)
        self.non_finite += int((~finite).sum())
        if self.settings.debug:
            rows = np.column_stack([scores.fitness, scores.descriptors]).tolist()
            self.logs.note(f"generation {self.done}: {'; '.join(map(brief, rows))}")
        std = float(scores.fitness[finite].std()) if finite.any() else np.nan
        counts = {"fitness_std": std, "non_finite": self.non_finite}
        return spread("fitness", scores.fitness[finite]) | counts

    def test(self) -> float:
        if (member := self.searcher.fittest) is None:
            return np.nan
        fitness = self.evaluator.test(self.evaluator.policy_of(member), self.settings.test_steps)
        known = fitness if math.isfinite(fitness) else -math.inf
        if self.champion is None or known >= self.champion.test_fitness:
            self.champion = Champion(member, known, self.done)
        runs.save_snapshot(self.logs.path, self.header(), self.problem.layout.fields(member))
        self.exhibit()
        return fitness

    def exhibit(self) -> None:
        if isinstance(self.searcher, MapElitesSearch):
            outputs.write_grid(self.logs.path, self.header(), self.searcher.grid, self.problem)
        if self.paths and self.paths.episodes:
            write_demos(self.logs.path / runs.TOP_PATHS, self.paths)

    def header(self) -> dict[str, Any]:
        progress = {"updates": self.done, "steps": self.steps, "complete": self.done >= self.total}
        return self.problem.to_json() | progress

    def save(self, snapshot: bool) -> Path:
        """The checkpoint's policy is the champion, and a snapshot's the fittest member."""
        layout, fittest = self.problem.layout, self.searcher.fittest
        latest = layout.base if fittest is None else fittest
        state = {
            "policy": layout.fields(self.champion.member if self.champion else latest),
            "template": layout.template,
            "owners": layout.owners,
            "search": self.searcher.state(),
            "champion": self.champion or (),
            "non_finite": self.non_finite,
            "paths": arrays_of(self.paths) if self.paths and self.paths.episodes else (),
        }
        return runs.save(
            self.logs.path, self.header(), state, layout.fields(latest) if snapshot else None
        )
