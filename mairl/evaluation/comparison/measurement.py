"""Playing every policy of a comparison from the same starts."""

from collections.abc import Iterator

import numpy as np

from mairl.data.demos import Demos
from mairl.errors import MairlError
from mairl.evaluation.comparison.entries import Entry
from mairl.evaluation.comparison.plan import Plan
from mairl.evaluation.comparison.results import Result, Results
from mairl.evaluation.comparison.views import MAX_EPISODES, Cloud, KlReference, join_clouds
from mairl.evaluation.report.plots import subsample
from mairl.evaluation.report.returns import Evaluation, recorded_returns, summarize
from mairl.rollouts import runner
from mairl.utils import prng
from mairl.utils.progress import with_progress

MAX_STANDARD_ERRORS, MIN_EPISODES = 6, 20  # with fewer, a standard error is unreliable


def play(plan: Plan, entry: Entry, episodes: int, purpose: int) -> Iterator[Demos]:
    assert entry.policy is not None
    return runner.play(plan.env, entry.policy, episodes, plan.options.seed, purpose)


def sample_of(clouds: list[Cloud]) -> Cloud | None:
    return tuple(map(subsample, join_clouds(clouds))) if clouds else None


def check_demonstrator(plan: Plan, played: Evaluation, recorded: Evaluation) -> None:
    """Refuse a demonstrator whose returns are not the file's, since every score depends on them."""
    errors = np.hypot(*(np.array(each.stderr, float) for each in (played, recorded)))
    differs = np.abs(np.subtract(played.returns, recorded.returns)) > MAX_STANDARD_ERRORS * errors
    if differs.any() and min(played.episodes, recorded.episodes) >= MIN_EPISODES:
        agent = int(differs.argmax())
        raise MairlError(
            f"{plan.demonstrator_name} cannot have made {plan.expert.name}: the return of "
            f"{played.agents[agent]} is {played.returns[agent]:.3g} with it, and "
            f"{recorded.returns[agent]:.3g} in the file. Give the policy that did as "
            "--demonstrator, or leave the option out."
        )


def measure(plan: Plan) -> Results:
    episodes, seed, formula, *_ = plan.options
    most = min(episodes, MAX_EPISODES // 2)
    shown = play(plan, plan.expert, 2 * most, prng.HELD_OUT) if plan.fresh else [plan.demos]
    expert_clouds = [cloud for demos in shown for cloud in plan.view.clouds(demos)]
    reference = KlReference(plan.view, expert_clouds, most, formula, seed)

    def returns_only(entry: Entry) -> Result:
        return Result(entry, summarize(plan.env, play(plan, entry, episodes, prng.EVALUATION)))

    def returns_and_kl(entry: Entry) -> Result:
        clouds: list[Cloud] = []

        def keep(played: Demos) -> Demos:
            if len(clouds) < MAX_EPISODES:
                clouds.extend(plan.view.clouds(played))
            return played

        evaluation = summarize(plan.env, map(keep, play(plan, entry, episodes, prng.EVALUATION)))
        snapshots = (
            with_progress(entry.snapshots, f"curve of {entry.name}", "snapshots")
            if entry.snapshots
            else ()
        )
        earlier = [returns_only(each.relabel(entry.method)) for each in snapshots]
        return Result(entry, evaluation, reference.measure(clouds), sample_of(clouds), earlier)

    recorded = None
    if plan.demos.rewards is not None and not plan.mismatch:
        recorded = recorded_returns(plan.demos)
    played = returns_only(plan.expert).evaluation if plan.expert.policy else None
    if played and recorded:
        check_demonstrator(plan, played, recorded)
    demonstrated = played or recorded
    expert = Result(plan.expert, demonstrated, reference.floor, sample_of(reference.expert))
    to_play = with_progress([*plan.entries, plan.random], "playing", "policies")
    *named, random = map(returns_and_kl, to_play)
    return Results(plan, reference, expert, named, random)
