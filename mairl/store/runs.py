"""Run folders: settings, metrics, checkpoints and snapshots."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from mairl.errors import MairlError
from mairl.store import files
from mairl.version import __version__

MANIFEST, METRICS, DEMOS, EVALUATION = "run.json", "metrics.jsonl", "demos.npz", "evaluation.json"
TEXT_LOG, EPISODES = "log.txt", "episodes.csv"
EVENTS, EVENTS_PREFIX = "tensorboard", "events.out.tfevents.mairl."
CHECKPOINTS, SNAPSHOTS = "checkpoints", "snapshots"
LATTICES, OCCUPANCY, SCORE = "qd_lattices.npz", "occupancy.png", "score.png"
TOP_PATHS, REWARD, GIFS = "top_paths.npz", "reward.npz", "bin_[0-9]*.gif"
NAMED = (
    METRICS,
    DEMOS,
    EVALUATION,
    TEXT_LOG,
    EPISODES,
    LATTICES,
    OCCUPANCY,
    SCORE,
    TOP_PATHS,
    REWARD,
)
KEPT_CHECKPOINTS = 3


def claim_folder(stem: str) -> Path:
    """A new folder, made at once so that runs started together get different ones."""
    names = files.numbered(stem)
    with files.writing(Path(stem)):
        Path(stem).parent.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (path := next(names)).mkdir()
                return path


def check_run_output(path: Path, force: bool) -> None:
    files.require_writable(path)
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        read_manifest(path)
    except MairlError:
        raise MairlError(
            f"{path} exists and is not a mairl run, so even --force will not replace it. "
            "Choose another --out."
        ) from None
    if not force:
        raise files.already_exists(path)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with files.atomic(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def create_run(path: Path, manifest: Mapping[str, Any], force: bool) -> None:
    """Start a run. Of an earlier one in the folder, only the files that mairl wrote go."""
    with files.writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            (path / MANIFEST).touch(exist_ok=force)
        except FileExistsError:  # another run took the folder since it was checked
            raise files.already_exists(path) from None
        named = [*(path / name for name in NAMED), *path.glob(GIFS)]
        events = (path / EVENTS).glob(f"{EVENTS_PREFIX}*")
        for old in (*saved(path / CHECKPOINTS), *saved(path / SNAPSHOTS), *named, *events):
            old.unlink(missing_ok=True)
    write_json(path / MANIFEST, files.stamp("run") | {"mairl_version": __version__, **manifest})


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise MairlError(f"cannot read {path}: {files.reason(error)}.") from None


def read_manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise MairlError(f"{path} is not a run: it has no {MANIFEST}.")
    manifest = read_json(path / MANIFEST)
    files.stamped_kind(manifest, path / MANIFEST)
    return manifest


def saved(folder: Path) -> list[Path]:
    """The checkpoints or snapshots in a folder, oldest first."""
    named = [p for p in folder.glob("update-*.npz") if re.fullmatch(r"update-\d+", p.stem)]
    return sorted(named, key=lambda path: int(path.stem.removeprefix("update-")))


def file_name(header: Mapping[str, Any]) -> str:
    return f"update-{header['updates']:07d}.npz"


def save_snapshot(path: Path, header: Mapping[str, Any], policy: Any) -> None:
    arrays = files.to_arrays(policy, "policy/")
    files.write_archive(path / SNAPSHOTS / file_name(header), "policy", header, arrays)


def save(path: Path, header: Mapping[str, Any], state: Any, snapshot: Any = None) -> Path:
    """Write the whole training state and, if given, a policy alone."""
    name = file_name(header)
    if snapshot is not None:
        save_snapshot(path, header, snapshot)
    files.write_archive(path / CHECKPOINTS / name, "checkpoint", header, files.to_arrays(state))
    for old in saved(path / CHECKPOINTS)[:-KEPT_CHECKPOINTS]:
        old.unlink()
    return path / CHECKPOINTS / name


def latest(path: Path) -> Path | None:
    """The run's newest policy. A snapshot serves if the user has deleted the checkpoints."""
    found = saved(path / CHECKPOINTS) or saved(path / SNAPSHOTS)
    return found[-1] if found else None


def run_folder(checkpoint: Path) -> Path | None:
    run = checkpoint.absolute().parent.parent
    inside = checkpoint.absolute().parent.name in (CHECKPOINTS, SNAPSHOTS)
    return run if inside and (run / MANIFEST).is_file() else None


def short_names(paths: Sequence[Path]) -> list[str]:
    """As little of each path's end as tells them apart, so that no table shows a home folder."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    for depth in count(1):
        ends = [path.parts[-depth - (2 if run_folder(path) else 0) :] for path in whole]
        if len(set(ends)) == len(set(whole)):
            break
    return [Path(*end).as_posix() for end in ends]


def describe_checkpoint(archive: files.Archive) -> dict[str, Any]:
    names = ("env", "env_args", "algo", "disc_type", "steps", "updates", "complete")
    with files.fields_of(archive.path):
        described = {name: archive.header[name] for name in names}
    return {"kind": "checkpoint", **described, "policy_only": archive.kind == "policy"}


def describe_run(path: Path) -> dict[str, Any]:
    manifest, newest = read_manifest(path), latest(path)
    progress = describe_checkpoint(files.read_archive(newest)) if newest else {}
    names = ("env", "env_args", "algo", "disc_type", "preset", "mairl_version", "demos", "settings")
    with files.fields_of(path / MANIFEST):
        described = {name: manifest[name] for name in names}
    return {
        "kind": "run",
        **described,
        "steps": progress.get("steps", 0),
        "updates": progress.get("updates", 0),
        "complete": progress.get("complete", False),
        "checkpoint": newest and str(newest),
        "snapshots": len(saved(path / SNAPSHOTS)),
    }
