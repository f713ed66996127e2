import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import tensorflow as tf

import mairl
from mairl.networks.network import mlp_of
from mairl.utils import graph

Pair = namedtuple("Pair", "first second")


def test_a_concrete_function_gives_what_the_compiled_one_does_for_each_shape_and_value():
    captured, traced = tf.Variable(2.0), []

    @graph.compiled
    def function(fixed, given, sign):
        traced.append(sign)
        x = given["x"] * fixed.first * captured * sign
        return {"z": Pair(x, None), "a": [x + given["t"], mlp_of([x[None, None]])]}, ()

    fixed = Pair(tf.constant(3.0), "static")
    call = graph.concrete(function, fixed)
    for size, sign, t in (1, 1, 0.0), (2, 1, 1.0), (2, -1, 2.0), (1, 1, 3.0):
        given = {"x": np.arange(1, 1 + size, dtype=np.float32), "t": tf.constant(t)}
        found, expected = call(given, sign), function(fixed, given, sign)
        assert list(found[0]) == list(expected[0])
        tf.nest.map_structure(np.testing.assert_array_equal, found, expected)
    assert traced == [1, 1, -1]


def test_an_agent_and_a_reward_that_have_been_used_can_be_pickled():
    run = Path(__file__).parent / "fixtures/v1/airl"
    agent, reward = mairl.load_policy(run), mairl.load_reward(run)
    obs = {k: x[None] for k, x in mairl.parallel_env(agent.env).reset(seed=0)[0].items()}

    def results(agent, reward):
        return agent.act(obs), [x.mode() for x in agent.distribution(obs).values()], reward(obs)

    results(agent, reward)
    copies = pickle.loads(pickle.dumps((agent, reward)))
    tf.nest.map_structure(np.testing.assert_array_equal, results(*copies), results(agent, reward))
