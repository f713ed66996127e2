"""The manual's page on users' own parts, run as a user would: from a file outside the package."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import outcome
from test_manual import blocks, commands
from tiny import plan_expert, plan_imitate

import mairl
from mairl.cli import main
from mairl.config import parts
from mairl.training.loop import PhaseJob

PAGE = "docs/own-methods.md"
*CLASSES, FROM_PYTHON = blocks(PAGE)
SQUARES, EXPERT, RECORD, FOCAL, AVERAGED, COMPARE, INSPECT, RESUME, SWEEP = commands(PAGE)
BRIEF = {"bc_iters": 0, "random_play": 0, "warmup": 0, "hidden": 16}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path := tmp_path_factory.mktemp("lab"))
        patch.syspath_prepend(path)
        Path("lab.py").write_text("\n\n".join(CLASSES))
        Path("lab.toml").write_text(blocks(PAGE, "toml")[0])
        for words in (EXPERT, RECORD, [*FOCAL, "--bc-stop", "false", "--bc-iters", "200"]):
            assert main(words) == 0
        yield path
        sys.modules.pop("lab", None)


@pytest.fixture
def lab(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return __import__("lab")


@pytest.fixture
def in_new_process(lab, monkeypatch):
    """Forgets the user's classes, and fails if their module is imported again."""
    for name in [name for name in parts.NAMED if name.startswith("lab:")]:
        monkeypatch.delitem(parts.NAMED, name)
    monkeypatch.setitem(sys.modules, "lab", None)


def test_the_learner_solves_the_compiled_env(lab):
    table = mairl.resume("runs/meet", env=lab.Meet, learner=lab.Reinforce).evaluations
    assert table["policy"].mean_length < 4 and table["random"].mean_length > 15


def test_the_offline_methods_clone_and_are_compared(lab, without_pictures):
    assert main(AVERAGED) == 0 and main([*COMPARE, "--episodes", "20"]) == 0
    for name in ("Focal", "Averaged"):
        run = mairl.resume(f"runs/{name.lower()}", env="lab:Meet", algo=f"lab:{name}")
        assert run.algo == f"lab:{name}" and run.score > 0.9
        assert f"lab:{name}" in Path("tables/report.html").read_text()
    assert "loss" in json.loads(Path("runs/averaged/metrics.jsonl").read_text().splitlines()[-1])


def test_the_least_squares_discriminator_teaches_ppo_with_no_cloning(lab, monkeypatch):
    imitate = mairl.imitate
    monkeypatch.setattr(mairl, "imitate", lambda *a, **given: imitate(*a, **given, **BRIEF))
    exec(FROM_PYTHON, names := {})
    settings = mairl.inspect(run := names["run"])["settings"]
    assert (settings["margin"], settings["clip"], settings["dis_lr"]) == (0.5, 0.1, 0.003)
    assert run.score > 0.8
    reward, obs = mairl.load_reward(run, algo=lab.LeastSquaresGail), [[[3.0, 0.0]], [[-3.0, 0.0]]]
    assert (reward(obs, [[1], [2]]) > reward(obs, [[2], [1]])).all()  # closer, and further apart


def test_a_run_of_an_own_algorithm_resumes_exactly(lab, monkeypatch, tmp_path):
    given = {"env": lab.Meet, "algo": lab.Averaged(updates=100)}
    whole, advance = mairl.imitate("meet.npz", **given, out=tmp_path / "whole"), PhaseJob.advance

    def interrupted(job, *arguments):
        if job.done >= 40:
            raise KeyboardInterrupt
        return advance(job, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PhaseJob, "advance", interrupted)
        mairl.imitate("meet.npz", **given, out=tmp_path / "cut")
    mairl.resume(tmp_path / "cut", env=lab.Meet, algo="lab:Averaged")
    np.testing.assert_equal(outcome(tmp_path / "cut"), outcome(whole))


def test_loading_imports_nothing_that_was_not_named(in_new_process):
    assert mairl.inspect("runs/focal")["settings"]["focus"] == 2.0
    actions = mairl.load_policy("runs/focal").act({"ann": [5.0, 0.0], "bo": [-5.0, 0.0]})
    assert set(actions) == {"ann", "bo"}
    shutil.copytree("runs/meet", "unfinished", dirs_exist_ok=True)
    with pytest.raises(mairl.MairlError, match="imports only code that you name"):
        mairl.resume("unfinished", steps=1e6)


def test_the_reader_gives_what_the_pickle_has(lab, capsys):
    episode = {"ob": [[[2, 0], [1, 0]], [[-2, 0], [-1, 0]]], "ac": [[1, 1], [0, 0]]}
    longer = {"ob": [each + each[-1:] for each in episode["ob"]], "ac": [[1, 0, 1], [0, 0, 0]]}
    Path("episodes.jsonl").write_text(f"{json.dumps(episode)}\n{json.dumps(longer)}\n")
    assert main([*INSPECT, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["episodes"], found["steps"], found["agent_names"]) == (2, 5, ["ann", "bo"])


def test_an_own_option_is_a_flag_and_a_key_of_sweeps(lab, capsys):
    assert main([*SWEEP, "--dry-run"]) == 0
    assert capsys.readouterr().out.count("focus") == 2
    assert main([*FOCAL, "--focus", "much"]) == 2
    assert "--focus" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def observe(self, cells): return cells", r"observe must give the shapes \[\(2, 37, 2\)"),
        ("def reset(self, seed, copies): return tf.zeros([2, 2, copies])", "on its first axis"),
        ("def observe(self, cells): return cells.numpy()", "cannot be compiled"),
        ("def present(self, cells): return cells[:, :, 0]", "present must give the shapes"),
        ("def observe(self, cells): return cells[0, 0, 0] > 0 and cells", "use tf.where"),
        ("spec = None", "needs a spec"),
    ],
)
def test_a_mistake_in_an_env_is_named(lab, body, message):
    exec(f"class Wrong(Meet):\n    {body}", names := dict(vars(lab)))
    with pytest.raises(mairl.MairlError, match=message):
        mairl.evaluate("random", env=names["Wrong"])


def test_a_mistake_in_an_algorithm_is_named(lab, tmp_path):
    class Wrong(mairl.Bc):
        def bc_loss(self, actor, batch):
            return batch.obs @ batch.obs

    with pytest.raises(mairl.MairlError, match=r"Wrong failed: .*at .*test_own_methods.py:\d+"):
        mairl.imitate("meet.npz", env=lab.Meet, algo=Wrong, out=tmp_path / "run")
    with pytest.raises(mairl.MairlError, match="has an __init__"):
        mairl.imitate("meet.npz", algo=type("Made", (mairl.Bc,), {"__init__": lambda self: None}))
    with pytest.raises(mairl.MairlError, match="must define update"):
        mairl.expert(lab.Meet, learner=type("Empty", (mairl.Learner,), {}))


@pytest.mark.slow
def test_the_other_commands_run_in_full(lab):
    assert [main(words) for words in (SQUARES, RESUME, SWEEP)] == [0, 0, 0]
    assert mairl.resume("runs/squares", algo=lab.LeastSquaresGail).score > 0.95
    runs = sorted(Path("sweeps/lab").glob("imitate-*"))
    assert [mairl.inspect(run)["settings"]["focus"] for run in runs] == [0.0, 2.0]


def test_an_agent_may_leave_a_compiled_env(lab, tmp_path):
    class Leaves(lab.Meet):
        def present(self, cells):
            return lab.tf.stack([cells[:, 0, 0] >= 0, cells[:, 1, 0] > 0])

    path = mairl.record("random", env=Leaves, episodes=20, out=tmp_path / "left.npz")
    alive = np.load(path)["alive"]
    assert alive[:, 0].all() and 0 < alive[:, 1].mean() < 1
    assert mairl.inspect(path, env=Leaves)["steps"] == len(alive)


def test_a_class_that_is_changed_in_place_runs_its_new_code(lab, tmp_path):
    class Shifted(mairl.Bc):
        shift, bc_stop, bc_iters, hidden = 0.0, False, 1, 4

        def bc_loss(self, actor, batch):
            return self.shift + super().bc_loss(actor, batch)

    def loss(name):
        run = mairl.imitate("meet.npz", env=lab.Meet, algo=Shifted, out=tmp_path / name)
        return json.loads((run.path / "metrics.jsonl").read_text())["bc_loss"]

    before, Shifted.shift = loss("before"), 100.0
    assert np.subtract(loss("after"), before) == pytest.approx(100)


def test_an_attribute_is_the_default_in_any_task_but_never_another_learners_option():
    class Greedy(mairl.Ppo):
        ent_coef = 0.0

    class Clipped(mairl.Adversarial):
        clip = 0.01

    settings = plan_expert("simple_spread", learner=Greedy).root.settings
    assert (settings["ent_coef"], settings["gae_lambda"]) == (0.0, 0.7)
    assert plan_imitate("simple_spread", algo=Clipped).root.clip == 0.01
    with pytest.raises(mairl.MairlError, match="Clipped and ppo both have clip"):
        plan_imitate("simple_spread", algo=Clipped, learner="ppo")
