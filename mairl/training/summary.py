"""The evaluation that ends a run."""

from itertools import compress
from pathlib import Path

from mairl.algorithms.train_step import TrainState
from mairl.algorithms.transitions import Transitions
from mairl.config.training import Config
from mairl.evaluation.evaluator import evaluate
from mairl.evaluation.report.results import Run
from mairl.evaluation.report.returns import Evaluation
from mairl.policies.policy import Policy
from mairl.policies.stored import (
    StoredPolicy,
    StoredReward,
    random_policy,
    read_policy,
    reward_if_any,
)
from mairl.training.history import History
from mairl.training.state import progress
from mairl.training.validation import likelihood_and_accuracy


def in_env(
    history: History,
    state: TrainState,
    demonstrator: StoredPolicy | Evaluation | None,
    trained_share: float | None,
) -> Run:
    """The policy's returns, beside its BC initialisation's, the expert's and random play's."""
    path, config, env = history.path, history.config, history.config.env

    def played(policy: Policy | StoredPolicy, reward: StoredReward | None = None) -> Evaluation:
        team = [policy] * len(env.spec.agents)
        return evaluate(env, team, env.default_episodes, config.settings.seed, reward)

    table = {"policy": played(state.policy, reward_if_any(read_policy(path)))}
    if 0 in history.policies:
        table["bc_start"] = played(history.policies[0])
    if demonstrator is not None:
        table["expert"] = (
            demonstrator if isinstance(demonstrator, Evaluation) else played(demonstrator)
        )
    table["random"] = played(random_policy(env))
    found = progress(config, state)["steps"], table, used_symmetries(config, state)
    return Run(
        path, env.name, config.algo, *found, trained_share=trained_share, preset=config.preset
    )


def on_test_set(path: Path, config: Config, state: TrainState, test_set: Transitions) -> Run:
    likelihood, accuracy = likelihood_and_accuracy(config, state.policy, test_set)
    held_out = {
        "agents": list(config.env.spec.agents),
        "steps": test_set.alive.shape[1],
        "log_likelihood": likelihood.numpy().tolist(),
        "accuracy": accuracy.numpy().tolist(),
    }
    symmetries = used_symmetries(config, state)
    return Run(
        path, config.env.name, config.algo, 0, {}, symmetries, held_out, preset=config.preset
    )


def used_symmetries(config: Config, state: TrainState) -> list[str]:
    return list(compress(config.symmetries, state.symmetries.numpy()))
