"""The searches as a run sees them: ask for a generation, tell its scores, and save the state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from mairl.data.demos import keep_episodes
from mairl.evolution.gasm import SafeMutation, Seen
from mairl.evolution.map_elites import MapElites
from mairl.evolution.problem import SearchProblem
from mairl.evolution.scores import Scores, Wave
from mairl.policies.genomes import (
    Chain,
    Link,
    all_rebuilt,
    chain_arrays,
    moved,
    noise,
    stored_chains,
)
from mairl.storage import archives


def spread(name: str, values: np.ndarray) -> dict[str, float]:
    summaries: dict[str, Any] = {"max": np.max, "mean": np.mean, "min": np.min}
    return {
        f"{name}_{key}": float(f(values)) if len(values) else np.nan for key, f in summaries.items()
    }


class Searcher(ABC):
    @abstractmethod
    def ask(self, generation: int) -> np.ndarray: ...

    @abstractmethod
    def tell(
        self, generation: int, members: np.ndarray, scores: Scores, waves: Sequence[Wave]
    ) -> dict[str, Any]:
        """Go on to the next generation, and give metrics. Only a safe search is given `waves`."""

    @property
    @abstractmethod
    def fittest(self) -> np.ndarray | None: ...

    @abstractmethod
    def state(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, checkpoint: archives.Archive) -> None: ...


class GeneticSearch(Searcher):
    """Each member's weights are kept beside its chain, so that no chain is ever replayed."""

    def __init__(self, problem: SearchProblem) -> None:
        self.settings, self.base = problem.config.settings, problem.layout.base
        self.safe = SafeMutation(problem) if problem.config.search.safe else None
        self.leader: np.ndarray | None = None
        self.record = np.array([-np.inf, np.nan])  # the best fitness so far, and its variance
        count, size = self.settings.pop_size, self.settings.init_step
        self.chains: list[Chain] = [()] * count
        self.members = np.tile(self.base, [count, 1])
        if not problem.has_start:
            seeds = self.draws(0).integers(2**63, size=count).tolist()
            self.mutate(range(count), seeds, [size] * count, self.directions(seeds))

    def draws(self, generation: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, generation])

    def directions(self, seeds: Sequence[int]) -> np.ndarray:
        size = self.members.shape[1]
        return np.array([noise(seed, size) for seed in seeds], np.float32).reshape(-1, size)

    def mutate(
        self, slots: range, seeds: Sequence[int], sizes: Any, directions: np.ndarray
    ) -> None:
        for slot, seed, size, direction in zip(slots, seeds, sizes, directions, strict=True):
            self.members[slot] = moved(self.members[slot], size, direction)
            self.chains[slot] += (Link(seed, float(np.float32(size))),)

    def latest_episodes(self, slot: int, waves: Sequence[Wave]) -> Seen:
        assert self.safe is not None
        wave = next((each for each in reversed(waves) if slot in each.members), waves[0])
        own = np.arange(len(wave.members)) == np.argmax(wave.members == slot)
        return self.safe.padded(keep_episodes(wave.played, np.repeat(own, self.settings.n_repeats)))

    def ask(self, generation: int) -> np.ndarray:
        return self.members

    def tell(
        self, generation: int, members: np.ndarray, scores: Scores, waves: Sequence[Wave]
    ) -> dict[str, Any]:
        settings, rng = self.settings, self.draws(generation + 1)
        count, top = settings.pop_size, settings.truncation_size
        fitness = np.where(np.isfinite(scores.fitness), scores.fitness, -np.inf)
        ranked = np.argsort(-fitness, kind="stable")
        parents = ranked[[*range(top), *rng.integers(top, size=count - top)]]
        slots = range(settings.keep_best, count)
        seeds = rng.integers(2**63, size=len(slots)).tolist()
        step_size = settings.step_size * settings.step_size_anneal**generation
        directions, sizes, metrics = self.directions(seeds), np.full(len(slots), step_size), {}
        if self.safe and slots:
            seen = {slot: self.latest_episodes(slot, waves) for slot in ranked[:top]}
            own = parents[slots]
            sizes, found = self.safe.steps(
                members[own], directions, [seen[p] for p in own], step_size
            )
            metrics = spread("divergence", found) | {"rejections": int((sizes == 0).sum())}

        if fitness[best := ranked[0]] > -np.inf:
            self.leader = members[best].copy()
        if fitness[best] > self.record[0]:
            self.record = np.array([fitness[best], scores.variance[best]])
        self.members, self.chains = members[parents], [self.chains[slot] for slot in parents]
        self.mutate(slots, seeds, sizes, directions)
        record = dict(zip(("best_fitness", "best_variance"), self.record.tolist(), strict=True))
        return record | {"step_size": step_size} | spread("magnitude", sizes) | metrics

    @property
    def fittest(self) -> np.ndarray | None:
        return self.leader

    def state(self) -> dict[str, Any]:
        leader = () if self.leader is None else self.leader
        return {"chains": chain_arrays(self.chains), "record": self.record, "leader": leader}

    def restore(self, checkpoint: archives.Archive) -> None:
        self.chains, arrays = stored_chains(checkpoint), checkpoint.arrays
        self.members = all_rebuilt(self.base, self.chains)
        self.record, self.leader = arrays["search/record"], arrays.get("search/leader")


class MapElitesSearch(Searcher):
    def __init__(self, problem: SearchProblem) -> None:
        settings, measures = problem.config.settings, problem.measures
        self.grid = MapElites(
            problem.layout.size,
            [(each.low, each.high) for each in measures],
            [each.bins for each in measures],
            pop_size=settings.pop_size,
            iso_sigma=settings.iso_sigma,
            line_sigma=settings.line_sigma,
            init_params=problem.layout.base,
            seed=settings.seed,
        )

    def ask(self, generation: int) -> np.ndarray:
        self.grid.generation = generation
        return self.grid.ask()

    def tell(
        self, generation: int, members: np.ndarray, scores: Scores, waves: Sequence[Wave]
    ) -> dict[str, Any]:
        entered = self.grid.tell(members, scores.fitness, scores.descriptors)
        return {"entered": entered} | self.summary()

    def summary(self) -> dict[str, Any]:
        grid = self.grid
        sizes = {"cells": int(np.isfinite(grid.fitness).sum()), "coverage": grid.coverage}
        return sizes | {"best_fitness": float(grid.fitness.max()), "qd_score": grid.qd_score()}

    @property
    def fittest(self) -> np.ndarray | None:
        return next((self.grid.members[cell].copy() for cell in self.grid.cells), None)

    def state(self) -> dict[str, Any]:
        grid, occupied = self.grid, np.isfinite(self.grid.fitness)
        places = {"bins": np.array(grid.bins), "cells": np.argwhere(occupied)}
        return places | {"fitness": grid.fitness[occupied], "members": grid.members[occupied]}

    def restore(self, checkpoint: archives.Archive) -> None:
        cells = tuple(checkpoint.arrays["search/cells"].T)
        self.grid.fitness[cells] = checkpoint.arrays["search/fitness"]
        self.grid.members[cells] = checkpoint.arrays["search/members"]
