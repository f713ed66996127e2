"""The default network reads an observation as what it is."""

import numpy as np
import pytest
import tensorflow as tf
from envs import Crowd, Walk
from gymnasium import spaces
from tiny import configured

from mairl.environments.registry import resolve_env
from mairl.networks.network import Architecture


def encoder_for(env, **options):
    return configured("bc", env=resolve_env(env, {}), **options).networks.encoders[0]


def seeing(shape, top=255, dtype=np.uint8):
    space = spaces.Box(0, top, shape, dtype)
    members = {"observation_space": space, "reset": lambda self, seed: (space.low, {})}
    return type("Camera", (Walk,), members | {"max_cycles": 5})


def outputs(encoder, obs):
    network = Architecture(encoder.inputs, (8,), 2, ((encoder, 1),))
    network = network.init(np.random.default_rng(0), [0])
    return network(encoder.features(tf.constant(obs.reshape(1, len(obs), -1), tf.float32))).numpy()


@pytest.mark.parametrize(
    ("shape", "channels", "to_last"),
    [
        ((3, 24, 96), 3, (0, 2, 3, 1)),
        ((1, 20, 28), 1, (0, 2, 3, 1)),
        ((4, 24, 24), 4, (0, 2, 3, 1)),
        ((12, 9, 9), 12, (0, 2, 3, 1)),
        ((20, 28), 1, (0, 1, 2)),
        ((2, 10, 12, 3), 6, (0, 2, 3, 1, 4)),
        ((2, 3, 10, 12), 6, (0, 3, 4, 1, 2)),
    ],
)
def test_an_image_is_read_as_with_its_channels_last(shape, channels, to_last):
    obs = np.random.default_rng(0).integers(0, 255, (5, *shape))
    moved = obs.transpose(to_last)
    own, last = encoder_for(seeing(shape)), encoder_for(seeing((*moved.shape[1:3], channels)))
    assert own.name == last.name == "cnn"
    np.testing.assert_allclose(outputs(own, obs), outputs(last, moved), rtol=1e-4, atol=1e-3)
    mean, expected = (e.scaling(x.reshape(5, -1))[0] for e, x in ((own, obs), (last, moved)))
    np.testing.assert_allclose(mean.reshape(1, *shape).transpose(to_last).ravel(), expected, 1e-5)


def test_a_small_grid_keeps_its_channels_last_and_a_table_is_no_image():
    for shape in ((4, 5, 26), (4, 9, 26), (5, 13, 26), (3, 5, 7)):
        assert encoder_for(seeing(shape)).images == ((0, shape),)
    assert encoder_for(seeing((20, 28), 1, np.float32)).name == "cnn"
    assert encoder_for(seeing((20, 28), 50, np.float32)).name == "mlp"
    assert encoder_for(seeing((5, 5))).name == "mlp"


def test_a_sequences_order_counts_unless_attention_is_asked_for():
    space, points = resolve_env(Crowd, {}).spec.observations[0], np.eye(3, 2)
    obs = np.stack([space.flatten(points), space.flatten(points[::-1])])
    for options, counts in (({}, True), ({"network": "attention"}, False)):
        [[forwards, backwards]] = outputs(encoder_for(Crowd, **options), obs)
        assert (np.abs(forwards - backwards).max() > 1e-3) == counts
