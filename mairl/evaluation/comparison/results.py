"""What was measured, and its statistics over the seeds of a method."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from mairl.evaluation.comparison.entries import Entry
from mairl.evaluation.comparison.kl_reference import Divergence, KlReference
from mairl.evaluation.comparison.plan import Plan
from mairl.evaluation.comparison.views import Cloud
from mairl.evaluation.report.returns import Evaluation, score

RESAMPLES = 2000

Key = TypeVar("Key", bound=Hashable)


class Result(NamedTuple):
    entry: Entry
    evaluation: Evaluation | None  # None for demonstrations whose returns are unknown
    kl: Divergence | None = None
    cloud: Cloud | None = None  # a sample, for plots
    earlier: Sequence["Result"] = ()  # of a run's snapshots

    def mean_return(self, agents: Iterable[int]) -> float | None:
        found = self.evaluation
        return float(np.mean([found.returns[agent] for agent in agents])) if found else None

    @property
    def summed(self) -> float | None:
        return sum(self.evaluation.returns) if self.evaluation else None


Measure = Callable[[Result], float | None]


class Spread(NamedTuple):
    mean: float | None
    low: float | None = None  # with `high`, a 95% interval, if there are several seeds
    high: float | None = None


def grouped(results: Iterable[Result], key: Callable[[Entry], Key]) -> dict[Key, list[Result]]:
    groups: dict[Key, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result.entry), []).append(result)
    return groups


def by_method(results: Iterable[Result]) -> dict[str, list[Result]]:
    return grouped(results, lambda entry: entry.method)


def by_epoch(results: Iterable[Result]) -> dict[int, list[Result]]:
    return dict(sorted(grouped(results, lambda entry: entry.epoch).items()))


def spread(results: Sequence[Result], measure: Measure) -> Spread:
    """A percentile bootstrap over seeds. Runs that repeat a seed count as one."""
    from scipy.stats import bootstrap  # slow to import

    if any(measure(each) is None for each in results):
        return Spread(None)
    by_seed = grouped(results, lambda entry: entry.seed).values()
    values = np.array([np.mean(np.array([measure(each) for each in same])) for same in by_seed])
    if len(values) < 2:
        return Spread(float(values[0]))
    found = bootstrap((values,), np.mean, n_resamples=RESAMPLES, method="percentile", rng=0)
    return Spread(float(values.mean()), *map(float, found.confidence_interval))


@dataclass(frozen=True)
class Results:
    plan: Plan
    yardstick: KlReference
    expert: Result  # its KL is the floor
    named: list[Result]
    random: Result

    @property
    def all(self) -> list[Result]:
        return [self.expert, *self.named, self.random]

    @property
    def curves(self) -> list[Result]:
        return [point for run in self.named if run.entry.is_run for point in (*run.earlier, run)]

    @property
    def adversarial(self) -> list[Result]:
        return [each for each in self.named if each.entry.hyper]

    def score(self, result: Result) -> float | None:
        played, expert, random = (each.evaluation for each in (result, self.expert, self.random))
        return score(played, expert, random) if played and expert and random else None

    def gap(self, result: Result, agents: Sequence[int]) -> float | None:
        own, expert = result.mean_return(agents), self.expert.mean_return(agents)
        return None if own is None or expert is None else own - expert
