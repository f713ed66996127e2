"""A team's true returns, and how a learned reward correlates with them."""

from dataclasses import replace
from typing import Any

import numpy as np

from mairl.algorithms.learned_reward import LearnedReward, StoredReward
from mairl.data.demos import Demos, credit_last_moves
from mairl.environments.spec import EnvId
from mairl.evaluation.report.returns import Evaluation, reward_correlation, summarize
from mairl.rollouts.runner import Team, play
from mairl.utils.prng import EVALUATION

CORRELATED_ROUNDS = 40  # ranks need every step in memory at once


def evaluate(
    env: EnvId,
    team: Team,
    episodes: int,
    seed: int,
    reward: StoredReward | None,
    det: bool = False,
) -> Evaluation:
    """Return the team's true returns, and how a learned reward correlates with them."""
    rounds = play(env, team, episodes, seed, EVALUATION, det)
    if reward is None:
        return summarize(env, rounds)
    learned_reward = LearnedReward(reward)
    scored: list[tuple[Any, Any, np.ndarray]] = []

    def score(played: Demos) -> Demos:
        if len(scored) < CORRELATED_ROUNDS:
            # Relative to having ended, so that an ended episode adds 0, as the true reward has it.
            moves = played.present if env.turn_based else 1
            learned = learned_reward.rewards(played) - moves * learned_reward.at_end
            learned = credit_last_moves(replace(played, rewards=learned)).rewards
            scored.append((learned, played.rewards, played.lengths))
        return played

    evaluation = summarize(env, map(score, rounds))
    correlation = reward_correlation(scored, reward.method.learner.gamma)
    return replace(evaluation, reward_correlation=correlation)
