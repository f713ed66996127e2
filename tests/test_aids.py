"""What `mairl imitate` does when no method is named."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from conftest import ORIGINAL_PICKLE, SMALL
from test_learner import same, setup

import mairl
from mairl import picking
from mairl.catalog import resolve_env
from mairl.config import configure
from mairl.core.policy import with_lengths
from mairl.playing import on_device
from mairl.store.demo_files import read_demos
from mairl.store.policies import read_policy
from mairl.store.shipped import shipped_demos, shipped_policy
from mairl.symmetries import spans_of


def test_with_no_method_it_is_aided_gail_and_a_named_one_stays_as_published():
    def chosen(algo, preset, env="simple_spread"):
        return configure(True, algo, None, preset, resolve_env(env, {}), {})

    assert chosen(None, None) == chosen("gail", "aided") != chosen("gail", None)
    assert chosen(None, "paper") == chosen("gail", "paper")
    hosted = chosen(None, None, "gym/CartPole-v1").settings
    assert (hosted.symmetries, hosted.distances, hosted.keep) == ("none", False, "closest")


def test_distances_are_of_each_vector_and_each_pair():
    obs = np.float32([[[9, 3, 4, 3, 0]]])
    found = with_lengths(obs, spans_of([1, 3], 5))[0, 0]
    np.testing.assert_allclose(found, [9, 3, 4, 3, 0, *np.log([5.1, 3.1, 4.1])], rtol=1e-6)


@pytest.mark.parametrize(
    ("found", "has_start", "index"),
    [
        ([1.04, 1.0, 1.0], True, 0),
        ([1.1, 1.0, 1.04, 1.2], True, 2),
        ([1.0, 1.01, 2.0], False, 1),
    ],
)
def test_a_snapshot_must_be_clearly_closer_than_the_cloned_start(found, has_start, index):
    assert picking.choice(found, has_start) == index


def test_the_demonstrator_is_closer_than_random_play_whatever_the_rewards(gail_run):
    world = "simple_speaker_listener"
    demos, expert = read_demos(shipped_demos(world)), on_device(read_policy(shipped_policy(world)))
    aimless = expert._replace(actors=tf.nest.map_structure(tf.zeros_like, expert.actors))
    config = setup(world=world, symmetries="none")[0]
    near, far = picking.distances(config, demos, (), [expert, aimless])
    assert near < far / 5
    assert picking.distances(config, replace(demos, rewards=None), (), [expert]) == [near]


def test_a_run_keeps_the_snapshot_that_it_names(gail_run, monkeypatch):
    monkeypatch.setattr(picking, "choice", lambda found, has_start: 0)
    run = mairl.imitate(ORIGINAL_PICKLE, **SMALL)
    assert run.kept == 0 and "the policy is the cloned start" in str(run)
    assert run.evaluations["policy"].returns == run.evaluations["bc_start"].returns
    assert mairl.evaluate(run).returns == run.evaluations["bc_start"].returns
    kept = read_policy(gail_run.path / f"snapshots/update-{gail_run.kept:07}.npz")
    assert same(on_device(kept), on_device(read_policy(gail_run)))


def test_the_cloned_start_is_what_bc_trains(gail_run):
    options = {name: SMALL[name] for name in ("bc_iters", "hidden")}
    cloned = mairl.imitate(ORIGINAL_PICKLE, algo="bc", preset="aided", **options)
    assert cloned.evaluations["policy"].returns == gail_run.evaluations["bc_start"].returns


def test_a_search_starts_from_a_policy_that_reads_distances(gail_run):
    with mairl.Population(gail_run.env, init=gail_run, pop_size=1, n_repeats=2) as population:
        saved = population.save(population.start, "start.npz")
    assert mairl.evaluate(saved).returns == mairl.evaluate(gail_run).returns
