"""The genetic algorithm of Such et al. (2017), "Deep Neuroevolution".

The `truncation_size` fittest members become parents, and the first `keep_best` of them survive
unchanged. Every other member of the next generation is

    child = parent + step_size * N(0, I)

A member is stored as its chain of (seed, magnitude) pairs, which rebuilds its weights exactly.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mairl.config.parts import Ineffective, Values, option
from mairl.errors import MairlError
from mairl.evolution.emitters.emitter import Emitter, Scores, max_mean_min
from mairl.evolution.search import STEPS, Search
from mairl.policies.genomes import (
    Chain,
    Link,
    chain_arrays,
    mutate_member,
    noise,
    rebuild_members,
    stored_chains,
)
from mairl.storage import archives
from mairl.utils.parsers import FRACTION, POSITIVE, ROWS, whole

PARENTS_SHARE = 4  # by default, at most one member in this many is a parent


class GeneticAlgorithm(Emitter, Search):
    """Keeps each member's weights beside its chain, so that chains are replayed only to resume."""

    name = "ga"
    truncation_size: int = option(16, "how many of the fittest become parents", ROWS)
    keep_best: int = option(1, "how many of the fittest survive unchanged", whole(0))
    batch_size: int | None = option(
        None, "play more rounds of episodes, until a member has this many steps", STEPS
    )
    init_step: float = option(0.3, "size of the first generation's weights", POSITIVE)
    step_size: float = option(
        0.05, "size of a mutation; for gasm, the bound on its divergence", POSITIVE
    )
    step_size_anneal: float = option(
        1.0, "factor by which the step size shrinks each generation", FRACTION
    )

    presets: ClassVar = {
        "paper": {"max_iter": 2, "pop_size": 5, "n_repeats": 1, "batch_size": 500}
        | {"step_size": 0.01, "truncation_size": 2, "init_step": 1.0, "normalize_obs": False}
    }

    def implied_defaults(self, usual: Values) -> Values:
        most = self.pop_size // (1 if self.preset else PARENTS_SHARE)
        return {"truncation_size": max(min(usual["truncation_size"], most), self.keep_best, 1)}

    def ineffective(self) -> Ineffective:
        return {"batch_size": ((self.batch_size or 0) <= self.n_repeats, "within one round")}

    def check(self) -> None:
        if sorted(sizes := [self.keep_best, self.truncation_size, self.pop_size]) != sizes:
            raise MairlError(
                "the sizes must be in the order --keep-best <= --truncation-size <= --pop-size, "
                "and are {}, {} and {}.".format(*sizes)
            )

    def begin(self) -> None:
        self.record = np.array([-np.inf, np.nan])  # the best fitness so far, and its variance
        count, size = self.pop_size, self.init_step
        self.chains: list[Chain] = [()] * count
        self.members = np.tile(self.start, [count, 1])
        if not self.has_start:
            seeds = self.rng(0).integers(2**63, size=count).tolist()
            self.mutate(range(count), seeds, [size] * count, self.directions(seeds))

    def ask(self, generation: int) -> np.ndarray:
        return self.members

    def tell(self, generation: int, members: np.ndarray, scores: Scores) -> dict[str, Any]:
        count, top, rng = self.pop_size, self.truncation_size, self.rng(generation + 1)
        fitness = np.where(np.isfinite(scores.fitness), scores.fitness, -np.inf)
        ranked = np.argsort(-fitness, kind="stable")
        parents = ranked[[*range(top), *rng.integers(top, size=count - top)]]
        children = range(self.keep_best, count)
        seeds = rng.integers(2**63, size=len(children)).tolist()
        step_size = self.step_size * self.step_size_anneal**generation
        directions = self.directions(seeds)
        sizes, metrics = self.magnitudes(parents[children], directions, step_size)

        if fitness[best := ranked[0]] > -np.inf:
            self.fittest = members[best].copy()
        if fitness[best] > self.record[0]:
            self.record = np.array([fitness[best], scores.variance[best]])
        self.members, self.chains = members[parents], [self.chains[slot] for slot in parents]
        self.mutate(children, seeds, sizes, directions)
        record = dict(zip(("best_fitness", "best_variance"), self.record.tolist(), strict=True))
        return record | {"step_size": step_size} | max_mean_min("magnitude", sizes) | metrics

    def magnitudes(
        self, parents: np.ndarray, directions: np.ndarray, step_size: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return each child's size of mutation, and metrics. `parents` index into `members`."""
        return np.full(len(parents), step_size), {}

    def directions(self, seeds: Sequence[int]) -> np.ndarray:
        size = self.members.shape[1]
        return np.array([noise(seed, size) for seed in seeds], np.float32).reshape(-1, size)

    def mutate(
        self, slots: range, seeds: Sequence[int], sizes: Any, directions: np.ndarray
    ) -> None:
        for slot, seed, size, direction in zip(slots, seeds, sizes, directions, strict=True):
            self.members[slot] = mutate_member(self.members[slot], size, direction)
            self.chains[slot] += (Link(seed, float(np.float32(size))),)

    def state(self) -> dict[str, Any]:
        leader = () if self.fittest is None else self.fittest
        return {"chains": chain_arrays(self.chains), "record": self.record, "leader": leader}

    def restore(self, checkpoint: archives.Archive) -> None:
        self.chains, arrays = stored_chains(checkpoint), checkpoint.arrays
        self.members = rebuild_members(self.start, self.chains)
        self.record, self.fittest = arrays["search/record"], arrays.get("search/leader")
