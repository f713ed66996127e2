"""Fitness: playing a population's episodes, and scoring each member. Higher is better."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mairl.data.demos import Demos
from mairl.evaluation.evaluator import LearnedReward
from mairl.evolution.problem import SearchProblem
from mairl.evolution.search import Scores, Wave
from mairl.networks.encoder import scaling_of
from mairl.policies.policy import centred, on_device, origins_of
from mairl.policies.stored import StoredPolicy
from mairl.rollouts import runner
from mairl.utils import prng

FEATURES = 128  # random Fourier features per agent
BANDWIDTHS = (0.5, 1.0)  # in units of the demonstrations' standard deviation

# A generation that would exceed these limits is played in several parts, called waves.
WAVE_BYTES, WAVE_EXTERNAL_COPIES = 2**30, 128


class ReturnFitness:
    """The undiscounted return, as a mean over the agents that evolve."""

    def __init__(self, problem: SearchProblem) -> None:
        self.agents = list(problem.config.agents)
        self.takes_max = problem.config.settings.f_F == "max"

    def rewards(self, played: Demos) -> np.ndarray:
        assert played.rewards is not None
        return played.rewards

    def stats(self, played: Demos) -> np.ndarray:
        """The numbers from which fitness is computed, [episodes, count]."""
        sums = np.add.reduceat(self.rewards(played), played.first_rows, dtype=float)
        return sums[:, self.agents].mean(axis=1, keepdims=True)

    def value(self, stats: np.ndarray) -> float:
        """The fitness of the member that played these episodes."""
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
    features make the cost linear in the steps.
    """

    def __init__(self, problem: SearchProblem) -> None:
        super().__init__(problem)
        assert problem.demos is not None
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
        parts = [played.lengths[:, None]]
        for agent, (rates, phases) in self.features.items():
            angles = rates.T @ played.obs[agent].T
            angles += phases[:, None]
            parts.append(np.add.reduceat(np.cos(angles, out=angles), played.first_rows, axis=1).T)
        return np.hstack(parts)

    def mean_features(self, stats: np.ndarray) -> np.ndarray:
        return stats[:, 1:].sum(axis=0) / stats[:, 0].sum()

    def value(self, stats: np.ndarray) -> float:
        return -float(np.sqrt(2 * np.mean(np.square(self.mean_features(stats) - self.target))))

    def variance(self, stats: np.ndarray) -> float:
        return np.nan  # there is one distance for all of the episodes


FITNESS = {"return": ReturnFitness, "learned reward": LearnedReturnFitness, "likeness": MmdFitness}


def calibrated(problem: SearchProblem) -> SearchProblem:
    """The problem with observations standardised by the demonstrations, or else by random play."""
    config, layout = problem.config, problem.layout
    if problem.has_start or not config.settings.normalize_obs:
        return problem
    env = config.env_for(config.settings.max_steps)
    sample = runner.typical_obs(env, problem.demos, config.settings.seed)
    origins, rows = origins_of(env, sample), [obs.reshape(-1, obs.shape[-1]) for obs in sample]
    rows = [centred(*pair).numpy() for pair in zip(rows, origins, strict=False)] or rows
    pairs = zip(layout.template["actors"], rows, strict=True)
    by_group = [actor.architecture.encoder.scaling(obs) for actor, obs in pairs]
    scalings = dict(zip(("obs_mean", "obs_std"), zip(*by_group, strict=True), strict=True))
    scalings["origins"] = tuple(each.numpy() for each in origins)
    return replace(problem, layout=replace(layout, template=layout.template | scalings))


def wave_size(problem: SearchProblem) -> int:
    settings, most = problem.config.settings, WAVE_BYTES // problem.member_bytes
    if problem.config.env.external:
        most = min(most, WAVE_EXTERNAL_COPIES // settings.n_repeats)
    return math.ceil(settings.pop_size / math.ceil(settings.pop_size / max(most, 1)))


class PopulationEvaluator:
    """Scores members by playing them. Close it to end its envs and their workers."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem, self.settings = problem, problem.config.settings
        self.env = problem.config.env_for(self.settings.max_steps)
        self.wave_size, self.fitness = wave_size(problem), FITNESS[problem.config.fitness](problem)
        self.runner = runner.population_runner(self.env, self.settings.n_repeats, self.wave_size)

    def policy_of(self, members: np.ndarray) -> StoredPolicy:
        return StoredPolicy(self.problem.config.env, self.problem.layout.fields(members))

    def play(
        self, members: np.ndarray, generation: int, round: int, check_stop: Callable[[], None]
    ) -> Demos:
        """Play one wave. All waves of a round get the same starts and the same noise."""
        full = members[np.arange(self.wave_size) % len(members)]
        policy = on_device(self.policy_of(full))
        episodes = len(members) * self.settings.n_repeats
        seed = prng.fold(runner.round_seed(self.settings.seed, prng.FITNESS, generation), round)

        def segments() -> Iterator[runner.Segment]:
            for segment in self.runner.segments(policy, seed, range(episodes)):
                check_stop()
                yield segment

        return runner.first_episodes(self.env, segments())

    def score(
        self,
        members: np.ndarray,
        generation: int,
        on_wave: Callable[[Wave], None] = lambda wave: None,
        check_stop: Callable[[], None] = lambda: None,
    ) -> Scores:
        """A member whose weights are not finite does not play, and scores NaN."""
        measures, repeats = self.problem.measures, self.settings.n_repeats
        stats: list[list[np.ndarray]] = [[] for _ in members]
        descriptors = np.zeros([len(members), len(measures)])
        steps, rounds = np.zeros([2, len(members)], int)
        pending = np.flatnonzero(np.isfinite(members).all(axis=1))
        while len(pending):
            for slots in np.split(pending, range(self.wave_size, len(pending), self.wave_size)):
                played = self.play(members[slots], generation, int(rounds[slots[0]]), check_stop)
                on_wave(Wave(slots, played))
                with np.errstate(invalid="ignore", over="ignore"):
                    found = self.fitness.stats(played).reshape(len(slots), repeats, -1)
                    for axis, measure in enumerate(measures):
                        descriptors[slots, axis] += (
                            measure.values(played).reshape(-1, repeats).mean(1)
                        )
                for slot, own in zip(slots, found, strict=True):
                    stats[slot].append(own)
                steps[slots] += played.lengths.reshape(-1, repeats).sum(axis=1)
            rounds[pending] += 1
            pending = pending[steps[pending] < (self.settings.batch_size or 0)]
        with np.errstate(invalid="ignore"):
            joined = [np.concatenate(each) if each else None for each in stats]
            fitness, variance = (
                np.array([np.nan if each is None else summary(each) for each in joined])
                for summary in (self.fitness.value, self.fitness.variance)
            )
            return Scores(fitness, variance, descriptors / rounds[:, None], int(steps.sum()))

    def test(self, policy: StoredPolicy, steps: int | None) -> float:
        """The fitness on the test episodes, a fixed set that no generation plays."""
        env, settings = self.problem.config.env_for(steps), self.settings
        team = [policy] * len(env.spec.agents)
        rounds = runner.play(env, team, settings.num_tests, settings.seed, prng.ELITES)
        stats = np.concatenate([self.fitness.stats(each) for each in rounds])
        return self.fitness.value(stats) if stats.shape[1] > 1 else float(stats.mean())

    def close(self) -> None:
        self.runner.env.close()
