"""The public surface. Names may be added here, but programs rely on those that stand."""

import dataclasses
import inspect
import re

import pytest
from conftest import FIXTURES, ROOT

import mairl
from mairl.cli import arguments
from mairl.config.evolution_options import SEARCH_ALIASES, SEARCH_OPTIONS
from mairl.config.methods import METHODS, SEARCHES
from mairl.config.options import ALIASES, OPTIONS
from mairl.config.presets import defaults
from mairl.environments.scenario import State
from mairl.evolution.descriptors import Episode
from mairl.utils.parsers import flag

# A line for each public function and method, with its defaults and which keywords it insists on.
SIGNATURES = FIXTURES / "signatures.txt"
FIELDS = {
    "Run": "path env algo steps evaluations symmetries held_out evolution trained_share preset "
    "score scores",
    "Evaluation": "env env_args agents episodes returns stderr mean_length reward_correlation "
    "opposed",
    "Sweep": "path jobs failed",
    "Video": "path env panels episodes frames seconds returns",
    "Comparison": "path env returns kl curves notes files",
}
GIVEN_TO_USERS = ("Agent", "Reward", *FIELDS)  # so their constructors are not public
STORED = "kind env env_args algo disc_type steps updates complete"
RUN = f"{STORED} preset mairl_version demos settings checkpoint snapshots"
INSPECTED = {
    "hosted.npz": "kind env env_args episodes steps agents obs_sizes action_sizes agent_names "
    "mean_length returns warnings",
    "airl": RUN,
    "member.npz": f"{STORED} policy_only",
    "sweep/*map-elites*": f"{RUN} descriptors cells fittest_cells",
}


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def line(name, function):
    kept = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"{name}{inspect.Signature(kept)}"


def signatures():
    for name in mairl.__all__:
        found = getattr(mairl, name)
        if not callable(found) or name in ("MairlError", "MairlWarning", "Scenario"):
            yield name
            continue
        yield name if name in GIVEN_TO_USERS else line(name, found)
        for method in public(found):
            if inspect.isfunction(getattr(found, method)):
                yield line(f"{name}.{method}", getattr(found, method))


def test_public_names_and_signatures():
    assert list(signatures()) == SIGNATURES.read_text().splitlines()


@pytest.mark.parametrize("name", FIELDS)
def test_a_results_attributes_are_its_json_keys(name):
    kind = getattr(mairl, name)
    fields = [each.name for each in dataclasses.fields(kind)]
    result = kind(**{key: {} for key in fields})
    expected = set(FIELDS[name].split())
    assert set(public(result)) - {"to_json"} == expected == result.to_json().keys()


def test_the_keys_of_descriptions():
    for pattern, keys in INSPECTED.items():
        [path] = FIXTURES.glob(f"v1/{pattern}")
        assert mairl.inspect(path).keys() == set(keys.split())
    assert " ".join(mairl.envs()[0]) == "name title agents obs_sizes action_sizes horizon env_args"


def test_what_a_scenario_rests_on():
    names = "continuous_actions done has_goal horizon landmarks observe reward"
    assert public(mairl.Scenario) == names.split()
    assert " ".join(State._fields) == "pos vel landmarks goal words"


def test_what_a_search_of_ones_own_rests_on():
    grid = mairl.MapElites(1, [(0, 1)])
    names = "ask bins cell_of cells coverage fitness generation members non_finite qd_score tell"
    assert public(grid) == names.split()
    assert " ".join(Episode._fields) == "obs actions next_obs positions landmarks"


def test_a_rewards_public_names(gail_run):
    reward = mairl.load_reward(gail_run)
    assert public(reward) == ["agents", "at_end", "env"]
    expected = ["obs", "actions", "next_obs", "terminated"]
    assert list(inspect.signature(reward).parameters) == expected


def test_every_keyword_is_a_flag():
    for name, parser in arguments.build()[1].items():
        keywords = list(inspect.signature(getattr(mairl, name)).parameters)[1:]
        keywords = set(keywords) - {"options", "others", "more"}
        assert set(map(flag, keywords)) <= set(re.findall(r"--[\w-]+", parser.format_help()))


@pytest.mark.parametrize(
    ("page", "options"), [("commands", OPTIONS), ("evolution", SEARCH_OPTIONS)]
)
def test_the_manual_lists_every_option(page, options):
    page = (ROOT / f"docs/{page}.md").read_text()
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
