"""A sweep's last step: a comparison for each set of runs that can stand in one table."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mairl import api
from mairl.api.inputs import evaluation_episodes
from mairl.data.demo_files import open_demos
from mairl.environments.registry import choose_env, has_expert
from mairl.errors import MairlError
from mairl.evaluation.comparison.folder import MANIFEST
from mairl.evaluation.comparison.views import chosen_columns
from mairl.evaluation.report import kl
from mairl.storage import runs
from mairl.sweeps.folder import DONE, FAILED, mark, stored_identity
from mairl.sweeps.grids import Options
from mairl.sweeps.jobs import Job, fingerprint, identity_of, word
from mairl.utils import files
from mairl.utils.parsers import one_of, parse_bool, whole

FOLDER = "comparison"

log = logging.getLogger("mairl")


def check_options(options: Options, jobs: Sequence[Job]) -> None:
    evaluation_episodes(options.get("episodes"), options.get("num_trajs"))
    whole(0)("--seed", options.get("seed", 0))
    one_of(*kl.FORMULAS)("--kl-formula", options.get("kl_formula", "normalized"))
    parse_bool("--held-out", options.get("held_out", False))
    if demos := options.get("demos"):
        open_demos(demos if isinstance(demos, list) else [demos], options.get("episode_length"))
    identity_of(options)
    for own in {job.env for job in jobs if job.verb != "record"}:
        if "env" in options or own.simulator != "none":
            env = choose_env(own, options.get("env", own.name), options.get("env_arg", {}), None)
            if "features" in options:
                chosen_columns(options["features"], env.spec)


def yardstick(job: Job, given: Options) -> Options:
    """What `compare` must be told of a run's env and demonstrations. Empty if there are none."""
    found = {k: v for k, v in job.keywords.items() if k in ("demos", "episode_length")}
    if "demos" in given:
        found = {}
    elif "demos" not in found:
        if not has_expert(job.env):
            return {}
        found["demos"] = job.env.name
    elif job.source and job.source.source and not job.source.options.get("det"):
        found["demonstrator"] = job.source.source.path
    if job.env.simulator == "none":
        return found | given if "env" in given else {}
    return (
        {"env": job.env.name} | found | given | {"env_arg": job.env.args | given.get("env_arg", {})}
    )


def compare_all(
    jobs: Sequence[Job], given: Options, out: Path, gpu_id: int | None
) -> list[dict[str, Any]]:
    sources = {job.source for job in jobs}
    tables: dict[str, tuple[Options, list[Job]]] = {}
    for job in jobs:
        if job.verb != "record" and job not in sources and (options := yardstick(job, given)):
            tables.setdefault(repr(sorted(options.items())), (options, []))[1].append(job)
    if not tables:
        log.info("nothing is compared: that needs a simulator and demonstrations")
    found: list[dict[str, Any]] = []
    for options, members in tables.values():
        lead = members[0]
        words = lead.source.words if lead.source else [word("demos", options["demos"])]
        if (
            len({fingerprint(each["env_arg"]) for each, _ in tables.values() if "env_arg" in each})
            > 1
        ):
            words = [*words, word("", options.get("env_arg", {}))]
        name = re.sub(
            r"[^\w.=+-]+", "_", "-".join([FOLDER, *words] if len(tables) > 1 else [FOLDER])
        )
        taken = [Path(each["path"]) for each in found]
        path = next(each for each in files.numbered(str(out / name[:150])) if each not in taken)
        if finished := [job.path for job in members if job.state == DONE]:
            found.append(compared(finished, options, path, gpu_id))
    return found


def compared(
    finished: Sequence[Path], options: Options, path: Path, gpu_id: int | None
) -> dict[str, Any]:
    row = {"verb": "compare", "path": str(path), "state": DONE, "error": None}
    try:
        results = {run.name: files.sha256(run / runs.EVALUATION) for run in finished}
        identity = {"verb": "compare", **identity_of(options), "runs": results}
        if stored_identity(path) != identity or not (path / MANIFEST).exists():
            log.info("comparing %d runs in %s", len(finished), path)
            with files.writing(path):
                (path / runs.JOB).unlink(missing_ok=True)
            api.compare(finished, **options, out=path, force=True, gpu_id=gpu_id)
            mark(path, identity)
    except MairlError as error:
        return row | {"state": FAILED, "error": str(error)}
    return row
