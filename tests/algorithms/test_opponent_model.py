"""Opponent models, alone and inside a policy."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import data_of, same, setup, trained

from mairl.algorithms import opponent_model, train_step
from mairl.algorithms.transitions import Transitions
from mairl.environments.factory import make_env
from mairl.environments.spec import plain_spec
from mairl.networks.network import mlp_of
from mairl.policies.policy import Policy, actor_inputs
from mairl.utils import prng

# Two agents with two actions each, and one with three.
SPEC = plain_spec(("a", "b", "c"), (1, 1, 1), (2, 2, 3), 50)


def test_the_loss_sums_over_the_others_and_accuracy_is_per_other():
    action = tf.one_hot([[0, 1], [1, 1]], 2), tf.one_hot([[2, 0]], 3)
    chances = np.log(np.float32([0.25, 0.75, 0.2, 0.3, 0.5]))
    rows = Transitions((), action, (), (), (), (), tf.ones([3, 2, 1]))
    loss, accuracy = opponent_model.loss(SPEC, 0, tf.broadcast_to(chances, [2, 2, 5]), rows)
    expected = -np.log([0.75 * 0.5 * 0.75 * 0.2, 0.25 * 0.5 * 0.75 * 0.2]) / 2
    np.testing.assert_allclose(loss, expected, rtol=1e-6)
    np.testing.assert_array_equal(accuracy, [[1, 0.5], [0.5, 0.5]])


def test_guesses_are_drawn_for_each_other_agent_apart():
    model = tf.broadcast_to(np.log(np.float32([0.25, 0.75, 0.9, 0.1])), [1, 2, 4])
    models = mlp_of([tf.zeros([2, 2, 5])]), mlp_of([model])
    policy = Policy(((), ()), (0.0, 0.0), (1.0, 1.0), models)
    rows = Transitions(
        (tf.zeros([2, 4000, 1]), tf.zeros([1, 4000, 1])), *[()] * 5, tf.ones([3, 4000, 1])
    )
    guessed = opponent_model.sample_actions(SPEC, policy, rows, prng.root_seed(0, 0))[1].numpy()[0]
    np.testing.assert_allclose(guessed.mean(axis=0), [0.25, 0.75, 0.9, 0.1], atol=0.025)
    assert (guessed[:, 0] * guessed[:, 2]).mean() == pytest.approx(0.25 * 0.9, abs=0.025)


def test_the_actor_reads_the_models_logits_and_its_loss_does_not_train_them(monkeypatch):
    config, state, _ = setup("mack_om", world="simple_speaker_listener", normalize_obs=False)
    obs = tf.ones([1, 1, 3]), tf.ones([1, 1, 11])
    logits = state.policy.opponents[0](obs[0])
    assert np.ravel(actor_inputs(state.policy, obs)[0]).tolist() == [1] * 3 + [*np.ravel(logits)]

    assert not same(
        trained(config, state, None, updates=1).policy.opponents, state.policy.opponents
    )
    monkeypatch.setattr(train_step, "model_opponents", lambda config, state, *_: (state, {}))
    after = trained(config, state, None, updates=1).policy
    assert same(after.opponents, state.policy.opponents)
    assert not same(after.actors, state.policy.actors)


def test_the_papers_codails_reward_follows_its_guesses_and_its_discriminator_the_real_actions(
    monkeypatch,
):
    config, state, rows = setup("codail", world="simple_push", preset="paper")
    plain, plain_metrics = train_step.update_step(
        config, make_env(config.env), state, data_of(config, rows)
    )
    sample_actions = opponent_model.sample_actions
    monkeypatch.setattr(
        opponent_model, "sample_actions", lambda *a: tuple(1 - x for x in sample_actions(*a))
    )
    altered, metrics = train_step.update_step(
        config, make_env(config.env), state, data_of(config, rows)
    )
    assert same(plain.adversary, altered.adversary)
    assert (metrics["learned_reward"] != plain_metrics["learned_reward"]).numpy().all()


def test_both_phases_log_each_models_accuracy_and_refresh_its_curvature():
    config, state, rows = setup("codail", world="simple_speaker_listener")
    env = make_env(config.env)
    for optimizer, (after, metrics) in (
        ("bc_kfac", train_step.clone_step(config, state, rows)),
        ("acktr", train_step.update_step(config, env, state, data_of(config, rows))),
    ):
        assert np.shape(metrics["opponent_accuracy"]) == (2, 1)
        refreshed = train_step.refresh_inverses(optimizer, after)
        assert not same(refreshed.opponent_kfac, after.opponent_kfac)
