"""A run is kept until the one that replaces or extends it is complete."""

import errno
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ORIGINAL_PICKLE, SMALL, outcome

import mairl
from mairl import MairlError, MairlWarning
from mairl.storage import replacing, runs

ENV = "mpe2/simple_v3"
TINY = {"max_iter": 6, "pop_size": 8, "n_repeats": 2, "hidden": 4, "num_tests": 5}


def contents(folder, without=runs.NEW):
    kept = (each for each in Path(folder).rglob("*") if each.is_file() and each.name != ".lock")
    return {x.relative_to(folder): x.read_bytes() for x in kept if without not in x.parts}


@pytest.fixture
def interrupted(monkeypatch):
    """Calls a public function, with a Ctrl-C at its nth checkpoint. Gives the message."""

    def call(nth, function, *given, **options):
        count, save = itertools.count(1), runs.save

        def saving(*arguments):
            path = save(*arguments)
            if next(count) == nth:
                raise KeyboardInterrupt
            return path

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stop:
            patch.setattr(runs, "save", saving)
            function(*given, **options)
        return str(stop.value)

    return call


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_run_that_stops_before_a_checkpoint_leaves_the_earlier_one(gail_run, monkeypatch, fault):
    shutil.copytree(gail_run, "run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")

    def fail(*_):
        with mairl.utils.files.writing(Path("run")):
            raise fault

    monkeypatch.setattr(mairl.Gail, "prepare", fail)
    with pytest.raises((MairlError, KeyboardInterrupt), match="run still holds the earlier"):
        mairl.imitate(ORIGINAL_PICKLE, out="run", force=True, seed=5, **SMALL)
    assert contents("run", without=None) == before


def test_a_run_that_was_stopped_before_its_first_step_is_no_policy(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(mairl.Gail, "prepare", stop)
    with pytest.raises(KeyboardInterrupt, match="Saved in"):
        mairl.imitate(ORIGINAL_PICKLE, out="run", **SMALL)
    for function in (mairl.evaluate, mairl.record, mairl.export, mairl.load_policy):
        with pytest.raises(MairlError, match="before its policy took a step"):
            function("run")


def test_the_earlier_run_stays_until_the_new_one_is_complete(interrupted):
    whole = outcome(mairl.evolve(ENV, seed=5, **TINY))
    mairl.evolve(ENV, out="run", **TINY)
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    said = interrupted(3, mairl.evolve, ENV, out="run", force=True, seed=5, **TINY)
    assert "run still holds the earlier run" in said and contents("run") == before
    assert mairl.inspect("run")["complete"] and mairl.inspect("run")["replacement"]
    with pytest.raises(MairlError, match="one that --force began"):
        mairl.resume("run", max_iter=9)
    interrupted(2, mairl.evolve, ENV, out="run", force=True, seed=5, **TINY)
    assert mairl.inspect(f"run/{replacing.SET_ASIDE}")["updates"] == 3
    assert (
        mairl.resume(f"run/{runs.NEW}").path.samefile("run") and not Path("run", runs.NEW).exists()
    )
    np.testing.assert_equal(outcome("run"), whole)
    assert Path("run/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failing", [1, 4])
def test_a_move_that_stops_halfway_loses_nothing(monkeypatch, failing):
    whole = outcome(mairl.evolve(ENV, seed=5, **TINY))
    mairl.evolve(ENV, out="run", **TINY)
    replace, calls = Path.replace, itertools.count(1)

    def move(path, target):
        if path.parts[:2] == ("run", replacing.ARRIVING) and next(calls) == failing:
            raise OSError(errno.EIO, "Input/output error")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", move)
    with pytest.raises(MairlError, match="Input/output"):
        mairl.evolve(ENV, out="run", force=True, seed=5, **TINY)
    np.testing.assert_equal(outcome(mairl.resume("run")), whole)


@pytest.mark.parametrize("meant", [6, 7])
def test_a_mistyped_length_can_be_taken_back(interrupted, meant):
    mairl.evolve(ENV, out="run", **TINY)
    expected = outcome(mairl.resume(shutil.copytree("run", "copy"), max_iter=meant))
    interrupted(5, mairl.resume, "run", max_iter=60)
    with pytest.warns(MairlWarning, match="not complete"):
        mairl.load_policy("run")
    reached = mairl.inspect("run")["updates"]
    np.testing.assert_equal(outcome(mairl.resume("run", max_iter=meant)), expected)
    assert mairl.inspect(f"run/{replacing.SET_ASIDE}")["updates"] == reached > meant
    assert not Path("run", replacing.BEFORE).exists()


def as_a_german_spreadsheet(text):
    return text.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.rstrip().encode(),
        lambda text: f"{text}12".encode(),  # by a kill
        as_a_german_spreadsheet,
    ],
)
def test_logs_that_were_saved_anew_keep_their_rows(interrupted, saved):
    whole = outcome(mairl.evolve(ENV, **TINY))
    interrupted(3, mairl.evolve, ENV, out="run", **TINY)
    episodes, metrics = Path("run", runs.EPISODES), Path("run", runs.METRICS)
    episodes.write_bytes(saved(episodes.read_text()))
    metrics.write_bytes(metrics.read_text().encode("utf-8-sig"))
    np.testing.assert_equal(outcome(mairl.resume("run")), whole)


def test_a_log_with_other_lines_is_refused_and_kept(interrupted):
    interrupted(3, mairl.evolve, ENV, out="run", **TINY)
    log = Path("run", runs.EPISODES)
    log.write_text(text := log.read_text().replace("\n", "\nmy note\n", 1))
    with pytest.raises(MairlError, match="'my note' is no row"):
        mairl.resume("run")
    assert log.read_text() == text


@pytest.mark.usefixtures("without_pictures")
def test_nothing_fails_or_changes_for_want_of_a_snapshot(gail_run, interrupted):
    options = SMALL | {"patience": 18}
    whole = mairl.imitate(ORIGINAL_PICKLE, **options)
    interrupted(36, mairl.imitate, ORIGINAL_PICKLE, out="run", **options)
    first, *rest = runs.list_saved(Path("run", runs.SNAPSHOTS))
    first.unlink()
    for snapshot in rest:
        snapshot.write_bytes(snapshot.read_bytes()[:500])
    run = mairl.resume("run")
    assert (run.evaluations, run.trained_share) == (whole.evaluations, whole.trained_share)
    np.testing.assert_equal(*(dict(np.load(mairl.inspect(x)["checkpoint"])) for x in (run, whole)))
    with pytest.warns(MairlWarning, match="is damaged, so it is left out"):
        report = mairl.compare(run, demos=ORIGINAL_PICKLE, episodes=5)
    assert 0 < len(report.curves) < 20
