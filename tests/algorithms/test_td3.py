"""The off-policy learner: its replay buffer, its steps, and when it is the default."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import applicable, configured, same, start, step

import mairl
from mairl.algorithms import discriminator
from mairl.algorithms.learners import replay, td3
from mairl.environments.base import Steps
from mairl.environments.registry import resolve_env
from mairl.environments.spec import plain_spec
from mairl.networks.network import mlp_of
from mairl.utils import graph, prng

SEED, SPEC = prng.root_seed(0, 0), plain_spec("ab", [1, 1], [2, 2], 9)
SMALL = {"hidden": "8", "critic_hidden": "8", "replay_batch": 8, "warmup": 0}
SMALL |= {"timesteps_per_batch": 8, "num_envs": 4, "replay_size": 20, "steps": 80}


def numbered(first, length=2, copies=3):
    """Steps whose age is their number. The first agent observes that, and the second minus that."""
    age = tf.reshape(tf.range(first, first + length * copies), [length, copies])
    seen = tf.cast(tf.stack([age, -age], 1), tf.float32)
    obs, action = (seen[..., None],), (tf.stack([seen, seen], -1),)
    return Steps(obs, action, seen, obs, age < 0, age < 0, age, tf.ones_like(seen))


def test_the_buffer_gives_whole_steps_of_the_newest_that_it_holds():
    buffer = replay.empty_replay(SPEC, 10)
    for first, held in (1, range(1, 7)), (7, range(3, 13)), (13, range(9, 19)), (19, range(15, 25)):
        buffer = replay.add_steps(buffer, numbered(first))
        drawn = replay.draw_steps(buffer, SEED, 4, 50)
        assert set(np.ravel(drawn.age)) == set(held)
        np.testing.assert_array_equal(drawn.obs[0][..., 0], np.stack([drawn.age, -drawn.age], 1))


def test_beyond_a_bound_only_a_gradient_that_leads_back_passes():
    x, slope = tf.constant([2.0, 2, 0, -2, -2]), tf.constant([1.0, -1, -1, 1, -1])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = td3.clip_inwards(x, np.float32(-1), np.float32(1))
    assert y.numpy().tolist() == [1, 1, 0, -1, -1]
    assert tape.gradient(y, x, slope).numpy().tolist() == [1, 0, -1, 0, -1]


def test_wgans_penalty_is_on_the_slopes_distance_from_1():
    slope_of_5 = mlp_of([tf.constant([[[3.0], [4], [7]]])])
    x = discriminator.between(tf.zeros([1, 3, 2]), tf.ones([1, 3, 2]))
    assert x[0, :, 0].numpy().tolist() == [0, 0.5, 1]
    found = [discriminator.gradient_penalty([slope_of_5], (x,), unit) for unit in (True, False)]
    np.testing.assert_allclose(found, [16, 25], rtol=1e-5)


def team(name="simple_speaker_listener_v4", **options):
    env = resolve_env(f"mpe2/{name}", {"continuous_actions": True})
    given = applicable(SMALL | {"normalize_obs": False}, "mack", learner="td3") | options
    algorithm = configured("mack", None, env, learner="td3", **given)
    return algorithm, *start(algorithm, None)


def test_a_critics_target_is_the_reward_and_the_lesser_twins_discounted_value():
    algorithm, state, _ = team()
    learner, own = algorithm.learner, state["learner"]

    def constant(critic, value):
        *hidden, last = critic.layers
        return critic.with_layers(
            [*hidden, tf.pad(0 * last[:, 1:], [(0, 0), (0, 1), (0, 0)], constant_values=value)]
        )

    def worth(*values):
        return tuple(tuple(map(constant, twins, values)) for twins in own.critics)

    own = own._replace(
        critics=worth(1.0, 1.0), targets=own.targets._replace(critics=worth(9.0, 5.0))
    )
    steps = replay.draw_steps(own.replay._replace(added=1), SEED, 1, 2)
    steps = steps._replace(reward=steps.reward + 3, terminated=tf.constant([[True, False]]))
    _, loss = learner.step_critics(own, state["policy"], steps, SEED)
    np.testing.assert_allclose(loss, [(2**2 + (2 + 5 * 0.98) ** 2) / 2] * 2, rtol=1e-5)


def test_the_exploration_differs_by_copy_and_falls_with_the_run():
    algorithm, state, _ = team()
    obs = tuple(tf.zeros([g.size, 4000, g.obs_size]) for g in algorithm.spec.groups)
    alive = tf.ones([len(algorithm.spec.agents), 4000, 1])

    def actions(remaining):
        learner = algorithm.learner.bind({"remaining": remaining}, exploration=0.1, anneal=True)
        return learner.act(state["policy"], obs, (), SEED, alive)[0][0].numpy()

    noise = actions(1.0) - actions(0.0)
    assert noise[:, :400].std() == pytest.approx(0.09, rel=0.2)
    assert noise[:, -400:].std() == pytest.approx(0.014, rel=0.2)
    np.testing.assert_allclose(actions(0.5) - actions(0.0), noise / 2, atol=1e-6)


def test_agents_that_share_weights_stay_equal_and_wait_for_the_warm_up():
    algorithm, state, data = team("simple_spread_v4", warmup=1, identical="false,true,true")
    waited, _ = step(algorithm, state, data)
    moved, metrics = step(algorithm, waited, data)
    assert same(state["policy"], waited["policy"]) and not same(state["policy"], moved["policy"])
    assert graph.all_finite((moved, metrics))
    for layer in tf.nest.flatten((moved["policy"].actors, moved["learner"].critics)):
        np.testing.assert_array_equal(layer[0], layer[2])


@pytest.mark.parametrize(
    ("env", "options", "learner"),
    [
        ("gym/Pendulum-v1", {}, "td3"),
        ("gym/Pendulum-v1", {"recurrent": True}, "ppo"),
        ("gym/Pendulum-v1", {"gae_lambda": 0.5}, "ppo"),
        ("gym/Pendulum-v1", {"kl_clip": 0.001}, "acktr"),
        ("gym/Pendulum-v1", {"preset": "paper"}, "acktr"),
        ("gym/CartPole-v1", {}, "ppo"),
        ("overcooked/cramped_room", {}, "ppo"),
        ("simple_spread", {}, "acktr"),
    ],
)
def test_the_learner_follows_from_the_kind_of_task_and_the_options(env, options, learner):
    assert configured(env=env, **options).learner.name == learner


@pytest.mark.parametrize(
    ("env", "options", "cause"),
    [
        ("gym/CartPole-v1", {"learner": "td3"}, "td3 needs continuous actions"),
        ("gym/Pendulum-v1", {"optimizer": "kfac"}, "td3 takes no K-FAC steps"),
        ("gym/Pendulum-v1", {"match_noise": False}, "trains no noise of its own"),
        ("gym/Pendulum-v1", {"replay_size": 10}, "less than --timesteps-per-batch"),
        ("gym/Pendulum-v1", {"replay_batch": 10**6}, "Lower --timesteps-per-batch"),
        ("gym/CartPole-v1", {"lr": 0.3}, "is a rate for K-FAC"),
    ],
)
def test_what_the_default_learner_cannot_do_is_refused(env, options, cause):
    with pytest.raises(mairl.MairlError, match=cause):
        configured(env=env, **options)


def test_a_run_keeps_its_buffer_and_delivers_the_demonstrators_noise():
    where = {"env": "gym/Pendulum-v1", "env_arg": {"max_episode_steps": 10}}

    class Damp:
        def act(self, obs):
            return {name: -x[2:] / 4 for name, x in obs.items()}

    demos = mairl.record(Damp(), episodes=10, **where)
    options = SMALL | {"replay_size": 200, "bc_iters": 40, "bc_stop": False, "symmetries": "none"}
    run = mairl.imitate(demos, algo="gail", d_iters=2, **options, **where)
    first = dict(np.load(mairl.inspect(run)["checkpoint"]))
    assert first["learner/replay/added"] == 80
    assert mairl.load_policy(run).act(np.tile([1.0, 0, 0], (100, 1))).std() < 0.02

    later = np.load(mairl.inspect(mairl.resume(run, steps=120))["checkpoint"])
    name = "learner/replay/steps/action/0"
    np.testing.assert_array_equal(later[name][:80], first[name][:80])
    assert later[name][80:120].all() and not later[name][120:].any()


@pytest.mark.slow
def test_it_swings_a_pendulum_up():
    options = {"steps": 20_000, "timesteps_per_batch": 500, "warmup": 2, "train_every": 1}
    run = mairl.expert("gym/Pendulum-v1", learner="td3", **options)
    assert run.evaluations["policy"].returns[0] > -250
