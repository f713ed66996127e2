import numpy as np
import pytest
import tensorflow as tf

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.optimizers import kfac
from mairl.algorithms.optimizers.adam import Adam, adam_step, init_adam
from mairl.algorithms.optimizers.optimizer import Optimized
from mairl.environments.spec import plain_spec
from mairl.networks.network import CATEGORICAL, Architecture, mlp_of
from mairl.utils import prng

DAMPING = 0.01
KFAC = kfac.Kfac(fisher_rows=40_000)


def normal(rng, *shape):
    return tf.constant(rng.normal(size=shape), tf.float32)


def fresh(mlp):
    return Optimized(mlp, KFAC.init(mlp))


def fitted(rng, owners=(0, 1)):
    """A learner that has seen one batch, and each layer's dense Fisher block per agent."""
    mlp = Architecture(3, (4,), 2).init(rng, owners)
    x, sampled = normal(rng, 2, 40, 3), normal(rng, 2, 40, 2)
    with tf.GradientTape() as tape:
        tape.watch(mlp)
        output, traces, *_ = mlp.forward(x)
        total = tf.reduce_sum(output * sampled)
    blocks, (layer_inputs, preactivations) = [], zip(*traces, strict=True)
    for inputs, s in zip(layer_inputs, tape.gradient(total, preactivations), strict=True):
        a = np.concatenate([inputs, np.ones((2, 40, 1))], axis=2)
        s = s.numpy().astype(float)
        blocks.append([np.kron(a[i].T @ a[i] / 40, s[i].T @ s[i] / 40) for i in range(2)])
    _, state = KFAC.observe(fresh(mlp), x, lambda _: sampled, owners)
    return Optimized(mlp, KFAC.refresh(state)), blocks


def dense_solve(block, gradient):
    return np.linalg.solve(block + DAMPING * np.eye(len(block)), np.ravel(gradient))


def test_preconditioning_equals_a_dense_solve():
    rng = np.random.default_rng(0)
    learner, blocks = fitted(rng)
    gradients = tuple(normal(rng, *layer.shape) for layer in learner.network.layers)
    found = kfac.precondition(learner.optimizer, gradients, DAMPING)
    for layer in range(2):
        for agent in range(2):
            expected = dense_solve(blocks[layer][agent], gradients[layer][agent])
            np.testing.assert_allclose(
                np.ravel(found[layer][agent]), expected, rtol=2e-3, atol=1e-3
            )


def test_each_agents_networks_share_one_trust_region():
    rng = np.random.default_rng(1)
    learners, blocks = zip(fitted(rng), fitted(rng), strict=True)
    sizes = np.float32([1, 1e-4])[:, None, None]  # agent 0 reaches the bound, agent 1 does not
    gradients = [
        tuple(normal(rng, *w.shape) * sizes for w in each.network.layers) for each in learners
    ]
    stepped = kfac.descend(learners, list(map(mlp_of, gradients)), (0, 1), 0.1, 0.001, DAMPING)

    flat_blocks = [block for net in blocks for block in net]
    velocities = [m for each in stepped for m in each.optimizer.velocity]
    squared_length = sum(
        0.1**2 * np.ravel(m[0]) @ (block[0] + DAMPING * np.eye(len(block[0]))) @ np.ravel(m[0])
        for m, block in zip(velocities, flat_blocks, strict=True)
    )
    assert squared_length == pytest.approx(0.001, rel=1e-3)
    unclipped = dense_solve(flat_blocks[0][1], gradients[0][0][1])
    np.testing.assert_allclose(np.ravel(velocities[0][1]), unclipped, rtol=2e-3, atol=1e-7)


def test_momentum_and_the_rate_of_shared_weights():
    mlp = mlp_of([tf.zeros([2, 1, 1])])
    gradient = mlp_of([tf.constant([[[1.0]], [[3.0]]])])
    learners = [fresh(mlp)]
    for _ in range(2):
        learners = kfac.descend(learners, [gradient], (0, 0), 0.5, 1e9, 1.0)
    # The mean gradient 2, over curvature 1 + 1, gives m = 1 and then 1.9, at the rate 0.5 / 2.
    np.testing.assert_allclose(
        np.ravel(learners[0].network.layers[0]), [-0.25 * 0.1 * 2.9] * 2, rtol=1e-6
    )


def test_factors_are_a_mean_at_first_and_a_moving_average_later():
    mlp = mlp_of([tf.zeros([1, 2, 1])])

    def after(state, x):
        optimized = Optimized(mlp, state)
        return KFAC.observe(optimized, tf.constant([[[x]]]), tf.ones_like, (0,)).optimizer

    state = after(after(KFAC.init(mlp), 2.0), 4.0)
    assert state.inputs[0].moment[0].numpy().tolist() == [[10, 3], [3, 1]]
    late = after(state._replace(batches=tf.constant(500.0)), 0.0)
    assert late.inputs[0].moment[0, 0, 0].numpy() == pytest.approx(9.9)


def test_sampled_statistics_estimate_the_true_fisher():
    p = np.float32([0.7, 0.2, 0.1])
    actor = mlp_of([tf.constant([[np.zeros(3), np.log(p)]], tf.float32)], CATEGORICAL)
    x = tf.ones([1, 40_000, 1])
    batch = ActorBatch(plain_spec("a", [1], [3], 1), 0, x, x, x, x[..., 0])
    actor = KFAC.observe_actor(fresh(actor), batch, (0,), prng.root_seed(0, 0))
    np.testing.assert_allclose(
        actor.optimizer.outputs[0].moment[0], np.diag(p) - np.outer(p, p), atol=0.005
    )


def test_initial_weights_are_orthogonal_with_zero_biases():
    hidden, output = Architecture(4, (6,), 2).init(np.random.default_rng(0), (0, 0, 1)).layers
    np.testing.assert_allclose(
        hidden[0, :-1] @ tf.transpose(hidden[0, :-1]), 2 * np.eye(4), atol=1e-5
    )
    np.testing.assert_allclose(tf.transpose(output[0, :-1]) @ output[0, :-1], np.eye(2), atol=1e-5)
    assert not hidden[:, -1].numpy().any()
    assert np.array_equal(hidden[0], hidden[1]) and not np.array_equal(hidden[0], hidden[2])


def test_adam_by_hand():
    weights = tf.constant([1.0])
    weights, adam = adam_step(init_adam(weights), weights, tf.constant([2.0]), 0.1)
    weights, _ = adam_step(adam, weights, tf.constant([-1.0]), 0.1)
    mean, square = (0.18 - 0.1) / 0.19, (0.003996 + 0.001) / (1 - 0.999**2)
    assert weights.numpy()[0] == pytest.approx(0.9 - 0.1 * mean / np.sqrt(square), rel=1e-4)


def test_adam_clips_each_agents_gradient_after_averaging_those_that_share():
    adam = Adam(lr=0.1, max_grad_norm=1.0, remaining=0.5)
    network = mlp_of([tf.zeros([3, 2, 1])])
    gradient = mlp_of([tf.constant([[6.0, 0], [0, -8], [0.3, 0.4]])[..., None]])
    stepped, moments = adam.step(Optimized(network, adam.init(network)), gradient, (0, 0, 1))
    clipped = np.array([[0.6, -0.8], [0.6, -0.8], [0.3, 0.4]])
    np.testing.assert_allclose(moments.mean.layers[0][..., 0], 0.1 * clipped, rtol=1e-5)
    np.testing.assert_allclose(stepped.layers[0][..., 0], -0.05 * np.sign(clipped), rtol=1e-4)


def test_factors_of_several_sizes_are_decomposed_together_as_they_are_alone():
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=shape) for shape in ([2, 3, 5], [1, 9, 2], [3, 1, 1])]
    moments = [np.float32(x.mT @ x) * scale for x, scale in zip(rows, [1e3, 1e-4, 0], strict=True)]
    solved = tf.function(kfac.batched_eigh, jit_compile=True, autograph=False)(moments)
    for moment, (values, vectors) in zip(moments, solved, strict=True):
        near = {"atol": 1e-5 * moment.max() + 1e-12}
        np.testing.assert_allclose(values, np.linalg.eigvalsh(moment), **near)
        np.testing.assert_allclose(vectors * values[:, None] @ vectors.numpy().mT, moment, **near)
