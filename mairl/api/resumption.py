"""Going on with a run."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from mairl.api.evolution import on_every_core
from mairl.api.inputs import PathLike
from mairl.api.launch import execute
from mairl.api.plans import RunPlan, stored_plan
from mairl.config.evolution_options import SEARCH_OPTIONS
from mairl.config.options import OPTIONS
from mairl.environments.registry import Name, choose_env, name_of, stored_env
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, checks_keywords
from mairl.evaluation.report.results import Run, stored_run
from mairl.storage import archives, checkpoints, runs
from mairl.utils import files, locks
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import flag

log = logging.getLogger("mairl")


def new_length(
    manifest: Mapping[str, Any], checkpoint: archives.Archive | None, lengths: Mapping[str, Any]
) -> dict[str, int]:
    """The setting that the user has changed, if any."""
    settings = manifest["settings"]
    own = next(name for name in checkpoints.LENGTHS if name in settings)
    for name, value in lengths.items():
        if value is not None and name != own:
            raise MairlError(
                f"a run of {manifest['algo']} counts in {flag(own)}, not {flag(name)}."
            )
    if lengths[own] is None:
        return {}
    length = (OPTIONS | SEARCH_OPTIONS)[own].parse(flag(own), lengths[own])
    if checkpoint and length != checkpoint.header["settings"][own]:
        done = checkpoint.header["steps" if own == "steps" else "updates"]
        if length <= done:
            raise MairlError(f"{flag(own)} is the whole run's, so give more than its {done:,}.")
    return {own: length} if length != settings[own] else {}


def env_of(manifest: Mapping[str, Any], name: Name | None, workers: int | None) -> EnvId:
    stored = stored_env(manifest)
    if name is not None and name_of(name) != stored.name:
        raise MairlError(f"the run is in {stored.name}, and cannot go on in {name_of(name)}.")
    if stored.simulator == "none":
        return stored
    env = choose_env(stored, name, {}, workers)
    if env.spec != stored.spec:
        raise MairlError(f"{env.name} no longer has the agents, spaces and time limit of the run.")
    return on_every_core(env) if "fitness" in manifest and workers is None else env


def with_settings(task: RunPlan, changes: Mapping[str, Any]) -> RunPlan:
    plan, config = cast(tuple[Any, Any], (task.plan, task.config))
    config = replace(config, settings=replace(config.settings, **changes))
    return replace(task, plan=config if plan is task.config else replace(plan, config=config))


def finished(path: Path) -> Run:
    with archives.fields_of(path / runs.EVALUATION):
        return stored_run(path, runs.read_stamped(path / runs.EVALUATION))


@checks_keywords
def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    max_iter: int | None = None,
    bc_iters: int | None = None,
    env: Name | None = None,
    descriptors: Any = None,
    env_workers: int | None = None,
    gpu_id: int | None = None,
) -> Run:
    """Go on with a run from its newest checkpoint, to its planned end or past it."""
    path, gpu = files.as_path(run, "RUN"), check_gpu_id(gpu_id)
    runs.read_manifest(path)
    with locks.locked(path):
        manifest, is_finished = runs.read_manifest(path), (path / runs.EVALUATION).exists()
        with archives.fields_of(path / runs.MANIFEST):
            checkpoint = checkpoints.newest_in(path / runs.CHECKPOINTS)
            lengths = {"steps": steps, "max_iter": max_iter, "bc_iters": bc_iters}
            changed = new_length(manifest, checkpoint, lengths)
            is_whole = checkpoint is None or checkpoint.header["complete"]
            if is_finished and is_whole and not changed:
                log.info("%s is complete", path)
                return finished(path)
            env_id = env_of(manifest, env, env_workers)
        if checkpoint is None and is_finished:
            raise MairlError(
                f"{path} has no whole checkpoint to go on from. Start anew with --init."
            )
        with archives.fields_of(path / runs.MANIFEST):
            if checkpoint and not checkpoints.of_one_run(checkpoint.header, manifest):
                raise MairlError(f"{checkpoint.path} is of another run. Move it away.")
        task = with_settings(stored_plan(path, env_id, checkpoint, descriptors), changed)
        with load_tensorflow(gpu):
            with files.writing(path):
                (path / runs.EVALUATION).unlink(missing_ok=True)
            if changed:
                runs.write_manifest(path, manifest | {"settings": manifest["settings"] | changed})
            locks.clear_leftovers(path, path / runs.CHECKPOINTS, path / runs.SNAPSHOTS)
            checkpoints.rewind(path, checkpoint)
            return execute(path, task, checkpoint)
