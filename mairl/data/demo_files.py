"""From the files that a user names to Demos: find them, pick their readers, and fit an env."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mairl.data import env_fit, plausibility, replay
from mairl.data.actions_alone import played_back
from mairl.data.axes import Layout
from mairl.data.contents import Content
from mairl.data.demos import Demos, concatenate
from mairl.data.readers import datasets
from mairl.data.reading import OF_TRACKS, Reading, read_layouts
from mairl.data.recordings import End, Recording
from mairl.environments.registry import (
    PAPER_ENVS,
    Name,
    built_in_equivalent,
    choose_env,
    is_named,
    shipped_demos,
)
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.storage.runs import MANIFEST
from mairl.utils import files
from mairl.utils.parsers import refuse_given

DEFAULT_READING = Reading()


def find_demos(demos: object) -> Path:
    """Return the path of a file, or of the demonstrations that ship with an env of that name."""
    path = files.as_path(demos, "DEMOS")
    if isinstance(demos, str) and demos in PAPER_ENVS and not path.is_file():
        return shipped_demos(demos)
    if not path.exists():
        raise MairlError(
            f"{path} does not exist. Give a .pkl, .npz or .csv file, or an env: "
            f"{', '.join(PAPER_ENVS)}."
        )
    if path.is_dir():
        if main := datasets.main_file(path):
            return main
        raise MairlError(
            f"{path} is a folder. Give a .pkl, .npz or .csv file; mairl record makes one."
        )
    return path


def holds_demos(name: object, reading: Reading) -> bool:
    """Return whether a file's `Content`, or another name, is of demonstrations and not a policy."""
    if isinstance(name, Content):
        return (bool(reading.reader) and name.path.suffix != ".npz") or not name.is_policy
    path, is_shipped = files.as_path(name, "POLICY"), isinstance(name, str) and name in PAPER_ENVS
    return (is_shipped or bool(datasets.main_file(path))) and not (path / MANIFEST).exists()


def choose_layout(layouts: Sequence[Layout], env: EnvId | None) -> Layout:
    """Return the one layout that fits the env, or else a built-in env, or else the likeliest."""
    found = list(layouts)
    if names := [each.env_name for each in found if each.env_name]:
        if env is None or env.name not in names:
            raise MairlError(
                f"{found[0].sample.source} holds episodes of {', '.join(names)}. Name one of those "
                "with --env."
            )
        return found[names.index(env.name)]
    if len(found) > 1 and env:
        sized = [each for each in found if env_fit.may_be_of(each.sample, env)]
        if not sized:  # `fit_to_env` says why
            agents = len(env.spec.agents)
            return min(found, key=lambda x: (len(x.sample.by_agent) != agents, x.rank))
        twin = built_in_equivalent(env)
        found = [each for each in sized if env_fit.replays_in(each.sample, twin)] or sized
    elif len(found) > 1:
        least = min(each.rank for each in found)
        envs = [env_fit.built_in_env(each.sample) if each.rank == least else None for each in found]
        best = max((fit[1] for fit in envs if fit), default=None)
        found = [x for x, fit in zip(found, envs, strict=True) if fit and fit[1] == best] or found
    first, *rest = (each for each in found if each.rank == min(x.rank for x in found))
    if first.doubt and not env and not env_fit.built_in_env(first.sample):
        raise MairlError(first.doubt)
    if rest:
        remedy = "Pass the right one" + ("" if env else ", or name the env with --env")
        raise MairlError(
            f"{first.sample.source} can be read with {' or with '.join(map(str, [first, *rest]))}. "
            f"{remedy}."
        )
    return first


def option_names(given: Iterable[str]) -> set[str]:
    return {name.replace("-", "_") for name in given}


def other_wrappers(recorded_in: EnvId | None, env: EnvId) -> list[str]:
    if recorded_in is None or recorded_in.wrappers is None:
        return []
    then, now = set(recorded_in.wrappers), set(env.wrappers or ())
    return [
        *(
            f"the Recorder's env had the wrapper {name}, which this one lacks (put the Recorder "
            "inside the wrapper)"
            for name in sorted(then - now)
        ),
        *(f"they were recorded without its wrapper {name}" for name in sorted(now - then)),
    ]


@dataclass(eq=False, repr=False)
class DemoFiles:
    """One or more files that have been read, and not yet checked against an env."""

    paths: list[Path]
    layouts: Sequence[Sequence[Layout]]  # those that each file may have
    reading: Reading
    known: dict[EnvId | None, list[Recording]] = field(default_factory=dict)  # of `recordings`

    def recordings(self, env: EnvId | None) -> list[Recording]:
        """Return each file's episodes, in the layout that fits the env if there is one."""
        env, length = env if env and env.has_simulator else None, self.reading.episode_length
        if env not in self.known:
            chosen = [choose_layout(each, env) for each in self.layouts]
            self.known[env] = [played_back(layout.whole(), env) for layout in chosen]
        found = self.known[env]
        if length and all(x.marks_episodes and (x.lengths != length).any() for x in found):
            raise MairlError(
                f"--episode-length cannot affect {found[0].source}, which marks its episodes."
            )
        unsettled = {End.DONE, End.UNKNOWN}
        unsettled |= {End.TRUNCATED} if self.reading.ends == env_fit.TIMED_OUT else set()
        if self.reading.ends and not any(unsettled & {*x.ends} for x in found):
            raise MairlError(
                f"--ends cannot affect {found[0].source}, which says how its episodes end."
            )
        return found

    @property
    def stored_envs(self) -> dict[str, EnvId]:
        """Return the files' envs by name. Those with no simulator count only if none has one."""
        found = {env.name: env for each in reversed(self.layouts) if (env := each[0].sample.env)}
        return {name: env for name, env in found.items() if env.has_simulator} or found

    @cached_property
    def env(self) -> EnvId:
        """Return the env that the files name or fit, or else one with no simulator."""
        if len(named := self.stored_envs) > 1:
            raise MairlError(
                f"the files are from different envs: {', '.join(named)}. Give those of one, or if "
                "these are its names, add --env."
            )
        if (env := next(iter(named.values()), None)) and env.has_simulator:
            return env
        recordings = self.recordings(None)
        longest = max(recordings, key=lambda each: each.lengths.sum())
        if not self.reading.action_type and (fit := env_fit.built_in_env(longest)):
            return env_fit.with_shown_options(recordings, fit[0])
        return env or env_fit.env_without_simulator(recordings, self.reading.action_type)

    @property
    def env_if_clear(self) -> EnvId | None:
        try:
            return self.env
        except MairlError:
            return None

    def choose_env(self, name: Name | None, args: Mapping[str, Any], workers: object) -> EnvId:
        """Return the env, with the user's options over those that the files store or show."""
        if self.reading.action_type:
            raise MairlError("--action-type cannot act with an env, which says. Leave it out.")
        known = sorted(self.stored_envs.values(), key=lambda x: not (name and is_named(x, name)))
        env = choose_env(self.env if name is None else next(iter(known), None), name, args, workers)
        if known and known[0].has_simulator:
            return env
        return env_fit.with_shown_options(self.recordings(env), env, option_names(args))

    @cached_property
    def sha256(self) -> str:
        each = [files.sha256(path) for path in self.paths]
        return each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()

    @property
    def shipped(self) -> str | None:
        """Return the env's name if these are the demonstrations that ship with it, or else None."""
        name = next(iter(self.stored_envs), "")
        is_shipped = name in PAPER_ENVS and self.sha256 == files.sha256(shipped_demos(name))
        return name if is_shipped else None

    @property
    def name(self) -> str:
        more = f" and {len(self.paths) - 1} more" * (len(self.paths) > 1)
        return self.shipped or self.paths[0].name + more

    def in_env(self, env: EnvId) -> Demos:
        recordings = self.recordings(env)
        try:
            found = [env_fit.fit_to_env(each, env, self.reading.ends) for each in recordings]
        except MairlError as error:
            raise MairlError(f"{error}{self.hint(env)}") from None
        if len({each.actions is None for each in found}) > 1:
            raise MairlError("only some of the files hold actions. Give them in all, or in none.")
        return concatenate(found)

    def hint(self, env: EnvId) -> str:
        """Return a sentence that names the env that the files do fit, if it is not `env`."""
        own = self.env_if_clear
        if own is None or not own.has_simulator:
            return ""
        if own.name != env.name:
            return f" They fit {own.name}."
        if own.spec.sizes == env.spec.sizes:
            return ""
        differing = {k: v for k, v in own.args.items() if env.args.get(k) != v}
        options = "".join(f" --env-arg {k}={json.dumps(v)}" for k, v in differing.items())
        added = [f"--env-arg {k}" for k in env.args if k not in own.args]
        without = f" without {' and '.join(added)}" if added else ""
        return f" They fit {own.name}{options}{without}."

    def check_replay(self, demos: Demos, asked: Iterable[str], plays: bool = True) -> None:
        """Refuse a `mismatch`, unless the user has allowed for other dynamics."""
        if not self.reading.other_dynamics:
            self.refuse_mismatch(self.mismatch(demos, asked, plays))

    def refuse_mismatch(self, found: str | None) -> None:
        if found and not self.reading.other_dynamics:
            raise MairlError(f"{found} To use them all the same, pass --other-dynamics.")

    def mismatch(self, demos: Demos, asked: Iterable[str] = (), plays: bool = True) -> str | None:
        """Return why the demonstrations do not replay in their env, apart from options `asked`.

        If it `plays` a user's env, it also compares their observations with that env's.
        """
        env, asked = demos.env, option_names(asked)
        recordings = self.recordings(env)
        for recording in recordings:
            own = demos if len(recordings) == 1 else env_fit.fit_to_env(recording, env)
            if not recording.marks_episodes and (period := replay.restart_period(own)):
                return (
                    f"{recording.source} restarts every {period} rows, inside the episodes of "
                    f"--episode-length {self.reading.episode_length}. Pass {period}."
                )
            made_in = recording.env if recording.env and recording.env.name == env.name else None
            stored = (made_in or env).args
            found = [
                f"they were recorded with {name}={str(stored.get(name, 'its default')).lower()}"
                for name in sorted({*stored, *env.args} - {*asked, "render_mode"})
                if stored.get(name) != env.args.get(name)
            ]
            found = found or other_wrappers(recording.env, env) or replay.differences(own, asked)
            if plays and not found:
                is_own = bool(made_in and made_in.wrappers is not None)
                found = plausibility.other_observations(own, is_own)
            if found:
                why, fits = "; ".join(found), self.hint(built_in_equivalent(env))
                return f"{recording.source} does not replay in {env.name}: {why}.{fits}"
        return None


def open_demos(names: Iterable[object], reading: Reading = DEFAULT_READING) -> DemoFiles:
    """Return the files, read. One that has been opened already is given as its `Content`."""
    reading, contents = reading.parse(), dict[Path, Content]()
    for name in names:
        content = name if isinstance(name, Content) else None
        content = content or Content(find_demos(name), encoding=reading.encoding)
        contents.setdefault(content.path.resolve(), content)
    refuse_given("demonstrations", **{name: getattr(reading, name) for name in OF_TRACKS})
    paths, layouts = [each.path for each in contents.values()], []
    while contents:  # so that only one file's bytes are held at a time
        layouts.append(read_layouts(contents.pop(next(iter(contents))), reading))
    if reading.axes and all(not each[0].axes for each in layouts):
        raise MairlError(f"--axes cannot affect {paths[0]}, which mairl wrote. Leave it out.")
    return DemoFiles(paths, layouts, reading)


def read_demos(path: Path) -> Demos:
    """Return a file's demonstrations, in the env that it names or fits."""
    opened = open_demos([path])
    return opened.in_env(opened.env)
