"""Verbs that only describe."""

from typing import Any

from mairl.api.inputs import PathLike
from mairl.spec import WORLDS, resolve_env
from mairl.store import files, runs
from mairl.store.demo_files import demos_of_archive, find_demos, read_demos
from mairl.store.demos import describe


def envs() -> list[dict[str, Any]]:
    """List the worlds."""
    return [
        {
            "name": name,
            "title": world.title,
            "agents": list(world.spec.agents),
            "obs_sizes": list(world.spec.obs_sizes),
            "action_sizes": list(world.spec.action_sizes),
            "horizon": world.spec.horizon,
            "env_args": resolve_env(name, {}).args,
        }
        for name, world in WORLDS.items()
    ]


def inspect(path: PathLike) -> dict[str, Any]:
    """Describe demonstrations, a run or a checkpoint."""
    folder = files.as_path(path, "PATH")
    source = folder if (folder / runs.MANIFEST).exists() else find_demos(path)
    if source.is_dir():
        return runs.describe_run(source)
    if not files.is_archive(source):
        return describe(read_demos(source))
    archive = files.read_archive(source)
    if archive.kind == "demos":
        return describe(demos_of_archive(archive))
    return runs.describe_checkpoint(archive)
