"""A team's true returns, and how a learned reward correlates with them."""

from dataclasses import replace
from typing import Any

import numpy as np

from mairl.algorithms import adversarial
from mairl.algorithms.transitions import demo_transitions, take
from mairl.data.demos import Demos
from mairl.environments.spec import EnvId
from mairl.evaluation.report.returns import Evaluation, reward_correlation, summarize
from mairl.policies.policy import on_device
from mairl.policies.stored import StoredReward
from mairl.rollouts.runner import Team, play
from mairl.storage import archives
from mairl.utils.graph import restored
from mairl.utils.prng import EVALUATION

CORRELATED_ROUNDS = 40  # ranks need every step in memory at once
SCORED_AT_ONCE = 10_000  # in one pass through a discriminator


def frozen_reward(stored: StoredReward) -> adversarial.FrozenReward:
    like = adversarial.method_of(stored.config).init(np.random.default_rng(0))
    with archives.fields_of(stored.weights.path):
        weights = restored(like, stored.weights.arrays, f"{stored.prefix}/")
    return adversarial.FrozenReward(weights, on_device(stored.policy))


class LearnedReward:
    """A stored discriminator, which scores the actions that were really taken."""

    def __init__(self, stored: StoredReward) -> None:
        self.config = stored.config
        self.weights, self.policy = frozen_reward(stored)
        self.at_end = np.ravel(adversarial.absorbing_reward(self.config, self.weights))

    def rewards(self, demos: Demos) -> np.ndarray:
        """[steps, agents]."""
        batch = demo_transitions(demos, self.config.env.spec)
        parts = [
            adversarial.rewards(self.config, self.weights, self.policy, take(batch, picks))
            for picks in np.array_split(np.arange(demos.steps), -(-demos.steps // SCORED_AT_ONCE))
        ]
        return np.concatenate(parts, axis=1).T


def evaluate(
    env: EnvId,
    team: Team,
    episodes: int,
    seed: int,
    reward: StoredReward | None,
    det: bool = False,
) -> Evaluation:
    """The team's true returns, and how a learned reward correlates with them."""
    rounds = play(env, team, episodes, seed, EVALUATION, det)
    if reward is None:
        return summarize(env, rounds)
    learned_reward = LearnedReward(reward)
    scored: list[tuple[np.ndarray, Any, np.ndarray]] = []

    def score(played: Demos) -> Demos:
        if len(scored) < CORRELATED_ROUNDS:
            # Relative to having ended, so that an ended episode adds 0, as the true reward has it.
            learned = learned_reward.rewards(played) - learned_reward.at_end
            scored.append((learned, played.rewards, played.lengths))
        return played

    evaluation = summarize(env, map(score, rounds))
    correlation = reward_correlation(scored, reward.config.settings.gamma)
    return replace(evaluation, reward_correlation=correlation)
