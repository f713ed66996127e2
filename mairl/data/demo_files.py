"""Finding demonstration files, and reading them for an env."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mairl.data import env_fit, env_inference
from mairl.data.contents import Content, content_of
from mairl.data.demos import Demos, concatenate, mismatch_of_bounds, rare_agent
from mairl.data.dynamics import differences
from mairl.data.formats import as_recording, demos_of_archive
from mairl.data.readers import csv_table, layouts
from mairl.data.recordings import Recording
from mairl.environments.registry import PAPER_ENVS, Name, choose_env, compiled_twin
from mairl.environments.shipped import shipped_demos
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.storage.runs import MANIFEST
from mairl.utils import files
from mairl.utils.parsers import whole


def find_demos(demos: object) -> Path:
    """A file, or a built-in env's name for the demonstrations that ship."""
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
    return not content_of(path).is_policy


def part_of(content: Content, length: int | None) -> Demos | Recording:
    source = str(content.path)
    if content.is_policy:
        raise MairlError(
            f"{source} holds a policy, not demonstrations. Make some with mairl record."
        )
    if content.kind == "pickle":
        return layouts.from_data(source, content.value, length)
    if content.kind == "arrays":
        return layouts.from_arrays(source, content.value, length)
    return (
        demos_of_archive(content.value)
        if content.kind == "ours"
        else csv_table.from_sheet(source, content.value)
    )


class DemoFiles:
    """One or more files that have been read, and not yet fitted to an env."""

    def __init__(self, paths: list[Path], parts: list[Demos | Recording]) -> None:
        self.paths, self.parts = paths, parts

    @cached_property
    def recordings(self) -> list[Recording]:
        pairs = zip(self.paths, self.parts, strict=True)
        return [as_recording(p, str(path)) if isinstance(p, Demos) else p for path, p in pairs]

    @property
    def stored_env(self) -> EnvId | None:
        named = {
            part.env.name: part.env for part in reversed(self.parts) if isinstance(part, Demos)
        }
        if len(named) > 1:
            raise MairlError(
                f"the files are from different envs: {', '.join(named)}. Give those of one."
            )
        return next(iter(named.values()), None)

    @cached_property
    def env(self) -> EnvId:
        """The env that they name or fit, or else one with no simulator."""
        if stored := self.stored_env:
            return stored
        longest = max(self.recordings, key=lambda each: each.lengths.sum())
        found = env_inference.recognised(longest) or env_inference.by_obs_sizes(longest)
        return found or env_inference.inferred(self.recordings)

    def choose_env(self, name: Name | None, args: Mapping[str, Any], workers: object) -> EnvId:
        return choose_env(self.env if name is None else self.stored_env, name, args, workers)

    @cached_property
    def sha256(self) -> str:
        each = [files.sha256(path) for path in self.paths]
        return each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()

    @property
    def shipped(self) -> str | None:
        """The env whose shipped demonstrations these are."""
        name = self.stored_env.name if self.stored_env else ""
        return (
            name
            if name in PAPER_ENVS and self.sha256 == files.sha256(shipped_demos(name))
            else None
        )

    @property
    def name(self) -> str:
        more = f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)
        return self.shipped or self.paths[0].name + more

    def in_env(self, env: EnvId) -> Demos:
        found = []
        for part, recording in zip(self.parts, self.recordings, strict=True):
            try:
                demos = env_fit.fitted(recording, env)
            except MairlError as error:
                raise MairlError(f"{error}{self.hint(env)}") from None
            same_particles = isinstance(part, Demos) and (
                part.env.name,
                part.env.spec.obs_sizes,
            ) == (
                env.name,
                env.spec.obs_sizes,
            )
            found.append(
                replace(demos, scene=part.scene)
                if isinstance(part, Demos) and same_particles
                else demos
            )
        if len({each.actions is None for each in found}) > 1:
            raise MairlError("only some of the files hold actions. All or none can.")
        return concatenate(found)

    def hint(self, env: EnvId) -> str:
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
        """How the demonstrations move or act otherwise than their env would have them."""
        found = [each for each in (mismatch_of_bounds(demos), rare_agent(demos)) if each]
        if unlike := differences(replace(demos, env=(twin := compiled_twin(demos.env)))):
            fits = self.hint(twin) or " The simulator may have been edited."
            how = "; ".join(unlike)
            found.append(f"the demonstrations do not move as {demos.env.name} does: {how}.{fits}")
        return found


def opened_contents(contents: Iterable[Content], episode_length: object) -> DemoFiles:
    length = None if episode_length is None else whole(1)("--episode-length", episode_length)
    parts = {content.path: part_of(content, length) for content in contents}
    if length and all(isinstance(part, Demos) or part.marks_episodes for part in parts.values()):
        source = next(iter(parts))
        raise MairlError(f"--episode-length cannot affect {source}, which marks its episodes.")
    return DemoFiles(list(parts), list(parts.values()))


def open_demos(names: Iterable[object], episode_length: object = None) -> DemoFiles:
    paths = {path.resolve(): path for path in map(find_demos, names)}
    return opened_contents(map(content_of, paths.values()), episode_length)


def read_demos(path: Path) -> Demos:
    """In the env that the file names or fits."""
    opened = open_demos([path])
    return opened.in_env(opened.env)
