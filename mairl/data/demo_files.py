"""From the files that a user names to Demos: find them, pick their readers, and fit an env."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from mairl.data.contents import Content
from mairl.data.demos import Demos, concatenate, out_of_bounds_warning, rare_agent_warning
from mairl.data.env_fit import dynamics_differences, fit_to_env, infer_env
from mairl.data.formats import as_recording
from mairl.data.readers import READERS
from mairl.data.recordings import Recording
from mairl.environments.registry import (
    PAPER_ENVS,
    Name,
    built_in_equivalent,
    choose_env,
    shipped_demos,
)
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.storage.runs import MANIFEST
from mairl.utils import files
from mairl.utils.parsers import whole


def find_demos(demos: object) -> Path:
    """The path of a file, or of the demonstrations that ship with the built-in env of that name."""
    path = files.as_path(demos, "DEMOS")
    if isinstance(demos, str) and demos in PAPER_ENVS and not path.is_file():
        return shipped_demos(demos)
    if not path.exists():
        raise MairlError(
            f"{path} does not exist. Give a .pkl, .npz or .csv file, or an env: "
            f"{', '.join(PAPER_ENVS)}."
        )
    if path.is_dir():
        raise MairlError(
            f"{path} is a folder. Give a .pkl, .npz or .csv file; mairl record makes one."
        )
    return path


def holds_demos(name: object) -> bool:
    """Whether a name stands for demonstrations, and not for a policy."""
    path = files.as_path(name, "POLICY")
    if not path.is_file():
        return isinstance(name, str) and name in PAPER_ENVS and not (path / MANIFEST).exists()
    return not Content(path).is_policy


def read_recording(content: Content, episode_length: int | None) -> Recording:
    if content.is_policy:
        raise MairlError(
            f"{content.path} holds a policy, not demonstrations. Make some with mairl record."
        )
    for name in READERS:
        reader = import_module(f"mairl.data.readers.{name}")
        if reader.recognises(content):
            return reader.read(content, episode_length)
    *others, last = READERS.values()
    raise MairlError(f"{content.path} is not {', '.join(others)} or {last}, or it is damaged.")


class DemoFiles:
    """One or more files that have been read, and not yet checked against an env."""

    def __init__(self, paths: list[Path], parts: Iterable[Demos | Recording]) -> None:
        self.paths = paths
        self.recordings = [
            as_recording(part, str(path)) if isinstance(part, Demos) else part
            for path, part in zip(paths, parts, strict=True)
        ]

    @property
    def stored_env(self) -> EnvId | None:
        named = {each.env.name: each.env for each in reversed(self.recordings) if each.env}
        if len(named) > 1:
            raise MairlError(
                f"the files are from different envs: {', '.join(named)}. Give those of one."
            )
        return next(iter(named.values()), None)

    @cached_property
    def env(self) -> EnvId:
        """The env that the files name or fit, or else one with no simulator."""
        return self.stored_env or infer_env(self.recordings)

    def choose_env(self, name: Name | None, args: Mapping[str, Any], workers: object) -> EnvId:
        return choose_env(self.env if name is None else self.stored_env, name, args, workers)

    @cached_property
    def sha256(self) -> str:
        each = [files.sha256(path) for path in self.paths]
        return each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()

    @property
    def shipped(self) -> str | None:
        """The env's name, if these are the demonstrations that ship with it."""
        name = self.stored_env.name if self.stored_env else ""
        is_shipped = name in PAPER_ENVS and self.sha256 == files.sha256(shipped_demos(name))
        return name if is_shipped else None

    @property
    def name(self) -> str:
        more = f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)
        return self.shipped or self.paths[0].name + more

    def in_env(self, env: EnvId) -> Demos:
        try:
            found = [fit_to_env(recording, env) for recording in self.recordings]
        except MairlError as error:
            raise MairlError(f"{error}{self.hint(env)}") from None
        if len({each.actions is None for each in found}) > 1:
            raise MairlError("only some of the files hold actions. Give them in all, or in none.")
        return concatenate(found)

    def hint(self, env: EnvId) -> str:
        """A sentence that names the env that the files do fit, if it is not `env`."""
        own = self.env
        if own.simulator == "none" or (own.name, own.spec.sizes) == (env.name, env.spec.sizes):
            return ""
        options = "".join(
            f" --env-arg {k}={json.dumps(v)}"
            for k, v in own.args.items()
            if own.name == env.name and env.args.get(k) != v
        )
        added = [f"--env-arg {k}" for k in env.args if own.name == env.name and k not in own.args]
        without = f" without {' and '.join(added)}" if added else ""
        return f" They fit {own.name}{options}{without}."

    def warning_texts(self, demos: Demos) -> list[str]:
        """Signs that the demonstrations are not from their env: odd actions, agents or motion."""
        found = [each for each in (out_of_bounds_warning(demos), rare_agent_warning(demos)) if each]
        twin = built_in_equivalent(demos.env)
        if differences := dynamics_differences(replace(demos, env=twin)):
            fits = self.hint(twin) or " The simulator may have been edited."
            how = "; ".join(differences)
            found.append(f"the demonstrations do not move as {demos.env.name} does: {how}.{fits}")
        return found


def read_contents(contents: Iterable[Content], episode_length: object) -> DemoFiles:
    length = None if episode_length is None else whole(1)("--episode-length", episode_length)
    found = {content.path: read_recording(content, length) for content in contents}
    if length and all(recording.marks_episodes for recording in found.values()):
        source = next(iter(found))
        raise MairlError(f"--episode-length cannot affect {source}, which marks its episodes.")
    return DemoFiles(list(found), found.values())


def open_demos(names: Iterable[object], episode_length: object = None) -> DemoFiles:
    paths = {path.resolve(): path for path in map(find_demos, names)}
    return read_contents(map(Content, paths.values()), episode_length)


def read_demos(path: Path) -> Demos:
    """A file's demonstrations, in the env that it names or fits."""
    opened = open_demos([path])
    return opened.in_env(opened.env)
