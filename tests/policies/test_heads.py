import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from mairl.environments.spaces import Action, box
from mairl.environments.spec import plain_spec
from mairl.networks.network import head_for, mlp_of
from mairl.policies.heads import HEADS
from mairl.policies.policy import distributions, unscaled_policy
from mairl.policies.stored import on_device
from mairl.utils import graph, prng

SEED = prng.root_seed(0, 0)
BOUNDED = box(np.zeros(1), np.full(1, 4.0))


def distribution(action, *inputs):
    return HEADS[head_for(action)](action, *inputs)


CHANCES = np.array([0.2, 0.7, 0.1])
STD = np.exp(-3 + 3.5 / (1 + np.exp(-1)))  # at an output of 0
BELOW, ABOVE = stats.norm(0.5, STD).cdf(-1), stats.norm(0.5, STD).sf(1)
INSIDE = stats.truncnorm(-1.5 / STD, 0.5 / STD, 0.5, STD)
CLIPPED = [(1 - BELOW - ABOVE) * INSIDE.moment(k) + ABOVE + (-1) ** k * BELOW for k in (1, 2)]
# For each head: a space, an output, the mode, and the first two moments of its vectors.
LAWS = {
    "categorical": (Action((3,)), np.log(CHANCES), [0, 1, 0], CHANCES, CHANCES),
    "greedy": (Action((3,)), np.log(CHANCES), *[[0, 1, 0]] * 3),
    "normal": (BOUNDED, [0.5, 0], 0.5, *CLIPPED),
    "mixture": (BOUNDED, [0.5] * 4 + [0] * 5, 0.5, *CLIPPED),
    "deterministic": (BOUNDED, [0.5], np.tanh(0.5), np.tanh(0.5), np.tanh(0.5) ** 2),
    "uniform": (BOUNDED, [], 0, 0, 1 / 3),
}


@pytest.mark.parametrize("name", HEADS)
def test_each_named_head_gives_its_own_distribution(name):
    action, output, mode, mean, square = LAWS[name]
    assert HEADS[name].width(action) == len(output)
    actor = mlp_of([np.array([[np.zeros(len(output)), output]])], name)
    policy, obs = on_device(unscaled_policy([actor], [1])), (tf.zeros([1, 20_000, 1]),)
    [pi] = distributions(plain_spec("a", [1], [action], 1), policy, obs)
    [drawn] = pi.sample(SEED).numpy()
    np.testing.assert_allclose(pi.mode()[0, 0], mode, atol=1e-6)
    np.testing.assert_allclose(drawn.mean(axis=0), mean, atol=0.012)
    np.testing.assert_allclose(np.square(drawn).mean(axis=0), square, atol=0.012)
    # `Agent.distribution` must give the law that `act` draws from.
    native = HEADS[name](action, tf.constant([output], tf.float32)).native(())()
    theirs = action.encode(native.sample(20_000, seed=[0, 0]).numpy().reshape(-1, 1))
    np.testing.assert_allclose(theirs.mean(axis=0), mean, atol=0.015)
    np.testing.assert_allclose(np.square(theirs).mean(axis=0), square, atol=0.015)


def test_random_numbers_have_their_laws_and_near_seeds_are_independent():
    seeds = [*prng.split(SEED, 2), prng.root_seed(1, 0), prng.root_seed(0, 1)]
    draws = np.array([prng.uniform(seed, [100_000]) for seed in seeds])
    assert draws.min() > 0 and draws.max() < 1
    assert stats.kstest(draws[0], "uniform").pvalue > 1e-3
    assert stats.kstest(prng.normal(SEED, [100_000]), "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(prng.integers(SEED, 100_000, 7))).pvalue > 1e-3
    neighbours = np.concatenate([draws, np.roll(draws, 1, axis=1), np.roll(draws, 2, axis=1)])
    np.testing.assert_allclose(np.corrcoef(neighbours), np.eye(12), atol=0.015)


def test_choices_are_drawn_by_their_chances():
    logits = tf.constant([np.log([0.2, 0.8, 0.1, 0.3, 0.6]).tolist()] * 50_000)
    drawn = distribution(Action((2, 3), shape=(2,)), logits).sample(SEED).numpy()
    np.testing.assert_allclose(drawn.mean(axis=0), np.exp(logits[0]), atol=0.01)
    assert np.mean(drawn[:, 0] * drawn[:, 2]) == pytest.approx(0.02, abs=0.003)


def test_a_bound_has_the_likelihood_of_the_tail_beyond_it():
    pi = distribution(BOUNDED, tf.constant([[0.5, 0.0]] * 3))
    normal = stats.norm(0.5, float(pi.std[0, 0]))
    found = pi.log_prob(BOUNDED.encode(np.array([[-7.0], [2.5], [4.0]])))
    np.testing.assert_allclose(
        found, [normal.logcdf(-1), normal.logpdf(0.25), normal.logsf(1)], 1e-4
    )
    drawn = distribution(BOUNDED, tf.constant([[0.5, 0.0]] * 20_000)).sample(SEED).numpy()
    assert (drawn == 1).mean() == pytest.approx(normal.sf(1), abs=0.01) and drawn.min() == -1


def test_far_from_the_mean_the_compiled_gradient_is_finite():
    def gradient(output):
        with tf.GradientTape() as tape:
            tape.watch(output)
            found = distribution(BOUNDED, output).log_prob(tf.constant([[-1.0], [0.0], [1.0]] * 2))
        return tape.gradient(found, output)

    assert graph.all_finite(
        graph.compiled(gradient)(tf.constant([[50.0, -100.0]] * 3 + [[-50.0, 100.0]] * 3))
    )


@pytest.mark.parametrize(
    ("action", "output"),
    [
        (box([-np.inf], [np.inf]), [0.3, -0.7]),
        (Action((2, 3), shape=(2,)), [0.3, -0.7, 1.0, 0.0, 0.5]),
    ],
)
def test_the_sampled_score_gives_the_fisher_matrix(action, output):
    scores = distribution(action, tf.constant([output] * 100_000)).sampled_score(SEED).numpy()
    at = tf.constant(output)
    with tf.GradientTape() as outer:
        outer.watch(at)
        with tf.GradientTape() as inner:
            inner.watch(at)
            kl = distribution(action, tf.constant(output)).kl(distribution(action, at))
        slope = inner.gradient(kl, at)
    np.testing.assert_allclose(
        scores.T @ scores / len(scores), outer.jacobian(slope, at), 0.04, 0.04
    )


def test_a_masked_choice_has_no_chance_and_no_entropy():
    pi = distribution(
        Action((3,), masked=True),
        tf.constant([[0.0, 50.0, 0.0]] * 500),
        tf.constant([9.0, 1, 0, 1]),
    )
    assert not pi.sample(SEED).numpy()[:, 1].any() and not pi.mode().numpy()[:, 1].any()
    assert pi.entropy().numpy()[0] == pytest.approx(np.log(2))
