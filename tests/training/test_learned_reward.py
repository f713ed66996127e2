"""The reward that an imitator trains on, and a new team that trains on it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from conftest import FIXTURES
from tiny import (
    choose_episodes,
    configured,
    learners_steps,
    plan_expert,
    plan_imitate,
    same,
    save,
    setup,
    start,
    step,
    terminate,
    trained,
)

import mairl
from mairl.algorithms.configuration import stored_algorithm
from mairl.algorithms.phases import Data, Updater, update_once
from mairl.algorithms.transitions import padded_demos
from mairl.data.demo_files import read_demos
from mairl.environments.registry import shipped_demos
from mairl.environments.symmetries import ColumnChange, Symmetry, exchanged_agents
from mairl.policies.stored import read_policy


def by_agent(values):
    """[time, agents, envs, size] for each group, as [steps, size] for each agent."""
    return [a.reshape(-1, a.shape[-1]) for g in values for a in np.swapaxes(g, 0, 1)]


def assert_is_centred_reward_of(run, steps):
    loaded = mairl.load_reward(run)
    found = loaded(by_agent(steps.obs), by_agent(steps.action))
    mean = found.mean(axis=0)
    assert found.std() > 0.01
    reward, absorbing = (
        np.transpose(by_agent([each[..., None]]))[0] for each in (steps.reward, steps.absorbing)
    )
    np.testing.assert_allclose(reward - absorbing, found - mean, atol=1e-4)
    ended = np.ravel(steps.terminated)[:, None]
    assert ended.any() and not ended.all()
    np.testing.assert_allclose(absorbing, ended * 9 * (loaded.at_end - mean), atol=1e-3)


def end_every_other_copy(monkeypatch, algorithm):
    """At a discount of 0.9, what follows an end is worth 9 times the absorbing reward."""
    assert algorithm.learner.gamma == 0.9
    terminate(monkeypatch, algorithm, tf.range(algorithm.num_envs) % 2 == 0)


def test_the_reward_is_the_mean_of_all_discriminators_so_far():
    algorithm, state, data = setup(dis_lr=0.1)
    history = [(state := step(algorithm, state, data)[0])["adversary"].weights for _ in range(3)]
    mean, last = tf.nest.map_structure(lambda *x: np.mean(x, axis=0), *history), state["adversary"]
    for found, expected in zip(*map(tf.nest.flatten, (last.average, mean)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert not same(last.average, last.weights)


@pytest.mark.parametrize("algo", ["gail", "airl", "codail"])
def test_load_reward_gives_what_the_next_update_trains_on(algo, monkeypatch, tmp_path):
    algorithm, state, data = setup(algo, dis_lr=0.1)
    state = trained(algorithm, state, data, updates=3)
    checkpoint = save(tmp_path, algorithm, state, snapshot=False)
    end_every_other_copy(monkeypatch, algorithm)
    assert_is_centred_reward_of(checkpoint, learners_steps(monkeypatch, algorithm, state, data))


@pytest.mark.parametrize("source", ["v1/airl", "v2/codail"])
def test_a_new_team_trains_on_a_stored_reward_and_never_on_the_true_one(source, monkeypatch):
    small = {"timesteps_per_batch": 40, "hidden": 4, "critic_hidden": 4, "warmup": 0}
    plan = plan_expert("simple_speaker_listener", reward=FIXTURES / source, **small)
    started = plan.root, start(plan.root, None)[0], Data(reward=plan.reward.restore())
    end_every_other_copy(monkeypatch, plan.root)
    after = step(*started)[0]["policy"]
    monkeypatch.setattr(plan.root.simulator, "reward", lambda _: tf.fill([2, 4], np.nan))
    assert_is_centred_reward_of(FIXTURES / source, learners_steps(monkeypatch, *started))
    assert same(after, step(*started)[0]["policy"]) and not same(after, started[1]["policy"])


def test_a_reward_that_cannot_serve_is_refused_before_any_work(tmp_path):
    run = shutil.copytree(FIXTURES / "v1/airl", tmp_path / "airl")
    for env, options, message in [
        ("simple_spread", {"reward": run}, "is a reward for simple_speaker_listener"),
        ("simple_spread", {"reward": "expert"}, "no learned reward"),
        ("simple_speaker_listener", {"reward": FIXTURES / "v2/transfer"}, "learns no reward"),
        ("simple_speaker_listener", {"reward": run, "out": run, "force": True}, "would destroy"),
    ]:
        with pytest.raises(mairl.MairlError, match=message):
            mairl.expert(env, **options)


def test_a_new_team_takes_the_env_options_of_its_reward(tmp_path):
    algorithm, state, _ = setup()
    env = plan_expert("simple_spread", env_arg={"early_end": False}).env
    endless = algorithm.for_task(replace(algorithm.task, env=env))
    run = save(tmp_path, endless, state | {"updates": tf.constant(1)}, snapshot=False)
    found = plan_expert("simple_spread", env_arg={"damping": 0.5}, reward=run).env
    assert algorithm.task.env.early_end and found.args == {"early_end": False, "damping": 0.5}
    with pytest.warns(mairl.MairlWarning, match="termination bias"):
        plan_expert("simple_spread", env_arg={"early_end": True}, reward=run)


def test_a_new_team_reads_the_distances_that_its_reward_found(tmp_path):
    name = "mpe2/simple_speaker_listener_v4"
    demos = mairl.record("random", env=name, episodes=20, out="random.npz")
    plan = plan_imitate([demos], algo="airl", hidden=4, critic_hidden=4, disc_hidden=4)
    state, _ = start(plan.root, plan.demos)
    run = save(tmp_path, plan.root, state | {"updates": tf.constant(1)}, snapshot=False)
    assert plan_expert(name, reward=run).root.networks.widths == plan.root.networks.widths
    assert plan.root.networks.widths == [3, 21]
    assert plan_expert(name, reward=run, distances=False).root.networks.widths == [3, 11]


def test_a_run_of_the_first_release_keeps_its_settings():
    archive = read_policy(FIXTURES / "v1/codail").archive
    old = stored_algorithm(archive.header, archive.env)
    assert (old.grad_penalty, old.bc_coef, old.random_play) == (5, 0.2, 0)
    assert not (old.in_turn or old.team_reward or old.average_reward)
    assert not (old.learner.anneal or old.centre_reward or old.share_exchangeable)


def test_pretraining_changes_the_discriminator_alone_and_clones_nothing(monkeypatch):
    def eagerly(updater, state, data, count, _refreshes):
        for _ in range(count):
            state, _ = update_once(updater.algorithm, updater.phase, state, data)
        return state, {}, True

    def after(**options):
        algorithm, state, data = setup(pretrain=0.3, symmetries="none", bc_stop=False, **options)
        return state, algorithm.prepare(state, data, None, print)

    monkeypatch.setattr(Updater, "call", eagerly)
    before, state = after()
    assert state["adversary"].adam.taken == 3
    assert {name for name in state if not same(state[name], before[name])} == {"adversary", "envs"}
    assert same(after(bc_coef=100)[1], state)


def test_the_cloning_loss_grows_with_the_demonstrations_and_lasts():
    demos = read_demos(shipped_demos("simple_spread"))

    def weight(episodes, remaining, **options):
        data = Data(padded_demos(choose_episodes(demos, episodes, None, 0)))
        return float(configured(**options).bind({"remaining": remaining}).bc_weight(data))

    assert weight(10, 0.1) == weight(10, 1.0) < weight(200, 1.0) / 10
    assert weight(10, 0.25, bc_coef=2) == 0.5


@pytest.mark.parametrize(
    ("options", "used", "owners"),
    [
        ({}, [False, False, True], [(0, 0, 0), (0,)]),
        ({}, [True, True, False], [(0, 1, 2), (0,)]),
        ({"identical": "F,F,F,F"}, [True] * 3, [(0, 1, 2), (0,)]),
        ({"preset": "paper", "symmetries": "all"}, [True] * 3, [(0, 1, 2), (0,)]),
    ],
)
def test_agents_share_weights_only_if_a_symmetry_in_use_exchanges_them(options, used, owners):
    algorithm, state, _ = setup("codail", world="simple_tag", **options)
    algorithm = algorithm.given_symmetries({"symmetries": tf.constant(used)})
    state = algorithm.share_weights(state)
    assert algorithm.networks.owners == owners
    policy, critic = state["policy"], state["learner"].critics[0].network
    for layer in tf.nest.flatten([policy.actors[0], policy.opponents[0], critic]):
        assert np.array_equal(layer[0], layer[2]) == (owners[0][2] == 0)


def test_agents_that_are_each_others_mirror_images_are_not_exchangeable():
    kept, mirrored = (ColumnChange(),) * 2, (ColumnChange(negate=(0,)),) * 2
    assert exchanged_agents(Symmetry("twins", kept, kept, ((0, 1),))) == [1]
    assert exchanged_agents(Symmetry("twins", mirrored, kept, ((0, 1),))) == []
