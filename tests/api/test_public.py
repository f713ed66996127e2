"""What the user docs promise of the public interface. Names may be added, and none removed."""

import ast
import dataclasses
import inspect
import re
import textwrap

import docstring_parser
import pytest
from conftest import FIXTURES

import mairl
from mairl.cli import parse
from mairl.config.evolution_options import SEARCH_OPTIONS
from mairl.config.methods import METHODS
from mairl.config.options import OPTIONS
from mairl.config.presets import defaults
from mairl.config.searches import SEARCHES
from mairl.environments.scenario import State
from mairl.evolution.descriptors import Episode
from mairl.utils.parsers import flag

NAMES = """Agent Comparison Descriptor Disc Evaluation MairlError MairlWarning MapElites
ModularTester Population Reward Run Scenario Sweep Tester Video __version__ compare envs evaluate
evolve expert imitate inspect load_policy load_reward make_demos parallel_env record render resume
sweep"""
RESULTS = {
    "Run": "path env algo steps evaluations symmetries held_out evolution trained_share preset "
    "score scores",
    "Evaluation": "env env_args agents episodes returns stderr mean_length reward_correlation "
    "opposed",
    "Sweep": "path jobs failed",
    "Video": "path env panels episodes frames seconds returns",
    "Comparison": "path env returns kl curves notes files",
}
STORED = "kind env env_args algo disc_type steps updates complete"
RUN = f"{STORED} preset mairl_version demos settings checkpoint snapshots"
INSPECTED = {
    "hosted.npz": "kind env env_args episodes steps agents obs_sizes action_sizes agent_names "
    "mean_length returns warnings",
    "airl": RUN,
    "member.npz": f"{STORED} policy_only",
    "sweep/*map-elites*": f"{RUN} descriptors cells fittest_cells",
}
TRAINING = """out force init preset algo env_arg env_workers gpu_id seed hidden identical
normalize_obs"""
GRADIENTS = f"""{TRAINING} steps num_timesteps timesteps_per_batch num_envs critic_hidden critic_obs
init_gain distances lr kl_clip damping inverse_every fisher_rows gamma gae_lambda ent_coef
normalize_returns g_iters warmup"""
PLAYING = "env env_arg episodes seed gpu_id"
FLAGS = {
    "expert": GRADIENTS,
    "imitate": f"""{GRADIENTS} env episode_length geometry disc_type traj_limitation ret_threshold
    symmetries bc_iters bc_stop bc_batch bc_coef keep disc_hidden dis_lr d_iters disc_batch
    pool_refresh grad_penalty absorbing hold_ends h_penalty l2 state_only reward_from rew_scale""",
    "evolve": f"""{TRAINING} demos reward descriptors agents opponent init_params episode_length
    max_iter n_itr pop_size n_repeats max_steps batch_size f_F policy activation recurrent
    truncation_size keep_best init_step step_size step_size_anneal iso_sigma line_sigma bins
    save_gif num_tests test_steps test_interval log_interval top_paths debug""",
    "resume": "steps max_iter bc_iters env descriptors env_workers gpu_id",
    "sweep": "out force workers scheduler dashboard dry_run gpu_id",
    "record": f"{PLAYING} env_workers det out force",
    "evaluate": f"{PLAYING} env_workers det num_trajs agent",
    "render": f"{PLAYING} det out force size frames_per_step episode_length",
    "compare": f"""{PLAYING} env_workers out force num_trajs demos held_out demonstrator kl_formula
    features episode_length""",
    "inspect": "env env_arg episode_length",
}
STANDALONE = {"force", "det", "held_out", "dashboard", "dry_run"}  # flags that take no value
FUNCTIONS = {n: f for n in mairl.__all__ if inspect.isfunction(f := getattr(mairl, n))}
POPULATION = inspect.getmembers(mairl.Population, inspect.isfunction)
DOCUMENTED = FUNCTIONS | {"Population": mairl.Population}
DOCUMENTED |= {f"population.{name}": f for name, f in POPULATION if not name.startswith("_")}


def missing(names, present):
    return set(names.split()) - set(present)


def test_public_names():
    assert not missing(NAMES, mairl.__all__)
    assert all(hasattr(mairl, name) for name in mairl.__all__)


@pytest.mark.parametrize("name", RESULTS)
def test_a_results_attributes_are_its_json_keys(name):
    kind = getattr(mairl, name)
    result = kind(**{each.name: {} for each in dataclasses.fields(kind)})
    assert not missing(RESULTS[name], dir(result))
    assert not missing(RESULTS[name], result.to_json())


def test_the_keys_of_descriptions():
    for pattern, keys in INSPECTED.items():
        [path] = FIXTURES.glob(f"v1/{pattern}")
        assert not missing(keys, mairl.inspect(path))
    assert not missing("name title agents obs_sizes action_sizes horizon env_args", mairl.envs()[0])


def test_what_users_scenarios_and_searches_read():
    scenario = "continuous_actions done has_goal horizon landmarks observe reward"
    assert not missing(scenario, dir(mairl.Scenario))
    assert not missing("pos vel landmarks goal words", State._fields)
    grid = "ask bins cell_of cells coverage fitness generation members non_finite qd_score tell"
    assert not missing(grid, dir(mairl.MapElites(1, [(0, 1)])))
    assert not missing("obs actions next_obs positions landmarks", Episode._fields)


def test_a_rewards_attributes():
    assert not missing("agents at_end env", dir(mairl.load_reward(FIXTURES / "v1/airl")))


@pytest.mark.parametrize("command", FLAGS)
def test_documented_flags_become_keywords(command):
    names = FLAGS[command].split()
    words = [flag(name) if name in STANDALONE else f"{flag(name)}=1" for name in names]
    assert not missing(FLAGS[command], parse([command, "input", *words]))


def test_documented_methods_and_presets():
    assert not missing("mack mack_om bc constant gail airl ncdail codail", METHODS)
    for algo in ("gail", "airl", "ncdail", "codail"):
        assert list(METHODS[algo])[:2] == ["decentralized", "decentralized-all"]
    assert not missing("centralized single zero-sum", METHODS["gail"])
    assert not missing("ga gasm es map-elites", SEARCHES)
    for preset in ("paper", "gpu", "aided", "aided-gpu"):
        assert defaults(METHODS["gail"]["decentralized"], preset)["steps"]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_help_gives_the_arguments_result_and_errors(name):
    docstring = docstring_parser.parse(DOCUMENTED[name].__doc__)
    signature = inspect.signature(DOCUMENTED[name])
    parameters = set(signature.parameters) - {"self"}
    arguments = [each for each in docstring.params if each.args[0] == "param" and each.description]
    assert set(re.findall(r"\w+", " ".join(each.arg_name for each in arguments))) == parameters
    assert docstring.returns or signature.return_annotation is None
    assert [each.type_name for each in docstring.raises] == ["MairlError"] or not parameters


def calls_in_example(documented):
    """The example's calls of documented functions, each with that function's key."""
    _, example = inspect.getdoc(documented).split("\nExample:\n")
    nodes = ast.walk(ast.parse(textwrap.dedent(example)))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    named = [(ast.unparse(call.func).removeprefix("mairl."), call) for call in calls]
    return [(name, call) for name, call in named if name in DOCUMENTED]


@pytest.mark.parametrize("name", [*DOCUMENTED, "MairlError", "MairlWarning", "mairl"])
def test_help_gives_an_example_whose_calls_fit_the_signatures(name):
    calls = calls_in_example(DOCUMENTED.get(name) or getattr(mairl, name, mairl))
    assert name in dict(calls) or name not in DOCUMENTED
    for called, call in calls:
        instance = ["self"] if called.startswith("population.") else []
        keywords = {each.arg: each.value for each in call.keywords}
        bound = inspect.signature(DOCUMENTED[called]).bind(*instance, *call.args, **keywords)
        assert bound.arguments.get("options", {}).keys() <= {*OPTIONS, *SEARCH_OPTIONS}
