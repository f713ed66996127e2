"""A comparison's measurements, their statistics over seeds, and the rows of its CSV files."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mairl.evaluation.comparison.entries import Entry
from mairl.evaluation.comparison.plan import Plan
from mairl.evaluation.comparison.views import Cloud, Divergence, KlReference, PositionView
from mairl.evaluation.report.returns import Evaluation, score

Row = dict[str, Any]

ORIGINAL_COLUMNS = {
    "all_result": "env_name algo seed epoch traj_limitation",
    "hyper_result": "env_name algo seed epoch traj_limitation d g ent_coef",
    "curve_data": "algo seed epoch episodes num_trajs traj_limitation",
    "kl": "env_name algo seed epoch num_trajs traj_limitation",
}
UNITS = "agentK is one agent's return; mean_sum_reward is summed over agents"
RESAMPLES = 2000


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


Metric = Callable[[Result], float | None]


def group_by(results: Iterable[Result], field: str) -> dict[Any, list[Result]]:
    """Return the results by a field of their entries, such as "method", in the order given."""
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault(getattr(result.entry, field), []).append(result)
    return groups


def at_epoch(results: Sequence[Result], epoch: int) -> list[Result]:
    """Return the results at an epoch. A run that stopped early counts at later epochs too."""
    return [r for r in results if r.entry.epoch <= epoch <= max(r.entry.epoch, r.entry.planned)]


def by_epoch(results: Sequence[Result]) -> dict[int, list[Result]]:
    return {epoch: at_epoch(results, epoch) for epoch in sorted(group_by(results, "epoch"))}


def estimate(results: Sequence[Result], measure: Metric) -> tuple[float | None, ...]:
    """Return the mean over seeds and its 95% bootstrap interval. A repeated seed counts once."""
    from scipy.stats import bootstrap  # slow to import

    if any(measure(each) is None for each in results):
        return None, None, None
    by_seed = group_by(results, "seed").values()
    values = np.array([np.mean(np.array([measure(each) for each in same])) for same in by_seed])
    if len(values) < 2:
        return float(values[0]), None, None
    found = bootstrap((values,), np.mean, n_resamples=RESAMPLES, method="percentile", rng=0)
    return float(values.mean()), *map(float, found.confidence_interval)


@dataclass(frozen=True)
class Results:
    plan: Plan
    reference: KlReference
    expert: Result  # its KL is the floor, that of one sample of the expert against another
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


def per_agent(prefix: str, agents: Iterable[int], values: Sequence[Any] | None) -> Row:
    return {f"{prefix}agent{k}": values[i] if values else None for i, k in enumerate(agents)}


def original_columns(kind: str, results: Results, result: Result) -> Row:
    """Return the original code's columns, which come first in a CSV file."""
    plan, entry = results.plan, result.entry
    known = {
        "env_name": plan.env.name,
        "algo": entry.algo,
        "seed": entry.seed,
        "epoch": entry.epoch,
        "traj_limitation": entry.settings.get("traj_limitation", plan.traj_limitation),
        "episodes": plan.options.episodes,
        "num_trajs": results.reference.size if kind == "kl" else plan.options.episodes,
        **dict(zip(("d", "g", "ent_coef"), entry.hyper or (), strict=False)),
    }
    return {name: known[name] for name in ORIGINAL_COLUMNS[kind].split()}


def common_columns(results: Results, result: Result) -> Row:
    """Return the columns that every file has, so that each can be read alone."""
    return {
        "method": result.entry.method,
        "run": result.entry.name,
        "steps": result.entry.steps,
        "score": results.score(result),
        "expert_mean_sum_reward": results.expert.summed,
        "random_mean_sum_reward": results.random.summed,
        "units": UNITS,
        "demos": results.plan.overlap[result.entry.name] if result.entry.is_given else "",
    }


def method_columns(
    chosen: Sequence[Result], result: Result, name: str, measure: Metric, of_curves: bool = False
) -> Row:
    """Return the estimate for the result's method: over its runs, or on a curve at its epoch."""
    seeds = [each for each in chosen if each.entry.method == result.entry.method]
    mean, low, high = estimate(at_epoch(seeds, result.entry.epoch) if of_curves else seeds, measure)
    return {f"method_{name}": mean, "method_low": low, "method_high": high}


def return_rows(kind: str, results: Results, chosen: Sequence[Result]) -> list[Row]:
    agents, of_curves = range(len(results.plan.env.spec.agents)), kind == "curve_data"
    return [
        {
            **original_columns(kind, results, each),
            "mean_sum_reward": each.summed,
            **per_agent("", agents, each.evaluation.returns if each.evaluation else None),
            **common_columns(results, each),
            **method_columns(chosen, each, "mean_sum_reward", lambda r: r.summed, of_curves),
            **per_agent("stderr_", agents, each.evaluation.stderr if each.evaluation else None),
            **per_agent("gap_", agents, [results.gap(each, [agent]) for agent in agents]),
            "mean_length": each.evaluation and each.evaluation.mean_length,
        }
        for each in chosen
    ]


def kl_rows(results: Results) -> list[Row]:
    plan, floor = results.plan, results.expert.kl
    chosen, movable = results.all[0 if plan.names_expert else 1 :], plan.view.agents

    def columns(total: str, prefix: str, values: list[float] | None) -> Row:
        return {total: values and values[0], **per_agent(prefix, movable, values and values[1:])}

    return [
        {
            **original_columns("kl", results, each),
            **columns("total_kl", "kl_", each.kl and each.kl.values),
            **columns("floor", "floor_", floor and floor.values),
            **columns("outside", "outside_", each.kl and each.kl.outside),
            "expert_outside": floor and floor.outside[0],
            "over": plan.view.label,
            "formula": plan.options.kl_formula,
            **method_columns(chosen, each, "total_kl", lambda r: r.kl and r.kl.values[0]),
            "mean_sum_reward": each.summed,
            **common_columns(results, each),
        }
        for each in chosen
    ]


def column_rows(results: Results) -> list[Row]:
    """Return a row for each feature's KL, if the overall KL is their mean."""
    view, floor = results.plan.view, results.expert.kl
    if isinstance(view, PositionView) or view.is_joint:
        return []
    agents = [results.plan.env.spec.agents[agent] for agent in view.agents]
    named = [(agent, c.label) for agent, own in zip(agents, view.columns, strict=True) for c in own]
    return [
        {"method": each.entry.method, "run": each.entry.name, "agent": agent, "column": column}
        | {"kl": each.kl and each.kl.parts[index], "floor": floor and floor.parts[index]}
        for each in results.all[1:]
        for index, (agent, column) in enumerate(named)
    ]
