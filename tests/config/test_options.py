"""What options do, in values. `tests/algorithms` works those of the losses by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tiny import configured, learners_steps, same, setup, step, trained

import mairl
from mairl.algorithms import adversary
from mairl.algorithms.learners import acktr, gae
from mairl.algorithms.optimizers import kfac
from mairl.algorithms.transitions import rollout_transitions
from mairl.environments.registry import resolve_env


def spy(monkeypatch, module, name):
    """The arguments of each call of a function, which still runs."""
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    return calls


def flat(tree):
    return np.concatenate([np.ravel(each) for each in tf.nest.flatten(tree)])


def test_the_seed_alone_settles_an_update():
    first, again, other = (step(*setup(seed=seed))[0] for seed in (0, 0, 1))
    assert same(first, again) and not same(first["policy"], other["policy"])


def test_the_sizes_of_networks():
    sizes = {"hidden": "5,4", "critic_hidden": "7", "disc_hidden": "3", "distances": False}
    _, state, _ = setup(**sizes)
    networks = state["policy"].actors, state["learner"].critics[0], state["adversary"].weights.mlps
    assert [[tuple(layer.shape) for layer in each[0].layers] for each in networks] == [
        [(3, 16 + 1, 5), (3, 6, 4), (3, 5, 5)],
        [(3, 3 * 16 + 2 * 5 + 1, 7), (3, 8, 1)],
        [(3, 16 + 5 + 1, 3), (3, 4, 1)],
    ]


def test_the_first_policys_gain_and_scaling():
    _, state, data = setup(init_gain=0.5, distances=False)
    policy, alive = state["policy"], np.ravel(data.demos.alive[0]) > 0
    np.testing.assert_allclose(np.linalg.norm(policy.actors[0].layers[-1], axis=1), 0.5, rtol=1e-5)
    shown = data.demos.obs[0].numpy()[:, alive]
    np.testing.assert_allclose(np.ravel(policy.obs_mean[0]), shown.mean(axis=(0, 1)), atol=1e-4)
    plain = setup(normalize_obs=False)[1]["policy"]
    assert not flat(plain.obs_mean).any() and (flat(plain.obs_std) == 1).all()


def test_the_sizes_of_batches_and_the_number_of_steps_on_them(monkeypatch):
    sizes = {"timesteps_per_batch": 12, "num_envs": 2, "disc_batch": 5, "bc_batch": 7}
    steps = {"d_iters": 3, "g_iters": 2, "fisher_rows": 4, "bc_loss_batch": 9}
    algorithm, state, data = setup(**sizes | steps)
    drawn, observed = spy(monkeypatch, mairl.Gail, "sample"), spy(monkeypatch, kfac, "average_in")
    stepped = spy(monkeypatch, mairl.Acktr, "step")
    after, metrics = step(algorithm, step(algorithm, state, data, 0)[0], data)
    assert [call[-1] for call in drawn] == [7, 5, 5, 5, 9]
    assert [call[1].shape[1] for call in observed] == [4] * 3
    assert (metrics["lengths"].shape, len(stepped)) == ([6, 2], 2)
    assert after["adversary"].pool.alive.shape[1] == 5


def test_rates_fall_linearly_and_annealed_trust_regions_as_their_square(monkeypatch):
    limits = {"lr": 0.4, "kl_clip": 0.08, "damping": 0.3, "dis_lr": 0.02}
    algorithm, state, data = setup(gamma=0.5, gae_lambda=0.25, bc_iters=4, **limits)
    cloned = spy(monkeypatch, kfac, "descend")
    step(algorithm, state | {"cloned": tf.constant(1)}, data, 0)
    # Cloning's steps are half as long.
    np.testing.assert_allclose(cloned[0][3:], [0.4 * 0.75 / 2, 0.08 / 4, 0.3], rtol=1e-6)

    learned = spy(monkeypatch, acktr, "descend")
    estimated = spy(monkeypatch, gae, "advantages")
    after, _ = step(algorithm, state | {"updates": tf.constant(algorithm.updates // 2)}, data)
    np.testing.assert_allclose(learned[0][3:], [0.4 / 2, 0.08 / 4, 0.3], rtol=1e-6)
    assert estimated[0][3:] == (0.5, 0.25)
    moved = flat(after["adversary"].weights) - flat(state["adversary"].weights)
    assert np.abs(moved).max() == pytest.approx(0.02 / 2, rel=1e-3)  # Adam's first step


def test_without_normalized_returns_the_critics_unit_stays_1():
    plain, normalized = (
        step(*setup("mack", normalize_returns=each))[0]["learner"].return_scale
        for each in (False, True)
    )
    assert (flat(plain) == 1).all() and (flat(normalized) != 1).all()


def test_the_shares_of_the_discriminators_negatives(monkeypatch):
    algorithm, state, data = setup(pool_refresh=0.25, random_play=0.5, disc_batch=2000)
    played = rollout_transitions(learners_steps(monkeypatch, algorithm, state, data), 50)
    losses = spy(monkeypatch, adversary, "total_loss")

    def marked(batch, mark):
        return batch._replace(obs=(tf.fill(batch.obs[0].shape, mark),))

    data = data._replace(random_play=marked(data.random_play, 0.0))
    for mark in 1.0, 2.0:  # the first batch fills the pool
        seed = tf.constant([int(mark), 0])
        state["adversary"], _ = adversary.update(
            algorithm.bind({"remaining": 1.0}), state, data, marked(played, mark), seed
        )
    shares = np.bincount(np.int32(losses[1][3][0].obs[0][0, :, 0])) / 2000
    np.testing.assert_allclose(shares, [0.5, 0.5 * 0.75, 0.5 * 0.25], atol=0.035)


def test_the_cloning_loss_enters_the_learners_with_its_weight():
    algorithm, state, data = setup(bc_coef=2, bc_iters=0)
    algorithm, seed = algorithm.bind({"remaining": 0.25}), state["seed"]
    [actor] = state["policy"].actors
    [batch] = algorithm.batches(state["policy"], algorithm.sample(state, data, seed, 256))
    found = algorithm.extra_loss(state, data, seed)(actor, batch)
    np.testing.assert_allclose(found, 0.5 * algorithm.bc_loss(actor, batch))


def settings(algo="gail", preset=None, **options):
    algorithm = configured(algo, preset=preset, **options)
    return SimpleNamespace(**algorithm.settings, updates=getattr(algorithm, "updates", None))


def test_the_paper_preset_and_what_overrides_it():
    paper = settings(preset="paper")
    assert (paper.hidden, paper.critic_hidden, paper.disc_hidden) == (
        (128,) * 2,
        (256,) * 2,
        (128,) * 2,
    )
    assert (paper.lr, paper.dis_lr, paper.gamma, paper.updates) == (0.1, 0.1, 0.99, 55_000)
    assert (paper.bc_coef, paper.grad_penalty, paper.absorbing) == (0, 0, False)
    assert settings("mack", "paper").gamma == 0.95
    assert settings("bc", "paper").bc_iters == 20_000
    assert settings(preset="paper", lr="0.5", num_timesteps="5e4").updates == 50


def test_like_agents_share_by_default_in_our_experts_only():
    assert settings("mack").identical == (False, True, True)
    assert settings("mack", "paper").identical is settings().identical is None


def test_no_cloning_steps_means_no_cloning_term_unless_asked_for():
    assert settings(bc_iters=0).bc_coef == 0 and settings().bc_coef == "auto"
    assert settings(bc_iters=0, bc_coef=1).bc_coef == 1


@pytest.mark.parametrize(("batch", "envs"), [(1000, 100), (1024, 64), (7, 1)])
def test_any_batch_is_spread_evenly(batch, envs):
    assert settings(timesteps_per_batch=batch).num_envs == envs


@pytest.mark.parametrize("verb", [mairl.imitate, mairl.expert, mairl.evaluate, mairl.record])
def test_a_misspelt_keyword_is_a_mairl_error(verb):
    with pytest.raises(mairl.MairlError, match="Did you mean 'seed'"):
        verb("simple_spread", sede=1)


def test_an_external_env_has_short_rollouts_only_with_a_short_discount():
    def chosen(imitating, limit, **options):
        env = resolve_env("gym/CartPole-v1", {"max_episode_steps": limit})
        algorithm = configured("gail" if imitating else "mack", None, env, **options)
        return algorithm.learner.gamma, algorithm.num_envs

    assert chosen(True, 50) == (0.9, 100)
    assert chosen(True, 51) == chosen(False, 50) == chosen(True, 50, gamma=0.97) == (0.97, 20)


def test_the_kl_from_the_clone_is_in_the_policys_own_states():
    algorithm, state, data = setup(kl_coef=3, bc_coef=0, distances=False)
    cloned = trained(algorithm, state, data, 0)
    after = trained(algorithm, cloned, data, 1)
    assert same(after["clone"], cloned["policy"].actors) and not same(
        after["clone"], state["clone"]
    )
    [actor], seed = state["policy"].actors, state["seed"]
    [batch] = algorithm.batches(after["policy"], algorithm.sample(after, data, seed, 8))
    clone, own = (batch.distribution(each).log_pi.numpy() for each in (*after["clone"], actor))
    wanted = 3 * (np.exp(clone) * (clone - own)).sum(axis=-1).mean(axis=-1)
    found = algorithm.bind({"remaining": 1.0}).extra_loss(after, data, seed)(actor, batch)
    np.testing.assert_allclose(found, wanted, 1e-3)


@pytest.mark.parametrize("latest", [False, True])
def test_the_policy_trains_on_the_latest_discriminator_or_on_the_mean(latest, monkeypatch):
    algorithm, state, data = setup(latest_reward=latest, centre_reward=False, absorbing=False)
    own = state["adversary"]
    state |= {"adversary": own._replace(average=tf.nest.map_structure(tf.zeros_like, own.average))}
    assert learners_steps(monkeypatch, algorithm, state, data).reward.numpy().any() == latest


def test_a_rare_flag_is_standardised_by_the_least_deviation():
    algorithm = configured("bc", env="overcooked/cramped_room")
    obs = np.zeros([2, 500, algorithm.spec.obs_sizes[0]], np.float32)
    obs[0, 0, :2], obs[0, :, 2] = [1, 0.5], 1
    std = algorithm.first_policy(np.random.default_rng(0), [obs], None).obs_std[0].numpy()
    np.testing.assert_allclose(std[:4], [0.4, obs[..., 1].std(), 0.5, 1], rtol=1e-5)


def test_no_task_overrules_what_a_class_gives_to_its_own_learner():
    class Own(mairl.Gail):
        learner = mairl.Td3(replay_size=777, gamma=0.5)

    own = configured(Own, env="gym/Pendulum-v1").learner
    assert (own.replay_size, own.gamma, own.lr) == (777, 0.5, 3e-4)
    assert configured(Own, env="gym/Pendulum-v1", learner="ppo").learner.gamma == 0.97


def test_a_compiled_game_gets_ppo_unless_a_learner_or_the_papers_preset_is_chosen():
    class Own(mairl.Gail):
        learner = mairl.Acktr(g_iters=2)

    def learner(algo="gail", **given):
        return configured(algo, env="overcooked/cramped_room", **given).learner.name

    assert [learner(), learner(clip=0.1), learner("constant"), learner("mack")] == ["ppo"] * 4
    chosen = learner(learner="acktr"), learner(preset="paper"), learner(Own)
    assert {*chosen, configured().learner.name, configured("mack").learner.name} == {"acktr"}
    assert configured("mack", env="overcooked/cramped_room").learner.gamma == 0.97
