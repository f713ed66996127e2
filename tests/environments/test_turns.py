"""Turn-based games: AEC envs, and parallel ones whose waiting players have empty masks."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from mpe2 import simple_speaker_listener_v4
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.test import api_test
from pettingzoo.utils.conversions import aec_to_parallel, turn_based_aec_to_parallel
from tiny import ADVERSARIAL, TINY, applicable, configured, learners_steps, save, start, trained

import mairl
from mairl import MairlError
from mairl.algorithms.learners import gae
from mairl.algorithms.transitions import demo_transitions, rollout_transitions
from mairl.data.demo_files import open_demos, read_demos
from mairl.environments.base import Steps
from mairl.environments.registry import resolve_env

WON, LOST = [0, 3, 1, 4, 2], [0, 3, 1, 4, 8, 5]  # by the first player
LIMIT = {"max_episode_steps": 9}


def in_turn(render_mode=None):
    return tictactoe.env(render_mode=render_mode)


def with_empty_masks():
    return turn_based_aec_to_parallel(tictactoe.env())


def record_games(env, *games):
    for moves in map(iter, games):
        env.reset()
        for _ in env.agent_iter():
            env.step(None if any(env.last()[2:4]) else next(moves))
    return env


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    recorder = record_games(mairl.Recorder(in_turn()), WON, LOST)
    path = recorder.save(tmp_path_factory.mktemp("games") / "games.npz")
    return path, open_demos([path]).in_env(resolve_env(in_turn, LIMIT))


def assert_same(found, demos):
    assert found.env.turn_based and np.array_equal(found.alive, demos.alive)
    assert np.array_equal(found.obs, demos.obs) and np.array_equal(found.rewards, demos.rewards)
    assert np.array_equal(found.action_vectors, demos.action_vectors)


def test_a_recorder_keeps_each_move_with_the_reward_that_came_while_its_player_waited(games):
    demos = read_demos(games[0])
    assert demos.env.turn_based and demos.terminated.all()
    assert demos.alive.argmax(axis=1).tolist() == [0, 1, 0, 1, 0] + [0, 1] * 3
    assert demos.actions[demos.alive].tolist() == WON + LOST
    assert demos.rewards[demos.alive].tolist() == [0, 0, 0, -1, 1, 0, 0, 0, 0, -1, 1]
    assert not demos.rewards[~demos.alive].any() and not demos.obs[0][~demos.alive[:, 0]].any()
    api_test(mairl.Recorder(in_turn()), num_cycles=20)


class Script:
    def __init__(self):
        self.moves = iter(WON + LOST)

    def act(self, obs):
        [(agent, _)] = obs.items()
        return {agent: next(self.moves)}


@pytest.mark.parametrize("env", [in_turn, with_empty_masks])
def test_record_gives_what_the_recorder_does(env, games):
    demos = read_demos(mairl.record(Script, env=env, episodes=2, out="a.npz"))
    assert_same(demos, games[1])
    assert demos.env.has_opponents
    with pytest.raises(MairlError, match="a pickle cannot say whose turn it is"):
        mairl.record("random", env=env, out="a.pkl")


def test_a_loop_over_empty_masks_gives_the_same_in_a_recorder_or_a_pickle(games):
    env, episodes = mairl.Recorder(with_empty_masks()), []
    for moves in WON, LOST:
        obs, _ = env.reset()
        episodes.append([])
        for move in moves:
            actions = dict.fromkeys(env.agents, move)
            following, rewards, ended, *_ = env.step(actions)
            episodes[-1].append(
                {"obs": obs, "action": actions, "reward": rewards, "terminated": ended}
            )
            obs = following
    Path("a.pkl").write_bytes(pickle.dumps(episodes))
    for path in env.save("a.npz"), "a.pkl":
        assert_same(open_demos([path]).in_env(resolve_env(with_empty_masks, {})), games[1])


def test_a_table_with_a_row_for_each_move_and_a_list_of_moves_give_the_same(games):
    demos, mover = games[1], games[1].alive.argmax(axis=1)
    rows = pd.DataFrame(sum(demos.obs)).add_prefix("obs_")
    rows["episode"], rows["step"] = [0] * 5 + [1] * 6, [*range(5), *range(6)]
    rows["agent"] = np.array(demos.env.spec.agents)[mover]
    rows["action"], rows["reward"] = WON + LOST, demos.rewards[demos.alive]
    rows["terminated"] = np.isin(range(11), [4, 10])
    rows.to_csv("moves.csv", index=False)
    assert_same(found := open_demos(["moves.csv"]).in_env(demos.env), demos)
    assert found.terminated.all()
    assert read_demos(Path("moves.csv")).env.turn_based
    listed = mairl.make_demos(None, [WON, LOST], lengths=[5, 6], env=in_turn)
    assert_same(read_demos(listed), demos)
    with pytest.raises(MairlError, match=r"episode 0 goes on after .* ends it, in 5 steps"):
        mairl.make_demos(None, [*WON, 8], lengths=[6], env=in_turn)


def test_each_players_own_moves_side_by_side_are_refused(games, pickled):
    demos = games[1]
    own = [
        {"obs": x[:5][on[:5]], "actions": a[:5][on[:5]]}
        for x, a, on in zip(demos.obs, demos.actions.T, demos.alive.T, strict=True)
    ]
    path = pickled([dict(zip(demos.env.spec.agents, own, strict=True))] * 2)
    with pytest.raises(MairlError, match=r"has all agents act at once, and those of .* take turns"):
        open_demos([path]).in_env(demos.env)


def test_an_aec_env_whose_agents_act_at_once_is_recorded_in_joint_steps():
    env = mairl.Recorder(simple_speaker_listener_v4.env(max_cycles=3))
    env.reset(seed=4)
    for _ in env.agent_iter():
        env.step(None if any(env.last()[2:4]) else 1)
    joint = mairl.Recorder(aec_to_parallel(simple_speaker_listener_v4.env(max_cycles=3)))
    joint.reset(seed=4)
    while joint.agents:
        joint.step(dict.fromkeys(joint.agents, 1))
    with np.load(env.save("a.npz")) as found, np.load(joint.save("b.npz")) as wanted:
        assert found["lengths"].tolist() == [3]
        assert all(np.array_equal(found[name], wanted[name]) for name in wanted)


def test_a_recording_is_drawn_by_playing_it_back(games):
    video = mairl.render(games[0], env=in_turn, size=64, out="a.gif")
    assert video.returns == [[[1, -1], [-1, 1]]]


def test_a_move_leads_to_its_players_next_turn(games):
    demos = games[1]
    batch = demo_transitions(demos, demos.env.spec)
    seen, following = (
        sum(demos.obs),
        batch.next_obs[0].numpy()[demos.alive.argmax(axis=1), range(11)],
    )
    is_last = np.isin(range(11), [3, 4, 9, 10])
    assert np.array_equal(following, np.roll(seen, -2, axis=0) * ~is_last[:, None])
    assert (np.ravel(batch.terminated) == is_last).all() and np.all(batch.has_next)


def steps_of(alive, reward, terminated):
    """One copy, in which the first agent has the reward and each observes the time."""
    alive = np.float32([alive, 1 - np.array(alive)]).T[..., None]
    obs = (
        tf.constant(
            alive[..., None] * np.arange(1, len(alive) + 1, dtype=np.float32)[:, None, None, None]
        ),
    )
    ended, paid = (
        tf.constant(terminated, tf.bool)[:, None],
        tf.constant(np.float32(reward)[:, None, None] * np.float32([[1], [0]])),
    )
    ages = tf.ones_like(ended, tf.int32)
    steps = Steps(obs, obs, paid, obs, ended, tf.zeros_like(ended), ages, tf.constant(alive))
    return steps._replace(waits=tf.constant(np.roll(alive, -1, axis=0) == 0))


def test_a_reward_while_waiting_belongs_to_the_last_move_and_time_counts_in_own_moves():
    steps = steps_of([1, 0, 0, 1, 0], [1, 2, 4, 8, 16], [False] * 4 + [True])
    value = tf.constant(np.float32([3, 50, 70, 5, 90])[:, None, None] * np.ones([2, 1], np.float32))
    found = gae.advantages(steps, value, tf.zeros_like(value), 0.5, 0.8).numpy()[:, 0, 0]
    last = 8 + 16 - 5
    assert found[[0, 3]] == pytest.approx([1 + 2 + 4 + 0.5 * 5 - 3 + 0.5 * 0.8 * last, last])


def test_a_move_whose_next_turn_is_past_the_batch_has_no_next_observation():
    batch = rollout_transitions(steps_of([1, 0, 1, 0, 1], [0] * 5, [False, True] + [False] * 3), 9)
    assert np.ravel(batch.has_next).tolist() == [1, 1, 1, 0, 0]
    assert np.ravel(batch.terminated).tolist() == [1, 1, 0, 0, 0]
    assert batch.next_obs[0].numpy()[0, 2, 0] == 5


class Nim(mairl.Env):
    """Two players take one or two of four sticks in turn, and whoever takes the last wins."""

    teams = "first", "second"  # a name that a user may well choose, so mairl must not read it
    spec = mairl.env_spec(["first", "second"], observations=5, actions=2, horizon=4)

    def reset(self, seed, copies):
        return tf.fill([copies], 4), tf.zeros([copies], tf.int32)

    def observe(self, state):
        return tf.stack([tf.one_hot(state[0], 5)] * 2)

    def acting(self, state):
        return tf.one_hot(state[1], 2, axis=0)

    def step(self, state, action, seed):
        left = state[0] - tf.cast(tf.reduce_sum(action[0] * [1.0, 2.0], [0, 2]), tf.int32)
        reward = (2 * self.acting(state) - 1) * tf.cast(left <= 0, tf.float32)
        return (tf.maximum(left, 0), 1 - state[1]), reward, left <= 0


def test_an_expert_learns_the_move_that_wins_only_after_the_reply():
    options = {"steps": 10_000, "timesteps_per_batch": 200, "hidden": 8, "critic_hidden": 8}
    run = mairl.expert(Nim, learner="ppo", lr=0.03, warmup=0, out="run", **options)
    assert run.evaluations["policy"].returns[0] > 0.9 and run.evaluations["random"].returns[0] < 0.4


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    out = tmp_path_factory.mktemp("nim") / "nim.npz"
    path = mairl.make_demos(None, [0, 0, 1, 0, 1, 0], lengths=[3, 3], env=Nim, out=out)
    return open_demos([path]).in_env(resolve_env(Nim, {}))


@pytest.mark.parametrize(("algo", "disc_type"), [x for x in ADVERSARIAL if "-all" not in x[1]])
def test_every_adversarial_method_rewards_moves_alone(algo, disc_type, nim, monkeypatch):
    options = applicable(
        TINY | {"bc_iters": 1, "random_play": 0, "learner": "ppo"},
        algo,
        disc_type=disc_type,
        learner="ppo",
    )
    algorithm = configured(algo, disc_type, nim.env, **options)
    state, data = start(algorithm, nim)
    steps = learners_steps(monkeypatch, algorithm, trained(algorithm, state, data, 0), data)
    reward, moved = (steps.reward - steps.absorbing).numpy(), steps.alive.numpy() > 0
    assert reward[moved].any() and not reward[~moved].any() and np.isfinite(reward).all()


def test_a_discriminator_learns_nothing_from_the_steps_in_which_its_agent_waits(nim):
    algorithm = configured("gail", None, nim.env, **TINY)
    batch = demo_transitions(nim, nim.env.spec)
    assert np.array_equal(algorithm.judged_rows(batch), nim.alive.T)


def test_a_stored_reward_reads_the_next_turn_and_pays_nobody_who_waits(nim):
    algorithm = configured("airl", None, nim.env, reward_from="logit", **TINY)
    state, _ = start(algorithm, nim)
    path = save(Path("run"), algorithm, state | {"updates": tf.constant(1)}, False)
    reward, actions = mairl.load_reward(path), list(nim.actions.T)
    found = [reward(nim.obs, actions, [x * k for x in nim.obs], [False] * 6) for k in (0, 1)]
    assert (found[0] != found[1])[nim.alive].all() and not found[1][~nim.alive].any()


def test_actions_alone_are_refused_where_only_the_rewards_are_random():
    class Lottery(Nim):
        def step(self, state, action, seed):
            state, reward, ended = super().step(state, action, seed)
            return state, tf.random.stateless_uniform(reward.shape, seed), ended

    with pytest.raises(MairlError, match="chance has a part"):
        mairl.make_demos(None, [1, 1], lengths=[2], env=Lottery)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["gail", "airl", "codail"])
def test_a_discriminator_alone_teaches_each_players_moves(algo):
    """The first takes two and the second one, where taking two would win."""
    path = mairl.make_demos(None, [1, 0, 0] * 4, lengths=[3] * 4, env=Nim)
    options = {"steps": 60_000, "timesteps_per_batch": 200, "bc_iters": 0, "dis_lr": 0.01}
    agent = mairl.load_policy(mairl.imitate(path, env=Nim, algo=algo, **options))
    first, second = (
        agent.distribution({name: np.eye(5)[left]})[name]
        for name, left in (("first", 4), ("second", 2))
    )
    assert first.prob(1) > 0.8 and second.prob(0) > 0.8
