"""The discriminator's loss and reward, worked by hand on a linear network."""

import numpy as np
import pytest
import tensorflow as tf

from mairl.config import configure
from mairl.core import graph
from mairl.core.policy import Policy
from mairl.learn import adversary
from mairl.learn.rows import Rows, rows_of_demos
from mairl.spec import resolve_env
from mairl.store.demo_files import read_demos
from mairl.store.shipped import shipped_demos

POLICY = Policy((), (tf.zeros(1),), (tf.ones(1),))
# z = 2 o + a - 1, and the absorbing state's logit is 0.5.
WEIGHTS = adversary.Discriminator(
    ((tf.constant([[[2.0], [1.0], [-1.0]]]),),), tf.constant([[0.5 / adversary.END_GAIN]])
)


def config(**options):
    return configure(True, "gail", None, None, resolve_env("simple_spread", {}), options)


def rows(obs, action, absorbed):
    obs, action, absorbed = (
        tf.constant(np.float32(v)[None, :, None]) for v in (obs, action, absorbed)
    )
    return Rows((obs,), (action,), absorbed)


def log_d(z):
    return -np.log1p(np.exp(-np.array(z, float)))


@pytest.mark.parametrize(("absorbing", "padding"), [(True, 6), (False, 0)])
def test_the_loss_counts_each_absorbing_step_as_a_row(absorbing, padding):
    expert, learner = rows([1, 0], [1, 0], [0, 6]), rows([0, -1], [1, 1], [0, 0])
    found, _ = adversary.loss(
        config(absorbing=absorbing, grad_penalty=0.1), WEIGHTS, POLICY, expert, learner
    )
    cross_entropy = -(log_d([2, -1] + [0.5] * padding).mean() + log_d([0, 2]).mean()) / 2
    penalty = 0.1 * (2**2 + 1**2) * 2 / (2 + padding)
    assert found.numpy() == pytest.approx(cross_entropy + penalty, rel=1e-5)


@pytest.mark.parametrize(("absorbing", "at_end"), [(True, log_d(0.5)), (False, 0)])
def test_compiled_rewards_stay_finite_at_extreme_logits(absorbing, at_end):
    def rewards(scored):
        return adversary.rewards(config(absorbing=absorbing), WEIGHTS, POLICY, scored)

    reward, end = graph.compiled(rewards)(rows([-50, 0, 50], [1, 1, 1], [0, 0, 0]))
    np.testing.assert_allclose(reward[0], [-100, np.log(0.5), 0], atol=1e-5)
    assert end.numpy().item() == pytest.approx(at_end)


def test_a_refill_replaces_its_share_of_the_pool():
    old, new = rows(*np.zeros((3, 4000))), rows([1], [1], [1])
    pool = adversary.refilled(old, new, 0.1, graph.root_seed(0, 0))
    assert np.mean(pool.obs[0]) == pytest.approx(0.1, abs=0.015)
    np.testing.assert_array_equal(pool.obs[0], pool.action[0])


@pytest.mark.parametrize("world", ["simple_spread", "simple_push"])
def test_demonstrations_are_padded_to_the_horizon(world):
    demos = read_demos(shipped_demos(world))
    absorbed = rows_of_demos(demos, demos.env.spec).absorbed
    assert demos.steps + np.sum(absorbed) == 200 * 50
