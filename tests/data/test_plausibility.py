"""Demonstrations are checked against the user's env, and none that it made is refused."""

import pickle
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from envs import Glimpse, Pair, Relay, Script
from gymnasium import spaces, wrappers
from test_own_envs import Line, recorded
from tiny import plan_imitate

import mairl
from mairl import MairlError, MairlWarning
from mairl.data.demo_files import read_demos


def plain(path, change=lambda obs: obs, act=lambda actions: actions):
    """The episodes as a user's own pickle, which says nothing of where they came from."""
    demos = read_demos(path)
    parts = (np.split(x, demos.first_rows[1:]) for x in (change(demos.obs[0]), act(demos.actions)))
    episodes = [{"obs": obs, "actions": actions} for obs, actions in zip(*parts, strict=True)]
    Path("plain.pkl").write_bytes(pickle.dumps(episodes))
    return "plain.pkl"


@pytest.mark.parametrize(
    "change",
    [
        lambda obs: (obs - obs.mean(axis=0)) / obs.std(axis=0),
        lambda obs: obs * [100, 1],
        lambda obs: obs / [100, 1],
        lambda obs: obs + np.array([9, 0]),
        lambda obs: obs[:, ::-1],
    ],
    ids=["normalised", "larger units", "smaller units", "another origin", "another order"],
)
def test_other_observations_are_refused(change):
    path = recorded(Line())
    assert plan_imitate(plain(path, lambda obs: obs.round(3)), env=Line).demos.episodes == 30
    with pytest.raises(MairlError, match=r"first observations runs from .* --other-dynamics"):
        plan_imitate(plain(path, change), env=Line)
    assert plan_imitate("plain.pkl", env=Line, other_dynamics=True).demos.episodes == 30


class Bounded(Line):
    def __init__(self, top=1.0):
        super().__init__()
        self.observation_space = spaces.Box(np.float32([-9, 0]), np.float32([9, top]))


def test_observations_past_the_bounds_are_refused_unless_the_env_oversteps_them_too():
    path = plain(recorded(Line()), lambda obs: obs * [1, 255])  # which starts at 0 all the same
    with pytest.raises(MairlError, match=r"number 1 .* to 229.5, far outside its bounds of 0 to 1"):
        plan_imitate(path, env=Bounded)
    assert plan_imitate(plain(Path("demos.npz")), env=Bounded, env_arg={"top": 0.1}).demos


@pytest.mark.parametrize("episodes", [1, 3, 40])
@pytest.mark.parametrize("name", ["Taxi-v4", "Acrobot-v1", "Pendulum-v1", "Glimpse"])
def test_an_envs_own_episodes_pass(name, episodes):
    def make():
        return Glimpse() if name == "Glimpse" else gymnasium.make(name, max_episode_steps=4)

    recorder = mairl.Recorder(make())
    recorder.action_space.seed(0)
    for seed in range(100, 100 + episodes):
        (_, info), ended = recorder.reset(seed=seed), False
        while not ended:
            mask = [info["action_mask"]] if "action_mask" in info else []
            *_, terminated, truncated, info = recorder.step(recorder.action_space.sample(*mask))
            ended = terminated or truncated
    assert mairl.inspect(recorder.save(), env=make)["warnings"] == []


class Lenient(Line):
    def __init__(self, clips=True):
        super().__init__(force=1.0 if clips else 9.0)

    def step(self, action):
        self.action_space = spaces.Box(-99, 99, (1,), np.float64)
        return super().step(action)


def test_actions_past_the_bounds_are_no_error_where_the_env_clips_them():
    path = plain(recorded(Line()), act=lambda actions: 4 * actions)
    assert plan_imitate(path, env=Lenient).demos.episodes == 30
    for env, args in ((Lenient, {"clips": False}), (Line, {})):  # the second raises for them
        with pytest.raises(MairlError, match="actions lie far outside its bounds"):
            plan_imitate(path, env=env, env_arg=args)


@pytest.mark.parametrize(
    "wrapper",
    [
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        lambda env: wrappers.TransformObservation(env, lambda obs: 1.2 * obs, None),
        lambda env: wrappers.ClipReward(env, -1, 0),
        lambda env: wrappers.RescaleAction(env, -2, 2),
    ],
)
def test_a_recorder_goes_inside_the_wrappers_that_the_env_lacks(wrapper):
    outside = wrapper(env := Line())
    with pytest.raises(MairlError, match=f"had the wrapper {type(outside).__name__}"):
        plan_imitate(recorded(outside, choose=env.best), env=Line)
    wrapped = wrapper(recorder := mairl.Recorder(env))
    wrapped.reset(seed=0)
    while not any(wrapped.step(np.zeros(1))[2:4]):
        pass
    assert plan_imitate(recorder.save("inside.npz"), env=Line).demos.returns == pytest.approx(
        -10 * abs(env.x)
    )


def test_a_recorder_of_a_parallel_env_is_one():
    recorder = mairl.Recorder(Relay())
    assert isinstance(recorder, pettingzoo.ParallelEnv) and isinstance(recorder, mairl.Recorder)


@pytest.mark.parametrize(("part", "name"), [(0, "observation"), (1, "reward")])
def test_one_bad_step_costs_a_recorder_no_other(part, name):
    class Faulty(Line):
        steps = 0

        def step(self, action):
            result, self.steps = list(super().step(action)), self.steps + 1
            result[part] = result[part] * (np.inf if self.steps == 305 else 1)
            return result

    with pytest.warns(MairlWarning, match=f"episode 30, step 5.*{name} holds NaN or infinity"):
        path = recorded(Faulty(), episodes=50)
    plan = plan_imitate(path, env=Line)
    assert plan.demos.lengths.tolist() == [10] * 30 + [4] + [10] * 19
    assert plan.expert.episodes == 49  # the score's 1 is of whole episodes


def test_a_file_of_record_and_one_of_a_recorder_are_of_one_env():
    recorder = mairl.Recorder(Pair())
    recorder.reset(seed=0)
    while recorder.agents:
        recorder.step({"a": 0, "b": 2})
    paths = [mairl.record(Script(), env="envs:Pair", episodes=2), recorder.save()]
    with warnings.catch_warnings(action="error"):
        for each in (paths, paths[::-1]):
            assert plan_imitate(each, env="envs:Pair").demos.episodes == 3


def test_a_few_episodes_show_smaller_units_too():
    path = plain(recorded(Line(), episodes=6), lambda obs: obs / [255, 1])
    with pytest.raises(MairlError, match="first observations"):
        plan_imitate(path, env=Line)


def cartpole(choose, first, lasts):
    """Clips whose last rows are flagged as done."""
    env, episodes = gymnasium.make("CartPole-v1"), []
    for seed, last in enumerate(lasts):
        (obs, _), rows, fell = env.reset(seed=seed), [], False
        while not fell and len(rows) < last:
            rows.append((obs, action := choose(obs)))
            obs, _, fell, *_ = env.step(action)
        obs, actions = map(np.array, zip(*rows[first:], strict=True))
        episodes.append({"obs": obs, "actions": actions, "rewards": 1.0 + 0 * actions})
        episodes[-1]["dones"] = np.arange(len(obs)) == len(obs) - 1
    Path("a.pkl").write_bytes(pickle.dumps(episodes))
    return plan_imitate("a.pkl", env="gym/CartPole-v1")


@pytest.mark.parametrize("first", [0, 200])
def test_clips_from_anywhere_are_accepted_and_their_dones_are_no_terminations(first):
    lasts = first + np.random.default_rng(0).integers(40, 120, 14)
    with pytest.warns(MairlWarning, match="may be clips"):
        plan = cartpole(lambda obs: int(obs @ [0.1, 0.5, 10, 2] > 0), first, lasts)
    assert plan.expert is None and not plan.demos.terminated.any()


def test_dones_where_the_pole_falls_are_terminations():
    assert cartpole(lambda obs: int(obs[2] > 0), 0, [500] * 14).demos.terminated.all()
