"""Opponent models, alone and inside a policy."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import same, setup, step, trained

from mairl.algorithms import codail, opponent_model
from mairl.algorithms.transitions import Transitions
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
    policy = Policy(models, (0.0, 0.0), (1.0, 1.0), models)
    rows = Transitions(
        (tf.zeros([2, 4000, 1]), tf.zeros([1, 4000, 1])), *[()] * 5, tf.ones([3, 4000, 1])
    )
    guessed = opponent_model.sample_others(SPEC, policy, rows, prng.root_seed(0, 0))[1].numpy()[0]
    np.testing.assert_allclose(guessed.mean(axis=0), [0.25, 0.75, 0.9, 0.1], atol=0.025)
    assert (guessed[:, 0] * guessed[:, 2]).mean() == pytest.approx(0.25 * 0.9, abs=0.025)


def test_the_actor_reads_the_models_logits_and_its_loss_does_not_train_them(monkeypatch):
    algorithm, state, data = setup("mack_om", world="simple_speaker_listener", normalize_obs=False)
    policy, obs = state["policy"], (tf.ones([1, 1, 3]), tf.ones([1, 1, 11]))
    logits = policy.opponents[0](obs[0])
    assert np.ravel(actor_inputs(policy, obs)[0]).tolist() == [1] * 3 + [*np.ravel(logits)]

    assert not same(step(algorithm, state, data)[0]["policy"].opponents, policy.opponents)
    monkeypatch.setattr(type(algorithm), "fit_models", lambda _, state, *rest: (state, {}))
    after = trained(algorithm, state, data, updates=1)["policy"]
    assert same(after.opponents, policy.opponents) and not same(after.actors, policy.actors)


def test_the_papers_codails_reward_follows_its_guesses_and_its_discriminator_the_real_actions(
    monkeypatch,
):
    started = setup("codail", world="simple_push", preset="paper")
    plain, plain_metrics = step(*started)
    sample = opponent_model.sample_others
    monkeypatch.setattr(codail, "sample_others", lambda *a: tuple(1 - x for x in sample(*a)))
    altered, metrics = step(*started)
    assert same(plain["adversary"], altered["adversary"])
    assert (metrics["learned_reward"] != plain_metrics["learned_reward"]).numpy().all()


def test_both_phases_log_each_models_accuracy_and_refresh_its_curvature():
    algorithm, state, data = setup("codail", world="simple_speaker_listener")
    for index, phase in enumerate(algorithm.phases(state)):
        after, metrics = step(algorithm, state, data, index)
        assert np.shape(metrics["opponent_accuracy"]) == (2, 1)
        refreshed = algorithm.refresh({name: after[name] for name in phase.optimizers})
        assert not same(refreshed["opponent_optimizers"], after["opponent_optimizers"])
