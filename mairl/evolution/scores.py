"""Playing a population through the one rollout, and scoring its members."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mairl.data.demos import Demos
from mairl.evolution.fitness import FITNESS
from mairl.evolution.problem import SearchProblem
from mairl.policies.fields import scaling_of
from mairl.policies.policy import on_device
from mairl.policies.stored import StoredPolicy
from mairl.rollouts import runner
from mairl.utils import prng

# A generation plays at once, or in waves where it would need more than this.
WAVE_BYTES, WAVE_EXTERNAL_COPIES = 2**30, 128


class Wave(NamedTuple):
    members: np.ndarray  # their slots in the population; each has `n_repeats` episodes in a row
    played: Demos


class Scores(NamedTuple):
    fitness: np.ndarray  # [members]
    variance: np.ndarray  # of the episodes' returns
    descriptors: np.ndarray  # [members, measures]
    steps: int


def calibrated(problem: SearchProblem) -> SearchProblem:
    """With observations standardised by the demonstrations, or else by random play."""
    config, layout = problem.config, problem.layout
    if problem.has_start or not config.settings.normalize_obs:
        return problem
    env = config.env_for(config.settings.max_steps)
    sample = runner.usual_obs(env, problem.demos, config.settings.seed)
    scalings = dict(
        zip(("obs_mean", "obs_std"), zip(*map(scaling_of, sample), strict=True), strict=True)
    )
    return replace(problem, layout=replace(layout, template=layout.template | scalings))


def wave_size(problem: SearchProblem) -> int:
    settings, most = problem.config.settings, WAVE_BYTES // problem.member_bytes
    if problem.config.env.external:
        most = min(most, WAVE_EXTERNAL_COPIES // settings.n_repeats)
    return math.ceil(settings.pop_size / math.ceil(settings.pop_size / max(most, 1)))


class PopulationEvaluator:
    """It must be closed."""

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
        """Every wave of a round meets the same starts and the same noise."""
        full = members[np.arange(self.wave_size) % len(members)]
        policy = on_device(self.policy_of(full))
        episodes = len(members) * self.settings.n_repeats
        seed = prng.fold(runner.round_seed(self.settings.seed, prng.FITNESS, generation), round)

        def segments() -> Iterator[runner.Segment]:
            for segment in self.runner.segments(policy, seed, range(episodes)):
                check_stop()
                yield segment

        return runner.first_episodes(self.env, segments(), episodes)

    def score(
        self,
        members: np.ndarray,
        generation: int,
        on_wave: Callable[[Wave], None] = lambda wave: None,
        check_stop: Callable[[], None] = lambda: None,
    ) -> Scores:
        """A member whose weights are not finite does not play, and scores NaN."""
        measures, repeats = self.problem.measures, self.settings.n_repeats
        tallies: list[list[np.ndarray]] = [[] for _ in members]
        described = np.zeros([len(members), len(measures)])
        steps, rounds = np.zeros([2, len(members)], int)
        owing = np.flatnonzero(np.isfinite(members).all(axis=1))
        while len(owing):
            for slots in np.split(owing, range(self.wave_size, len(owing), self.wave_size)):
                played = self.play(members[slots], generation, int(rounds[slots[0]]), check_stop)
                on_wave(Wave(slots, played))
                with np.errstate(invalid="ignore", over="ignore"):
                    found = self.fitness.tallies(played).reshape(len(slots), repeats, -1)
                    for axis, measure in enumerate(measures):
                        described[slots, axis] += (
                            measure.values(played).reshape(-1, repeats).mean(1)
                        )
                for slot, own in zip(slots, found, strict=True):
                    tallies[slot].append(own)
                steps[slots] += played.lengths.reshape(-1, repeats).sum(axis=1)
            rounds[owing] += 1
            owing = owing[steps[owing] < (self.settings.batch_size or 0)]
        with np.errstate(invalid="ignore"):
            joined = [np.concatenate(each) if each else None for each in tallies]
            fitness, variance = (
                np.array([np.nan if each is None else summary(each) for each in joined])
                for summary in (self.fitness.of, self.fitness.variance)
            )
            return Scores(fitness, variance, described / rounds[:, None], int(steps.sum()))

    def test(self, policy: StoredPolicy, steps: int | None) -> float:
        """The fitness on the test episodes, which are the same each time and no generation's."""
        env, settings = self.problem.config.env_for(steps), self.settings
        team = [policy] * len(env.spec.agents)
        rounds = runner.play(env, team, settings.num_tests, settings.seed, prng.ELITES)
        tallies = np.concatenate([self.fitness.tallies(each) for each in rounds])
        return self.fitness.of(tallies) if tallies.shape[1] > 1 else float(tallies.mean())

    def close(self) -> None:
        self.runner.env.close()
