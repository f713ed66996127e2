"""The built-in mpe2 envs against mpe2 itself, mairl.parallel_env, and a user's Scenario."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT
from pettingzoo.test import parallel_api_test, parallel_seed_test

import mairl
from mairl import MairlError
from mairl.data.demo_files import read_demos
from mairl.data.formats import write_demos
from mairl.data.scenes import scenes_of
from mairl.environments.factory import make_env
from mairl.environments.particles import mpe2_specs
from mairl.environments.particles.physics import Particles
from mairl.environments.registry import PAPER_ENVS, resolve_env
from mairl.utils import prng

DOCS = ROOT / "docs"
SIZES = [
    ("mpe2/simple_spread_v4", {"N": 5, "local_ratio": 0.2, "max_cycles": 9}),
    ("mpe2/simple_spread_v4", {"N": 1}),
    ("mpe2/simple_adversary_v3", {"N": 4}),
    ("mpe2/simple_reference_v3", {"local_ratio": 0.9}),
    ("mpe2/simple_tag_v4", {"num_good": 3, "num_adversaries": 1, "num_obstacles": 0}),
    ("mpe2/simple_world_comm_v3", {"num_good": 1, "num_adversaries": 1, "num_forests": 0}),
    (
        "mpe2/simple_world_comm_v3",
        {"num_good": 3, "num_obstacles": 2, "num_food": 9, "num_forests": 3},
    ),
]


def state_of(world, particles):
    """mpe2's World object as the fields of one copy of our state."""
    agents, marks = world.agents, world.landmarks
    goals = [getattr(a, "_goal_b", None) or getattr(a, "_goal_a", None) for a in agents]
    drawn = [[mark is goal for mark in marks] for goal in goals[: particles.goals]]
    if particles.goals and getattr(agents[-1], "_key", None) is not None:
        drawn[1] = agents[-1].key[:2]
    words = [a.state.c for a in agents if not a.silent]
    places = [
        [e.state.p_pos for e in agents],
        [e.state.p_vel for e in agents],
        [e.state.p_pos for e in marks],
    ]
    return [*(np.reshape(each, (-1, 2)) for each in places), np.ravel(drawn), np.ravel(words)]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("name", "args"), [*((name, {}) for name in mpe2_specs.SPECS), *SIZES])
def test_each_step_matches_mpe2(name, args, continuous):
    args = args | {"continuous_actions": continuous}
    real = importlib.import_module(name.replace("/", ".")).parallel_env(**args)
    env_id = resolve_env(name, args)
    assert env_id.spec == resolve_env(lambda: real, {}).spec
    rows, spec = [], env_id.spec
    for seed in range(6):
        real.reset(seed=seed)
        world = real.unwrapped.world
        for entity in world.entities if seed % 2 else ():
            entity.state.p_pos *= 0.3  # crowded, for collisions
        for index, agent in enumerate(real.agents):
            real.action_space(agent).seed(10 * seed + index)
        while real.agents:
            before = state_of(world, env_id.particles)
            actions = {agent: real.action_space(agent).sample() for agent in real.agents}
            obs, rewards, *_ = real.step(actions)
            rows.append(
                (before, *([each[a] for a in spec.agents] for each in (actions, obs, rewards)))
            )
    assert len(rows) == 6 * spec.horizon
    states, actions, obs, rewards = (
        list(zip(*each, strict=True)) for each in zip(*rows, strict=True)
    )
    state = Particles(*(tf.constant(np.stack(each, -1), tf.float32) for each in states))
    vectors = [
        a.encode(np.reshape(each, (len(rows), -1)))
        for a, each in zip(spec.actions, actions, strict=True)
    ]
    env = make_env(env_id)
    after, reward, ended = env.step(state, tuple(tf.stack(vectors[g.agents]) for g in spec.groups))
    for ours, theirs in zip([x for group in env.observe(after) for x in group], obs, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    np.testing.assert_allclose(reward, rewards, atol=1e-4)
    assert not ended.numpy().any()

    starts = env.reset(prng.root_seed(0, 0), 3000)
    assert np.abs(starts.landmarks).max(initial=0) == pytest.approx(
        0.9 * bool(args.get("num_obstacles", 1)) if re.search("tag|comm", name) else 1, abs=0.01
    )
    np.testing.assert_allclose(
        starts.goal.numpy().mean(axis=1) * len(world.landmarks), 1, atol=0.12
    )


@pytest.mark.parametrize("name", mpe2_specs.SPECS)
def test_each_compiles_is_drawn_and_is_recognised_from_a_pickle(name):
    args = {"continuous_actions": "reference" in name or "spread" in name}
    demos = read_demos(mairl.record("random", env=name, env_arg=args, episodes=4, out="a.npz"))
    assert mairl.render("a.npz", episodes=1, size=64, frames_per_step=1).frames > 25
    write_demos(Path("a.pkl"), demos)
    pickled = read_demos(Path("a.pkl"))
    assert pickled.env == demos.env
    if demos.env.particles.obs_layout:
        for true, told in zip(scenes_of(demos), scenes_of(pickled), strict=True):
            true = true if told.absolute else true.relative(demos.env.particles)
            np.testing.assert_allclose(told.positions, true.positions[:-1], atol=1e-5)
            assert told.goals == true.goals


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, {}) for name in PAPER_ENVS),
        ("mpe2/simple_reference_v3", {"continuous_actions": True}),
    ],
)
def test_built_in_envs_pass_pettingzoos_tests(name, args):
    parallel_api_test(mairl.parallel_env(name, **args), num_cycles=60)
    parallel_seed_test(lambda: mairl.parallel_env(name, **args))


def test_a_parallel_env_ends_with_the_final_observation_and_draws_new_episodes():
    name = "simple_speaker_listener"
    env, policy = (
        mairl.parallel_env(name, render_mode="rgb_array"),
        mairl.load_policy("expert", env=name),
    )
    obs, _ = env.reset(seed=1)
    first, goal = obs["listener_0"], obs["speaker_0"].argmax()
    while env.agents:
        obs, rewards, terminated, truncated, _ = env.step(policy.act(obs))
    gap = np.linalg.norm(obs["listener_0"][2:8].reshape(3, 2)[goal])
    assert gap <= 0.035 and rewards["speaker_0"] == pytest.approx(-2 * gap)
    assert all(terminated.values()) and not any(truncated.values())
    assert env.render().shape == (700, 700, 3)
    with pytest.raises(MairlError, match="Call reset"):
        env.step({})
    assert (env.reset()[0]["listener_0"] != first).any()
    assert (env.reset(seed=1)[0]["listener_0"] == first).all()
    with pytest.raises(MairlError, match="9 is not a whole number from 0 to 4"):
        env.step({"speaker_0": 0, "listener_0": 9})


@pytest.mark.slow
def test_the_manuals_scenario_learns():
    scenario = re.search(r"```python\n(.*?)```", (DOCS / "own-env.md").read_text(), re.DOTALL)[1]
    Path("escort.py").write_text(scenario)
    run = mairl.expert("escort:Escort", env_arg="reach=0.25", steps=300_000)
    policy, random = run.evaluations["policy"], run.evaluations["random"]
    assert policy.returns[0] > random.returns[0] / 2 and policy.mean_length < 25
    demos = mairl.record(run, env="escort:Escort", episodes=2)
    assert mairl.inspect(demos)["env_args"] == {"reach": 0.25}
    assert mairl.render(demos, run, env="escort:Escort", size=64).episodes == 2


class Plain(mairl.Scenario):
    def __init__(self, **replaced):
        self.agents = {"a": mairl.Disc(words=2), "b": mairl.Disc(moves=False, words=10)}
        vars(self).update(replaced)

    def observe(self, state):
        return [state.words] * 2

    def reward(self, state):
        return [state.vel[:, 0, 0], state.vel[:, 1, 0]]


def test_words_and_moves_of_agents_with_equal_spaces():
    env = mairl.parallel_env(Plain)
    env.reset(seed=0)
    obs, rewards, *_ = env.step({"a": 1 * 5 + 2, "b": 7})
    assert np.flatnonzero(obs["a"]).tolist() == [1, 2 + 7] and rewards == {"a": -0.5, "b": 0}


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"agents": [mairl.Disc()]}, "a dict of mairl.Disc"),
        ({"has_goal": True}, "no landmark"),
        ({"observe": lambda state: [state.pos]}, "observe must give 2 tensors"),
        ({"reward": lambda state: state.pos[:, :, 0]}, "reward must give 2 tensors"),
        ({"done": lambda state: state.speed}, "AttributeError.*speed"),
    ],
)
def test_a_faulty_scenario_is_named(replaced, message):
    with pytest.raises(MairlError, match=message):
        mairl.expert(lambda: Plain(**replaced))
