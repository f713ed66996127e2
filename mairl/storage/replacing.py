"""Putting one run in another's place, so that wherever that stops, a whole run is on the disk.

Only mairl's own files are moved, and the user's stay.
"""

import shutil
from pathlib import Path

from mairl.storage import runs
from mairl.utils import files

BEFORE = "before-resume"  # a copy of the run as it was before `resume` gave it another length
SET_ASIDE = "set-aside"  # a run that was to replace or extend it, and has been given up
ARRIVING = "arriving-run"  # a run whose files are being moved into the folder outside


def move_files(source: Path, target: Path, with_manifest: bool = True) -> None:
    """Move a run, its manifest first, so that no folder has files that it does not describe."""
    manifest = [each for each in [source / runs.MANIFEST] if with_manifest and each.exists()]
    for file in manifest + runs.own_files(source):
        (moved := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        file.replace(moved)


def discard(folder: Path) -> None:
    with files.writing(folder):
        (folder / runs.MANIFEST).unlink(missing_ok=True)  # so that no part passes for a run
    shutil.rmtree(folder, ignore_errors=True)


def replace_run(path: Path, new: Path) -> None:
    """Move the run in the folder `new`, which is inside `path`, in place of the one there."""
    with files.writing(path):
        for old in reversed(runs.own_files(path)):
            old.unlink()
        new.rename(path / ARRIVING)
    finish_replacing(path)


def finish_replacing(path: Path) -> None:
    """Finish a replacement that is under way, or that a kill has cut short."""
    if (path / ARRIVING).is_dir():
        discard(path / BEFORE)
        with files.writing(path):
            move_files(path / ARRIVING, path)
        discard(path / ARRIVING)


def holds_work(path: Path) -> bool:
    return bool(runs.list_saved(path / runs.CHECKPOINTS) + runs.list_saved(path / runs.SNAPSHOTS))


def keep_copy(path: Path) -> None:
    """Copy the run before its length changes. An older copy stays until the run is complete."""
    if (path / BEFORE / runs.MANIFEST).exists():
        return
    discard(path / BEFORE)
    with files.writing(path), files.scratch_in(path) as scratch:
        for file in [path / runs.MANIFEST, *runs.own_files(path)]:
            copy = scratch / BEFORE / file.relative_to(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
        (scratch / BEFORE).rename(path / BEFORE)


def free_place(path: Path) -> Path:
    return next(each for each in files.numbered_paths(str(path / SET_ASIDE)) if not each.exists())


def clear_new(path: Path) -> None:
    """Make room for a run that is to replace this one. Another that was to is set aside."""
    if holds_work(path / runs.NEW):
        with files.writing(path):
            (path / runs.NEW).rename(free_place(path))
    discard(path / runs.NEW)


def take_back(path: Path) -> Path:
    """Restore the copy of `keep_copy`, and return the folder with what was trained since."""
    aside = free_place(path)
    with files.writing(path):
        aside.mkdir()
        shutil.copy2(path / runs.MANIFEST, aside)
        move_files(path, aside, with_manifest=False)
    replace_run(path, path / BEFORE)
    return aside
