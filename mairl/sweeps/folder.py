"""A sweep's folder: where each job is stored, and its state."""

import re
from collections.abc import Sequence
from pathlib import Path

from mairl.errors import MairlError
from mairl.storage import archives, runs
from mairl.sweeps.grids import SETTINGS, Options
from mairl.sweeps.jobs import Job, fingerprint, folder_name, non_default
from mairl.utils import files, locks

HASH = re.compile(r"([0-9a-f]{12})[0-9a-f]{52}")
REPLACED = "replaced"
NEW, BEGUN, CHANGED, DONE, FAILED = "new", "begun", "changed", "done", "failed"


def stored_identity(folder: Path) -> Options | None:
    if not (folder / runs.JOB).is_file():
        return None
    stored = runs.read_stamped(folder / runs.JOB)
    with archives.fields_of(folder / runs.JOB):
        return dict(stored["identity"])


def mark(folder: Path, identity: Options) -> None:
    runs.write_json(folder / runs.JOB, archives.stamp("job") | {"identity": identity})


def is_free(folder: Path) -> bool:
    return not folder.exists() or (
        folder.is_dir() and all(map(locks.is_leftover, folder.iterdir()))
    )


def differences(old: Options | None, new: Options) -> str:
    if old is None:
        return "no sweep made it"
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]

    def describe(name: str) -> str:
        if name == "source":
            return f"in the job before it, {differences(old.get(name, {}), new.get(name, {}))}"
        before, now = (HASH.sub(r"\1", str(each.get(name, "the default"))) for each in (old, new))
        return f"{name} was {before}, and is {now}"

    return "; ".join(map(describe, names))


def current_identity(folder: Path) -> Options | None:
    """The stored identity with run.json's settings, which `resume` or `--force` may change."""
    identity = stored_identity(folder)
    if identity is None or not (folder / runs.MANIFEST).is_file():
        return identity
    with archives.fields_of(folder / runs.MANIFEST):
        command, manifest = identity["verb"], runs.read_manifest(folder)
        inputs = {k: v for k, v in identity.items() if k not in SETTINGS[command]}
        return inputs | non_default(command, manifest["settings"])


def place(jobs: Sequence[Job], out: Path) -> None:
    """Set each job's path and state. Folders are matched by identity: a new axis changes names."""
    if out.exists() and not out.is_dir():
        raise MairlError(f"{out} is a file, and --out must be a folder. Choose another.")
    stored = {
        path.parent: current_identity(path.parent) for path in sorted(out.glob(f"*/{runs.JOB}"))
    }
    paths = {fingerprint(identity): path for path, identity in stored.items()}
    found = {job: paths[key] for job in jobs if (key := fingerprint(job.identity)) in paths}
    taken = set(found.values())
    for job in jobs:
        if job in found:
            job.path = found[job]
            job.state = DONE if job.product.exists() else BEGUN
            continue
        name = folder_name(job.verb, *job.labels).lower()
        job.path = next(path for path in files.numbered(str(out / name)) if path not in taken)
        taken.add(job.path)
        if not is_free(job.path):
            job.state, job.error = CHANGED, differences(stored.get(job.path), job.identity)


def set_aside(changed: Sequence[Job], force: bool) -> None:
    """Move the folders of jobs whose settings have changed to replaced/, if `force` allows."""
    if changed and not force:
        more = f", as do {len(changed) - 1} more" * (len(changed) > 1)
        raise MairlError(
            f"{changed[0].path} holds a run of other settings ({changed[0].error}){more}. Choose "
            f"another --out, or pass --force to move such runs to {REPLACED}/ and make them anew."
        )
    for job in changed:
        names = files.numbered(str(job.path.parent / REPLACED / job.path.name))
        target = next(path for path in names if not path.exists())
        if job.path.is_dir():
            with locks.locked(job.path):
                pass  # raises if another process is writing it
        with files.writing(target):
            target.parent.mkdir(exist_ok=True)
            job.path.rename(target)
        job.state, job.error = NEW, None
