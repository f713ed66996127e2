from functools import cache

import pytest
from tiny import same, setup, trained

import mairl
from mairl.config.options import OPTIONS
from mairl.config.validation import configure
from mairl.environments.registry import resolve_env

CHANGED = {
    "seed": 1,
    "steps": 160,
    "timesteps_per_batch": 12,
    "num_envs": 2,
    "network": "attention",
    "recurrent": True,
    "hidden": "5",
    "critic_hidden": "5",
    "critic_obs": "own",
    "identical": "F,T,T",
    "init_gain": 1,
    "normalize_obs": False,
    "distances": False,
    "lr": 0.01,
    "kl_clip": 0.1,
    "damping": 1,
    "fisher_rows": 2,
    "gamma": 0.5,
    "gae_lambda": 0.1,
    "ent_coef": 1,
    "normalize_returns": False,
    "g_iters": 2,
    "symmetries": "mirrors",
    "bc_iters": 4,
    "bc_batch": 3,
    "warmup": 1,
    "bc_coef": 2,
    "disc_hidden": "5",
    "dis_lr": 0.1,
    "d_iters": 2,
    "disc_batch": 5,
    "pool_refresh": 0.1,
    "grad_penalty": 0,
    "absorbing": False,
    "hold_ends": False,
    "random_play": 0,
    "team_reward": False,
}
AIRL_CHANGED = {
    "h_penalty": 3,
    "l2": 0.3,
    "state_only": False,
    "reward_from": "logit",
    "rew_scale": 0.1,
}
# These act outside the steps, as the tests of data/, training/, policies/ and tracks/ show.
ELSEWHERE = {
    "traj_limitation",
    "ret_threshold",
    "inverse_every",
    "bc_stop",
    "keep",
    "patience",
    "in_turn",
    "pretrain",
    "samples",
    "collision_coef",
}


def outcome(**options):
    state = trained(*setup(**options))
    return state.policy, state.acktr, state.adversary.weights


@pytest.fixture(scope="module")
def unchanged():
    return outcome()


def test_the_walk_covers_every_option_and_repeats_exactly(unchanged):
    assert CHANGED.keys() | AIRL_CHANGED.keys() | ELSEWHERE == OPTIONS.keys()
    assert same(outcome(), unchanged)


@pytest.mark.parametrize("name", CHANGED)
def test_each_option_changes_the_result(name, unchanged):
    assert not same(outcome(**{name: CHANGED[name]}), unchanged)


@cache
def airl_outcome(**options):
    return outcome(algo="airl", world="simple_push", **options)


@pytest.mark.parametrize("name", AIRL_CHANGED)
def test_each_of_airls_options_changes_the_result(name):
    assert not same(airl_outcome(**{name: AIRL_CHANGED[name]}), airl_outcome())


def test_rew_scale_is_a_weight_and_not_only_a_switch():
    assert not same(airl_outcome(rew_scale=0.1), airl_outcome(rew_scale=10))


def settings(algo="gail", preset=None, **options):
    env = resolve_env("simple_spread", {})
    return configure(algo != "mack", algo, None, preset, env, options).settings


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
        settings = configure(
            imitating, None if imitating else "mack", None, None, env, options
        ).settings
        return settings.gamma, settings.num_envs

    assert chosen(True, 50) == (0.9, 100)
    assert chosen(True, 51) == chosen(False, 50) == chosen(True, 50, gamma=0.97) == (0.97, 20)
