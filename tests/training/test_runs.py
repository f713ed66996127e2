import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ORIGINAL_PICKLE, SMALL

import mairl
from mairl import MairlError, MairlWarning
from mairl.algorithms import phases
from mairl.algorithms.phases import Updater
from mairl.storage import runs
from mairl.training import loop
from mairl.utils import files

PLAIN_BC = {"algo": "bc", "hidden": 16, "symmetries": "none", "bc_stop": False}


def arrays(run):
    return dict(np.load(mairl.inspect(run)["checkpoint"]))


def test_a_run_records_what_made_it(gail_run):
    described = mairl.inspect(gail_run)
    expected = {"kind": "run", "env": "simple_speaker_listener", "algo": "gail", "complete": True}
    assert expected.items() <= described.items()
    assert (described["steps"], described["updates"]) == (12_000, 60)
    assert described["mairl_version"] == mairl.__version__
    assert described["settings"]["hidden"] == [16]
    assert described["demos"]["sha256"] == hashlib.sha256(ORIGINAL_PICKLE.read_bytes()).hexdigest()
    assert mairl.inspect(gail_run.path / "demos.npz") == mairl.inspect(ORIGINAL_PICKLE)


def test_metrics_snapshots_and_checkpoints(gail_run):
    rows = [json.loads(line) for line in (gail_run.path / "metrics.jsonl").read_text().splitlines()]
    assert [(row["bc_iters"], row["updates"]) for row in rows] == [
        (20, 0), (30, 0), (30, 20), (30, 40), (30, 60)
    ]  # fmt: skip
    assert rows[1]["bc_loss"][1] < rows[0]["bc_loss"][1]
    assert 0 < rows[-1]["mean_length"] <= 50 and rows[-1]["returns"][0] < 0
    snapshots = sorted((gail_run.path / "snapshots").iterdir())
    assert [mairl.inspect(path)["updates"] for path in snapshots] == list(range(0, 61, 3))
    assert {name.split("/")[0] for name in np.load(snapshots[0])} == {"header", "policy"}
    assert len(list((gail_run.path / "checkpoints").iterdir())) == 3
    parts = {name.split("/")[0] for name in arrays(gail_run)}
    assert {"policy", "learner", "adversary", "envs", "seed", "updates"} <= parts


def test_the_final_evaluation_is_what_evaluate_gives(gail_run):
    rows = gail_run.evaluations
    assert list(rows) == ["policy", "bc_start", "expert", "random"]
    assert mairl.evaluate(gail_run).returns == rows["policy"].returns
    assert mairl.evaluate(gail_run.path / "snapshots/update-0000000.npz") == rows["bc_start"]
    assert rows["expert"].returns == mairl.inspect(ORIGINAL_PICKLE)["returns"]
    policy, _, expert, random = (row.returns[0] for row in rows.values())
    assert gail_run.score == pytest.approx((policy - random) / (expert - random))
    assert f"{gail_run.score:.3f}" in str(gail_run)


def test_the_same_seed_gives_the_same_run_and_force_keeps_the_users_files(gail_run):
    shutil.copytree(gail_run, "again")
    Path("again/checkpoints/best.npz").write_text("mine")
    Path("again/log.txt").write_text("the earlier run's")
    shutil.copy(mairl.inspect("again")["checkpoint"], "again/checkpoints/update-0009999.npz")
    with pytest.raises(MairlError, match="--force"):
        mairl.imitate(ORIGINAL_PICKLE, out="again", **SMALL)
    with pytest.raises(MairlError, match="would destroy"):
        mairl.imitate("again/demos.npz", out="again", force=True)
    again = mairl.imitate(ORIGINAL_PICKLE, out="again", force=True, **SMALL)
    np.testing.assert_equal(arrays(again), arrays(gail_run))
    assert mairl.inspect(again)["checkpoint"].endswith("60.npz")
    assert Path("again/checkpoints/best.npz").read_text() == "mine"
    assert "earlier" not in Path("again/log.txt").read_text()
    assert len(list(Path("again/tensorboard").iterdir())) == 1
    assert Path("again/episodes.csv").read_bytes() == (gail_run.path / "episodes.csv").read_bytes()


def test_another_rate_length_or_seed_traces_nothing(gail_run, monkeypatch):
    traced, update_once = [], phases.update_once
    monkeypatch.setattr(phases, "update_once", lambda *a: traced.append(a) or update_once(*a))
    mairl.imitate(ORIGINAL_PICKLE, **SMALL | {"lr": 0.1, "steps": 1400, "seed": 1})
    assert not traced
    mairl.imitate(ORIGINAL_PICKLE, bc_iters=1, bc_batch=101, **PLAIN_BC)
    assert len(traced) == 1


def test_a_run_remembers_its_world_and_the_default_output_replaces_nothing():
    Path("runs/simple_speaker_listener-bc-seed0").mkdir(parents=True)
    with pytest.warns(MairlWarning, match="end early"):
        run = mairl.imitate(ORIGINAL_PICKLE, bc_iters=5, env_arg={"early_end": False}, **PLAIN_BC)
    assert run.path == Path("runs/simple_speaker_listener-bc-seed0-2")
    assert mairl.inspect(run)["complete"] and run.steps == 0
    assert run.score is None  # the demonstrations' returns are of shorter episodes
    assert mairl.evaluate(run).mean_length == 50
    assert mairl.evaluate(run, env_arg="early_end=true").mean_length < 50
    with pytest.raises(MairlError, match="policy for simple_speaker_listener, not for simple_tag"):
        mairl.evaluate(run, env="simple_tag")


def test_weights_that_stop_being_finite_stop_the_run(monkeypatch):
    real = Updater.__call__

    def poisoned(updater, state, data, *rest):
        scale = np.nan if state["cloned"] >= 40 else 1.0
        demos = data.demos._replace(obs=tuple(each * scale for each in data.demos.obs))
        return real(updater, state, data._replace(demos=demos), *rest)

    monkeypatch.setattr(Updater, "__call__", poisoned)
    with pytest.raises(MairlError, match=r"stopped being finite.*update-0000040"):
        mairl.imitate(ORIGINAL_PICKLE, bc_iters=100, out="run", **PLAIN_BC)
    assert not mairl.inspect("run")["complete"]
    assert "stopped being finite" in Path("run/log.txt").read_text().splitlines()[-1]
    assert all(np.isfinite(v).all() for v in arrays("run").values() if v.dtype.kind == "f")


@pytest.mark.parametrize(
    ("demos", "options", "warns"),
    [
        ("simple_spread", {"preset": "paper"}, True),
        ("simple_spread", {"preset": "paper", "absorbing": True}, False),
        ("simple_spread", {}, False),
        ("simple_speaker_listener", {"disc_type": "zero-sum"}, True),
        ("simple_push", {"preset": "paper"}, False),
    ],
)
def test_the_papers_rewards_warn_of_termination_bias(demos, options, warns, monkeypatch, recwarn):
    monkeypatch.setattr(loop, "train", lambda *_: None)
    mairl.imitate(demos, **options)
    assert any("termination bias" in str(each.message) for each in recwarn) == warns
    assert ("termination bias" in next(Path("runs").glob("*/log.txt")).read_text()) == warns


class Twice(mairl.Bc):
    def phases(self, state):
        return [mairl.Phase(self.update, 2), mairl.Phase(self.update, 2)]


def test_phases_that_share_a_counter_are_refused():
    with pytest.raises(MairlError, match="each with its own `counter`"):
        mairl.imitate(ORIGINAL_PICKLE, algo=Twice)


def test_runs_started_together_never_share_a_folder():
    assert [runs.claim_folder("runs/a").name for _ in range(3)] == ["a", "a-2", "a-3"]
    with files.locked(Path("runs/a")), pytest.raises(MairlError, match="another process"):
        mairl.expert("simple_spread", out="runs/a")


def test_a_failed_write_leaves_the_old_file():
    Path("file").write_text("old")
    with pytest.raises(MairlError, match="No space"), files.atomic(Path("file")) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "old")]


def test_the_options_that_act_outside_the_steps():
    options = {"traj_limitation": 2, "ret_threshold": -15, "inverse_every": 3}
    run = mairl.imitate("simple_speaker_listener", bc_iters=7, **PLAIN_BC | options)
    kept = mairl.inspect(run.path / "demos.npz")
    assert kept["episodes"] == 2 and kept["returns"][0] >= -15
    assert len((run.path / "metrics.jsonl").read_text().splitlines()) == 3
    assert run.evaluations["expert"] == mairl.evaluate("expert", env="simple_speaker_listener")
