"""The evaluation that ends a run."""

from typing import Any

from mairl.algorithms.learned_reward import reward_if_any
from mairl.algorithms.phases import State
from mairl.algorithms.validation import held_out_mask
from mairl.data.demos import Demos
from mairl.evaluation.evaluator import evaluate
from mairl.evaluation.prediction import predict_actions
from mairl.evaluation.report.returns import Evaluation, score, why_no_score
from mairl.policies.policy import Policy, each_style
from mairl.policies.stored import StoredPolicy, on_device, random_policy, read_policy, still_policy
from mairl.rollouts.runner import round_size
from mairl.training.history import History
from mairl.training.result import Run
from mairl.training.state import progress

FLATTERING = 0.25  # a score that doing nothing must reach to be shown


def finished_run(history: History, state: State, table: dict[str, Evaluation], **more: Any) -> Run:
    algorithm, task = history.algorithm, history.algorithm.task
    used = algorithm.used_names(state)
    named = history.path, task.env.name, algorithm.name
    return Run(*named, progress(algorithm, state)["steps"], table, used, preset=task.preset, **more)


def in_env(
    history: History,
    state: State,
    demonstrator: StoredPolicy | Evaluation | None,
    trained_share: float | None,
) -> Run:
    """Return the policy's returns, beside its clone's, the expert's and random play's."""
    algorithm, policy = history.algorithm, history.policy(state)
    env, partners = algorithm.task.env, algorithm.task.partners
    episodes = algorithm.eval_episodes or env.default_episodes

    def play(team: Policy | StoredPolicy, reward: Any = None, most: int = episodes) -> Evaluation:
        return evaluate(env, team, min(episodes, most), algorithm.seed, reward)

    def baseline(stored: StoredPolicy) -> Policy:
        return partners.beside(on_device(stored)) if partners else on_device(stored)

    table = {"policy": play(policy, reward_if_any(read_policy(history.path)))}
    if policy.styles:
        table |= {f"style {k}": play(each) for k, each in enumerate(each_style(policy))}
    if 0 in history.policies:
        table["bc_start"] = play(history.policies[0])
    # Recorded returns were earned with other teammates than the partners.
    expert = None if partners else demonstrator
    if isinstance(demonstrator, StoredPolicy):
        expert = play(baseline(demonstrator))
    if isinstance(expert, Evaluation):
        table["expert"] = expert
    table["random"] = random = play(baseline(random_policy(env)))
    if isinstance(expert, Evaluation) and not why_no_score(expert, random):
        still = play(baseline(still_policy(env)), most=round_size(env))
        table |= {"still": still} if (score(still, expert, random) or 0) >= FLATTERING else {}
    return finished_run(history, state, table, trained_share=trained_share)


def on_test_set(history: History, state: State, demos: Demos) -> Run:
    """Return how well the policy predicts the actions in the steps that were held out."""
    found = predict_actions(history.policy(state), demos, held_out_mask(demos.lengths))
    held_out = {k: getattr(found, k) for k in ("agents", "steps", "log_likelihood", "accuracy")}
    return finished_run(history, state, {}, held_out=held_out)
