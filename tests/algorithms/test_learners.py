"""The learners' losses, worked by hand, and PPO with each kind of network and action."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import TINY, applicable, configured, same, setup, start, step

import mairl
from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.learners import acktr
from mairl.algorithms.learners.actor_critic import GroupBatch
from mairl.algorithms.optimizers.optimizer import Optimized
from mairl.environments.registry import resolve_env
from mairl.environments.spec import plain_spec
from mairl.networks.network import CATEGORICAL, mlp_of
from mairl.utils import graph, prng

SEED = prng.root_seed(0, 0)
# One agent. Each row is one-hot, so it has weights of its own. In the last it is absent.
ROWS, CHANCES = tf.eye(5)[None], np.float32([0.75, 0.2, 0.75, 0.2, 0.5])
PI, TAKEN = np.stack([CHANCES, 1 - CHANCES], axis=1), tf.one_hot([[0] * 5], 2)
ACTOR = mlp_of([tf.constant(np.pad(np.log(PI), [(0, 1), (0, 0)])[None])], CATEGORICAL)
CRITIC = mlp_of([tf.zeros([1, 6, 1])])
ALIVE, ADVANTAGE, TARGET = np.float32([[1, 1, 1, 1, 0], [2, 3, -1, -4, 9], [1, 2, 3, 4, 5]])
OWN = ActorBatch(plain_spec("a", [5], [2], 1), 0, ROWS, ROWS, TAKEN, tf.constant(ALIVE[None]))
BATCH = GroupBatch(OWN, ADVANTAGE[None], ROWS, TARGET[None])
# The gradients of log pi(a) and of the entropy at each row's first logit.
SCORE, ENTROPY_SLOPE = 1 - CHANCES, CHANCES * (1 - CHANCES) * np.log((1 - CHANCES) / CHANCES)


class Gradient(mairl.Optimizer):
    """Its state is the last gradient, and it leaves the weights alone."""

    def init(self, network):
        return ()

    def step(self, optimized, gradient, owners, length=1.0):
        return optimized._replace(optimizer=gradient)


def learner_of(name, **options):
    """In the middle of a run, where the annealed entropy bonus is 0.1."""
    options |= {"learner": name, "ent_coef": 0.4, "anneal": True, "warmup": 0}
    algorithm = configured("mack", None, "simple_push", **options)
    return algorithm.bind({"done": 1, "remaining": 0.5}).learner


def no_loss(actor, batch):
    return 0.0


def by_row(gradient):
    return gradient.layers[0][0, :5, 0]


def test_ppos_objective_is_the_lesser_of_the_plain_and_the_clipped_one():
    ratio, advantage = tf.constant([[1.5, 0.5, 1.1, 1.5, 0.5], [2, 2, 2, -2, -2]])
    found = learner_of("ppo", clip=0.25).objective(ratio, advantage)
    np.testing.assert_allclose(found, [2.5, 1, 2.2, -3, -1.5])


def test_ppos_step_has_no_gradient_where_the_ratio_has_gained_enough():
    ppo, pair = learner_of("ppo", clip=0.25, optimizer=Gradient), ((ACTOR, ()), (CRITIC, ()))
    played = tf.fill([1, 5], np.float32(np.log(0.5)))  # so the ratios are 1.5, 0.4, 1.5 and 0.4
    actor, critic = ppo.step([Optimized(*each) for each in pair], BATCH, played, no_loss, SEED)
    gain = np.float32([0, 0.4, 1.5, 0, 0]) * ADVANTAGE * SCORE + 0.1 * ENTROPY_SLOPE
    np.testing.assert_allclose(by_row(actor.optimizer), -ALIVE * gain / 4, atol=1e-6)
    np.testing.assert_allclose(by_row(critic.optimizer), -TARGET / 5, atol=1e-6)


def test_acktrs_step_follows_the_policy_gradient(monkeypatch):
    def descend(networks, gradients, *_):
        found.extend(gradients)
        return networks

    found, learner = [], learner_of("acktr")
    monkeypatch.setattr(acktr, "descend", descend)
    pair = [Optimized(each, learner.optimizer.init(each)) for each in (ACTOR, CRITIC)]
    learner.step(pair, BATCH, no_loss)
    gain = ADVANTAGE * SCORE + 0.1 * ENTROPY_SLOPE
    np.testing.assert_allclose(by_row(found[0]), -ALIVE * gain / 4, atol=1e-6)
    np.testing.assert_allclose(by_row(found[1]), -TARGET / 10, atol=1e-6)


def test_the_curvature_at_acktrs_critics_output_is_4():
    algorithm, state, data = setup(
        "mack", timesteps_per_batch=2000, num_envs=2000, fisher_rows=2000
    )
    [critic] = step(algorithm, state, data)[0]["learner"].critics
    np.testing.assert_allclose(critic.optimizer.outputs[-1].moment, 4, rtol=0.07)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"epochs": 3, "minibatches": 2}, 6),
        ({"epochs": 1, "minibatches": 99}, 8),  # one for each transition
        ({"epochs": 1, "minibatches": 99, "recurrent": True}, 4),  # and for each sequence
    ],
)
def test_ppo_takes_a_step_for_each_minibatch_of_each_epoch(options, steps):
    state, _ = step(*setup("mack", learner="ppo", **options))
    assert state["learner"].actor_optimizers[0].taken == steps


def assert_learns(algorithm, state, data):
    after, metrics = step(algorithm, state, data)
    assert graph.all_finite((after, metrics)) and np.all(metrics["kl"] > 0)
    for old, new in zip(state["learner"].critics, after["learner"].critics, strict=True):
        assert not same(old.network, new.network)


@pytest.mark.parametrize(
    "options", [{"recurrent": True}, {"network": "attention"}, {"optimizer": "kfac"}], ids=str
)
def test_ppo_imitates_with_each_network_and_optimizer(options):
    assert_learns(*setup(learner="ppo", epochs=1, minibatches=2, **options))


def test_ppo_learns_continuous_actions():
    env = resolve_env("mpe2/simple_speaker_listener_v4", {"continuous_actions": True})
    options = applicable(TINY, "mack") | {"normalize_obs": False}
    algorithm = configured("mack", None, env, learner="ppo", **options)
    assert not any(action.choices for action in env.spec.actions)
    assert_learns(algorithm, *start(algorithm, None))
