"""What the user docs promise of the public interface. Names may be added, and none removed."""

import ast
import dataclasses
import inspect
import pydoc
import re
import textwrap
import typing

import docstring_parser
import pytest
from conftest import FIXTURES
from tiny import configured, plan_imitate

import mairl
from mairl.api.options import ALGOS
from mairl.cli import parse
from mairl.environments.scenario import State
from mairl.evolution.descriptors import Episode
from mairl.utils.parsers import flag

NAMES = """Acktr Adam Adversarial Agent Airl Algorithm Bc Codail Comparison Dagger Descriptor Disc
Env Evaluation Export Gail Kfac Learner Mack MairlError MairlWarning MapElites ModularTester Ncdail
Optimizer Phase Population Ppo Prediction Predictor Reader Recorder Reward Run Scenario Simulation
Sweep Td3 Tester TrackEvaluation Variety Video __version__ compare env_spec envs evaluate evolve
expert export imitate inspect load_policy load_reward make_demos option parallel_env record render
resume simulate sweep"""
METHODS = {  # that users call, or define in a subclass
    "Algorithm": "init phases update policy sample batches",
    "Adversarial": "loss reward",
    "Learner": "init update batches returns",
    "Optimizer": "init step refresh init_actors minimize",
    "Env": "reset observe step present acting render",
    "Reader": "recognises read",
    "Agent": "act distribution reset",
    "Predictor": "predict",
    "Recorder": "reset step save",
    "Population": "evaluate save close",
}
RESULTS = {
    "Run": "path env algo steps evaluations symmetries held_out evolution trained_share preset "
    "score scores",
    "Evaluation": "env env_args agents episodes returns stderr mean_length reward_correlation "
    "opposed",
    "Sweep": "path jobs failed",
    "Video": "path env panels episodes frames seconds returns",
    "Comparison": "path env returns kl curves notes files",
    "Export": "path env agents obs_sizes action_columns obs_dtype",
    "Simulation": "path agents start steps samples",
    "TrackEvaluation": "ade fde min_ade min_fde collision_rate constant_velocity "
    "recorded_collision_rate agent_windows observe predict samples collision_distance",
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
normalize_obs network recurrent"""
GRADIENTS = f"""{TRAINING} steps num_timesteps timesteps_per_batch num_envs critic_hidden critic_obs
init_gain distances lr kl_clip damping inverse_every fisher_rows gamma gae_lambda ent_coef
normalize_returns g_iters warmup learner optimizer max_grad_norm clip epochs minibatches"""
READING = "reader encoding episode_length axes"
TRACKS = "columns format keypoint resample map"
PROTOCOL = "observe predict samples collision_distance"
PLAYING = "env env_arg episodes seed gpu_id network"
FLAGS = {
    "expert": f"{GRADIENTS} reward reward_algo",
    "imitate": f"""{GRADIENTS} {READING} env geometry disc_type traj_limitation ret_threshold
    symmetries bc_iters bc_stop bc_batch bc_coef keep disc_hidden dis_lr d_iters disc_batch
    pool_refresh grad_penalty absorbing hold_ends h_penalty l2 state_only reward_from rew_scale
    expert ends other_dynamics action_type {TRACKS} in_turn patience random_play pretrain
    team_reward samples collision_coef""",
    "evolve": f"""{TRAINING} demos reward descriptors agents opponent init_params {READING}
    max_iter n_itr pop_size n_repeats max_steps batch_size f_F policy activation
    truncation_size keep_best init_step step_size step_size_anneal iso_sigma line_sigma bins
    save_gif num_tests test_steps test_interval log_interval top_paths debug reward_algo ends
    other_dynamics env_options absorbing_state sigma learning_rate weight_decay patience emitter
    num_emitters archive_learning_rate cell_iters min_fitness depth reevaluations final_evaluations
    final_steps""",
    "resume": """steps max_iter bc_iters env descriptors env_workers gpu_id network expert algo
    learner optimizer reward_algo""",
    "sweep": "out force workers scheduler dashboard dry_run gpu_id",
    "record": f"{PLAYING} env_workers det out force",
    "evaluate": f"{PLAYING} {PROTOCOL} env_workers det num_trajs agent tracks encoding {TRACKS}",
    "simulate": f"steps samples out start scene replay det network seed gpu_id force {TRACKS}",
    "export": "out env env_arg network force",
    "render": f"""{PLAYING} {READING} det out force size frames_per_step start steps samples scene
    {TRACKS}""",
    "compare": f"""{PLAYING} env_workers out force num_trajs demos held_out demonstrator kl_formula
    features {READING} {PROTOCOL} ends other_dynamics {TRACKS}""",
    "inspect": f"env env_arg {READING} action_type ends {TRACKS}",
}
STANDALONE = {"force", "det", "held_out", "dashboard", "dry_run", "other_dynamics"}  # take no value
FUNCTIONS = {n: f for n in mairl.__all__ if inspect.isfunction(f := getattr(mairl, n))}
POPULATION = inspect.getmembers(mairl.Population, inspect.isfunction)
DOCUMENTED = FUNCTIONS | {"Population": mairl.Population}
DOCUMENTED |= {f"population.{name}": f for name, f in POPULATION if not name.startswith("_")}


def missing(names, present):
    return set(names.split()) - set(present)


def test_public_names():
    assert NAMES.split() == mairl.__all__  # so a new name must be added here
    assert all(hasattr(mairl, name) for name in mairl.__all__)


@pytest.mark.parametrize("name", METHODS)
def test_public_methods(name):
    assert not missing(METHODS[name], dict(inspect.getmembers(getattr(mairl, name), callable)))


@pytest.mark.parametrize("function", [mairl.expert, mairl.imitate, mairl.evolve, mairl.resume])
def test_help_says_that_training_returns_a_run(function):
    assert inspect.signature(function).return_annotation is mairl.Run
    assert typing.get_type_hints(function)["return"] is mairl.Run
    assert "RunPlan" not in pydoc.render_doc(function)


@pytest.mark.parametrize("function", [mairl.imitate, mairl.inspect, mairl.sweep, mairl.record])
def test_a_misspelt_keyword_is_bad_input(function):
    with pytest.raises(mairl.MairlError, match=r"unknown option 'encodng'"):
        function("simple_spread", encodng=1)


def test_a_warning_points_at_the_users_own_line():
    with pytest.warns(mairl.MairlWarning, match="termination bias") as caught:
        plan_imitate("simple_spread", absorbing=False)
    assert [each.filename for each in caught] == [__file__]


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
    names, inputs = FLAGS[command].split(), ["input"] * (2 if command == "simulate" else 1)
    words = [flag(name) if name in STANDALONE else f"{flag(name)}=1" for name in names]
    assert not missing(FLAGS[command], parse([command, *inputs, *words]))


def test_documented_methods_and_presets():
    assert not missing("mack mack_om", ALGOS["expert"].table)
    assert not missing("bc dagger variety constant gail airl ncdail codail", ALGOS["imitate"].table)
    assert not missing("ga gasm es map-elites", ALGOS["evolve"].table)
    for algo in ("gail", "airl", "ncdail", "codail"):
        assert configured(algo).disc_type == "decentralized"
        assert configured(algo, "decentralized-all").label == f"decentralized-all {algo}"
        for learner in ("acktr", "ppo"):
            assert configured(algo, learner=learner).learner.name == learner
    for disc_type in ("centralized", "single", "zero-sum"):
        assert configured("gail", disc_type, "simple_push").disc_type == disc_type
    for preset in ("paper", "gpu", "aided", "aided-gpu"):
        assert configured(preset=preset).settings != configured().settings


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
    known = {name for among in ALGOS.values() for name in among.options}
    for called, call in calls:
        instance = ["self"] if called.startswith("population.") else []
        keywords = {each.arg: each.value for each in call.keywords}
        bound = inspect.signature(DOCUMENTED[called]).bind(*instance, *call.args, **keywords)
        assert bound.arguments.get("options", {}).keys() <= known
