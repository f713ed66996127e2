"""Each method's loss and reward, worked by hand on one batch of two agents in keep-away."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tiny import ADVERSARIAL, choose_episodes, configured

from mairl.algorithms import adversary, codail, gail
from mairl.algorithms.discriminator import END_GAIN, Discriminator
from mairl.algorithms.transitions import Transitions, column, demo_transitions
from mairl.data.demo_files import read_demos
from mairl.environments.registry import shipped_demos
from mairl.networks.network import CATEGORICAL, mlp_of
from mairl.policies.policy import Policy
from mairl.utils import graph, prng


def linear(*rows):
    """A network of one layer. Each argument is an input's weights, and the last is the bias."""
    return mlp_of([tf.constant(np.float32(rows).reshape(1, len(rows), -1))], CATEGORICAL)


# Each agent sees one number, and takes action 1 at a chance of 3/4.
POLICY = Policy((linear([0, 0], [0, np.log(3)]),) * 2, (tf.zeros(1),) * 2, (tf.ones(1),) * 2)


def method_of(algo="gail", disc_type=None, world="simple_push", preset=None, **options):
    return configured(algo, disc_type, world, preset, **options)


def rows(obs, action, next_obs=None, terminated=(0, 0), absorbed=(0, 0), has_next=(1, 1)):
    return Transitions(
        tuple(map(column, obs)),
        tuple(tf.one_hot([each], 2) for each in action),
        tuple(map(column, next_obs or obs)),
        *map(column, (terminated, absorbed, has_next)),
        tf.ones([2, 2, 1]),
    )


EXPERT = rows([[1, 0], [2, -1]], [[1, 0], [0, 1]], next_obs=[[0, 2], [1, 1]])
LEARNER = rows([[0, -1], [1, 0]], [[1, 1], [0, 0]], next_obs=[[1, 1], [0, 2]])
BATCH = {1: EXPERT, 0: LEARNER}


def network(*mlps, end=0.0, shaping=()):
    outputs = sum(mlp.architecture.outputs for mlp in mlps)
    return Discriminator(mlps, tf.fill([outputs, 1], end / END_GAIN), shaping)


def log_d(z):
    return -np.log1p(np.exp(-np.array(z, float)))


def cross_entropy(on_expert, on_learner):
    """Summed over the outputs."""
    return -(log_d(on_expert).mean(-1) + log_d(-np.array(on_learner)).mean(-1)).sum() / 2


def loss(method, weights, batch=BATCH):
    return adversary.total_loss(method, weights, POLICY, batch)[0].numpy()


def rewards(method, weights, scored=LEARNER):
    return method.learned_rewards(weights, POLICY, scored).numpy()


# z_i = 2 o_i + a_i - 1
OWN = network(*[linear(2, 0, 1, -1)] * 2)
# z_i = 2 o_i + a_i + 3 a_j - 1
OWN_OBS = network(*[linear(2, 0, 1, 0, 3, -1)] * 2)
# z_i = 2 o_i - o_j + a_i + 3 a_j - 1
ALL = network(*[linear(2, -1, 0, 1, 0, 3, -1)] * 2)
# The same two logits from one network, and the first alone.
BOTH = network(linear([2, -1], [-1, 2], [0, 0], [1, 3], [0, 0], [3, 1], [-1, -1]))
FIRST = network(linear(2, -1, 0, 1, 0, 3, -1))
# The logits on the expert's rows and on the learner's, and the sum of the squared slopes.
ON_OWN = [[2, -1], [3, -2]], [[0, -2], [1, -1]], 2 * 5
ON_OWN_OBS = [[2, 2], [6, -2]], [[0, -2], [4, 2]], 2 * 14
ON_ALL = [[0, 3], [5, -2]], [[-1, -2], [4, 3]], 2 * 15
ON_FIRST = [[0, 3]], [[-1, -2]], 15


@pytest.mark.parametrize(
    ("algo", "disc_type", "weights", "worked", "reward"),
    [
        ("gail", "decentralized", OWN, ON_OWN, np.array),
        ("gail", "decentralized-all", ALL, ON_ALL, np.array),
        ("gail", "centralized", BOTH, ON_ALL, np.array),
        ("gail", "single", FIRST, ON_FIRST, lambda z: z * 2),
        ("ncdail", "decentralized", OWN_OBS, ON_OWN_OBS, np.array),
        ("ncdail", "decentralized-all", ALL, ON_ALL, np.array),
        ("codail", "decentralized", OWN_OBS, ON_OWN_OBS, np.array),
        ("codail", "decentralized-all", ALL, ON_ALL, np.array),
    ],
)
def test_a_plain_logit(algo, disc_type, weights, worked, reward):
    method = method_of(algo, disc_type, grad_penalty=0.1)
    on_expert, on_learner, slopes = worked
    expected = cross_entropy(on_expert, on_learner) + 0.1 * slopes
    assert loss(method, weights) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(rewards(method, weights), reward(on_learner), atol=1e-5)


def test_the_papers_gail_has_log_d():
    found = rewards(method_of(preset="paper"), OWN)
    np.testing.assert_allclose(found, log_d(ON_OWN[1]), atol=1e-5)


def test_the_papers_rewards_are_bounded_as_by_the_originals_small_constant():
    sure = network(*[linear(0, 0, 0, -500)] * 2)
    np.testing.assert_allclose(rewards(method_of(preset="paper"), sure), np.log(1e-10), atol=0.01)
    np.testing.assert_allclose(rewards(method_of(), sure), -500)
    clipped = [method_of(a, preset="paper").clip_logit for a in ("ncdail", "codail", "airl")]
    assert clipped == [True, True, False]


def test_a_team_shares_its_rewards_and_opponents_do_not():
    logit = tf.constant([[0.0], [3.0], [6.0], [-5.0]])
    for options, expected in ({}, [3, 3, 3, -5]), ({"team_reward": False}, [0, 3, 6, -5]):
        method = method_of(world="simple_tag", **options)
        np.testing.assert_allclose(np.ravel(method.agent_rewards(logit)), expected)


def test_the_papers_codail_trains_on_predicted_actions_in_place_of_the_others(monkeypatch):
    predicted = tf.one_hot([[1, 0]], 2), tf.one_hot([[0, 1]], 2)
    monkeypatch.setattr(codail, "sample_others", lambda *_: predicted)
    found = method_of("codail", preset="paper").learned_rewards(
        OWN_OBS, POLICY, LEARNER, prng.root_seed(0, 0)
    )
    np.testing.assert_allclose(found, [[3, -2], [1, 2]])


def test_zero_sum_labels_and_opposite_rewards(monkeypatch):
    method = method_of("gail", "zero-sum", grad_penalty=0)
    played = tf.one_hot([[0, 1]], 2), tf.one_hot([[1, 1]], 2)
    monkeypatch.setattr(gail, "sample_actions", lambda *_: played)
    batch = method.label_batches(POLICY, EXPERT, LEARNER, None)
    # With the learner as agent 1, with neither, and with the learner as agent 0.
    z = np.array([[3, 3], [0, 3], [-1, 4]])
    labels = np.array([[1], [0.5], [0]])
    expected = -(labels * log_d(z) + (1 - labels) * log_d(-z)).mean()
    assert loss(method, FIRST, batch) == pytest.approx(expected, rel=1e-5)
    first = 2 * np.exp(log_d([-1, -2])) - 1
    np.testing.assert_allclose(rewards(method, FIRST), [first, -first], atol=1e-6)

    # This has a squared slope of 2 at the actions (1, 0), which only one middle row holds.
    kinked = network(mlp_of(linear(0, 0, 0, 1, 1, 0, -1.5).layers + linear(1, 0).layers))
    penalised = loss(method_of("gail", "zero-sum", grad_penalty=3), kinked, batch)
    assert penalised - loss(method, kinked, batch) == pytest.approx(3, rel=1e-5)


# g_i = 2 o_i - 1 and h_i = o_i + 1
AIRL = network(*[linear(2, -1)] * 2, shaping=(linear(1, 1),) * 2)
PLAIN_AIRL = {"gamma": 0.5, "grad_penalty": 0, "h_penalty": 0, "l2": 0, "ent_coef": 1}
G_EXPERT, G_LEARNER = np.array([[1, -1], [3, -3]]), np.array([[-1, -3], [1, -1]])
# g + gamma h' - h - log pi
Z_EXPERT = G_EXPERT + np.array([[-1.5, 0.5], [-2, 1]]) - np.log([[0.75, 0.25], [0.25, 0.75]])
Z_LEARNER = G_LEARNER + np.array([[0, 1], [-1.5, 0.5]]) - np.log([[0.75, 0.75], [0.25, 0.25]])


def airl(disc_type=None, **options):
    return method_of("airl", disc_type, **PLAIN_AIRL | options)


def test_log_pi_has_the_weight_of_the_entropy_bonus_and_in_the_papers_1():
    log_pi = np.log([[0.75, 0.75], [0.25, 0.25]])
    found = rewards(airl(reward_from="logit", ent_coef=0.25), AIRL)
    np.testing.assert_allclose(found, Z_LEARNER + 0.75 * log_pi, atol=1e-6)
    found = rewards(airl(reward_from="logit", ent_coef=0.25, preset="paper"), AIRL)
    np.testing.assert_allclose(found, Z_LEARNER, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "penalty"),
    [
        ({}, 0),
        ({"l2": 0.1}, 0.1 * 2 * (4 + 1 + 1 + 1) / 2),
        ({"grad_penalty": 0.1}, 0.1 * 2 * 4),
        ({"h_penalty": 0.1}, 0.1 * 2 * 1),
        # (g_0 + g_1)^2 is 16, 16, 0, 16, and the margins are 0 + 4, 2 + 0, 2 + 2, 4 + 0.
        ({"rew_scale": 0.1}, 12 + 0.1 * 3.5),
        ({"rew_scale": 2}, 12 + 2 * 3.5),
    ],
)
def test_airls_loss(options, penalty):
    expected = cross_entropy(Z_EXPERT, Z_LEARNER) + penalty
    assert loss(airl(**options), AIRL) == pytest.approx(expected, rel=1e-5)


def test_airls_rewards():
    np.testing.assert_allclose(rewards(airl(reward_from="g"), AIRL), G_LEARNER)
    np.testing.assert_allclose(rewards(airl(reward_from="logit"), AIRL), Z_LEARNER, atol=1e-6)
    with_action = AIRL._replace(mlps=OWN.mlps)
    np.testing.assert_allclose(rewards(airl(state_only=False), with_action), ON_OWN[1])


def test_airl_on_all_observations():
    # g gains -o_j, and h gains 2 o_j.
    weights = network(*[linear(2, -1, -1)] * 2, shaping=(linear(1, 2, 1),) * 2)
    on_expert = Z_EXPERT + np.array([[-5, 4], [-3, 2]])
    on_learner = Z_LEARNER + np.array([[-3, 2], [1, 4]])
    method = airl("decentralized-all")
    assert loss(method, weights) == pytest.approx(cross_entropy(on_expert, on_learner), rel=1e-5)
    np.testing.assert_allclose(rewards(method, weights), [[-2, -3], [1, 0]])


def test_airl_skips_a_row_with_no_next_observation_and_shapes_an_end_to_0():
    expert = EXPERT._replace(has_next=column([0, 1]), terminated=column([0, 1]))
    on_expert = Z_EXPERT[:, 1:] - 0.5 * np.array([[3], [2]])
    found = loss(airl(), AIRL, {1: expert, 0: LEARNER})
    assert found == pytest.approx(cross_entropy(on_expert, Z_LEARNER), rel=1e-5)


def test_the_zero_sum_prior_pairs_each_predator_with_the_prey():
    g = tf.constant([[1.0], [2.0], [-1.0], [-0.5]])
    found = method_of("airl", world="simple_tag", rew_scale=0.1).zero_sum_prior(g)
    assert found.numpy() == pytest.approx(0.5**2 + 1.5**2 + 1.5**2 + 0.1 * (2 + 3 * 0.5))


@pytest.mark.parametrize(("absorbing", "padding"), [(True, 6), (False, 0)])
def test_the_loss_counts_each_absorbing_step_as_a_row(absorbing, padding):
    method = method_of(
        world="simple_speaker_listener", absorbing=absorbing, hold_ends=False, grad_penalty=0.1
    )
    weights = network(*OWN.mlps, end=0.5)
    found = loss(method, weights, {1: EXPERT._replace(absorbed=column([0, 6])), 0: LEARNER})
    on_expert, on_learner, slopes = ON_OWN
    padded = [z + [0.5] * padding for z in on_expert]
    expected = cross_entropy(padded, on_learner) + 0.1 * slopes * 2 / (2 + padding)
    assert found == pytest.approx(expected, rel=1e-5)
    at_end = method.absorbing_reward(weights)
    np.testing.assert_allclose(at_end, [[0.5 * absorbing]] * 2, rtol=1e-6)


def test_a_held_end_counts_again_for_each_step_that_is_left():
    method = method_of(world="simple_speaker_listener", absorbing=False, grad_penalty=0)
    found = loss(method, OWN, {1: EXPERT._replace(absorbed=column([0, 6])), 0: LEARNER})
    held = [z + z[1:] * 6 for z in ON_OWN[0]]
    assert found == pytest.approx(cross_entropy(held, ON_OWN[1]), rel=1e-5)


@pytest.mark.parametrize(
    ("algo", "disc_type", "options"),
    [
        *((*row, {}) for row in ADVERSARIAL),
        ("airl", "decentralized", {"reward_from": "logit", "ent_coef": 1}),
    ],
)
def test_compiled_rewards_and_gradients_stay_finite_at_logits_of_100(algo, disc_type, options):
    method = method_of(algo, disc_type, "simple_speaker_listener", **options)
    extreme, reads = rows([[-1, 1], [-1, 1]], [[1, 1], [1, 1]]), method.reads

    def first_input(inputs, weight, outputs=1):
        return tuple(
            linear(*np.eye(x.shape[-1] + 1, 1) * [weight] * np.ones(outputs)) for x in inputs
        )

    outputs = 2 if reads.outputs == "own_output" else 1
    weights = network(
        *first_input(reads.inputs(POLICY, extreme), 100, outputs),
        end=-100,
        shaping=first_input(reads.obs_inputs(POLICY, extreme.obs), 0) * (algo == "airl"),
    )

    @graph.compiled
    def step(weights, extreme):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            total, _ = adversary.total_loss(
                method, weights, POLICY, dict.fromkeys([1, 0.5, 0], extreme)
            )
        at_end = method.absorbing_reward(weights)
        reward = method.learned_rewards(weights, POLICY, extreme)
        return reward, (total, at_end, tape.gradient(total, weights))

    reward, rest = step(weights, extreme)
    assert graph.all_finite((reward, rest))
    expected = [[-1, 1], [1, -1]] if disc_type == "zero-sum" else [[-100, 100]] * 2
    np.testing.assert_allclose(reward, expected - np.log(0.75) * bool(options), atol=1e-4)


def test_a_refill_replaces_its_share_of_the_pool():
    old = tf.nest.map_structure(lambda leaf: tf.zeros([1, 4000, leaf.shape[2]]), EXPERT)
    new = tf.nest.map_structure(tf.ones_like, EXPERT)
    pool = adversary.refill(old, new, 0.1, prng.root_seed(0, 0))
    assert np.mean(pool.obs[0]) == pytest.approx(0.1, abs=0.015)
    np.testing.assert_array_equal(pool.obs[0], pool.next_obs[1])


@pytest.mark.parametrize("world", ["simple_spread", "simple_push"])
def test_demonstrations_are_padded_to_the_horizon(world):
    demos = read_demos(shipped_demos(world))
    absorbed = demo_transitions(demos, demos.env.spec).absorbed
    assert demos.steps + np.sum(absorbed) == 200 * 50


@pytest.mark.parametrize("final_recorded", [True, False])
def test_a_demonstrations_next_observation_is_never_another_episodes(final_recorded):
    whole = choose_episodes(read_demos(shipped_demos("simple_spread")), 3, None, 0)
    demos = replace(
        whole,
        terminated=np.array([True, False, False]),
        final_obs=whole.final_obs if final_recorded else None,
    )
    found, last = demo_transitions(demos, demos.env.spec), demos.last_rows
    obs, following = found.obs[0].numpy(), found.next_obs[0].numpy()
    inner = np.delete(np.arange(demos.steps), last)
    np.testing.assert_array_equal(following[:, inner], obs[:, inner + 1])
    np.testing.assert_array_equal(following[:, last], demos.final_obs or obs[:, last])
    assert np.flatnonzero(found.terminated).tolist() == [last[0]]
    assert np.flatnonzero(1 - found.has_next).tolist() == ([] if final_recorded else [*last[1:]])
