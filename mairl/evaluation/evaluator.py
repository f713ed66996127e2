"""A team's true returns, and how a learned reward correlates with them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mairl.algorithms import adversarial
from mairl.algorithms.actors import remembered
from mairl.algorithms.transitions import Transitions, column, demo_transitions, take
from mairl.data.demos import Demos
from mairl.environments.spec import EnvId
from mairl.evaluation.report.returns import Evaluation, reward_correlation, summarize
from mairl.policies.policy import on_device
from mairl.policies.stored import StoredReward
from mairl.rollouts.runner import Team, play
from mairl.storage import archives
from mairl.utils.graph import compiled, restored
from mairl.utils.prng import EVALUATION

CORRELATED_ROUNDS = 40  # ranks need every step in memory at once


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
        self.score = partial(adversarial.rewards, self.config, self.weights, self.policy)
        if self.config.encoders:
            self.score = compiled(self.score)

    def rewards(self, demos: Demos, lengths: np.ndarray | None = None) -> np.ndarray:
        """[steps, agents]. `lengths` replaces the episodes through which a memory lasts."""
        batch, settings = demo_transitions(demos, self.config.env.spec), self.config.settings
        if settings.recurrent:
            batch = self.with_memory(batch, demos.lengths if lengths is None else lengths)
        # A compiled function gets parts of one size, of which the last is filled up.
        size = settings.timesteps_per_batch * (1 if self.config.encoders else 10)
        rows = -(-demos.steps // size) * size if self.config.encoders else demos.steps
        picks = np.split(np.arange(rows) % demos.steps, range(size, rows, size))
        found = [self.score(take(batch, each)) for each in picks]
        return np.concatenate(found, axis=1).T[: demos.steps]

    def with_memory(self, batch: Transitions, lengths: np.ndarray) -> Transitions:
        """The actors read all episodes side by side, the shorter ones filled up."""
        ages = np.arange(lengths.max())[:, None].repeat(len(lengths), axis=1)
        rows = np.cumsum(lengths) - lengths + np.minimum(ages, lengths - 1)
        padded = take(batch, rows.ravel())._replace(age=column(ages))
        episode, age = np.nonzero((ages < lengths).T)
        found = remembered(self.config.env.spec, self.policy, padded, len(ages))
        return take(found, age * len(lengths) + episode)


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
