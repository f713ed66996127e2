"""The training steps, run eagerly on tiny networks."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tiny import ROWS, same, setup, trained

from mairl.algorithms import acktr, adversarial, gae, kfac
from mairl.config.methods import algos
from mairl.config.training import stored_config
from mairl.data.demo_files import read_demos
from mairl.environments.factory import make_env
from mairl.policies.stored import read_policy
from mairl.rollouts.rollout import playing_back, rollout
from mairl.training.state import prepare, training_data
from mairl.training.steps import compiled_steps
from mairl.utils import graph, prng


def each_moved(before, after):
    return {not same(old, new) for old, new in zip(before, after, strict=True)}


@pytest.mark.parametrize(
    ("algo", "disc_type", "preset"),
    [*((*row, None) for row in ROWS), *((algo, None, "paper") for algo in dict(ROWS))],
)
def test_every_method_trains_agents_of_unequal_sizes(algo, disc_type, preset):
    config, state, rows = setup(algo, disc_type, "simple_push", preset)
    cloned = trained(config, state, rows, updates=0)
    after = trained(config, cloned, rows, updates=1)
    assert graph.all_finite(after)
    method = config.method
    assert each_moved(state.policy.actors, cloned.policy.actors) == {method.imitates}
    assert each_moved(cloned.policy.actors, after.policy.actors) == {method.rolls_out}
    if method.rolls_out:
        critics = ([critic.mlp for critic in each.acktr.critics] for each in (cloned, after))
        assert each_moved(*critics) == {True}
    if method.adversarial:
        assert each_moved(cloned.adversary.weights.mlps, after.adversary.weights.mlps) == {True}


@pytest.mark.parametrize(
    ("algo", "disc_type"),
    [("gail", "centralized"), ("airl", None), ("codail", "decentralized-all")],
)
def test_methods_train_a_group_of_like_agents_beside_another(algo, disc_type):
    config, state, rows = setup(algo, disc_type, "simple_tag", bc_iters=1)
    assert graph.all_finite(trained(config, state, rows, updates=1))


def with_other_rewards(env):
    honest = env.reward
    env.reward = lambda state: tf.sin(1000 * honest(state))
    return env


@pytest.mark.parametrize(
    ("algo", "disc_type"), [row for row in ROWS if row[0] not in ("bc", "dagger")]
)
def test_only_experts_depend_on_the_true_reward(algo, disc_type):
    config, state, rows = setup(algo, disc_type, "simple_speaker_listener")
    plain = trained(config, state, rows, updates=1)
    altered = trained(config, state, rows, with_other_rewards(make_env(config.env)), updates=1)
    assert not same(plain.tally, altered.tally)
    assert same(plain._replace(tally=()), altered._replace(tally=())) == (algo in algos(True))


def test_identical_agents_stay_identical_and_others_do_not():
    config, state, rows = setup("codail", world="simple_tag", identical="F,T,F,F")
    state = trained(config, state, rows)
    state = trained(config, state._replace(acktr=kfac.refresh_all(state.acktr)), rows)
    for layer in tf.nest.flatten(
        [state.policy.actors[0], state.policy.opponents[0], state.acktr.critics[0].mlp]
    ):
        assert np.array_equal(layer[0], layer[1]) and not np.array_equal(layer[0], layer[2])


def test_the_actor_waits_out_the_warmup_while_the_critic_learns():
    config, state, _ = setup("mack", warmup=2)
    warm = trained(config, state, None)
    assert same(state.policy, warm.policy) and not same(state.acktr.critics, warm.acktr.critics)
    assert not same(warm.policy, trained(config, warm, None, updates=1).policy)


def test_a_critic_reads_all_observations_and_only_the_others_actions():
    config, state, _ = setup("mack", world="simple_speaker_listener", normalize_obs=False)
    obs = tf.fill([1, 1, 3], 1.0), tf.fill([1, 1, 11], 2.0)
    action = tf.one_hot([[2]], 3), tf.one_hot([[0]], 5)
    speaker, listener = acktr.critic_inputs(config, state.policy, obs, action)
    assert np.ravel(speaker).tolist() == [1] * 3 + [2] * 11 + [1, 0, 0, 0, 0]
    assert np.ravel(listener).tolist() == [2] * 11 + [1] * 3 + [0, 0, 1]
    config, _, _ = setup("mack", world="simple_speaker_listener", critic_obs="own")
    speaker, _ = acktr.critic_inputs(config, state.policy, obs, action)
    assert np.ravel(speaker).tolist() == [1] * 3 + [1, 0, 0, 0, 0]


def test_a_time_limit_bootstraps_from_the_observation_before_the_reset():
    config, state, _ = setup("mack", world="simple_push")
    # Without weights on the other's action, a value depends on the observations alone.
    blind = tuple(
        c._replace(mlp=c.mlp.with_layers([first * np.float32(np.arange(35) < 29)[:, None], *rest]))
        for c in state.acktr.critics
        for first, *rest in [c.mlp.layers]
    )
    learners, seed = state.acktr._replace(critics=blind), prng.root_seed(0, 0)
    still = (tf.one_hot([[0] * 4], 5),) * 2
    carry = state.envs._replace(age=tf.constant([49, 48, 47, 0]))
    steps = rollout(make_env(config.env), playing_back(still), carry, seed, 3).steps
    found = acktr.bootstrap_values(config, state.policy, learners, steps, seed)
    for time, cut in enumerate([[1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 1]]):
        obs = tuple(each[time] for each in steps.next_obs)
        expected = acktr.values(learners, acktr.critic_inputs(config, state.policy, obs, still))
        np.testing.assert_allclose(found[time], expected * cut, atol=1e-5)


@pytest.mark.parametrize(("algo", "reward"), [("gail", -2), ("airl", -2), ("constant", 0)])
def test_an_ended_episode_is_worth_the_absorbing_reward_for_ever(algo, reward, monkeypatch):
    config, state, rows = setup(algo, gamma=0.75, bc_iters=0)
    config = replace(config, settings=replace(config.settings, centre_reward=False))
    if state.adversary:
        weights = state.adversary.weights._replace(end=tf.fill([3, 1], -2 / adversarial.END_GAIN))
        state = state._replace(adversary=state.adversary._replace(average=weights))
    found, advantages = [], gae.advantages

    def all_terminal(steps, step_reward, value, *rest):
        ended = steps._replace(terminated=tf.ones_like(steps.terminated))
        found.append(advantages(ended, step_reward, value, *rest) + value - step_reward)
        return found[0]

    monkeypatch.setattr(gae, "advantages", all_terminal)
    trained(config, state, rows, updates=1)
    np.testing.assert_allclose(found[0], 0.75 * reward / (1 - 0.75), atol=1e-4)


def test_a_critics_unit_cannot_outgrow_the_rewards():
    target, reward = tf.constant([[-1e9, 1e9], [1.0, 3.0]]), tf.constant([[2.0, -2.0]] * 2)
    np.testing.assert_allclose(acktr.return_spread(target, reward, 0.9), [[20], [1]], atol=2e-3)


def test_the_step_is_traced_once_for_any_count(gail_run):
    archive = read_policy(gail_run).archive
    config = stored_config(archive.header, archive.env)
    state, rows = prepare(config, read_demos(gail_run.path / "demos.npz"))
    config = config.given_symmetries(archive.arrays["symmetries"])
    phase, data = compiled_steps(config)[1], training_data(config, rows)
    for count in (3, 1):
        state, metrics = phase(state, data, count, "the test", refreshes=count == 1)
    assert int(state.updates) == 4 and metrics["disc_loss"].shape == (1, 2)
    assert phase.advance.experimental_get_tracing_count() == 1
