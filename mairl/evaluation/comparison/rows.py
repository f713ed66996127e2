"""The CSV files' rows: the original code's columns first, and ours after them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mairl.evaluation.comparison.results import Measure, Result, Results, Spread, grouped, spread
from mairl.evaluation.comparison.views import Positions

Row = dict[str, Any]

LEADING = {
    "all_result": "env_name algo seed epoch traj_limitation",
    "hyper_result": "env_name algo seed epoch traj_limitation d g ent_coef",
    "curve_data": "algo seed epoch episodes num_trajs traj_limitation",
    "kl": "env_name algo seed epoch num_trajs traj_limitation",
}
UNITS = "agentK is one agent's return; mean_sum_reward is summed over agents"


def numbered(prefix: str, agents: Iterable[int], values: Sequence[Any] | None) -> Row:
    return {f"{prefix}agent{k}": values[i] if values else None for i, k in enumerate(agents)}


def leading(kind: str, results: Results, result: Result) -> Row:
    plan, entry = results.plan, result.entry
    known = {
        "env_name": plan.env.name,
        "algo": entry.algo,
        "seed": entry.seed,
        "epoch": entry.epoch,
        "traj_limitation": entry.settings.get("traj_limitation", plan.traj_limitation),
        "episodes": plan.options.episodes,
        "num_trajs": results.yardstick.size if kind == "kl" else plan.options.episodes,
        **dict(zip(("d", "g", "ent_coef"), entry.hyper or (), strict=False)),
    }
    return {name: known[name] for name in LEADING[kind].split()}


def yardsticks(results: Results, result: Result) -> Row:
    """What every file says, so that each can be read alone."""
    return {
        "method": result.entry.method,
        "run": result.entry.name,
        "steps": result.entry.steps,
        "score": results.score(result),
        "expert_mean_sum_reward": results.expert.summed,
        "random_mean_sum_reward": results.random.summed,
        "units": UNITS,
        "demos": results.plan.use[result.entry.name] if result.entry.is_given else "",
    }


def over_seeds(chosen: Sequence[Result], name: str, measure: Measure) -> Callable[[Result], Row]:
    groups = grouped(chosen, lambda entry: (entry.method, entry.epoch))
    spreads = {key: spread(group, measure) for key, group in groups.items()}
    columns = [f"method_{name}", *(f"method_{end}" for end in Spread._fields[1:])]
    return lambda each: dict(
        zip(columns, spreads[each.entry.method, each.entry.epoch], strict=True)
    )


def return_rows(kind: str, results: Results, chosen: Sequence[Result]) -> list[Row]:
    agents = range(len(results.plan.env.spec.agents))
    statistics = over_seeds(chosen, "mean_sum_reward", lambda each: each.summed)
    return [
        {
            **leading(kind, results, each),
            "mean_sum_reward": each.summed,
            **numbered("", agents, each.evaluation.returns if each.evaluation else None),
            **yardsticks(results, each),
            **statistics(each),
            **numbered("stderr_", agents, each.evaluation.stderr if each.evaluation else None),
            **numbered("gap_", agents, [results.gap(each, [agent]) for agent in agents]),
            "mean_length": each.evaluation and each.evaluation.mean_length,
        }
        for each in chosen
    ]


def kl_rows(results: Results) -> list[Row]:
    plan, floor = results.plan, results.expert.kl
    chosen, movable = results.all[0 if plan.names_expert else 1 :], plan.view.agents
    statistics = over_seeds(chosen, "total_kl", lambda each: each.kl and each.kl.values[0])

    def columns(total: str, prefix: str, values: list[float] | None) -> Row:
        return {total: values and values[0], **numbered(prefix, movable, values and values[1:])}

    return [
        {
            **leading("kl", results, each),
            **columns("total_kl", "kl_", each.kl and each.kl.values),
            **columns("floor", "floor_", floor and floor.values),
            **columns("outside", "outside_", each.kl and each.kl.outside),
            "expert_outside": floor and floor.outside[0],
            "over": plan.view.label,
            "formula": plan.options.kl_formula,
            **statistics(each),
            "mean_sum_reward": each.summed,
            **yardsticks(results, each),
        }
        for each in chosen
    ]


def column_rows(results: Results) -> list[Row]:
    """The KL of each column, where the KL is their mean."""
    view, floor = results.plan.view, results.expert.kl
    if isinstance(view, Positions) or view.is_joint:
        return []
    agents = [results.plan.env.spec.agents[agent] for agent in view.agents]
    named = [(agent, c.name) for agent, own in zip(agents, view.columns, strict=True) for c in own]
    return [
        {"method": each.entry.method, "run": each.entry.name, "agent": agent, "column": column}
        | {"kl": each.kl and each.kl.parts[index], "floor": floor and floor.parts[index]}
        for each in results.all[1:]
        for index, (agent, column) in enumerate(named)
    ]
