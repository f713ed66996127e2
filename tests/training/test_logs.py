import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import ORIGINAL_PICKLE

import mairl
from mairl.training.logs import run_log, scalars


@pytest.fixture
def rows(gail_run):
    return [json.loads(line) for line in (gail_run.path / "metrics.jsonl").read_text().splitlines()]


def test_tensorboard_events_hold_what_the_json_lines_do(gail_run, rows):
    (path,) = (gail_run.path / "tensorboard").iterdir()
    version, *events = tf.compat.v1.train.summary_iterator(str(path))
    assert version.file_version == "brain.Event:2"
    assert [event.step for event in events] == [20, 30, 4000, 8000, 12_000]
    first, last = ({v.tag: v.simple_value for v in events[i].summary.value} for i in (0, -1))
    assert first["cloning/bc_loss/speaker_0"] == pytest.approx(rows[0]["bc_loss"][0])
    for name in ("disc_accuracy", "entropy", "kl", "explained_variance", "returns"):
        assert last[f"{name}/listener_0"] == pytest.approx(rows[-1][name][1])
    assert last["mean_length"] == pytest.approx(rows[-1]["mean_length"])


def test_a_resumed_run_marks_a_restart_just_past_its_checkpoint():
    with run_log(Path(), ["a"]) as logs:
        logs.forget_after(40)
    _, *events = tf.compat.v1.train.summary_iterator(str(logs.events))
    # TensorBoard purges from the step of each START but the first that it reads.
    start = tf.compat.v1.SessionLog.START
    assert [(event.step, event.session_log.status) for event in events] == [(41, start)] * 2


def test_tags_name_agents_and_skip_what_is_unknown():
    agents = ["a", "b", "c"]
    assert dict(scalars("x", [[1, 2], [3, 4], [5, 6]], agents))["x/b/c"] == 4
    assert dict(scalars("x", [7], agents)) == {"x/all": 7}
    assert dict(scalars("x", None, agents)) == {}


def test_every_finished_episode_is_listed(gail_run, rows):
    episodes = np.genfromtxt(gail_run.path / "episodes.csv", delimiter=",", names=True)
    assert episodes.dtype.names == ("steps", "length", "speaker_0", "listener_0")
    assert (np.diff(episodes["steps"]) >= 0).all()
    for row in rows[2:]:
        own = episodes[
            (episodes["steps"] > row["steps"] - 4000) & (episodes["steps"] <= row["steps"])
        ]
        assert len(own) == row["episodes"] > 0
        assert own["length"].mean() == pytest.approx(row["mean_length"])
        assert own["listener_0"].mean() == pytest.approx(row["returns"][1], rel=1e-4)
    # Each of 20 copies leaves out a first and a last part of an episode.
    assert 12_000 - 20 * 2 * 50 <= episodes["length"].sum() <= 12_000


def test_the_text_log_tells_the_whole_run_but_not_where_it_lies(gail_run):
    text = (gail_run.path / "log.txt").read_text()
    final_evaluation, _ = str(gail_run).split("\nsaved in ")
    for part in ("symmetries: ", "disc_accuracy", "gail: 100%, 00:00 left", final_evaluation):
        assert part in text
    assert str(gail_run.path) not in text  # runs are moved and shared


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    mairl.imitate(
        ORIGINAL_PICKLE, algo="bc", bc_iters=3, symmetries="none", hidden=16, bc_stop=False
    )
    assert "bc: 100%" in sys.stderr.getvalue() and "<00:00" in sys.stderr.getvalue()


def test_agents_names_stay_text_in_the_episodes_file():
    with run_log(Path(), ["=1+1", "left, far"]) as logs:
        logs.episodes(np.array([5]), np.array([5]), np.array([[1.0, -2.0]]))
    rows = list(csv.reader(Path("episodes.csv").read_text().splitlines()))
    assert rows == [["steps", "length", "'=1+1", "left, far"], ["5", "5", "1", "-2"]]
