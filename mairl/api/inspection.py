"""Verbs that describe and convert files, and train nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mairl.api.inputs import PathLike, warn
from mairl.data.contents import content_of
from mairl.data.demo_files import DemoFiles, find_demos, opened_contents
from mairl.data.demos import Demos, describe, mismatch_of_ends
from mairl.data.formats import write_demos
from mairl.data.readers import layouts
from mairl.data.recordings import Agent
from mairl.environments.registry import PAPER_ENVS, Name, built_in
from mairl.errors import MairlError, checks_keywords
from mairl.policies.stored import policy_of, read_checkpoint
from mairl.storage import checkpoints, runs
from mairl.utils import files
from mairl.utils.parsers import Pairs, pairs, parse_bool


def envs() -> list[dict[str, Any]]:
    """List the compiled envs."""
    return [
        {
            "name": env_id.name,
            "title": env_id.title,
            "agents": list(env_id.spec.agents),
            "obs_sizes": list(env_id.spec.obs_sizes),
            "action_sizes": list(env_id.spec.action_sizes),
            "horizon": env_id.spec.horizon,
            "env_args": env_id.args,
        }
        for env_id in built_in()
    ]


def checked(opened: DemoFiles, env: Name | None, args: Mapping[str, Any]) -> Demos:
    return opened.in_env(opened.choose_env(env, args, None) if env or args else opened.env)


@checks_keywords
def inspect(
    path: PathLike,
    *,
    env: Name | None = None,
    env_arg: Pairs = None,
    episode_length: int | None = None,
) -> dict[str, Any]:
    """Describe demonstrations, a run or a checkpoint."""
    source, args = files.as_path(path, "PATH"), pairs("--env-arg", env_arg)
    is_run = (source / runs.MANIFEST).exists() or (source.is_dir() and path not in list(PAPER_ENVS))
    is_member = "@" in source.name and not source.exists()
    content = None
    if not is_run:
        content = read_checkpoint(path) if is_member else content_of(find_demos(path))
    if content and not content.is_policy:
        opened = opened_contents([content], episode_length)
        demos = checked(opened, env, args)
        mismatch = mismatch_of_ends(demos)
        warning_texts = [
            *opened.warning_texts(demos),
            mismatch and f"the demonstrations {mismatch}.",
        ]
        return describe(demos) | {"warnings": warn(warning_texts)}
    if env or args or episode_length is not None:
        raise MairlError(
            f"{source} holds no demonstrations, and the options are for those. Leave them out."
        )
    if content is None:
        return checkpoints.describe_run(source)
    if content.kind == "ours":
        return checkpoints.describe_checkpoint(content.value)
    own, fields, _ = policy_of(content)
    return {
        "kind": "checkpoint",
        "env": None if own.simulator == "none" else own.name,
        "algo": "original",
        "opponent_model": bool(fields["opponents"]),
        "obs_sizes": list(own.spec.obs_sizes),
        "action_sizes": list(own.spec.action_sizes),
    }


@checks_keywords
def make_demos(
    obs: Any,
    actions: Any = None,
    rewards: Any = None,
    *,
    lengths: Any,
    terminated: Any = None,
    env: Name | None = None,
    env_arg: Pairs = None,
    out: PathLike | None = None,
    force: bool = False,
) -> Path:
    """Save arrays, a row per step and episodes end to end, as a file of demonstrations."""
    path = files.file_output(out, "demos", (".npz", ".pkl"), parse_bool("force", force))
    tables: dict[Agent, dict[str, Any]] = {}
    for name, value in {"obs": obs, "actions": actions, "rewards": rewards}.items():
        if value is None and name != "obs":
            continue
        listed = list(value) if isinstance(value, tuple) else value
        found = layouts.by_agent([value] if isinstance(obs, np.ndarray) else listed, name)
        if tables and found.keys() != tables.keys():
            raise MairlError(f"obs has the agents {list(tables)}, but {name} has {list(found)}.")
        tables = {agent: tables.get(agent, {}) | {name: each} for agent, each in found.items()}
    recording = layouts.from_tables("make_demos", tables, lengths, None)
    if terminated is not None:
        if np.shape(terminated) != recording.lengths.shape:
            raise MairlError(
                f"terminated needs true or false for each of the {len(recording.lengths)} episodes."
            )
        recording = recording._replace(terminated=list(map(bool, terminated)))
    opened = DemoFiles([path], [recording])
    demos = checked(opened, env, pairs("env_arg", env_arg))
    warn(opened.warning_texts(demos))
    write_demos(path, demos)
    return path
