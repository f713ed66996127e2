"""`mairl.envs`, `inspect` and `make_demos`, none of which loads TensorFlow."""

import reprlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mairl.api.command import LAYOUT, TRACK_FILES, command
from mairl.api.inputs import PathLike, returns_warning
from mairl.data.actions_alone import actions_alone
from mairl.data.axes import known_layout
from mairl.data.checks import as_numbers, by_agent
from mairl.data.contents import Content
from mairl.data.demo_files import DEFAULT_READING, DemoFiles, find_demos, open_demos
from mairl.data.demos import Demos, describe
from mairl.data.formats import write_demos
from mairl.data.readers.datasets import main_file
from mairl.data.reading import Reading, layouts_of
from mairl.data.recordings import AgentKey, Recording, end_of
from mairl.data.tracks.files import content_of, holds_tracks, open_tracks
from mairl.environments.registry import PAPER_ENVS, Name, built_in, resolve_env
from mairl.errors import MairlError, warn
from mairl.policies.stored import policy_of, read_checkpoint
from mairl.storage import runs
from mairl.utils import files
from mairl.utils.parsers import Pairs, pairs, parse_bool, refuse_given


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


def fit_demos(opened: DemoFiles, env: Name | None, args: Mapping[str, Any]) -> Demos:
    return opened.in_env(opened.choose_env(env, args, None) if env or args else opened.env)


@command(*LAYOUT, "action_type", "ends", *TRACK_FILES)
def inspect(
    path: PathLike,
    *,
    env: Name | None = None,
    env_arg: Pairs = None,
    **more: Any,
) -> dict[str, Any]:
    """Describe demonstrations, tracks, a run or a checkpoint.

    Args:
        path: A file, a run, or a built-in env's name for the demonstrations that ship.
        env: An env to check the demonstrations against (default: the one they name or fit).

    Returns:
        A dict, whose "kind" is "demos", "tracks", "run" or "checkpoint" and decides the rest.

    Raises:
        MairlError: If `path` is none of these, is damaged, or does not fit `env`.

    Example:
        print(mairl.inspect("simple_spread")["episodes"])
    """
    reading, args = Reading(**more), pairs("--env-arg", env_arg)
    content = content_of(path, more.get("encoding"))
    if holds_tracks(content or path, reading, bool(env)):
        refuse_given("tracks", env=env, env_arg=env_arg)
        return open_tracks([content or path], reading)[0].describe()
    source = files.as_path(path, "PATH")
    is_folder = source.is_dir() and path not in list(PAPER_ENVS) and not main_file(source)
    if not (content or is_folder or (source / runs.MANIFEST).exists()):
        is_member = "@" in source.name and not source.exists()
        content = read_checkpoint(path) if is_member else Content(find_demos(path))
    if content and (reading.reader or not content.is_policy):
        demos = fit_demos(opened := open_demos([content], reading), env, args)
        found = opened.mismatch(demos, args) or returns_warning(demos)
        return describe(demos) | {"warnings": warn(found)}
    if env or args or reading != DEFAULT_READING:
        raise MairlError(
            f"{source} holds no demonstrations, and the options are for those. Leave them out."
        )
    if content is None:
        return runs.describe_run(source)
    if content.archive:
        return runs.describe_checkpoint(content.archive)
    env_id, weights, _ = policy_of(content)  # a checkpoint of the original code
    return {
        "kind": "checkpoint",
        "env": None if not env_id.has_simulator else env_id.name,
        "algo": "original",
        "opponent_model": bool(weights.opponents),
        "obs_sizes": list(env_id.spec.obs_sizes),
        "action_sizes": list(env_id.spec.action_sizes),
    }


def recording_of(obs: Any, actions: Any, rewards: Any, lengths: Any, reading: Reading) -> Recording:
    tables: dict[AgentKey, dict[str, Any]] = {}
    for name, value in {"obs": obs, "actions": actions, "rewards": rewards}.items():
        if value is None:
            continue
        found = by_agent([value] if isinstance(obs, np.ndarray) else value, name)
        if tables and found.keys() != tables.keys():
            own, other = (reprlib.repr(list(each)) for each in (tables, found))
            raise MairlError(f"obs has the agents {own}, but {name} has {other}.")
        tables = {agent: tables.get(agent, {}) | {name: each} for agent, each in found.items()}
    data = {
        "lengths": np.array(lengths),
        "agents": {k if isinstance(k, str) else f"agent_{k}": v for k, v in tables.items()},
    }
    return layouts_of("make_demos", data, reading)[0].whole()


def split_agents(value: Any, name: str, lengths: np.ndarray, agents: int) -> dict[AgentKey, Any]:
    """Return values by agent. They may come with a row for each step, in one list or by episode."""
    if isinstance(value, Mapping) or not np.iterable(value):
        return by_agent(value, name)
    sizes = [len(each) if isinstance(each, list | tuple) or np.ndim(each) else 0 for each in value]
    if sizes == [lengths.sum()] * agents and agents != lengths.sum():
        return by_agent(value, name)
    by_episode = sizes == lengths.tolist() and len(sizes) != lengths.sum()
    rows = as_numbers([row for each in value for row in each] if by_episode else value, name)
    return by_agent(rows.swapaxes(0, 1) if agents > 1 < rows.ndim else [rows], name)


def recording_of_actions(actions: Any, rewards: Any, lengths: Any, agents: int) -> Recording:
    counts = as_numbers(lengths, "lengths")
    taken = split_agents(actions, "actions", counts, agents)
    paid = {} if rewards is None else split_agents(rewards, "rewards", counts, agents)
    if len(paid) == 1:  # the team's
        paid = dict.fromkeys(taken, *paid.values())
    if paid and paid.keys() != taken.keys():
        raise MairlError(f"actions has the agents {list(taken)}, but rewards has {list(paid)}.")
    return actions_alone("make_demos", taken, counts, paid)


@command()
def make_demos(
    obs: Any,
    actions: Any = None,
    rewards: Any = None,
    *,
    lengths: Any,
    terminated: Any = None,
    env: Name | None = None,
    env_arg: Pairs = None,
    other_dynamics: bool = False,
    out: PathLike | None = None,
    force: bool = False,
) -> Path:
    """Save arrays as a file of demonstrations. Each has a row per step, episode after episode.

    Args:
        obs: Observations: a dict or list with an array per agent, or one array for a single agent.
            With None, the actions are played back in `env`, in which chance must have no part.
        actions: Actions in the same form, if they are known. With no `obs` they may also be one
            array [steps, agents], or in a turn-based game one list of the moves.
        rewards: Rewards in the same form, if they are known.
        lengths: The number of steps in each episode.
        terminated: For each episode, true if it terminated and false if it was truncated.
        env: The env to check them against and to name in the file (default: one that they fit).
        out: An .npz or .pkl file (default: a new .npz here).

    Returns:
        The file's path.

    Raises:
        MairlError: If the arrays do not fit each other or `env`, or `out` cannot be written.

    Example:
        mairl.make_demos(np.random.randn(30, 4), np.arange(30) % 2, lengths=[10, 20], out="a.npz")
    """
    path = files.file_output(out, "demos", (".npz", ".pkl"), parse_bool("force", force))
    reading = Reading(axes="step", other_dynamics=other_dynamics).parse()
    args = pairs("env_arg", env_arg)
    if obs is not None:
        recording = recording_of(obs, actions, rewards, lengths, reading)
    elif actions is None or env is None:
        raise MairlError("with no obs, give actions and an env to play them back in.")
    else:
        refuse_given("actions alone, whose env shows how they end", terminated=terminated)
        agents = len(resolve_env(env, args).spec.agents)
        recording = recording_of_actions(actions, rewards, lengths, agents)
    if terminated is not None:
        if np.shape(terminated) != recording.lengths.shape:
            raise MairlError(
                f"terminated needs true or false for each of the {len(recording.lengths)} episodes."
            )
        recording = recording._replace(ends=[end_of(bool(each)) for each in terminated])
    opened = DemoFiles([path], [[known_layout(recording)]], reading)
    demos = fit_demos(opened, env, args)
    opened.check_replay(demos, args, plays=False)  # whatever reads it does that
    write_demos(path, replace(demos, env=replace(demos.env, wrappers=None)))
    return path
