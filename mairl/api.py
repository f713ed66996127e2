"""The verbs. Each checks all of its input first, and only then loads TensorFlow."""

import logging
import os
import warnings
from collections.abc import Callable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any

from mairl.config import Config, configure, warn_of_leak
from mairl.device import check_gpu_id, load_tensorflow
from mairl.errors import MairlError, MairlWarning, unknown
from mairl.options import Pairs, pairs, whole
from mairl.report.results import Evaluation, Run, summarize
from mairl.reward import Reward
from mairl.spec import WORLDS, parse_bool, resolve_env
from mairl.store import files, runs
from mairl.store.demo_files import (
    check_demos_output,
    demos_of_archive,
    find_demos,
    read_demos,
    write_demos,
)
from mairl.store.demos import (
    Demos,
    choose_episodes,
    concatenate,
    describe,
    in_env,
    mismatch_of_ends,
    sizes_text,
)
from mairl.store.policies import StoredPolicy, choose_env, find_team, read_policy
from mairl.store.rewards import read_reward, reward_if_any
from mairl.store.shipped import shipped_demos, shipped_policy

PathLike = str | os.PathLike[str]

log = logging.getLogger("mairl")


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


def expert(
    env: str,
    *,
    algo: str = "mack",
    out: PathLike | None = None,
    env_arg: Pairs = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Train an expert on a world's true reward."""
    world = choose_env(None, env, pairs("--env-arg", env_arg))
    config = configure(False, algo, None, preset, world, options)
    return start_run(config, out, force, gpu_id)


def imitate(
    demos: PathLike,
    *,
    algo: str = "gail",
    disc_type: str | None = None,
    env: str | None = None,
    out: PathLike | None = None,
    env_arg: Pairs = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Train an imitator from a file of demonstrations, or from those that ship for a world."""
    source = find_demos(demos)
    recorded = read_demos(source)
    if recorded.env is None and env is None:
        raise MairlError(
            f"{source} has {sizes_text(recorded.obs_sizes, recorded.action_sizes)}, which fit no "
            "world. mairl envs lists their sizes."
        )
    world = choose_env(recorded.env, env, pairs("--env-arg", env_arg))
    config = configure(True, algo, disc_type, preset, world, options)
    settings = config.settings
    kept = choose_episodes(
        in_env(recorded, world, str(source)),
        settings.traj_limitation,
        settings.ret_threshold,
        settings.seed,
    )
    if out is not None and (files.as_path(out, "--out") / runs.DEMOS).resolve() == source.resolve():
        raise MairlError(f"replacing {out} would destroy {source}. Choose another --out.")

    mismatch = mismatch_of_ends(recorded, world)
    shipped = source == shipped_demos(world.name)
    demonstrator: StoredPolicy | Evaluation | None = None
    if shipped:
        demonstrator = read_policy(shipped_policy(world.name))
    elif kept.rewards is not None and not mismatch:  # returns under other rules do not compare
        demonstrator = summarize(world, [kept])
    if mismatch:
        unscored = "" if shipped else " Their returns are left out of the closing table."
        warnings.warn(f"the demonstrations {mismatch}.{unscored}", MairlWarning, stacklevel=2)
    warn_of_leak(config)

    provenance = {
        "name": world.name if shipped else source.name,
        "sha256": files.sha256(source),
        "episodes": kept.episodes,
        "steps": kept.steps,
    }
    return start_run(config, out, force, gpu_id, kept, provenance, demonstrator)


def record(
    policy: PathLike,
    *,
    env: str | None = None,
    episodes: int = 200,
    out: PathLike | None = None,
    env_arg: Pairs = None,
    seed: int = 0,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Path:
    """Record a policy's episodes as demonstrations, in a .pkl or .npz file."""
    refuse(options, record)
    world, team = find_team(policy, env, pairs("--env-arg", env_arg), {})
    episodes = whole(1, 10**6)("--episodes", episodes)
    force = parse_bool("--force", force)

    def output() -> Path:
        free = (p for p in files.numbered(f"{world.name}-{episodes}tra", ".npz") if not p.exists())
        path = next(free) if out is None else files.as_path(out, "--out")
        check_demos_output(path, force)
        return path

    output()
    seed = whole(0)("--seed", seed)
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl import tester

        demos = concatenate(list(tester.play(world, team, episodes, seed, tester.RECORDING)))
    path = output()  # again, since the name may have been taken meanwhile
    write_demos(path, demos)
    return path


def evaluate(
    policy: PathLike,
    *,
    env: str | None = None,
    episodes: int | None = None,
    num_trajs: int | None = None,
    agent: Pairs = None,
    env_arg: Pairs = None,
    seed: int = 0,
    gpu_id: int | None = None,
    **options: Any,
) -> Evaluation:
    """Measure a policy's true returns, and how any reward that it learned matches the true one."""
    refuse(options, evaluate)
    world, team = find_team(policy, env, pairs("--env-arg", env_arg), pairs("--agent", agent))
    counts = [count for count in (episodes, num_trajs) if count is not None] or [1000]
    if len(counts) > 1:
        raise MairlError("--num-trajs is another name for --episodes. Keep one.")
    episodes = whole(1, 10**8)("--episodes", counts[0])
    seed, reward = whole(0)("--seed", seed), reward_if_any(policy)
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl import tester

        return tester.evaluate(world, team, episodes, seed, reward)


def load_reward(run: PathLike, *, gpu_id: int | None = None, **options: Any) -> Reward:
    """Load the reward that a run or checkpoint has learned, to score transitions with."""
    refuse(options, load_reward)
    return Reward(read_reward(run), check_gpu_id(gpu_id))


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


def refuse(options: Mapping[str, Any], verb: Callable[..., Any]) -> None:
    """A misspelt keyword is bad input like any other, so it raises MairlError."""
    if options:
        known = [name for name in signature(verb).parameters if name != "options"]
        raise unknown("option", next(iter(options)), known)


def start_run(
    config: Config,
    out: PathLike | None,
    force: bool,
    gpu_id: int | None,
    demos: Demos | None = None,
    provenance: Mapping[str, Any] | None = None,
    demonstrator: StoredPolicy | Evaluation | None = None,
) -> Run:
    force, gpu_id = parse_bool("--force", force), check_gpu_id(gpu_id)
    if out is None:
        path = runs.claim_folder(f"runs/{config.env.name}-{config.algo}-seed{config.settings.seed}")
    else:
        path = files.as_path(out, "--out")
        runs.check_run_output(path, force)
    if demos:
        log.info("%s: %d episodes of demonstrations", config.env.name, demos.episodes)
    with load_tensorflow(gpu_id):
        from mairl import training

        runs.create_run(path, config.to_json() | {"demos": provenance}, force)
        if demos:
            write_demos(path / runs.DEMOS, demos)
        return training.train(path, config, demos, demonstrator)
