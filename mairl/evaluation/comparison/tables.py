"""A comparison's tables, each with the notes that it needs to be read alone."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mairl.evaluation.comparison.results import (
    Metric,
    Result,
    Results,
    by_epoch,
    estimate,
    group_by,
)
from mairl.evaluation.comparison.views import DRAWS, PositionView
from mairl.evaluation.report.markup import UNAVAILABLE, Table
from mairl.evaluation.report.returns import number_format, why_no_score

INTERVAL = (
    "Intervals are 95% percentile bootstraps over seeds, and too narrow with fewer than about five."
)


class TableColumn(NamedTuple):
    title: str
    measure: Metric
    form: str
    agent: int | None = None  # the agent whose standard error is shown beside a single run's value

    def text(self, value: float | None) -> str:
        return UNAVAILABLE if value is None else format(value, self.form)

    def cell(self, result: Result) -> str:
        found, text = result.evaluation, self.text(self.measure(result))
        error = found.stderr[self.agent] if found and self.agent is not None else None
        return text if error is None else f"{text} ± {error:{self.form}}"

    def summary(self, group: Sequence[Result]) -> tuple[str, str]:
        mean, low, high = estimate(group, self.measure)
        return self.text(mean), "" if low is None else f"[{self.text(low)}, {self.text(high)}]"


def return_columns(results: Results) -> list[TableColumn]:
    """Return a column for each team's return, then the score or, between opponents, the gaps."""
    teams = results.plan.env.teams.items()
    form = number_format(each.mean_return(team) for each in results.all for _, team in teams)
    returns = [
        TableColumn(name or "return", partial(Result.mean_return, agents=team), form, team[0])
        for name, team in teams
    ]
    if not results.plan.env.has_opponents:
        return [*returns, TableColumn("score", results.score, "z.3f")]
    gaps = [
        TableColumn(f"{n} gap", partial(results.gap, agents=team), f"+{form}") for n, team in teams
    ]
    return returns + gaps


def seed_table(
    title: str, chosen: Sequence[Result], columns: Sequence[TableColumn], notes: list[str]
) -> Table:
    """Return a table with a block per method: a row per seed, then their mean and its interval."""

    def row(result: Result) -> list[str]:
        entry, cells = result.entry, (column.cell(result) for column in columns)
        return ["", entry.name * entry.is_given, str(entry.seed) if entry.header else "", *cells]

    blocks, seeds = [], []
    for method, group in group_by(chosen, "method").items():
        blocks.append(rows := list(map(row, group)))
        seeds.append(len(group_by(group, "seed")))
        if seeds[-1] > 1:
            means, intervals = zip(*(column.summary(group) for column in columns), strict=True)
            rows += [["", "", "mean", *means], ["", "", "interval", *intervals]]
        rows[0][0] = method
    notes = notes + [INTERVAL] * (max(seeds) > 1)
    if sum(seeds) < len(chosen):
        notes.append("Runs that repeat a method's seed count as one seed.")
    header = ["method", "run", "seed", *(column.title for column in columns)]
    return Table(title, header, blocks, 3, notes)


def overlap_note(results: Results) -> str:
    plan = results.plan
    if plan.fresh:
        return f"Compared against new episodes of {plan.demonstrator_name}, held out from all runs."
    count = plan.demos.episodes
    against = f"Compared against {count} episode{'s' * (count > 1)} of {plan.expert.name}"
    users: dict[str, list[str]] = {}
    for name, use in plan.overlap.items():
        users.setdefault(use, []).append(name)
    if set(users) <= {"held out"}:
        return f"{against}, held out from all runs."
    claims = {
        "trained on": "Trained on them",
        "partly trained on": "Trained on some of them",
        "unknown": "Possibly trained on them",
    }
    runs = len(plan.overlap)
    said = " ".join(
        f"{claims[use]}: {'every run' if len(names) == runs > 1 else ', '.join(names)}."
        for use, names in users.items()
        if use in claims
    )
    return f"{against}, which are not held out (see --held-out). {said}"


def return_notes(results: Results) -> list[str]:
    plan = results.plan
    expert = f"that of {plan.demonstrator_name}, from the same starts"
    if plan.expert.policy is None:
        expert = f"the mean in {plan.expert.name}"
    if results.expert.evaluation is None:
        expert = f"{UNAVAILABLE}: the demonstrations " + (plan.mismatch or "hold no rewards")
    measure = "Score = (return - random) / (expert - random)."
    best, worst = results.expert.evaluation, results.random.evaluation
    if best and worst and (cause := why_no_score(best, worst)):
        measure = f"There is no score, since {cause}."
    if plan.env.has_opponents:
        measure = (
            "Gap = return - expert's return. There is no score between opponents, since a higher "
            "return may only mean a weaker opponent."
        )
    return [
        f"Returns are per agent, not summed: means over {plan.options.episodes:,} episodes with "
        f"sampled actions, and any ± is a standard error. The expert's is {expert}.",
        measure,
        overlap_note(results),
    ]


def returns_table(results: Results) -> Table:
    title = f"Return per agent in {results.plan.env.name}"
    return seed_table(title, results.all, return_columns(results), return_notes(results))


def hyper_table(results: Results) -> Table:
    def relabel(result: Result) -> Result:
        assert result.entry.hyper is not None
        d, g, ent_coef = result.entry.hyper
        method = f"{d}:{g}, {ent_coef}, {result.entry.method}"
        return result._replace(entry=result.entry.relabel(method))

    ordered = sorted(results.adversarial, key=lambda each: (each.entry.algo, each.entry.hyper))
    chosen = [results.expert, *map(relabel, ordered), results.random]
    title = f"Return per agent in {results.plan.env.name}, by d_iters:g_iters and ent_coef"
    return seed_table(title, chosen, return_columns(results), return_notes(results))


def kl_table(results: Results) -> Table:
    plan, reference = results.plan, results.reference
    movable = [plan.env.spec.agents[agent] for agent in plan.view.agents]

    def value(result: Result, index: int) -> float | None:
        return result.kl and result.kl.values[index]

    overall = "pooled KL" if isinstance(plan.view, PositionView) else "mean KL"
    names = [overall] * (len(movable) > 1) + [f"{agent} KL" for agent in movable]
    columns = [TableColumn(name, partial(value, index=i), "z.3f") for i, name in enumerate(names)]
    columns.append(TableColumn("outside", lambda each: each.kl and each.kl.outside[0], ".1%"))
    columns += return_columns(results)[len(plan.env.teams) :]
    floor = results.expert._replace(entry=plan.expert.relabel("expert (floor)"))
    formula = "normalised, with the mass outside the grid as one more cell"
    if plan.options.kl_formula == "original":
        formula = "by the original formula, which is not normalised and rewards leaving the grid"
    frame = plan.view.label
    notes = [
        f"KL(policy || expert) of {frame}, {formula}: the mean over {DRAWS} draws of "
        f"{reference.size:,} episodes of the expert, and as many steps of the policy. "
        "Outside is the share of the policy's points beyond the grid.",
        "The floor is the KL between two samples of the expert, which is sampling noise. A policy "
        "near it cannot be told from the expert.",
        return_notes(results)[1],
        "Scores and gaps use returns per agent, not summed.",
        overlap_note(results),
    ]
    if plan.mismatch and not plan.fresh:
        notes.append(f"The demonstrations {plan.mismatch}. That raises every KL but the floor.")
    notes += [plan.differences] if plan.differences else []
    if floor.kl and results.random.kl and 2 * floor.kl.values[0] > results.random.kl.values[0]:
        notes.append(
            "The floor is over half of random play's KL, so at this sample size the KL is mostly "
            "noise. Use more episodes, or see --demonstrator."
        )
    chosen = [floor, *results.named, results.random]
    return seed_table(f"KL of {frame} in {plan.env.name}", chosen, columns, notes)


def curve_tables(results: Results) -> list[Table]:
    """Return a table for each method, with a row per epoch."""
    columns, teams = return_columns(results), len(results.plan.env.teams)

    def row(label: str, group: Sequence[Result], by_seed: bool) -> list[str]:
        seeds = [", ".join(c.text(c.measure(each)) for each in group) for c in columns[:teams]]
        means = [" ".join(column.summary(group)).strip() for column in columns[:teams]]
        rest = [column.summary(group)[0] for column in columns[teams:]]
        return [label, *means, *rest, *seeds * by_seed]

    tables, notes = [], return_notes(results)
    for method, points in group_by(results.curves, "method").items():
        numbers = sorted(group_by(points, "seed"))
        seeds, many = ", ".join(map(str, numbers)), len(numbers) > 1
        header = ["epoch", *(column.title for column in columns)]
        header += [f"{column.title} by seed" for column in columns[:teams]] * many
        blocks = [
            [row("expert", [results.expert], many)],
            [row(str(epoch), group, many) for epoch, group in by_epoch(points).items()],
            [row("random", [results.random], many)],
        ]
        title = f"Return per agent of {method} in {results.plan.env.name}, over its checkpoints"
        note = f"Seeds: {seeds}. An epoch is an update; for bc, a gradient step."
        tables.append(Table(title, header, blocks, 1, [note, *notes] + [INTERVAL] * many))
    return tables
