"""Scoring a population, in built-in and in external envs."""

import numpy as np
import pytest
from conftest import FIXTURES
from envs import Walk
from tiny import plan_evolve

import mairl
from mairl import Descriptor, MairlError, Population
from mairl.evolution import start, waves
from mairl.networks.encoder import Encoder

ENV = "simple_speaker_listener"


def drawn(population, count, scale=0.3):
    return scale * np.random.default_rng(0).standard_normal([count, population.size])


@pytest.mark.parametrize("options", [{}, {"recurrent": True, "policy": "deterministic"}])
def test_members_share_starts_and_noise_and_score_as_they_would_alone(options):
    options = options | {"n_repeats": 3, "hidden": 4, "normalize_obs": False}
    many, one = (Population(ENV, pop_size=size, **options) for size in (4, 1))
    members = drawn(many, 3)[[0, 1, 2, 0]]
    fitness = many.evaluate(members)
    assert fitness[0] == fitness[3] and len(set(fitness)) == 3
    np.testing.assert_allclose(one.evaluate(members), fitness, rtol=1e-4)
    assert not np.isin(many.evaluate(members), fitness).any()  # the seeds advance


def test_returns_summed_in_the_graph_are_those_of_the_recorded_episodes():
    options = {"init": "expert", "pop_size": 3, "n_repeats": 20}
    summed, recorded = Population(ENV, **options), Population(ENV, descriptors="speed", **options)
    members = summed.start + drawn(summed, 3, scale=0.05)
    np.testing.assert_allclose(summed.evaluate(members), recorded.evaluate(members), rtol=1e-5)
    assert summed.steps == recorded.steps < 3 * 20 * 50


def test_workers_and_waves_do_not_change_the_fitness(monkeypatch):
    def fitness(workers):
        options = {"hidden": 0, "normalize_obs": False, "pop_size": 16, "n_repeats": 1}
        with Population("CartPole-v1", env_workers=workers, **options) as population:
            return population.evaluate(drawn(population, 15, scale=3)).tolist()

    alone = fitness(0)
    monkeypatch.setattr(waves, "EXTERNAL_COPIES", 4)
    assert fitness(2) == alone and len(set(alone)) > 5


def test_likeness_counts_when_episodes_end():
    # Walk's observations hardly change, so only the length tells these members apart.
    obs = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    np.savez("a.npz", obs=obs, terminated=np.ones(200, bool))
    options = {"hidden": 0, "policy": "deterministic", "n_repeats": 50, "env_workers": 0}
    options |= {"env_arg": {"max_episode_steps": 9}, "demos": "a.npz"}

    def fitness(**more):
        with Population(Walk, pop_size=2, **options, **more) as population:
            return population.evaluate(np.eye(population.size)[-2:])

    going_on, stopping = fitness()
    assert going_on < -0.85 and stopping > -0.3 and fitness(absorbing_state=False).min() > -0.3


def test_a_feature_that_is_mostly_zero_is_not_blown_up():
    obs = np.random.default_rng(0).normal(size=(1000, 2)).astype(np.float32)
    obs[10:, 1] = 0
    mean, std = start.scaling(Encoder(2), obs)
    assert std[0] == pytest.approx(obs[:, 0].std()) and np.abs((obs - mean) / std)[:, 1].max() < 4


def test_an_expert_is_a_member_and_a_member_is_a_policy():
    population = Population(ENV, init="expert", pop_size=3, n_repeats=200)
    fitness = population.evaluate(np.multiply.outer([1, 0, np.nan], population.start))
    assert fitness[0] > -16 and fitness[1] < -90 and np.isnan(fitness[2])
    saved = population.save(population.start, "member.npz")
    assert mairl.evaluate(saved).returns == mairl.evaluate("expert", env=ENV).returns


def test_one_side_evolves_against_a_fixed_other():
    def adversarys(opponent):
        options = {"pop_size": 1, "n_repeats": 200, "opponent": opponent}
        population = Population("simple_push", init="expert", **options)
        return population.evaluate([population.start])[0], population.size

    (against_expert, size), (against_random, _) = map(adversarys, (None, "random"))
    assert against_random > against_expert + 20
    assert size == 11 * 64 + 65 * 64 + 65 * 5


def test_likeness_ranks_the_demonstrator_first():
    options = {"init": "expert", "pop_size": 3, "n_repeats": 100}
    population = Population("simple_spread", demos="simple_spread", **options)
    noise = drawn(population, 1)[0]
    fitness = population.evaluate([population.start + size * noise for size in (0, 0.3, 3)])
    assert 0 > fitness[0] > fitness[1] > fitness[2]


def test_a_learned_reward_is_fitness():
    options = {"init": "expert", "pop_size": 1}
    learned, true = (
        Population(ENV, reward=FIXTURES / "v2/codail", **options),
        Population(ENV, **options),
    )
    found = learned.evaluate([true.start])
    assert np.isfinite(found) and found != true.evaluate([true.start])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_external_episode_counts_to_its_last_step_and_no_further(workers):
    options = {"hidden": 1, "policy": "deterministic", "normalize_obs": False, "max_steps": 7}
    steps = Descriptor(lambda episode: len(episode.obs[0]), 0, 10)
    with Population(
        "envs:Walk", pop_size=2, n_repeats=2, descriptors=[steps], env_workers=workers, **options
    ) as population:
        members = np.eye(population.size)[-2:]  # the biases of going on and of stopping
        assert population.evaluate(members).tolist() == [7, 1]
        assert population.descriptors.tolist() == [[7], [1]] and population.steps == 16


def test_an_env_that_gives_nan_only_costs_the_member_its_fitness():
    options = {"hidden": 1, "normalize_obs": False, "env_workers": 0, "max_steps": 9}
    options |= {"env_arg": {"fails": "nan", "after": 3, "max_episode_steps": 9}, "n_repeats": 1}
    with Population(Walk, pop_size=2, policy="deterministic", **options) as population:
        fitness = population.evaluate(np.eye(population.size)[-2:])
    np.testing.assert_array_equal(fitness, [np.nan, 1])


def test_ant_has_the_published_policy_and_stands_in_the_last_cell():
    options = {"pop_size": 1, "n_repeats": 8, "env_workers": 0}
    with Population("Ant-v5", descriptors="feet", **options) as population:
        assert population.size == 6824
        assert population.evaluate([population.start])[0] == pytest.approx(500, abs=10)
        assert (population.descriptors > 0.9).all()


def test_ants_camera_follows_it():
    ant = plan_evolve("gym/Ant-v5", algo="es").env.factory().unwrapped
    assert ant.mujoco_renderer.camera_id == ant.model.camera("track").id


def test_members_of_the_wrong_size_are_refused():
    with pytest.raises(MairlError, match="members"):
        Population(ENV, pop_size=1, normalize_obs=False).evaluate(np.zeros([1, 3]))
