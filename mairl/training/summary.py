"""The evaluation that ends a run."""

from typing import Any

from mairl.algorithms.learned_reward import StoredReward, reward_if_any
from mairl.algorithms.phases import State
from mairl.algorithms.transitions import Transitions
from mairl.algorithms.validation import fit_of
from mairl.evaluation.evaluator import evaluate
from mairl.evaluation.report.returns import Evaluation
from mairl.policies.policy import Policy
from mairl.policies.stored import StoredPolicy, random_policy, read_policy
from mairl.training.history import History
from mairl.training.result import Run
from mairl.training.state import progress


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
    env, seed = history.algorithm.task.env, history.algorithm.seed

    def play(policy: Policy | StoredPolicy, reward: StoredReward | None = None) -> Evaluation:
        return evaluate(env, policy, env.default_episodes, seed, reward)

    table = {"policy": play(history.policy(state), reward_if_any(read_policy(history.path)))}
    if 0 in history.policies:
        table["bc_start"] = play(history.policies[0])
    if expert := play(demonstrator) if isinstance(demonstrator, StoredPolicy) else demonstrator:
        table["expert"] = expert
    table["random"] = play(random_policy(env))
    return finished_run(history, state, table, trained_share=trained_share)


def on_test_set(history: History, state: State, test_set: Transitions) -> Run:
    spec = history.algorithm.spec
    likelihood, accuracy, _ = fit_of(spec, history.policy(state), test_set)
    held_out = {
        "agents": list(spec.agents),
        "steps": test_set.alive.shape[1],
        "log_likelihood": likelihood.numpy().tolist(),
        "accuracy": accuracy.numpy().tolist(),
    }
    return finished_run(history, state, {}, held_out=held_out)
