"""Turns and mirrors: true of the worlds, and used only where the demonstrator shares them."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from mairl.worlds.mirrors import MIRRORS, mirrored_action, mirrored_obs
from test_learner import same, setup

import mairl
from mairl import training
from mairl.catalog import WORLDS, resolve_env
from mairl.config import configure
from mairl.core import graph
from mairl.learn import symmetry, train, trial
from mairl.learn.phases import cloning_phase
from mairl.learn.rows import take
from mairl.store.demo_files import read_demos
from mairl.store.demos import choose_episodes
from mairl.store.policies import random_policy
from mairl.store.shipped import shipped_demos
from mairl.training import prepare
from mairl.worlds.scenarios import make_env

MATRICES = [[[-1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]]


@pytest.mark.parametrize(("mirror", "matrix"), list(zip(MIRRORS, MATRICES, strict=True)))
@pytest.mark.parametrize("name", WORLDS)
def test_a_mirrored_episode_is_an_episode_of_the_world(name, mirror, matrix):
    env_id, rng = resolve_env(name, {}), np.random.default_rng(0)
    env, state = make_env(env_id), make_env(env_id).reset(graph.root_seed(0, 0), 300)
    for _ in range(4):
        image = state._replace(
            **{
                key: tf.einsum("ij,njc->nic", np.float32(matrix), getattr(state, key))
                for key in ("pos", "vel", "landmarks")
            }
        )
        action = tuple(
            tf.one_hot(rng.integers(g.action_size, size=(g.size, 300)), g.action_size)
            for g in env.spec.groups
        )
        state, reward, ended = env.step(state, action)
        image, image_reward, image_ended = env.step(image, mirrored_action(env_id, mirror, action))
        expected = mirrored_obs(env_id, mirror, env.observe(state))
        for found, wanted in zip(env.observe(image), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)
        np.testing.assert_allclose(image_reward, reward, atol=1e-4)
        np.testing.assert_array_equal(image_ended, ended)


def test_a_row_is_drawn_in_eight_ways_equally_often_and_whole():
    config, _, rows = setup()
    row = take(rows, [2])
    row = row._replace(action=(tf.one_hot([[1]] * 3, 5),))
    drawn = symmetry.draw(config, row, tf.constant(True), graph.root_seed(0, 0), 4000)
    whole = np.concatenate([drawn.obs[0], drawn.action[0], drawn.next_obs[0]], -1)
    images, counts = np.unique(whole, axis=1, return_counts=True)
    assert len(np.unique(drawn.obs[0], axis=1)[0]) == len(images[0]) == 8
    assert np.abs(counts - 500).max() < 80
    # The move was +x, so the speed along the image's move is the row's speed along x.
    moves = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])[np.argmax(drawn.action[0], -1)]
    for image, original in ((drawn.obs, row.obs), (drawn.next_obs, row.next_obs)):
        along = (image[0].numpy()[..., :2] * moves).sum(-1)
        np.testing.assert_allclose(along, np.broadcast_to(original[0][..., 0], along.shape))

    plain = symmetry.draw(config, row, tf.constant(False), graph.root_seed(0, 0), 5)
    assert same(plain, take(row, [0] * 5))


def test_held_out_episodes_are_whole_and_never_trained_on():
    _, _, rows = setup()
    steps = rows.absorbed.shape[1]
    rows = rows._replace(absorbed=tf.range(steps, dtype=tf.float32)[None, :, None])
    kept, held = trial.split(rows, np.array([3, 1, 1, 1, 1, 2, steps - 9]))
    assert np.ravel(held.absorbed).tolist() == [0, 1, 2, 7, 8]
    assert set(np.ravel(kept.absorbed)) == set(range(steps)) - {0, 1, 2, 7, 8}


def test_auto_mirrors_a_symmetric_demonstrator_and_not_a_lopsided_one():
    demos = choose_episodes(read_demos(shipped_demos("simple_speaker_listener")), 30, None, 0)
    config = configure(True, "bc", None, None, demos.env, {"bc_iters": 300, "bc_batch": 200})
    cloning = cloning_phase(config)

    def chosen(demos):
        return trial.mirrors_help(config, cloning, *prepare(config, demos), demos.lengths, print)

    assert chosen(demos)
    always_right = np.stack([demos.actions[:, 0], np.ones_like(demos.actions[:, 1])], axis=1)
    assert not chosen(replace(demos, actions=always_right))
    assert not chosen(choose_episodes(demos, 1, None, 0))


@pytest.mark.parametrize("verdict", [True, False])
def test_a_run_follows_the_trial_and_says_so(verdict, monkeypatch):
    monkeypatch.setattr(training, "mirrors_help", lambda *_: verdict)
    monkeypatch.setattr(training, "run_phase", lambda logs, config, phase, state, rows: state)
    monkeypatch.setattr(
        training, "read_policy", lambda _: random_policy(resolve_env("simple_tag", {}))
    )
    run = mairl.imitate("simple_speaker_listener", algo="bc")
    assert run.to_json()["symmetries"] == ["mirrors"] * verdict
    assert ("turned and mirrored" in str(run)) == verdict


def test_auto_needs_cloning_and_the_paper_preset_has_no_symmetries():
    assert setup(bc_iters=0, bc_batch=None)[0].settings.symmetries == "none"
    assert setup(preset="paper")[0].settings.symmetries == "none"


@pytest.mark.parametrize(
    "options",
    [
        {"symmetries": "auto", "bc_iters": 0},
        {"symmetries": "auto", "traj_limitation": 1},
        {"symmetries": "mirrors", "bc_iters": 0, "algo": "constant"},
    ],
)
def test_symmetries_that_cannot_act_are_refused(options):
    with pytest.raises(mairl.MairlError, match="--symmetries cannot act"):
        mairl.imitate("simple_push", **options)


def test_the_anchor_and_the_discriminator_both_see_mirrored_rows():
    config, state, rows = setup()
    plain, mirrored = (
        train.update_step(config, make_env(config.env), state._replace(mirrors=flag), rows)[0]
        for flag in tf.constant([False, True])
    )
    assert not same(plain.policy, mirrored.policy)
    assert not same(plain.adversary.weights, mirrored.adversary.weights)
