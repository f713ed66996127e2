"""How good a member's episodes are. Higher is better."""

from dataclasses import replace

import numpy as np

from mairl.data.demos import Demos
from mairl.evaluation.evaluator import LearnedReward
from mairl.evolution.problem import SearchProblem
from mairl.policies.fields import scaling_of

FEATURES = 128  # per agent
BANDWIDTHS = (0.5, 1.0)  # in units of the demonstrations' spread


class Returns:
    """The undiscounted return, as a mean over the agents that evolve."""

    def __init__(self, problem: SearchProblem) -> None:
        self.agents = list(problem.config.agents)
        self.takes_max = problem.config.settings.f_F == "max"

    def rewards(self, played: Demos) -> np.ndarray:
        assert played.rewards is not None
        return played.rewards

    def tallies(self, played: Demos) -> np.ndarray:
        """All that fitness needs of each episode, [episodes, any]."""
        sums = np.add.reduceat(self.rewards(played), played.first_rows, dtype=float)
        return sums[:, self.agents].mean(axis=1, keepdims=True)

    def of(self, tallies: np.ndarray) -> float:
        """The fitness of the member that played these episodes."""
        return float(tallies.max() if self.takes_max else tallies.mean())

    def variance(self, tallies: np.ndarray) -> float:
        return float(tallies.var())


class LearnedReturns(Returns):
    """By an imitation run's reward, relative to having ended: an early end earns nothing."""

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        assert problem.reward is not None
        self.scorer = LearnedReward(problem.reward)

    def rewards(self, played: Demos) -> np.ndarray:
        return self.scorer.rewards(replace(played, rewards=None)) - self.scorer.at_end


class MmdFitness(Returns):
    """Minus the maximum mean discrepancy between visited and demonstrated states.

    The kernel is a mix of Gaussians on each agent's standardised observation. Random Fourier
    features make the cost linear in the steps.
    """

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        assert problem.demos is not None
        self.waves, rng = {}, np.random.RandomState(0)  # one kernel, so that runs compare
        for agent in self.agents:
            mean, std = scaling_of(obs := problem.demos.obs[agent])
            spread = np.sqrt(max((obs != obs[0]).any(axis=0).sum(), 1))
            rates = rng.standard_normal([len(std), FEATURES]) / np.resize(BANDWIDTHS, FEATURES)
            rates /= spread * std[:, None]
            phases = rng.uniform(0, 2 * np.pi, FEATURES) - mean @ rates
            self.waves[agent] = rates.astype(np.float32), phases.astype(np.float32)
        self.target = self.mean_features(self.tallies(problem.demos))

    def tallies(self, played: Demos) -> np.ndarray:
        parts = [played.lengths[:, None]]
        for agent, (rates, phases) in self.waves.items():
            angles = rates.T @ played.obs[agent].T
            angles += phases[:, None]
            parts.append(np.add.reduceat(np.cos(angles, out=angles), played.first_rows, axis=1).T)
        return np.hstack(parts)

    def mean_features(self, tallies: np.ndarray) -> np.ndarray:
        return tallies[:, 1:].sum(axis=0) / tallies[:, 0].sum()

    def of(self, tallies: np.ndarray) -> float:
        return -float(np.sqrt(2 * np.mean(np.square(self.mean_features(tallies) - self.target))))

    def variance(self, tallies: np.ndarray) -> float:
        return np.nan  # there is one distance for all of the episodes


FITNESS = {"return": Returns, "learned reward": LearnedReturns, "likeness": MmdFitness}
