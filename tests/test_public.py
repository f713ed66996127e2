"""The public surface. Names may be added here, but programs rely on those that stand."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import mairl
from mairl import arguments
from mairl.evolution.descriptors import Episode
from mairl.methods import METHODS, SEARCHES
from mairl.options import ALIASES, OPTIONS
from mairl.parsers import flag
from mairl.presets import defaults
from mairl.scenario import State
from mairl.search_options import SEARCH_ALIASES, SEARCH_OPTIONS

SIGNATURES = {
    "envs": "",
    "expert": "env algo out init env_arg env_workers preset gpu_id force options",
    "imitate": "demos more algo disc_type geometry env out init episode_length env_arg env_workers "
    "preset gpu_id force options",
    "evolve": "env algo demos reward descriptors agents opponent out init init_params "
    "episode_length env_arg env_options env_workers preset gpu_id force options",
    "resume": "run steps max_iter bc_iters env descriptors env_workers gpu_id options",
    "sweep": "file out workers scheduler dashboard dry_run gpu_id force options",
    "record": "policy env episodes out det env_arg env_workers seed gpu_id force options",
    "evaluate": "policy env episodes num_trajs agent det env_arg env_workers seed gpu_id options",
    "render": "policy others env episodes out size frames_per_step det episode_length env_arg "
    "seed gpu_id force options",
    "compare": "policy others demos out episodes num_trajs held_out demonstrator kl_formula "
    "features env episode_length env_arg env_workers seed gpu_id force options",
    "inspect": "path env env_arg episode_length options",
    "make_demos": "obs actions rewards lengths terminated env env_arg out force options",
    "parallel_env": "env render_mode env_args",
    "load_policy": "policy env env_arg seed gpu_id options",
    "load_reward": "run gpu_id options",
}
FIELDS = {
    "Run": "path env algo steps evaluations symmetries held_out evolution trained_share",
    "Descriptor": "function low high bins",
    "Evaluation": "env env_args agents episodes returns stderr mean_length reward_correlation "
    "opposed",
    "Sweep": "path jobs",
    "Video": "path env panels episodes frames seconds returns",
    "Comparison": "path env returns kl curves notes files _text",
}
CLASSES = {
    "Agent": {"act": "obs det options", "reset": "first"},
    "Population": {
        "__init__": "env_name env_options demos reward descriptors agents opponent init "
        "episode_length env_arg env_workers gpu_id options",
        "evaluate": "members",
        "save": "member out force",
        "close": "",
    },
    "Tester": {
        "__init__": "make_eval_env preprocessor max_timesteps channels_first seed env_arg",
        "evaluate": "agent min_traj kwargs",
    },
    "ModularTester": {
        "__init__": "eval_env_cfg preprocessor max_eval_timesteps min_eval_episodes train_env_cfg "
        "channels_first seed env_arg",
        "evaluate": "agent kwargs",
        "visualize": "agent num_episodes test out force kwargs",
        "record_metrics": "agent num_episodes metric visualize test out force kwargs",
        "collect_transitions": "agent num_transitions num_envs test kwargs",
    },
}


def test_public_names():
    others = {"MairlError", "MairlWarning", "Reward", "Disc", "Scenario", "__version__"}
    others.add("MapElites")
    assert set(mairl.__all__) == {*SIGNATURES, *FIELDS, *CLASSES, *others}
    for name, expected in SIGNATURES.items():
        assert list(inspect.signature(getattr(mairl, name)).parameters) == expected.split()
    for name, expected in FIELDS.items():
        assert [each.name for each in dataclasses.fields(getattr(mairl, name))] == expected.split()


def test_public_methods():
    for name, methods in CLASSES.items():
        owner = getattr(mairl, name)
        assert {each for each in dir(owner) if each[0] != "_"} == set(methods) - {"__init__"}
        for method, expected in methods.items():
            assert (
                list(inspect.signature(getattr(owner, method)).parameters)[1:] == expected.split()
            )


def test_what_a_scenario_rests_on():
    names = "continuous_actions done has_goal horizon landmarks observe reward"
    assert [name for name in dir(mairl.Scenario) if name[0] != "_"] == names.split()
    assert (
        " ".join(mairl.Disc._fields)
        == "radius collides mass acceleration top_speed colour moves words"
    )
    assert " ".join(State._fields) == "pos vel landmarks goal words"


def test_what_a_search_of_ones_own_rests_on():
    grid = mairl.MapElites(1, [(0, 1)])
    names = "ask bins cell_of cells coverage fitness generation members non_finite qd_score tell"
    assert [name for name in dir(grid) if name[0] != "_"] == names.split()
    keywords = "size ranges bins pop_size iso_sigma line_sigma init_params seed options"
    assert " ".join(inspect.signature(mairl.MapElites).parameters) == keywords
    assert " ".join(Episode._fields) == "obs actions next_obs positions landmarks"


def test_a_rewards_public_names(gail_run):
    reward = mairl.load_reward(gail_run)
    assert [name for name in dir(reward) if name[0] != "_"] == ["agents", "at_end", "env"]
    expected = ["obs", "actions", "next_obs", "terminated"]
    assert list(inspect.signature(reward).parameters) == expected


def test_every_keyword_is_a_flag():
    for name, parser in arguments.build()[1].items():
        keywords = SIGNATURES[name].split()[1:]
        keywords = set(keywords) - {"options", "others", "more"}
        assert set(map(flag, keywords)) <= set(re.findall(r"--[\w-]+", parser.format_help()))


@pytest.mark.parametrize(
    ("page", "options"), [("commands", OPTIONS), ("evolution", SEARCH_OPTIONS)]
)
def test_the_manual_lists_every_option(page, options):
    page = (Path(__file__).parent.parent / f"docs/{page}.md").read_text()
    assert [name for name in options if f"`{flag(name)}`" not in page] == []


def test_options_and_their_choices():
    training = """seed steps timesteps_per_batch num_envs hidden critic_hidden critic_obs identical
    init_gain normalize_obs distances lr kl_clip damping inverse_every fisher_rows gamma gae_lambda
    ent_coef normalize_returns g_iters traj_limitation ret_threshold symmetries bc_iters bc_stop
    bc_batch warmup bc_coef keep disc_hidden dis_lr d_iters disc_batch pool_refresh grad_penalty
    absorbing hold_ends h_penalty l2 state_only reward_from rew_scale num_timesteps"""
    searching = """seed max_iter pop_size n_repeats max_steps batch_size f_F policy hidden
    activation recurrent identical normalize_obs truncation_size keep_best init_step step_size
    step_size_anneal iso_sigma line_sigma bins save_gif num_tests test_steps test_interval
    log_interval top_paths debug n_itr"""
    assert {*OPTIONS, *ALIASES} == set(training.split())
    assert {*SEARCH_OPTIONS, *SEARCH_ALIASES} == set(searching.split())
    both = ["decentralized", "decentralized-all"]
    assert {algo: list(filter(None, types)) for algo, types in METHODS.items()} == {
        **{algo: [] for algo in ("mack", "mack_om", "bc", "constant")},
        **dict.fromkeys(("airl", "ncdail", "codail"), both),
        "gail": [*both, "centralized", "single", "zero-sum"],
    }
    assert list(SEARCHES) == ["ga", "gasm", "map-elites"]
    for preset in ("paper", "gpu", "aided", "aided-gpu"):
        assert defaults(METHODS["gail"]["decentralized"], preset)["steps"]
