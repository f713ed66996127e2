"""Policies outside mairl: distributions, exported models, the user's own, and DAgger on them."""

import json
import shutil
from pathlib import Path

import envs
import numpy as np
import pytest
import tensorflow as tf
from conftest import FIXTURES, outcome
from cue import Remember

import mairl
from mairl import MairlError
from mairl.data.demo_files import read_demos
from mairl.storage import runs

PUSH = {"env": "simple_push"}
DAGGER = {"algo": "dagger", "bc_iters": 20, "bc_batch": 96, "hidden": 16}
DAGGER |= {"steps": 900, "timesteps_per_batch": 300, "g_iters": 60}


def test_distributions_are_those_that_act_and_the_export_draw_from():
    agent = mairl.load_policy("expert", **PUSH)
    model = tf.saved_model.load(mairl.export("expert", **PUSH))
    obs, _ = mairl.parallel_env("simple_push").reset(seed=3)
    obs = {name: 0.1 * seen for name, seen in obs.items()}
    found, rows = agent.distribution(obs), np.tile(np.hstack(list(obs.values())), [4000, 1])
    assert {name: int(pi.mode()) for name, pi in found.items()} == agent.act(obs, det=True)
    logits = np.hstack([pi.logits for pi in found.values()])
    np.testing.assert_allclose(model.logits(rows[:1])[0], logits, atol=1e-4)
    for drawn in (agent.act(rows), model.sample(rows, 1).numpy()):
        for column, pi in zip(drawn.T, found.values(), strict=True):
            np.testing.assert_allclose(
                np.bincount(column, minlength=5) / 4000, pi.prob(range(5)), atol=0.03
            )
    assert not np.array_equal(model.sample(rows, 1), model.sample(rows, 2))
    assert model.act(rows[:0]).shape == (0, 2)


def test_every_kind_of_action_has_a_distribution_and_an_export():
    agent, env = mairl.load_policy("random", env="envs:Relay"), envs.Relay()
    env.reset(seed=1)
    for name, pi in agent.distribution(env.seen(env.possible_agents)).items():
        assert env.action_space(name).contains(pi.sample(seed=[0, 0]).numpy()[()])
    export = mairl.export("random", env="envs:Relay")
    obs = np.ones([2, sum(export.obs_sizes)], np.float32)
    assert np.array_equal(tf.saved_model.load(export).act(obs), agent.act(obs, det=True))


def test_a_team_in_turn_has_distributions_given_the_actions_before():
    agent = mairl.load_policy(FIXTURES / "v2/codail")
    obs, _ = mairl.parallel_env("simple_speaker_listener").reset(seed=0)
    first, second = (agent.distribution(obs, {"speaker_0": word}) for word in (0, 1))
    assert np.array_equal(first["speaker_0"].logits, second["speaker_0"].logits)
    assert not np.array_equal(first["listener_0"].logits, second["listener_0"].logits)


def test_an_exported_memory_is_carried_reset_or_passed_by_hand():
    export = mairl.export(FIXTURES / "v2/recurrent")
    model, obs = tf.saved_model.load(export), np.ones([3, sum(export.obs_sizes)], np.float32)
    first, (action, state) = model.logits(obs), model.step(obs, model.initial_state(3))
    assert np.array_equal(model.act(obs), action) and np.array_equal(model.state, state)
    assert not np.array_equal(model.logits(obs), first)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Call reset"):
        model.act(obs[:2])
    model.reset()
    assert np.array_equal(model.logits(obs[:2]), first[:2])


def test_an_export_replaces_only_an_export_and_only_by_force():
    Path("out").mkdir()
    Path("out/notes").touch()
    with pytest.raises(MairlError, match="even --force"):
        mairl.export("random", out="out", force=True, **PUSH)
    Path("out/assets.extra").mkdir()
    Path("out/assets.extra/mairl.json").touch()
    with pytest.raises(MairlError, match="pass --force"):
        mairl.export("random", out="out", **PUSH)
    mairl.export("random", out="out", force=True, **PUSH)
    assert json.loads(Path("out/assets.extra/mairl.json").read_text())["obs_sizes"] == [10, 19]
    assert Path("out/notes").exists()


class Likeliest:
    def __init__(self):
        self.agent, self.resets = mairl.load_policy("expert", **PUSH), 0

    def reset(self):
        self.resets += 1

    def act(self, obs):
        return self.agent.act(obs, det=True)


def test_the_users_policy_plays_the_episodes_that_its_weights_would():
    own = Likeliest()
    found = read_demos(mairl.record(own, episodes=3, **PUSH))
    expected = read_demos(mairl.record("expert", det=True, episodes=3, **PUSH))
    assert own.resets == 3 and np.array_equal(found.actions, expected.actions)
    np.testing.assert_allclose(found.scene["positions"], expected.scene["positions"], atol=1e-5)
    np.testing.assert_equal(found.scene["goal"], expected.scene["goal"])


def test_the_users_policy_plays_one_side_and_is_rendered_and_compared(without_pictures):
    still, two = "envs:Script", {"episodes": 2, **PUSH}
    alone, mixed = (
        mairl.evaluate(still, agent=each, **two).returns for each in ({}, {1: "expert"})
    )
    assert mixed[1] > alone[1]
    video = mairl.render(still, envs.Script(), size=64, frames_per_step=1, **two)
    np.testing.assert_allclose(np.mean(video.returns, axis=1), [alone] * 2, rtol=1e-4)
    report = mairl.compare(still, envs.Script(), demos="simple_push", episodes=2)
    assert {"envs:Script", "envs:Script-2"} <= {row["method"] for row in report.kl}


def test_the_users_policy_sees_the_envs_own_observations_of_those_present():
    class Relayer:
        def act(self, obs):
            assert all(envs.Relay.SPACES[name][0].contains(seen) for name, seen in obs.items())
            light = obs["setter"]["light"] - 1
            return {"chooser": 5 + 2 * light, "setter": [light, 2], "pusher": [1 + 2 * light, 0]}

    assert mairl.evaluate(Relayer, env="envs:Relay", episodes=4).returns == [2, 8, 3]
    assert mairl.render(Relayer, env="envs:Relay", episodes=1, size=64).returns == [[[2, 8, 3]]]


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (envs.Script(lambda _: 9), {}, "action for adversary_0 must be a whole number from 0 to 4"),
        (envs.Script(lambda _: [0, 1]), {}, "has 2 numbers, and not 1"),
        (envs.Script(lambda _: 1 / 0), {}, "failed in act: ZeroDivisionError.*test_leaving.py"),
        (type("Mute", (), {"act": lambda *_: {}}), {}, "must return a dict with an action for"),
        ("envs:Walk", {}, "gave a Walk, and a policy needs a method act"),
        ("envs:Script", {"det": True}, "--det cannot affect envs:Script"),
    ],
)
def test_a_bad_policy_is_named(policy, options, message):
    with pytest.raises(MairlError, match=message):
        mairl.evaluate(policy, episodes=1, **PUSH, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algo": "dagger"}, "needs --expert"),
        ({"expert": "expert"}, "--expert cannot affect gail"),
        ({"algo": "dagger", "expert": "expert", "steps": 1e9}, "has room for"),
        ({"init": "envs:Script"}, "needs mairl's weights"),
    ],
)
def test_what_needs_an_expert_or_weights_says_so(options, message):
    with pytest.raises(MairlError, match=message):
        mairl.imitate("simple_push", **options)


def test_the_users_policy_is_held_to_the_action_mask():
    with pytest.raises(MairlError, match="mask forbids"):
        mairl.evaluate(envs.Script(lambda _: 1), env="envs:Walk", env_arg={"masks": True})


def stopped_copy(run):
    stopped = shutil.copytree(run, Path("stopped"))
    for path in (stopped / runs.EVALUATION, runs.list_saved(stopped / runs.CHECKPOINTS)[-1]):
        path.unlink()
    return stopped


@pytest.mark.slow
def test_dagger_learns_what_the_demonstrations_lack_from_a_script_with_memory():
    where = {"env": "cue:Cue"}
    file = mairl.record(Remember, episodes=1, **where)
    run = mairl.imitate(file, expert="cue:Remember", recurrent=True, **where, **DAGGER)
    assert (
        min(run.evaluations["policy"].returns) > 11 > 6 > max(run.evaluations["bc_start"].returns)
    )
    with pytest.raises(MairlError, match="add --expert cue:Remember"):
        mairl.resume(stopped := stopped_copy(run), **where)
    np.testing.assert_equal(outcome(mairl.resume(stopped, expert=Remember, **where)), outcome(run))


@pytest.mark.slow
def test_dagger_improves_on_cloning_and_resumes_exactly():
    options = {"expert": "expert", "traj_limitation": 5, "symmetries": "none", "distances": False}
    run = mairl.imitate("simple_speaker_listener", **options, **DAGGER)
    assert run.steps == 900 and run.score > run.scores["bc_start"] + 0.2
    np.testing.assert_equal(outcome(mairl.resume(stopped_copy(run))), outcome(run))
