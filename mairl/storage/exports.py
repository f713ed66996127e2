"""The folder of an exported policy: a SavedModel, and a description of what it reads."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mairl.environments.spec import EnvId
from mairl.storage.runs import is_free, not_replaceable, write_json
from mairl.utils import files
from mairl.version import __version__

DESCRIPTION = "assets.extra/mairl.json"  # the folder that a SavedModel leaves to its users


@dataclass(frozen=True)
class Export:
    """A policy that `mairl.export` has written. It can be used as a path.

    Attributes:
        path: The SavedModel's folder.
        env: The name of the policy's env.
        agents: The agents' names, in the order of the model's inputs and outputs.
        obs_sizes: Each agent's columns of the input.
        action_columns: Each agent's columns of the actions.
        obs_dtype: Of the input: "float32", or "float64" where observations lie far from 0.

    Example:
        print(mairl.export("expert", env="simple_push").obs_sizes)
    """

    path: Path
    env: str
    agents: list[str]
    obs_sizes: list[int]
    action_columns: list[int]
    obs_dtype: str = "float32"

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return f"{self.path}: act(obs) takes {self.obs_dtype} [batch, {sum(self.obs_sizes)}]"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}


def check_output(path: Path, force: bool) -> None:
    files.require_writable(path)
    if is_free(path):
        return
    if not (path / DESCRIPTION).is_file():
        raise not_replaceable(path, "an exported policy")
    if not force:
        raise files.already_exists(path)


def write(path: Path, env: EnvId, dtype: str, save: Callable[[Path], None], force: bool) -> Export:
    """Write the model, and only then replace an earlier one's files. The user's are kept."""
    columns = [each.columns for each in env.spec.actions]
    export = Export(path, env.name, list(env.spec.agents), list(env.spec.obs_sizes), columns, dtype)
    with files.writing(path), files.scratch_in(path) as scratch:
        save(scratch)
        described = {name: value for name, value in export.to_json().items() if name != "path"}
        write_json(scratch / DESCRIPTION, {"mairl_version": __version__} | described)
        check_output(path, force)  # again, since it may have been taken meanwhile
        for file in [each for each in scratch.rglob("*") if each.is_file()]:
            (target := path / file.relative_to(scratch)).parent.mkdir(exist_ok=True)
            file.replace(target)
    return export
