"""The training steps, run eagerly on tiny networks."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import ADVERSARIAL, ROWS, learners_steps, same, setup, step, terminate, trained

from mairl.algorithms.discriminator import END_GAIN
from mairl.algorithms.learners import actor_critic
from mairl.rollouts.rollout import playing_back, rollout
from mairl.utils import graph, prng


def each_moved(before, after):
    return {not same(old, new) for old, new in zip(before, after, strict=True)}


@pytest.mark.parametrize(
    ("algo", "disc_type", "preset", "learner"),
    [
        *((*row, None, None) for row in ROWS),
        *((algo, None, "paper", None) for algo in dict(ROWS)),
        *((*row, None, "ppo") for row in [("mack_om", None), *ADVERSARIAL]),
    ],
)
def test_every_method_trains_agents_of_unequal_sizes(algo, disc_type, preset, learner):
    algorithm, state, data = setup(algo, disc_type, "simple_push", preset, learner=learner)
    cloned = trained(algorithm, state, data, updates=0)
    after = trained(algorithm, cloned, data, updates=1)
    assert graph.all_finite(after)
    first, second, third = (each["policy"].actors for each in (state, cloned, after))
    assert each_moved(first, second) == {not algo.startswith("mack")}
    learns = algo not in ("bc", "dagger")
    assert each_moved(second, third) == {learns}
    if learns:
        critics = ([c.network for c in each["learner"].critics] for each in (cloned, after))
        assert each_moved(*critics) == {True}
    if algo in dict(ADVERSARIAL):
        assert each_moved(*(each["adversary"].weights.mlps for each in (cloned, after))) == {True}


@pytest.mark.parametrize(
    ("algo", "disc_type"),
    [("gail", "centralized"), ("airl", None), ("codail", "decentralized-all")],
)
def test_methods_train_a_group_of_like_agents_beside_another(algo, disc_type):
    assert graph.all_finite(trained(*setup(algo, disc_type, "simple_tag", bc_iters=1), updates=1))


@pytest.mark.parametrize(
    ("algo", "disc_type", "learner"),
    [
        *((*row, "acktr") for row in ROWS if row[0] not in ("bc", "dagger")),
        *((algo, None, "ppo") for algo in ("mack", "gail", "airl")),
    ],
)
def test_only_experts_depend_on_the_true_reward(algo, disc_type, learner, monkeypatch):
    algorithm, state, data = setup(algo, disc_type, "simple_speaker_listener", learner=learner)
    state = trained(algorithm, state, data, updates=0)
    plain, honest = step(algorithm, state, data)[0], algorithm.simulator.reward
    monkeypatch.setattr(algorithm.simulator, "reward", lambda state: tf.sin(1000 * honest(state)))
    altered = step(algorithm, state, data)[0]
    assert not same(plain.pop("tally"), altered.pop("tally"))
    assert same(plain, altered) == (not algo.startswith("mack"))


@pytest.mark.parametrize("learner", ["acktr", "ppo"])
def test_identical_agents_stay_identical_and_others_do_not(learner):
    options = {"world": "simple_tag", "identical": "F,T,F,F", "learner": learner}
    algorithm, state, data = setup("codail", **options)
    state = algorithm.refresh(trained(algorithm, state, data, updates=1))
    state = step(algorithm, state, data)[0]
    policy, critic = state["policy"], state["learner"].critics[0].network
    for layer in tf.nest.flatten([policy.actors[0], policy.opponents[0], critic]):
        assert np.array_equal(layer[0], layer[1]) and not np.array_equal(layer[0], layer[2])


@pytest.mark.parametrize("learner", ["acktr", "ppo"])
def test_the_actor_waits_out_the_warmup_while_the_critic_learns(learner):
    algorithm, state, data = setup("mack", warmup=2, learner=learner)
    warm = trained(algorithm, state, data)
    assert same(state["policy"], warm["policy"])
    assert not same(*(each["learner"].critics[0].network for each in (state, warm)))
    assert not same(warm["policy"], step(algorithm, warm, data)[0]["policy"])


SPEAKER, LISTENER, SAID, MOVED = [1] * 3, [2] * 11, [0, 0, 1], [1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("learner", "critic_obs", "expected"),
    [
        ("acktr", "all", [SPEAKER + LISTENER + MOVED, LISTENER + SPEAKER + SAID]),
        ("acktr", "own", [SPEAKER + MOVED, LISTENER + SAID]),
        ("ppo", "all", [SPEAKER + LISTENER, LISTENER + SPEAKER]),
        ("ppo", "own", [SPEAKER, LISTENER]),
    ],
)
def test_what_each_critic_reads(learner, critic_obs, expected):
    options = {"learner": learner, "critic_obs": critic_obs, "normalize_obs": False}
    algorithm, state, _ = setup("mack", world="simple_speaker_listener", **options)
    obs, action = (
        tuple(tf.constant([[row]], tf.float32) for row in pair)
        for pair in ((SPEAKER, LISTENER), (SAID, MOVED))
    )
    inputs = algorithm.learner.critic_inputs(state["policy"], obs, action)
    assert [np.ravel(each).tolist() for each in inputs] == expected
    assert actor_critic.values(state["learner"], inputs).shape == (2, 1)


def test_a_time_limit_bootstraps_from_the_observation_before_the_reset():
    # PPO's critics read no actions, so a value depends on the observations alone.
    algorithm, state, _ = setup("mack", world="simple_push", learner="ppo")
    learner, critics, policy = algorithm.learner, state["learner"], state["policy"]
    still, seed = (tf.one_hot([[0] * 4], 5),) * 2, prng.root_seed(0, 0)
    carry = state["envs"]._replace(age=tf.constant([49, 48, 47, 0]))
    steps = rollout(algorithm.simulator, playing_back(still), carry, seed, 3).steps
    found = learner.bootstrap_values(critics, policy, steps, seed)
    for time, cut in enumerate([[1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 1]]):
        obs = tuple(each[time] for each in steps.next_obs)
        expected = actor_critic.values(critics, learner.critic_inputs(policy, obs, still))
        np.testing.assert_allclose(found[time], expected * cut, atol=1e-5)


@pytest.mark.parametrize(("algo", "reward"), [("gail", -2), ("airl", -2), ("constant", 0)])
def test_an_ended_episode_is_worth_the_absorbing_reward_for_ever(algo, reward, monkeypatch):
    algorithm, state, data = setup(algo, gamma=0.75, bc_iters=0, centre_reward=False)
    if adversary := state.get("adversary"):
        weights = adversary.weights._replace(end=tf.fill([3, 1], -2 / END_GAIN))
        state["adversary"] = adversary._replace(average=weights)
    going_on = learners_steps(monkeypatch, algorithm, state, data)
    terminate(monkeypatch, algorithm, tf.ones(4, tf.bool))
    ending = learners_steps(monkeypatch, algorithm, state, data)
    assert np.all(ending.terminated) and not np.any(going_on.terminated)
    gained = ending.reward[0] - going_on.reward[0]  # the later steps are of other episodes
    np.testing.assert_allclose(gained, 0.75 * reward / (1 - 0.75), atol=1e-4)


def test_a_critics_unit_cannot_outgrow_the_rewards():
    target, reward = tf.constant([[-1e9, 1e9], [1.0, 3.0]]), tf.constant([[2.0, -2.0]] * 2)
    found = actor_critic.return_spread(target, reward, 0.9)
    np.testing.assert_allclose(found, [[20], [1]], atol=2e-3)
