"""A search from start to finish: set up, go through the generations, and evaluate."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from mairl.data.demos import Demos, keep_episodes
from mairl.errors import DivergedError
from mairl.evaluation.report.results import Run
from mairl.evaluation.report.returns import Evaluation, summarize
from mairl.evolution import outputs
from mairl.evolution.ga import MapElitesSearch
from mairl.evolution.generations import Generations
from mairl.evolution.problem import SearchProblem
from mairl.evolution.scores import PopulationEvaluator, calibrated
from mairl.policies.fields import DETERMINISTIC
from mairl.policies.genomes import stored_layout
from mairl.policies.stored import StoredPolicy, random_policy
from mairl.rollouts import runner
from mairl.storage import archives
from mairl.training.logs import RunLog, brief
from mairl.training.loop import run_loop
from mairl.utils import prng


def against_the_same(problem: SearchProblem, policy: StoredPolicy) -> StoredPolicy:
    substitutes = problem.layout.template["substitutes"]
    return policy._replace(fields=policy.fields | {"substitutes": substitutes})


def standing_still(problem: SearchProblem) -> StoredPolicy | None:
    """Zero actions, where an env might pay for merely staying alive."""
    env, groups = problem.config.env, problem.config.env.spec.groups
    if not env.external or any(g.action.choices or g.action.scaling[0].any() for g in groups):
        return None
    actors = tuple((np.zeros([g.size, g.obs_size + 1, g.action_size]),) for g in groups)
    fields = random_policy(env).fields | {"actors": actors, "traits": (DETERMINISTIC,)}
    return against_the_same(problem, StoredPolicy(env, fields))


def evaluated(problem: SearchProblem, policy: StoredPolicy) -> Evaluation | None:
    """Over the fresh episodes whose returns are finite, if there are any."""
    env = problem.config.env_for()

    def finite_rounds() -> Iterator[Demos]:
        team, seed = [policy] * len(env.spec.agents), problem.config.settings.seed
        for played in runner.play(env, team, env.usual_episodes, seed, prng.EVALUATION):
            assert played.returns is not None
            if (finite := np.isfinite(played.returns).all(axis=1)).any():
                yield keep_episodes(played, finite)

    return summarize(env, rounds) if (rounds := list(finite_rounds())) else None


def introduce(logs: RunLog, evaluator: PopulationEvaluator) -> None:
    problem, settings = evaluator.problem, evaluator.settings
    config, still = problem.config, standing_still(problem)
    names = ", ".join(config.env.spec.agents[agent] for agent in config.agents)
    logs.say(f"evolving {names}: {problem.layout.size:,} weights; fitness: {config.fitness}")
    for each in problem.measures:
        logs.say(f"descriptor {each.name}: {each.bins} bins from {each.low:g} to {each.high:g}")
    for steps in dict.fromkeys([settings.max_steps, settings.test_steps]) if still else ():
        assert still is not None
        length, fitness = steps or config.env.spec.horizon, evaluator.test(still, steps)
        logs.say(f"standing still has a fitness of {brief(fitness)} over {length} steps")


def findings(work: Generations) -> dict[str, Any]:
    assert work.champion is not None
    found: dict[str, Any] = {
        "fitness": work.config.fitness,
        "generations": work.done,
        "best_generation": work.champion.generation,
        "test_fitness": work.champion.test_fitness,
        "non_finite": work.non_finite,
    }
    if isinstance(work.searcher, MapElitesSearch):
        grid = work.searcher.grid
        found |= work.searcher.summary() | {"best_cell": list(grid.cells[0]), "gifs": []}
        if work.settings.save_gif:
            found["gifs"] = filmed = outputs.write_gifs(work.logs.path, grid, work.problem)
            for each in filmed:
                work.logs.say(f"{each['file']}: returns {brief(each['returns'])}")
    return found


def evolve(
    logs: RunLog,
    problem: SearchProblem,
    demonstrator: StoredPolicy | Evaluation | None,
    checkpoint: archives.Archive | None,
) -> Run:
    problem = (
        replace(problem, layout=stored_layout(checkpoint)) if checkpoint else calibrated(problem)
    )
    with closing(PopulationEvaluator(problem)) as evaluator:
        introduce(logs, evaluator)
        work = Generations(logs, evaluator)
        if checkpoint:
            work.restore(checkpoint)
        run_loop(logs, work)
        if checkpoint and work.champion is None:  # it was stopped in its only test
            work.test()
            work.save(snapshot=True)
    if work.champion is None or not np.isfinite(work.champion.test_fitness):
        raise DivergedError(
            f"no member had a finite fitness in a test. The search is saved in {logs.path}. "
            "Check the env's rewards and the descriptors."
        )
    logs.say(f"evolved and saved in {logs.path}; evaluating")
    config = problem.config
    table = {
        "policy": evaluator.policy_of(work.champion.member),
        "init": evaluator.policy_of(problem.layout.base) if problem.has_start else None,
        "expert": demonstrator,
        "still": standing_still(problem),
        "random": against_the_same(problem, random_policy(config.env)),
    }
    rows = {
        n: evaluated(problem, e) if isinstance(e, StoredPolicy) else e for n, e in table.items()
    }
    if rows["policy"] is None:
        raise DivergedError(f"the policy in {logs.path} has no finite return on fresh episodes.")
    evaluations = {name: each for name, each in rows.items() if each}
    where = logs.path, config.env.name, config.algo, work.steps
    return logs.finish(Run(*where, evaluations, [], evolution=findings(work), preset=config.preset))
