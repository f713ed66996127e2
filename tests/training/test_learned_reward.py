"""The reward that an imitator trains on, and a new team that trains on it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from conftest import FIXTURES
from tiny import data_of, same, save, setup, trained

import mairl
from mairl.algorithms import acktr, bc, train_step
from mairl.api.training import plan_expert, plan_imitate
from mairl.config.training import stored_config
from mairl.data.demo_files import read_demos
from mairl.data.demos import choose_episodes
from mairl.environments.factory import make_env
from mairl.environments.registry import shipped_demos
from mairl.environments.symmetries import ColumnChange, Symmetry, exchanged
from mairl.policies.stored import read_policy
from mairl.training.pretraining import pretraining
from mairl.training.state import prepare, training_data, with_shared_weights
from mairl.training.steps import CompiledStep


def rewarded(monkeypatch, config, state, data, env=None):
    """The steps of one update, with the reward and the absorbing value that the learner gets."""
    seen, update = [], acktr.update
    with monkeypatch.context() as patch:
        patch.setattr(acktr, "update", lambda *a: seen.append(a[3:6]) or update(*a))
        train_step.update_step(config, env or make_env(config.env), state, data)
    return seen[0]


def by_agent(values):
    """[time, agents, envs, size] for each group, as [steps, size] for each agent."""
    return [a.reshape(-1, a.shape[-1]) for g in values for a in np.swapaxes(g, 0, 1)]


def assert_is_centred_reward_of(run, steps, reward, absorbing_value, gamma):
    loaded = mairl.load_reward(run)
    found = loaded(by_agent(steps.obs), by_agent(steps.action))
    mean = found.mean(axis=0)
    assert found.std() > 0.01
    np.testing.assert_allclose(
        np.transpose(by_agent([reward[..., None]]))[0], found - mean, atol=1e-4
    )
    np.testing.assert_allclose(
        np.ravel(absorbing_value) * (1 - gamma), loaded.at_end - mean, atol=1e-4
    )


def test_the_reward_is_the_mean_of_all_discriminators_so_far():
    config, state, rows = setup(dis_lr=0.1)
    history = [(state := trained(config, state, rows, updates=1)).adversary.weights for _ in "123"]
    mean = tf.nest.map_structure(lambda *each: np.mean(each, axis=0), *history)
    for found, expected in zip(*map(tf.nest.flatten, (state.adversary.average, mean)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert not same(state.adversary.average, state.adversary.weights)


@pytest.mark.parametrize("algo", ["gail", "airl", "codail"])
def test_load_reward_gives_what_the_next_update_trains_on(algo, monkeypatch, tmp_path):
    config, state, rows = setup(algo, dis_lr=0.1)
    state = trained(config, state, rows, updates=3)
    checkpoint = save(tmp_path, config, state, snapshot=False)
    seen = rewarded(monkeypatch, config, state, data_of(config, rows))
    assert_is_centred_reward_of(checkpoint, *seen, config.settings.gamma)


@pytest.mark.parametrize("source", ["v1/airl", "v2/codail"])
def test_a_new_team_trains_on_a_stored_reward_and_never_on_the_true_one(source, monkeypatch):
    small = {"timesteps_per_batch": 40, "hidden": 4, "critic_hidden": 4, "warmup": 0}
    plan = plan_expert("simple_speaker_listener", "mack", reward=FIXTURES / source, **small)
    config, env = plan.config, make_env(plan.config.env)
    env.reward = lambda state: tf.fill([2, state.pos.shape[-1]], np.float32("nan"))
    state, _ = prepare(config, None)
    data = training_data(config, None, plan.reward)
    seen = rewarded(monkeypatch, config, state, data, env)
    assert_is_centred_reward_of(FIXTURES / source, *seen, config.settings.gamma)
    after = train_step.update_step(config, env, state, data)[0].policy
    assert same(after, train_step.update_step(config, make_env(config.env), state, data)[0].policy)
    assert not same(after, state.policy)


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
    demos = read_demos(shipped_demos("simple_spread"))
    config, state, rows = setup()
    env = plan_expert("simple_spread", "mack", env_arg={"early_end": False}).config.env
    state = trained(config, state, rows, updates=1)
    run = save(tmp_path, replace(config, env=env), state, snapshot=False)
    found = plan_expert("simple_spread", "mack", env_arg={"damping": 0.5}, reward=run).config.env
    assert demos.env.early_end and found.args == {"early_end": False, "damping": 0.5}
    with pytest.warns(mairl.MairlWarning, match="termination bias"):
        plan_expert("simple_spread", "mack", env_arg={"early_end": True}, reward=run)


def test_a_new_team_reads_the_distances_that_its_reward_found(tmp_path):
    name = "mpe2/simple_speaker_listener_v4"
    demos = mairl.record("random", env=name, episodes=20, out="random.npz")
    plan = plan_imitate([demos], algo="airl", hidden=4, critic_hidden=4, disc_hidden=4)
    state, _ = prepare(plan.config, plan.demos)
    run = save(tmp_path, plan.config, state._replace(updates=tf.constant(1)), snapshot=False)
    assert plan_expert(name, "mack", reward=run).config.widths == plan.config.widths == [3, 21]
    assert plan_expert(name, "mack", reward=run, distances=False).config.widths == [3, 11]


def test_a_run_of_the_first_release_keeps_its_settings():
    archive = read_policy(FIXTURES / "v1/codail").archive
    settings = stored_config(archive.header, archive.env).settings
    assert (settings.grad_penalty, settings.bc_coef, settings.random_play) == (5, 0.2, 0)
    assert not (settings.in_turn or settings.team_reward or settings.average_reward)
    assert not (settings.anneal or settings.centre_reward or settings.share_exchangeable)


def test_pretraining_changes_the_discriminator_alone_and_clones_nothing():
    def after(**options):
        config, state, rows = setup(pretrain=0.3, **options)
        env = make_env(config.env)

        def eagerly(state, data, count, _refreshes):
            for _ in range(count):
                state, _ = train_step.update_step(config, env, state, data)
            return state, {}, True

        step = CompiledStep(None, "acktr", 2, env, whole=False)
        step.advance = eagerly
        with pretraining(config, step, state, data_of(config, rows), print) as finish:
            return state, finish()

    before, state = after()
    assert state.adversary.adam.taken == 3 and not same(state.adversary, before.adversary)
    assert same(state._replace(adversary=(), envs=()), before._replace(adversary=(), envs=()))
    assert same(after(bc_coef=100)[1], state)


def test_the_cloning_loss_grows_with_the_demonstrations_and_lasts():
    demos = read_demos(shipped_demos("simple_spread"))

    def weight(episodes, remaining, **options):
        config = setup(**options)[0]
        kept = choose_episodes(demos, episodes, None, 0)
        return float(bc.weight(config, prepare(config, kept)[1], tf.constant(remaining)))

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
    config, state, _ = setup("codail", world="simple_tag", **options)
    config = config.given_symmetries(used)
    state = with_shared_weights(config, state)
    assert config.owners == owners
    for layer in tf.nest.flatten(
        [state.policy.actors[0], state.policy.opponents[0], state.acktr.critics[0].mlp]
    ):
        assert np.array_equal(layer[0], layer[2]) == (owners[0][2] == 0)


def test_agents_that_are_each_others_mirror_images_are_not_exchangeable():
    kept, mirrored = (ColumnChange(),) * 2, (ColumnChange(negate=(0,)),) * 2
    assert exchanged(Symmetry("twins", kept, kept, ((0, 1),))) == [1]
    assert exchanged(Symmetry("twins", mirrored, kept, ((0, 1),))) == []
