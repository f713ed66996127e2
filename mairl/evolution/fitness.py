"""The kinds of fitness: from a member's episodes to one number. Higher is better."""

from dataclasses import replace

import numpy as np

from mairl.algorithms.learned_reward import LearnedReward
from mairl.data.demos import Demos
from mairl.evolution.problem import SearchProblem
from mairl.networks.encoder import scaling_of

FEATURES = 128  # random Fourier features per agent
BANDWIDTHS = (0.5, 1.0)  # in units of the demonstrations' standard deviation


class ReturnFitness:
    """The undiscounted return, as a mean over the agents that evolve."""

    def __init__(self, problem: SearchProblem) -> None:
        self.agents = list(problem.search.agents)
        self.takes_max = problem.search.f_F == "max"

    def rewards(self, played: Demos) -> np.ndarray:
        assert played.rewards is not None
        return played.rewards

    def stats(self, played: Demos) -> np.ndarray:
        """Return the numbers from which fitness is computed, [episodes, count]."""
        return self.of_returns(
            np.add.reduceat(self.rewards(played), played.first_rows, dtype=float)
        )

    def of_returns(self, returns: np.ndarray) -> np.ndarray:
        return returns[:, self.agents].mean(axis=1, keepdims=True)

    def value(self, stats: np.ndarray) -> float:
        """Return the fitness of the member that played these episodes."""
        return float(stats.max() if self.takes_max else stats.mean())

    def variance(self, stats: np.ndarray) -> float:
        return float(stats.var())


class LearnedReturnFitness(ReturnFitness):
    """The return under a learned reward, less its value after the end, against termination bias."""

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        assert problem.reward is not None
        self.scorer = LearnedReward(problem.reward)

    def rewards(self, played: Demos) -> np.ndarray:
        return self.scorer.rewards(replace(played, rewards=None)) - self.scorer.at_end


class MmdFitness(ReturnFitness):
    """Minus the maximum mean discrepancy between visited and demonstrated states.

    The kernel is a mix of Gaussians on each agent's standardised observation. Random Fourier
    features make the cost linear in the steps. One more feature is the share of the time limit
    spent in the absorbing state, or a team that never finishes could pass for one that does.
    """

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        assert problem.demos is not None
        self.horizon = problem.search.max_steps or problem.search.env.spec.horizon
        self.counts_ends = problem.search.absorbing_state and not problem.demos.has_unknown_ends
        self.features, rng = {}, np.random.RandomState(0)  # fixed, so that runs are comparable
        for agent in self.agents:
            mean, std = scaling_of(obs := problem.demos.obs[agent])
            spread = np.sqrt(max((obs != obs[0]).any(axis=0).sum(), 1))
            rates = rng.standard_normal([len(std), FEATURES]) / np.resize(BANDWIDTHS, FEATURES)
            rates /= spread * std[:, None]
            phases = rng.uniform(0, 2 * np.pi, FEATURES) - mean @ rates
            self.features[agent] = rates.astype(np.float32), phases.astype(np.float32)
        self.target = self.mean_features(self.stats(problem.demos))

    def stats(self, played: Demos) -> np.ndarray:
        ends = played.terminated & self.counts_ends
        absorbed = ends * np.maximum(1 - played.lengths / self.horizon, 0)
        parts = [played.lengths[:, None], absorbed[:, None]]
        for agent, (rates, phases) in self.features.items():
            angles = rates.T @ played.obs[agent].T
            angles += phases[:, None]
            parts.append(np.add.reduceat(np.cos(angles, out=angles), played.first_rows, axis=1).T)
        return np.hstack(parts)

    def mean_features(self, stats: np.ndarray) -> np.ndarray:
        visited = stats[:, 2:].sum(axis=0) / stats[:, 0].sum()
        return np.append(visited * np.sqrt(2 / len(visited)), stats[:, 1].mean())

    def value(self, stats: np.ndarray) -> float:
        return -float(np.linalg.norm(self.mean_features(stats) - self.target))

    def variance(self, stats: np.ndarray) -> float:
        return np.nan  # there is one distance for all of the episodes


FITNESS = {"return": ReturnFitness, "learned reward": LearnedReturnFitness, "likeness": MmdFitness}
