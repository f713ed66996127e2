"""--force replaces a run only once the new one has a checkpoint."""

import errno
import itertools
import shutil
from pathlib import Path

import pytest
from conftest import ORIGINAL_PICKLE, SMALL

import mairl
from mairl.storage import runs


def contents(folder):
    kept = (each for each in Path(folder).rglob("*") if each.is_file() and each.name != ".lock")
    return {each.relative_to(folder): each.read_bytes() for each in kept}


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_run_that_stops_before_a_checkpoint_leaves_the_earlier_one(gail_run, monkeypatch, fault):
    shutil.copytree(gail_run, "run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")

    def fail(*_):
        with mairl.utils.files.writing(Path("run")):
            raise fault

    monkeypatch.setattr("mairl.training.loop.before_cloning", fail)
    with pytest.raises((mairl.MairlError, KeyboardInterrupt), match="run still holds the earlier"):
        mairl.imitate(ORIGINAL_PICKLE, out="run", force=True, seed=5, **SMALL)
    assert contents("run") == before


@pytest.mark.parametrize("failing", [1, 5, 30])
def test_a_move_that_stops_halfway_loses_nothing(gail_run, monkeypatch, failing):
    before, replace, calls = (
        contents(shutil.copytree(gail_run, "run")),
        Path.replace,
        itertools.count(1),
    )

    def move(path, target):
        if runs.REPLACED in str(target) and next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", move)
    with pytest.raises(mairl.MairlError, match="still holds the earlier"):
        mairl.imitate(ORIGINAL_PICKLE, out="run", force=True, **SMALL)
    assert contents("run") == before


def test_the_earlier_run_goes_with_the_first_checkpoint(gail_run):
    shutil.copytree(gail_run, "run")
    run = mairl.imitate(ORIGINAL_PICKLE, out="run", force=True, seed=5, **SMALL)
    assert mairl.inspect(run)["settings"]["seed"] == 5 and not (run.path / runs.REPLACED).exists()
