"""What `mairl imitate` does when no method is named."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import ORIGINAL_PICKLE, SMALL
from tiny import configured, plan_imitate

import mairl
from mairl.algorithms.learned_reward import read_reward
from mairl.api.plans import Unrecorded
from mairl.data.demo_files import read_demos
from mairl.environments.registry import resolve_env, shipped_demos, shipped_policy
from mairl.environments.symmetries import spans_of
from mairl.policies.policy import with_lengths
from mairl.policies.stored import on_device, read_policy
from mairl.training import early_stopping, weight_average


def chosen(algo=None, env="simple_spread", **options):
    return plan_imitate(Unrecorded(resolve_env(env, {}), 10), algo=algo, **options).root


def test_with_no_method_it_is_aided_gail():
    assert chosen() == chosen("gail", preset="aided") != chosen("gail")
    assert chosen(preset="paper") == chosen("gail", preset="paper")
    external = chosen(env="gym/CartPole-v1")
    assert (external.symmetries, external.distances, external.keep) == ("auto", True, "blend")


def test_distances_are_of_each_vector_and_each_pair():
    obs = np.float32([[[9, 3, 4, 3, 0]]])
    found = with_lengths(obs, spans_of([1, 3], 5))[0, 0]
    np.testing.assert_allclose(found, [9, 3, 4, 3, 0, *np.log([5.1, 3.1, 4.1])], rtol=1e-6)


@pytest.mark.parametrize(
    ("found", "share"),
    [
        ([100, 101, 102, 103, 104], 0),
        ([0, 0, 0, 0, 0], 0),
        ([100, 101, 99, 98, 97], 0.5),
        ([100, 90, 80, 90, 100], 0.5),
        ([100, 80, 60, 40, 20], 1),
    ],
)
def test_no_more_training_is_blended_in_than_brings_play_closer(found, share):
    assert weight_average.chosen_share(found, cooperates=False) == share


@pytest.mark.parametrize(
    ("found", "share"),
    [([0.054, 0.053, 0.055, 0.057, 0.059], 1), ([0.5, 0.5, 0.51, 0.55, 0.6], 0.5), ([0] * 5, 1)],
)
def test_one_team_keeps_its_training_unless_that_is_plainly_farther(found, share):
    assert weight_average.chosen_share(found, cooperates=True) == share


def test_only_the_default_method_with_no_steps_given_stops_early():
    def patience(algo=None, env="simple_spread", **options):
        return chosen(algo, env, **options).patience

    assert (patience(), patience(steps=10**6, patience=3)) == (5, 3)
    assert patience("gail") == patience(steps=10**6) == patience(env="gym/CartPole-v1") == 0


def test_the_default_method_takes_fewer_steps_from_many_episodes():
    def steps(demos="simple_spread", **options):
        return plan_imitate(demos, **options).root.steps

    env = resolve_env("simple_spread", {})
    assert steps() == steps(traj_limitation=100) == steps(Unrecorded(env, 200)) == 1_000_000
    assert steps(traj_limitation=99) == steps(Unrecorded(env, 10)) == 2_000_000
    assert steps(algo="gail") == steps(ret_threshold=-40) == steps(symmetries="none") == 2_000_000


def test_cloning_goes_on_through_a_plateau_only_in_competitive_envs():
    found = [plan_imitate(env).root.bc_patience for env in ("simple_tag", "simple_spread")]
    assert found == [0, 500]


def test_only_a_clear_gain_counts_as_coming_closer():
    found = [early_stopping.since_improvement(each) for each in ([], [3, 2], [3, 2, 4, 1.999])]
    assert found == [0, 0, 2]


@pytest.mark.slow
def test_training_stops_when_it_comes_no_closer_and_resumes_as_it_would_have(monkeypatch):
    measured = {}

    def distances(algorithm, demos, symmetries, policies):
        """3, 2, and then 1 for each policy that is new."""
        weights = policies[0].actors[1].layers[0].numpy().tobytes()
        return [measured.setdefault(weights, max(3 - len(measured), 1))]

    monkeypatch.setattr(early_stopping, "distances", distances)
    run = mairl.imitate(ORIGINAL_PICKLE, patience=2, warmup=12, **SMALL)
    assert run.steps == SMALL["steps"] * 9 // 20 and mairl.inspect(run)["complete"]
    for lost in ([], [Path(mairl.inspect(run)["checkpoint"])]):
        for path in run.path / "evaluation.json", *lost:
            path.unlink()
        assert mairl.resume(run) == run
    assert mairl.resume(run, steps=SMALL["steps"]).steps == SMALL["steps"]


def test_the_demonstrator_is_closer_than_random_play_whatever_the_rewards(gail_run):
    world = "simple_speaker_listener"
    demos, expert = read_demos(shipped_demos(world)), on_device(read_policy(shipped_policy(world)))
    aimless = expert._replace(actors=tf.nest.map_structure(tf.zeros_like, expert.actors))
    algorithm = configured(env=world, symmetries="none")
    near, far = weight_average.distances(algorithm, demos, (), [expert, aimless])
    assert near < far / 5
    assert weight_average.distances(algorithm, replace(demos, rewards=None), (), [expert]) == [near]


@pytest.mark.parametrize("share", [0, 0.25])
def test_a_runs_policy_is_the_blend_that_it_names(share, gail_run, monkeypatch):
    monkeypatch.setattr(weight_average, "chosen_share", lambda *_: share)
    run = mairl.imitate(ORIGINAL_PICKLE, **SMALL)
    assert run.trained_share == share and f"{share:.0%} trained" in str(run)
    layers = [np.load(path)["policy/actors/1/0"] for path in sorted(run.path.glob("snapshots/*"))]
    expected = (1 - share) * layers[0] + share * np.mean(layers[11:], axis=0)
    found = np.load(mairl.inspect(run)["checkpoint"])["policy/actors/1/0"]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    returns = run.evaluations["policy"].returns
    assert mairl.evaluate(run).returns == returns
    assert (returns == run.evaluations["bc_start"].returns) == (share == 0)
    # Training and the learned reward go on from the last snapshot, and not from the blend.
    np.testing.assert_array_equal(read_reward(run).policy.weights.actors[1].layers[0], layers[-1])
    (run.path / "evaluation.json").unlink()
    assert mairl.resume(run).evaluations == run.evaluations
    np.testing.assert_array_equal(read_reward(run).policy.weights.actors[1].layers[0], layers[-1])


def test_the_bc_initialisation_is_what_bc_trains(gail_run):
    options = {name: SMALL[name] for name in ("bc_iters", "hidden")}
    cloned = mairl.imitate(ORIGINAL_PICKLE, algo="bc", preset="aided", **options)
    assert cloned.evaluations["policy"].returns == gail_run.evaluations["bc_start"].returns


def test_a_search_starts_from_a_policy_that_reads_distances(gail_run):
    with mairl.Population(gail_run.env, init=gail_run, pop_size=1, n_repeats=2) as population:
        saved = population.save(population.start, "start.npz")
    assert mairl.evaluate(saved).returns == mairl.evaluate(gail_run).returns


def test_the_latest_discriminator_is_smoother_for_fewer_demonstrations():
    def penalty(episodes, env="gym/CartPole-v1", **options):
        demos = Unrecorded(resolve_env(env, {}), episodes)  # of 500 steps each
        return plan_imitate(demos, **options).root.grad_penalty

    assert [penalty(each) for each in (1, 20, 1000)] == [0.2, 0.01, 0.003]
    assert penalty(1000, traj_limitation=20) == 0.01
    assert penalty(1, "simple_spread") == 0.003
