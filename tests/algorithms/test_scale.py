"""Many agents, large batches, and steps that any XLA device can take whole."""

import re

import numpy as np
import pytest
import tensorflow as tf
from tiny import configured, setup, start

import mairl
from mairl import MairlError
from mairl.algorithms.optimizers import kfac
from mairl.algorithms.phases import Updater
from mairl.environments.registry import PAPER_ENVS, built_in, resolve_env
from mairl.policies.policy import blank_memory
from mairl.policies.stored import on_device, random_policy
from mairl.rollouts import rollout, runner
from mairl.utils import graph, prng

SEED, ONE, YES = prng.root_seed(0, 0), tf.constant(1), tf.constant(True)
LEAVING = re.compile(r"stablehlo\.(custom_call (?!@Eigh)|send|recv|infeed|outfeed)")


def lowered(function, *arguments):
    """StableHLO of a function, which must be one loop that never leaves the device."""
    text = function.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    assert "stablehlo.while" in text and not LEAVING.search(text)
    return text


def navigation(count):
    return resolve_env("simple_spread", {"N": count})


def lowered_phase(algorithm, state, data, phase):
    updater = Updater(algorithm, algorithm.phases(state)[phase], whole=True)
    inputs = data, updater.options, tf.constant(updater.phase.total)
    return lowered(updater.advance, state, inputs, ONE, YES)


# One row for each way in which the update branches.
@pytest.mark.parametrize(
    ("algo", "disc_type", "learner"),
    [
        pytest.param("mack_om", None, "acktr", marks=pytest.mark.slow),
        ("gail", "centralized", "ppo"),
        pytest.param("gail", "zero-sum", "acktr", marks=pytest.mark.slow),
        pytest.param("airl", "decentralized-all", "acktr", marks=pytest.mark.slow),
        ("codail", None, "acktr"),
    ],
)
def test_training_lowers_whole_to_xla(algo, disc_type, learner):
    world = "simple_push" if disc_type == "zero-sum" else "simple_spread"
    started = setup(algo, disc_type, world, "gpu", learner=learner)
    assert ("@Eigh" in lowered_phase(*started, -1)) == (learner == "acktr")
    if algo == "codail":
        assert "@Eigh" in lowered_phase(*started, 0)


@pytest.mark.parametrize("env", list(built_in()), ids=lambda env: env.name)
def test_playing_lowers_whole_to_xla(env):
    team, policy = (
        runner.runner_for(env, False, runner.SEGMENT_STEPS, runner.COPIES),
        on_device(random_policy(env)),
    )
    carry = rollout.start(team.env, SEED, team.copies)._replace(memory=blank_memory(policy, 1))
    lowered(team.advance, policy, SEED, carry, ONE)


def test_a_gpus_call_learns_as_a_cpus_does():
    options = {"world": "simple_speaker_listener", "hidden": "0", "inverse_every": 3}
    algorithm, state, data = setup("bc", **options)
    found = []
    for whole in (False, True):
        after, _ = Updater(algorithm, *algorithm.phases(state), whole)(state, data, 2, "the test")
        layers = after["policy"].actors[1].layers
        found.append(kfac.precondition(after["cloning"][1], layers, 0.01)[0])
    np.testing.assert_allclose(*found, rtol=0.01, atol=1e-3)


def test_many_random_numbers_are_a_small_program_and_go_on_from_few():
    many = graph.compiled(lambda seed: prng.bits(seed, 10**6))
    assert len(many.experimental_get_compiler_ir(SEED)(stage="stablehlo")) < 50_000
    counter = tf.range(10**6, dtype=tf.int64)
    keys = prng.scramble_bits(tf.bitcast(SEED + 1, tf.uint32))
    expected = prng.scramble_bits(
        prng.scramble_bits(tf.cast(counter, tf.uint32) + keys[0]) ^ keys[1]
    )
    np.testing.assert_array_equal(many(SEED + 1), expected)


def test_a_step_that_calls_the_host_does_not_lower():
    def step(x):
        return graph.repeat(
            2, lambda _, x: tf.reshape(tf.numpy_function(np.sin, [x], x.dtype), []), x
        )

    with pytest.raises((ValueError, tf.errors.OpError), match="PyFunc"):
        lowered(graph.compiled(step), tf.constant(1.0))


@pytest.mark.slow
def test_thirty_agents_make_the_program_of_ten():
    def operations(count):
        algorithm = configured("mack_om", None, navigation(count), hidden=4)
        return lowered_phase(algorithm, *start(algorithm, None), 0).count(" = stablehlo.")

    assert operations(30) == pytest.approx(operations(10), rel=0.02)


def test_navigation_with_more_agents_is_recognised_and_has_no_expert():
    mairl.record("random", env="simple_spread", env_arg={"N": 4}, episodes=3, out="four.pkl")
    found = mairl.inspect("four.pkl")
    assert found["env"] == "simple_spread" and found["agents"] == 4
    with pytest.raises(MairlError, match="no expert ships for simple_spread with 4 agents"):
        mairl.evaluate("expert", env="simple_spread", env_arg={"N": 4})
    assert navigation(3) == PAPER_ENVS["simple_spread"]
    for name, count, message in ("simple_spread", 1, "N must be"), ("simple_tag", 4, "option 'N'"):
        with pytest.raises(MairlError, match=message):
            resolve_env(name, {"N": count})


def test_a_crowds_inputs_grow_with_its_agents_and_not_their_pairs():
    algorithm = configured(env=navigation(30))
    assert (algorithm.networks.widths, algorithm.learner.critic(0).inputs) == ([178], 178 + 29 * 5)
    with pytest.raises(MairlError, match="--critic-obs own"):
        configured(env=navigation(30), critic_obs="all")


def test_the_gpu_preset_enlarges_the_batches_of_what_would_run_without_it():
    for algo in "gail", "airl", "mack":
        usual, large = (configured(algo, preset=preset).settings for preset in (None, "gpu"))
        assert large["num_envs"] == 40 * usual["num_envs"]
        changed = {name for name in usual if usual[name] != large[name] and "batch" not in name}
        assert changed == {"steps", "num_envs", "fisher_rows", "inverse_every"}
    with pytest.raises(MairlError, match="needs a compiled env"):
        mairl.expert("gym/CartPole-v1", preset="gpu")


def test_a_crowds_final_evaluation_has_one_column_of_returns():
    def lines(count):
        agents, returns = [f"a{index}" for index in range(count)], list(map(float, range(count)))
        played = mairl.Evaluation("simple_spread", {}, agents, 5, returns, [2.0] * count, 50.0)
        run = mairl.Run("run", played.env, "gail", 1, {"policy": played}, ["mirrors"])
        return [" ".join(line.split()) for line in str(run).splitlines()[1:4]]

    crowd = ["mean of 30 agents length episodes", "policy 14.5 +- 2.0 50.0 5"]
    assert lines(30) == [*crowd, "symmetries used: mirrors"]
    assert lines(2)[:2] == ["a0 a1 length episodes", "policy 0.00 +- 2.00 1.00 +- 2.00 50.0 5"]


@pytest.mark.slow
def test_the_gpu_preset_learns_in_few_updates():
    options = {"steps": 4e6, "bc_iters": 40, "symmetries": "all", "bc_stop": False, "warmup": 10}
    options |= {"gpu_id": -1, "pretrain": 0}
    run = mairl.imitate("simple_spread", algo="gail", preset="gpu", **options)
    assert run.score > run.scores["bc_start"] + 0.1
