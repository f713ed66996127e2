"""Finding a run's newest readable checkpoint, rewinding the run to it, and describing it."""

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mairl.errors import MairlError, MairlWarning, UnreadableError
from mairl.storage import archives, runs
from mairl.utils import files

LISTED_CELLS = 20
LENGTHS = ("steps", "max_iter", "bc_iters")  # the settings that `resume` may raise


def newest_in(folder: Path) -> archives.Archive | None:
    """The newest file in the folder that is not damaged."""
    for path in reversed(runs.saved(folder)):
        try:
            arrays = archives.read_arrays(path)
            if archives.HEADER not in arrays:
                raise MairlError(f"{path} has no header.")
        except MairlError as error:
            if not path.exists():  # the run is still training, and has removed it
                return newest_in(folder)
            if isinstance(error, UnreadableError):
                raise
            message = f"{path} is damaged, so the one before it is used if there is one."
            warnings.warn(message, MairlWarning, stacklevel=2)
        else:
            return archives.archive_of(path, arrays)
    return None


def newest(run: Path) -> archives.Archive | None:
    """The run's newest policy. A snapshot is used if there is no checkpoint."""
    return newest_in(run / runs.CHECKPOINTS) or newest_in(run / runs.SNAPSHOTS)


def cut_log(path: Path, is_kept: Callable[[bytes], bool]) -> None:
    """Cut a log at its first line that is incomplete, or that `is_kept` rejects."""
    if not path.exists():
        return
    with files.writing(path), path.open("r+b") as file:
        size = 0
        for line in file:
            try:
                if not line.endswith(b"\n") or not is_kept(line):
                    break
            except (KeyError, TypeError, ValueError):
                break
            size += len(line)
        file.truncate(size)


def rewind(run: Path, checkpoint: archives.Archive | None) -> None:
    """Drop what was saved and logged after the checkpoint, since resuming repeats that work."""
    for later in runs.saved(run / runs.CHECKPOINTS)[::-1]:
        if checkpoint and later == checkpoint.path:
            break
        with files.writing(later):
            later.replace(later.with_suffix(".damaged"))
    header = checkpoint.header if checkpoint else {"updates": 0, "steps": 0}
    reached = int(checkpoint.arrays.get("cloned", 0)) if checkpoint else 0, header["updates"]

    def came_before(line: bytes) -> bool:
        row = json.loads(line)
        return (row.get("bc_iters", 0), row["updates"]) <= reached

    def ended_before(line: bytes) -> bool:
        return line.startswith(b"steps,") or int(line.partition(b",")[0]) <= header["steps"]

    cut_log(run / runs.METRICS, came_before)
    cut_log(run / runs.EPISODES, ended_before)


def of_one_run(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two headers agree, apart from the run's length and settings that only one has."""
    names = (first["settings"].keys() & second["settings"].keys()) - set(LENGTHS)

    def fixed(header: Mapping[str, Any]) -> list[Any]:
        settings = {name: header["settings"][name] for name in names}
        return [settings, *(header[name] for name in ("algo", "disc_type", "env", "env_args"))]

    return fixed(first) == fixed(second)


def describe_grid(archive: archives.Archive | None) -> dict[str, Any]:
    """The axes of a MAP-Elites archive, and its best cells, written as in RUN@CELL."""
    if archive is None or "search/cells" not in archive.arrays:
        return {}
    with archives.fields_of(archive.path):
        cells = archive.arrays["search/cells"][(-archive.arrays["search/fitness"]).argsort()]
        fittest = [",".join(map(str, cell)) for cell in cells[:LISTED_CELLS]]
        axes = archive.header["descriptors"]
    return {"descriptors": axes, "cells": len(cells), "fittest_cells": fittest}


def describe_checkpoint(archive: archives.Archive) -> dict[str, Any]:
    names = ("env", "env_args", "algo", "disc_type", "steps", "updates", "complete")
    with archives.fields_of(archive.path):
        described = {name: archive.header[name] for name in names}
    described["policy_only"] = archive.kind == "policy"
    return {"kind": "checkpoint", **described, **describe_grid(archive)}


def describe_run(path: Path) -> dict[str, Any]:
    manifest, archive = runs.read_manifest(path), newest(path)
    progress = describe_checkpoint(archive) if archive else {}
    names = ("env", "env_args", "algo", "disc_type", "preset", "mairl_version", "demos", "settings")
    with archives.fields_of(path / runs.MANIFEST):
        described = {name: manifest[name] for name in names}
        as_planned = archive is not None and all(
            archive.header["settings"].get(name) == manifest["settings"].get(name)
            for name in LENGTHS
        )
    return {
        "kind": "run",
        **described,
        "steps": progress.get("steps", 0),
        "updates": progress.get("updates", 0),
        "complete": as_planned and progress["complete"],
        "checkpoint": archive and str(archive.path),
        "snapshots": len(runs.saved(path / runs.SNAPSHOTS)),
        **describe_grid(archive),
    }
