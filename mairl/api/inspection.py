"""`mairl.envs`, `inspect` and `make_demos`, none of which loads TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mairl.api.inputs import PathLike, demo_warnings, refuse_given, warn
from mairl.data.contents import Content
from mairl.data.demo_files import DemoFiles, find_demos, read_contents
from mairl.data.demos import Demos, describe
from mairl.data.formats import write_demos
from mairl.data.readers import layouts
from mairl.data.recordings import AgentKey
from mairl.data.tracks.files import holds_tracks, open_tracks
from mairl.environments.registry import PAPER_ENVS, Name, built_in
from mairl.errors import MairlError, checks_keywords
from mairl.policies.stored import policy_of, read_checkpoint
from mairl.storage import runs
from mairl.utils import files
from mairl.utils.parsers import Pairs, pairs, parse_bool


def envs() -> list[dict[str, Any]]:
    """List the built-in envs.

    Returns:
        A dict per env, of name, title, agents, obs_sizes, action_sizes, horizon and env_args.

    Example:
        print([env["name"] for env in mairl.envs()])
    """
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


def fitted_demos(opened: DemoFiles, env: Name | None, args: Mapping[str, Any]) -> Demos:
    return opened.in_env(opened.choose_env(env, args, None) if env or args else opened.env)


@checks_keywords
def inspect(
    path: PathLike,
    *,
    env: Name | None = None,
    env_arg: Pairs = None,
    episode_length: int | None = None,
    columns: Pairs = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Describe demonstrations, tracks, a run or a checkpoint.

    Args:
        path: A file, a run, or a built-in env's name for the demonstrations that ship.
        env: An env to check the demonstrations against (default: the one they name or fit).
        env_arg: The env's options, as KEY=VALUE (or a dict, in Python), such as early_end=false.
        episode_length: Steps per episode, for a file that does not mark its episodes.
        columns: For tracks, where the header does not say: frame=t,id=who,x=2,y=3,role=team.
        encoding: Of a text file that is not UTF-8, such as cp1252.

    Returns:
        A dict, whose "kind" is "demos", "tracks", "run" or "checkpoint" and decides the rest.

    Raises:
        MairlError: If `path` is none of these, is damaged, or does not fit `env`.

    Example:
        print(mairl.inspect("simple_spread")["episodes"])
    """
    if holds_tracks(path, columns, encoding, bool(env)):
        refuse_given("tracks", env=env, env_arg=env_arg, episode_length=episode_length)
        return open_tracks([path], columns, encoding)[0].describe()
    source, args = files.as_path(path, "PATH"), pairs("--env-arg", env_arg)
    is_run = (source / runs.MANIFEST).exists() or (source.is_dir() and path not in list(PAPER_ENVS))
    is_member = "@" in source.name and not source.exists()
    content = None
    if not is_run:
        content = read_checkpoint(path) if is_member else Content(find_demos(path))
    if content and not content.is_policy:
        opened = read_contents([content], episode_length)
        demos = fitted_demos(opened, env, args)
        return describe(demos) | {"warnings": warn(*demo_warnings(opened, demos))}
    if env or args or episode_length is not None:
        raise MairlError(
            f"{source} holds no demonstrations, and the options are for those. Leave them out."
        )
    if content is None:
        return runs.describe_run(source)
    if content.archive:
        return runs.describe_checkpoint(content.archive)
    env_id, fields, _ = policy_of(content)  # a checkpoint of the original code
    return {
        "kind": "checkpoint",
        "env": None if env_id.simulator == "none" else env_id.name,
        "algo": "original",
        "opponent_model": bool(fields["opponents"]),
        "obs_sizes": list(env_id.spec.obs_sizes),
        "action_sizes": list(env_id.spec.action_sizes),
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
    """Save arrays as a file of demonstrations. Each has a row per step, episode after episode.

    Args:
        obs: Observations: a dict or list with an array per agent, or one array for a single agent.
        actions: Actions in the same form, if they are known.
        rewards: Rewards in the same form, if they are known.
        lengths: The number of steps in each episode.
        terminated: For each episode, true if it terminated and false if it was truncated.
        env: The env to check them against and to name in the file (default: one that they fit).
        env_arg: The env's options, as KEY=VALUE (or a dict, in Python), such as early_end=false.
        out: An .npz or .pkl file (default: a new .npz here).
        force: Replace an existing output.

    Returns:
        The file's path.

    Raises:
        MairlError: If the arrays do not fit each other or `env`, or `out` cannot be written.

    Example:
        mairl.make_demos(np.random.randn(30, 4), np.arange(30) % 2, lengths=[10, 20], out="a.npz")
    """
    path = files.file_output(out, "demos", (".npz", ".pkl"), parse_bool("force", force))
    tables: dict[AgentKey, dict[str, Any]] = {}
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
    demos = fitted_demos(opened, env, pairs("env_arg", env_arg))
    warn(*opened.warning_texts(demos))
    write_demos(path, demos)
    return path
