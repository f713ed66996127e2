"""What a clone keeps of its demonstrator: its noise and its rare actions."""

import numpy as np
import pytest
import tensorflow as tf

import mairl
from mairl.algorithms import noise, validation
from mairl.algorithms.learners.actor_critic import standardize
from mairl.networks.encoder import scaling_of


def test_a_gaussian_process_tells_noise_from_a_sharp_function():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    sharp = np.abs(x[:, :1]) + np.tanh(3 * x[:, 1:2])
    found = noise.noise_std(x, sharp + rng.normal(size=(400, 3)) * [0, 0.1, 0.4])
    np.testing.assert_allclose(found, [0, 0.1, 0.4], atol=0.03)


def test_a_clone_is_as_random_as_its_demonstrator(tmp_path):
    rng, stds = np.random.default_rng(0), np.array([0, 0.2])
    obs = rng.uniform(-1, 1, (1000, 2))
    actions = (obs / 2 + stds * rng.normal(size=obs.shape)).clip(-1, 1)
    demos = mairl.make_demos(obs, actions, lengths=[100] * 10, out=tmp_path / "demos.npz")
    run = mairl.imitate(demos, algo="bc", bc_iters=300, symmetries="none", bc_stop=False, hidden=16)
    agent = mairl.load_policy(run)
    [pi] = agent.distribution(obs).values()
    for noise_of in agent.act(obs) - agent.act(obs, det=True), pi.stddev():
        quiet, noisy = np.sqrt(np.square(noise_of).mean(axis=0))
        assert quiet < 0.01 and noisy == pytest.approx(0.2, abs=0.03)


def test_a_rare_action_is_cloned_without_the_inputs_that_do_not_matter(tmp_path):
    obs, test = np.random.default_rng(0).uniform(-1, 1, (2, 20_000, 4))
    actions = (obs[:3000, 1] > 0.98).astype(int)
    demos = mairl.make_demos(obs[:3000], actions, lengths=[100] * 30, out=tmp_path / "demos.npz")
    run = mairl.imitate(demos, algo="bc", symmetries="none")
    pressed, due = mairl.load_policy(run).act(test, det=True) == 1, test[:, 1] > 0.98
    assert pressed[due].mean() > 0.8 and due[pressed].mean() > 0.8
    assert "with --bc-lasso" in (run.path / "log.txt").read_text()


@pytest.mark.parametrize(("sparse", "weight"), [(0.4, 30), (0.6, 0)])
def test_the_lasso_is_kept_only_if_it_halves_the_held_out_error(sparse, weight, monkeypatch):
    def best(_, state, steps):
        return validation.Trial(1, sparse if state["bc_lasso"][0] else 1, steps)

    monkeypatch.setattr(validation.Selection, "best", best)
    selection = validation.Selection(mairl.Bc(), None, np.ones(5), print)
    assert selection.choose_bc_total({"bc_lasso": tf.constant([30.0])})["bc_lasso"] == [weight]


def test_a_zero_that_was_rounded_is_not_scaled_up():
    obs = np.float32([[1, 1e-8, 1e-4], [-1, -1e-8, -1e-4]])
    np.testing.assert_allclose(scaling_of(obs)[1], [1, 1, 1e-4])
    np.testing.assert_allclose(scaling_of(obs[:, 1:2])[1], [1e-8])  # unless all are so small


def test_advantages_below_the_floor_are_not_scaled_up():
    advantage = tf.constant([[0.1, -0.1], [4, -4]])
    found = standardize(advantage, tf.ones_like(advantage), 1.0)
    np.testing.assert_allclose(found, [[0.1, -0.1], [1, -1]], rtol=1e-5)
