import numpy as np
import pytest
import tensorflow as tf
from conftest import FIXTURES

from mairl.environments.factory import make_env
from mairl.environments.particles.physics import Particles
from mairl.environments.registry import PAPER_ENVS, resolve_env
from mairl.utils import graph, prng


def state_of(env, pos, vel, landmarks, goal, word):
    def copies_last(array):
        return tf.constant(np.moveaxis(array, 0, -1), tf.float32)

    goals = np.arange(len(env.particles.landmarks) * env.particles.goals) == goal[:, None]
    words = np.arange(env.particles.agents[0].words) == word[:, None]
    return Particles(*map(copies_last, (pos, vel, landmarks, goals, words)))


def check_trace(name, trace, xla):
    """Step once from every recorded state."""
    env = make_env(resolve_env(name, {}))
    episode, time = np.nonzero(np.arange(50) < trace["length"][:, None])
    said = np.where(time > 0, trace["action"][episode, time - 1, 0], -1)
    pos, vel = trace["pos"][episode, time], trace["vel"][episode, time]
    state = state_of(env, pos, vel, trace["landmarks"][episode], trace["goal"][episode], said)
    moves = trace["action"][episode, time].T.astype(np.int32)
    action = tuple(tf.one_hot(moves[g.agents], g.action_size) for g in env.spec.groups)

    after, reward, terminated = graph.compiled(env.step, xla)(state, action)

    for seen, when in ((state, time), (after, time + 1)):
        agents = [obs for group in env.observe(seen) for obs in group]
        assert len(agents) == len(env.spec.agents)
        for index, obs in enumerate(agents):
            np.testing.assert_allclose(obs, trace[f"obs{index}"][episode, when], atol=2e-5)
    np.testing.assert_allclose(reward.numpy().T, trace["reward"][episode, time], atol=2e-5)
    np.testing.assert_array_equal(terminated.numpy() | (time == 49), trace["done"][episode, time])


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("name", PAPER_ENVS)
def test_steps_match_the_original_simulator(name, xla):
    check_trace(name, np.load(FIXTURES / f"trace-{name}.npz"), xla)


@pytest.mark.parametrize("name", PAPER_ENVS)
def test_discs_on_one_point_stay_finite(name):
    env = make_env(resolve_env(name, {}))
    state = env.reset(prng.root_seed(0, 0), 2)
    state = state._replace(pos=state.pos * 0, landmarks=state.landmarks * 0)
    action = tuple(tf.one_hot([[0, 0]] * g.size, g.action_size) for g in env.spec.groups)
    after, reward, _ = graph.compiled(env.step)(state, action)
    assert graph.all_finite((after, reward, env.observe(after)))


@pytest.mark.parametrize("name", ["simple_spread", "simple_speaker_listener"])
@pytest.mark.parametrize("early_end", [True, False])
def test_the_goal_ends_an_episode_only_with_early_end(name, early_end):
    env = make_env(resolve_env(name, {"early_end": early_end}))
    state = env.reset(prng.root_seed(0, 0), 1)
    places = tf.constant([[[0.0], [0.0]], [[0.5], [0.0]], [[0.0], [0.5]]])
    goal = tf.one_hot([1], state.goal.shape[0], axis=0)
    state = state._replace(pos=places[: len(env.particles.agents)], landmarks=places, goal=goal)
    action = tuple(tf.one_hot([[0]] * g.size, g.action_size) for g in env.spec.groups)
    assert env.step(state, action)[2].numpy().tolist() == [early_end]


@pytest.mark.parametrize(
    ("name", "reach", "goals"),
    [
        ("simple_spread", 1, 0),
        ("simple_speaker_listener", 1, 3),
        ("simple_push", 0.8, 2),
        ("simple_tag", 0.9, 0),
    ],
)
def test_starts_are_uniform(name, reach, goals):
    state = make_env(resolve_env(name, {})).reset(prng.root_seed(1, 0), 20_000)
    for points, limit in ((state.pos, 1), (state.landmarks, reach)):
        quantiles = np.quantile(points, [0, 0.25, 0.5, 1])
        np.testing.assert_allclose(quantiles, np.array([-1, -0.5, 0, 1]) * limit, atol=0.015)
    assert not state.vel.numpy().any()
    assert state.goal.numpy().mean(axis=1).tolist() == pytest.approx(
        [1 / 3 if goals == 3 else 0.5] * goals, abs=0.02
    )


@pytest.mark.parametrize(("args", "kept"), [({}, 0.75), ({"damping": "0.5"}, 0.5)])
def test_damping_is_the_share_of_velocity_lost_in_a_step(args, kept):
    described = resolve_env("simple_speaker_listener", args)
    env = make_env(described)
    state = env.reset(prng.root_seed(0, 0), 1)._replace(vel=tf.ones([2, 2, 1]))
    after, _, _ = env.step(state, (tf.one_hot([[0]], 3), tf.one_hot([[0]], 5)))
    np.testing.assert_allclose(after.vel[1], kept)
    assert resolve_env(described.name, described.args) == described
