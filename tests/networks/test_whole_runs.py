"""Each network in a compiled run: what it learns, exact resumption, and export."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import envs
import numpy as np
import pytest
from conftest import ORIGINAL_PICKLE, ROOT, outcome
from cue import Remember

import mairl
from mairl import MairlError
from mairl.data.demo_files import read_demos
from mairl.networks import keras_layer
from mairl.storage import runs

CLONING = {"algo": "bc", "bc_iters": 200, "bc_batch": 96, "hidden": 16, "bc_stop": False}
SHORT = {"steps": 1200, "timesteps_per_batch": 200, "hidden": 8, "inverse_every": 2}
IMITATION = SHORT | {"bc_iters": 4, "symmetries": "none", "bc_stop": False, "algo": "gail"}
slow = pytest.mark.slow
ELSEWHERE = """
import json, sys
sys.modules["mairl"] = sys.modules["envs"] = None
import tensorflow as tf
model = tf.saved_model.load("model")
print(json.dumps([model.act(tf.constant(obs)).numpy().tolist() for obs in json.load(sys.stdin)]))
"""


def check_export(run, scale=1, **options):
    sizes = mairl.export(run, out="model", **options).obs_sizes
    steps = np.float32(np.random.default_rng(0).normal(0, scale, [3, 37, sum(sizes)]))
    command, obs = [sys.executable, "-c", ELSEWHERE], json.dumps(steps.tolist())
    done = subprocess.run(command, input=obs, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    agent = mairl.load_policy(run, **options)
    expected = [agent.act(obs, det=True) for obs in steps]
    assert json.loads(done.stdout) == np.array(expected).tolist() and np.std(expected) > 0


def forget_networks(monkeypatch):
    monkeypatch.setattr(keras_layer, "NAMED", [])
    keras_layer.match.cache_clear()


@pytest.mark.parametrize(
    ("env", "script", "options", "network", "best"),
    [
        ("cue:Cue", Remember(), {"recurrent": True}, "mlp", 12),
        pytest.param(
            "envs:Glimpse",
            envs.Script(lambda obs: obs["picture"][0, :, 0].argmax()),
            {},
            "cnn",
            4,
            marks=slow,
        ),
        pytest.param(
            "envs:Crowd", envs.Script(envs.side_of_highest), {}, "attention", 4, marks=slow
        ),
    ],
)
def test_a_script_is_recorded_cloned_and_exported(env, script, options, network, best):
    file = mairl.record(script, env=env, episodes=100)
    demos = read_demos(file)
    assert (demos.returns == best).all()
    assert demos.obs[0].dtype == (np.uint8 if network == "cnn" else np.float32)
    run = mairl.imitate(file, env=env, **CLONING, **options)
    assert mairl.inspect(run)["settings"]["network"] == network
    assert min(run.evaluations["policy"].returns) > 0.85 * best
    check_export(run, 200 if network == "cnn" else 1)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"network": "attention"},
        {"recurrent": True, "algo": "codail"},
        {"network": "envs:encoder", "algo": "airl"},
    ],
    ids=str,
)
def test_resuming_is_exact_and_the_export_acts_alike(options):
    whole = mairl.imitate("simple_spread", **IMITATION | options)
    stopped = shutil.copytree(whole, Path("stopped"))
    for path in (stopped / runs.EVALUATION, *runs.list_saved(stopped / runs.CHECKPOINTS)[1:]):
        path.unlink()
    np.testing.assert_equal(outcome(mairl.resume(stopped)), outcome(whole))
    check_export(whole)
    start = {"hidden": 8} if options.get("algo") == "codail" else {"init": whole}
    transfer = mairl.expert("simple_spread", reward=whole, steps=2000, **start)
    assert mairl.inspect(transfer)["settings"]["network"] == options.get("network", "mlp")


@slow
@pytest.mark.parametrize("network", ["attention", "envs:encoder"])
def test_evolution_takes_any_network(network):
    run = mairl.evolve(
        "simple_spread", network=network, recurrent=True, max_iter=2, pop_size=6, hidden=4
    )
    assert mairl.resume(run, max_iter=3).evaluations["policy"].episodes
    check_export(run)


@slow
def test_attention_plays_in_a_team_of_another_size():
    run = mairl.imitate("simple_spread", network="attention", symmetries="none", **CLONING)
    larger = {"env_arg": {"N": 5, "early_end": False}, "env": "simple_spread", "episodes": 100}
    played, random = (mairl.evaluate(each, **larger).returns for each in (run, "random"))
    assert len(played) == 5 and played[0] > 0.7 * random[0]
    apart = mairl.imitate(
        "simple_spread", network="attention", symmetries="none", identical="F,F,F", **CLONING
    )
    with pytest.raises(MairlError, match="weights of their own"):
        mairl.evaluate(apart, **larger)


def test_a_run_never_imports_a_network_that_the_user_has_not_named(monkeypatch):
    run = shutil.copytree(ROOT / "tests/fixtures/v2/keras", Path("run"))
    forget_networks(monkeypatch)
    monkeypatch.setitem(sys.modules, "envs", None)  # importing it would now fail otherwise
    uses = [mairl.evaluate, mairl.record, mairl.render, mairl.load_policy, mairl.export]
    uses += [mairl.load_reward, lambda run: mairl.resume(run, steps=10**4)]
    uses += [lambda run: mairl.compare(run, demos=ORIGINAL_PICKLE)]
    uses += [lambda run: mairl.imitate(ORIGINAL_PICKLE, init=run)]
    for use in uses:
        with pytest.raises(MairlError, match="If you trust it, add --network envs:encoder"):
            use(run)
    with pytest.raises(MairlError, match="needs the network envs:encoder"):
        mairl.load_policy(run, network=envs.other_encoder)
    assert mairl.load_policy(run, network=envs.encoder).agents
    with pytest.raises(MairlError, match="--network cannot act"):
        mairl.load_policy("expert", env="simple_push", network=envs.encoder)
