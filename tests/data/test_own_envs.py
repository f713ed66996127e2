"""The env is the one that the data came from, whatever its units and spaces."""

import json
import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo import ParallelEnv
from test_demos import assert_same_episodes
from test_own_files import CLEAN, read, tables
from tiny import choose_episodes, plan_imitate

import mairl
from mairl import MairlError
from mairl.cli import main
from mairl.data.demo_files import read_demos
from mairl.environments.registry import resolve_env, shipped_demos


class Line(gymnasium.Env):
    """Bring x to 0 in ten steps."""

    max_cycles = 10

    def __init__(self, unit=1.0, origin=0.0, bound=1.0, force=1.0, rest=0.0):
        self.unit, self.origin, self.force, self.rest = unit, origin, force, rest
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = spaces.Box(rest - bound, rest + bound, (1,), np.float64)

    def obs(self):
        return np.array([self.origin + self.unit * self.x, self.t / 10])

    def best(self):
        return self.rest + self.force * np.clip([-self.x / 0.3], -1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-2, 2), 0
        return self.obs(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x += 0.3 * np.clip((action[0] - self.rest) / self.force, -1, 1)
        self.t += 1
        return self.obs(), -abs(self.x), False, self.t >= 10, {}


def recorded(env, out="demos.npz", episodes=30, choose=None):
    recorder = mairl.Recorder(env)
    for seed in range(episodes):
        recorder.reset(seed=seed)
        while not any(recorder.step((choose or env.best)())[2:4]):
            pass
    return recorder.save(out)


def cloned(env, demos, **options):
    return mairl.imitate(
        demos,
        env=env,
        algo="bc",
        bc_iters=200,
        bc_stop=False,
        distances=False,
        hidden=16,
        **options,
    )


ODD = {"unit": 1e-4, "origin": 5.5e6, "bound": 3.4e38, "force": 1e-3}


@pytest.mark.parametrize(
    "units",
    [
        ODD,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (
                {"bound": 100},
                {"bound": 2.6, "force": 2.6, "rest": 2.7},
                {"rest": 5.5e6, "bound": 50},
            )
        ),
    ],
    ids=str,
)
def test_units_do_not_matter(units):
    env = Line(**units)
    run = cloned(Line, recorded(env), env_arg=units)
    assert run.score > 0.9
    agent = mairl.load_policy(run)
    for x in (-9, 9):
        assert env.action_space.contains(agent.act([env.origin + env.unit * x, 0], det=True))
    model = tf.saved_model.load(mairl.export(run))
    obs = np.column_stack([env.origin + env.unit * np.linspace(-0.3, 0.3, 9), np.zeros(9)])
    for each in (obs, np.float32(obs)):
        np.testing.assert_allclose(model.act(each), agent.act(each, det=True), 1e-4, 1e-7)
    assert len(np.unique(model.act(obs))) == 9


@pytest.mark.slow
def test_policies_with_other_units_play_together_and_a_discriminator_trains():
    wide = partial(Line, bound=100, origin=5.5e6)
    run = cloned(wide, recorded(wide()))
    weak = recorded(env := wide(), "weak.npz", choose=lambda: env.best() / 8)
    other = mairl.imitate(weak, env=wide, steps=20_000, bc_iters=200, hidden=16)
    alone = mairl.evaluate(other, env=wide).returns
    assert alone == pytest.approx(mairl.inspect(weak)["returns"], rel=0.2)
    assert mairl.evaluate(run, env=wide, agent={0: other}).returns == pytest.approx(alone, rel=0.05)


class Unsorted(Line):
    def __init__(self):
        super().__init__()
        parts = [("x", spaces.Box(-9, 9, (1,))), ("clock", spaces.Discrete(11))]
        self.observation_space = spaces.Dict(parts)

    def obs(self):
        return {"x": np.float32([self.x]), "clock": self.t}


def test_flat_observations_are_in_gymnasiums_order():
    env = Unsorted()
    as_dicts, flat = read(recorded(env), env=Unsorted), recorded(env, "flat.pkl")
    obs, _ = env.reset(seed=0)
    vector = spaces.flatten(env.observation_space, obs)
    np.testing.assert_array_equal(pickle.loads(flat.read_bytes())[0]["ob"][0][0], vector)
    assert_same_episodes(read(flat, env=Unsorted), as_dicts)
    with mairl.Population(Unsorted, pop_size=1, normalize_obs=False, env_workers=0) as population:
        population.save(np.sin(np.arange(len(population.start))) / 9, "member.npz")
    agent = mairl.load_policy("member.npz")
    assert (
        agent.act(vector, det=True) == agent.act(obs, det=True) != agent.act(vector[::-1], det=True)
    )


class Joiner(ParallelEnv):
    """Agent b joins at step 2. Masks come in `info`."""

    possible_agents, metadata, max_cycles = ("a", "b"), None, 6

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self):
        obs = {agent: np.float32([0.5, self.time / 9]) for agent in self.agents}
        return obs, {agent: {"action_mask": np.int8([1, 1, 0])} for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a"]
        return self.observe()

    def step(self, actions):
        assert 2 not in actions.values()
        self.time += 1
        self.agents = ["a", "b"][: 1 + (self.time >= 2)]
        (obs, infos), over = self.observe(), self.time >= 6
        flags = [dict.fromkeys(self.agents, each) for each in (1.0, False, over)]
        self.agents = [] if over else self.agents
        return obs, *flags, infos


def test_an_agent_that_joins_late_may_have_its_mask_in_info(pickled):
    assert [each.masked for each in resolve_env(Joiner, {}).spec.actions] == [True, True]
    env = mairl.Recorder(Joiner())
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 1))
    demos = read(env.save(), env=Joiner)
    assert demos.alive.sum(axis=0).tolist() == [6, 4] and not demos.terminated.any()
    assert demos.obs[1][2].tolist() == pytest.approx([0.5, 2 / 9, 1, 1, 0])


@pytest.mark.parametrize("is_first", [False, True])
def test_a_flat_mask_is_found_where_it_allows_the_actions(is_first, pickled):
    class Masked(Line):
        def __init__(self):
            super().__init__()
            parts = {"observation": spaces.Box(-9, 9, (1,)), "action_mask": spaces.MultiBinary(2)}
            self.observation_space, self.action_space = spaces.Dict(parts), spaces.Discrete(2)

        def obs(self):
            return {"observation": [self.x], "action_mask": np.int8([1, 1])}

    rows = np.roll([[0.5, 0, 1]] * 4, -is_first, axis=1)
    demos = read(pickled([{"obs": rows, "actions": [1] * 4}]), env=Masked)
    assert demos.obs[0].tolist() == [[0.5, 0, 1]] * 4


def test_a_team_in_one_gymnasium_env():
    name = "gym/lbforaging:Foraging-6x6-3p-2f-v3"
    env = gymnasium.make(name.removeprefix("gym/"), disable_env_checker=True)
    demos = read(recorded(env, episodes=2, choose=env.action_space.sample), env=name)
    assert (len(demos.obs), demos.env.spec.horizon) == (3, 50)
    assert mairl.inspect("demos.npz")["env"] == name
    found = mairl.evaluate("random", env=name, episodes=25)
    assert 0 < sum(found.returns) < 1 and f"{found.returns[0]:.4f}" in str(found)


def test_a_recorder_names_its_env_and_keeps_an_unfinished_episode():
    env = mairl.Recorder(gymnasium.make("CartPole-v1", max_episode_steps=30))
    with pytest.raises(MairlError, match="Call reset first"):
        env.step(0)
    seen = [env.reset(seed=0)[0]]
    while not (result := env.step(0))[2]:
        seen.append(result[0])
    env.reset()
    env.step(1)
    for name in ("a.npz", "a.pkl"):
        demos = read_demos(env.save(name))
        assert (demos.env.name, demos.env.args) == ("gym/CartPole-v1", {"max_episode_steps": 30})
        assert (demos.lengths.tolist(), demos.terminated.tolist()) == (
            [len(seen), 1],
            [True, False],
        )
        np.testing.assert_array_equal(demos.obs[0][:-1], seen)
    with pytest.raises(MairlError, match="exists"):
        env.save("a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.pkl"])
def test_a_recorder_keeps_the_time_limit_of_an_env_that_it_cannot_name(name):
    env = mairl.Recorder(simple_spread_v4.parallel_env(max_cycles=12))
    env.reset(seed=0)
    while env.agents:
        env.step({agent: i + 1 for i, agent in enumerate(env.agents)})
    found = read_demos(env.save(name)).env
    assert (found.name, found.args["max_cycles"]) == ("mpe2/simple_spread_v4", 12)


@pytest.fixture(scope="module")
def other_options(tmp_path_factory):
    options = {"early_end": False, "damping": 0.4}
    path = tmp_path_factory.mktemp("options") / "a.pkl"
    return mairl.record(
        "expert", env="simple_spread", env_arg=options, episodes=4, out=path
    ), options


def test_an_envs_options_are_stored_in_a_pickle_or_found_by_replay(other_options, pickled):
    path, options = other_options
    bare = pickled(
        [{k: e[k] for k in ("ob", "ac", "rew")} for e in pickle.loads(path.read_bytes())]
    )
    for demos in (path, bare):
        assert plan_imitate(demos).env.args == options
        assert plan_imitate(demos, env="simple_spread").env.args == options
        with pytest.raises(MairlError, match="does not replay"):
            plan_imitate(["simple_spread", demos])
    assert plan_imitate(bare, env_arg={"damping": 0.1}).env.args["damping"] == 0.1


def test_mirrored_actions_are_refused_unless_they_are_meant(pickled):
    data = tables(CLEAN) | {"lengths": CLEAN.lengths}
    data["listener_0"]["actions"] = np.array([0, 2, 1, 4, 3])[data["listener_0"]["actions"]]
    path = pickled(data)
    for command in (mairl.imitate, lambda path: mairl.compare("expert", demos=path)):
        with pytest.raises(MairlError, match=r"the actions are mirrored.*--other-dynamics"):
            command(path)
    assert plan_imitate(path, other_dynamics=True).demos.steps == CLEAN.steps


def test_a_wrong_episode_length_is_refused(pickled, capsys):
    path = pickled(tables(choose_episodes(read_demos(shipped_demos("simple_tag")), 8, None, 0)))
    for length in (40, 100):
        with pytest.raises(MairlError, match="restarts every 50 rows"):
            plan_imitate(path, episode_length=length)
    assert plan_imitate(path, episode_length=50).demos.episodes == 8
    assert main(["inspect", path, "--episode-length", "40", "--json"]) == 0
    [warning] = json.loads((printed := capsys.readouterr()).out)["warnings"]
    assert printed.err.count(warning) == 1


@pytest.mark.parametrize("env", ["simple_spread", "simple_speaker_listener"])
def test_an_episode_with_no_flags_ended_only_if_it_reached_the_goal(env, pickled):
    demos = read_demos(shipped_demos(env))
    whole = pickled(tables(demos) | {"lengths": demos.lengths})
    np.testing.assert_array_equal(read(whole).terminated, demos.terminated)
    kept = np.concatenate(
        [range(a, b - 1) for a, b in zip(demos.first_rows, demos.last_rows + 1, strict=True)]
    )
    clips = {agent: {k: v[kept] for k, v in own.items()} for agent, own in tables(demos).items()}
    with pytest.warns(mairl.MairlWarning, match="returns are left out"):
        plan = plan_imitate(pickled(clips | {"lengths": (demos.lengths - 1)[demos.lengths > 1]}))
    assert not plan.demos.terminated.any() and plan.demonstrator is None
