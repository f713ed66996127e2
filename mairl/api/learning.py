"""Verbs that train."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from mairl.api.inputs import PathLike
from mairl.config import Config, configure, leak_warning
from mairl.device import check_gpu_id, load_tensorflow
from mairl.errors import MairlError, MairlWarning
from mairl.options import Pairs, pairs
from mairl.report.results import Evaluation, Run, summarize
from mairl.spec import parse_bool
from mairl.store import files, runs
from mairl.store.demo_files import find_demos, read_demos, read_world_demos, write_demos
from mairl.store.demos import Demos, choose_episodes, in_env, mismatch_of_ends
from mairl.store.policies import StoredPolicy, choose_env, read_policy
from mairl.store.shipped import shipped_demos, shipped_policy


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
    recorded = read_world_demos(source) if env is None else read_demos(source)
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
    unscored = "" if shipped else " Their returns are left out of the closing table."
    possible = (mismatch and f"the demonstrations {mismatch}.{unscored}", leak_warning(config))
    cautions = [each for each in possible if each]
    for caution in cautions:
        warnings.warn(caution, MairlWarning, stacklevel=2)

    provenance = {
        "name": world.name if shipped else source.name,
        "sha256": files.sha256(source),
        "episodes": kept.episodes,
        "steps": kept.steps,
    }
    return start_run(config, out, force, gpu_id, kept, provenance, demonstrator, cautions)


def start_run(
    config: Config,
    out: PathLike | None,
    force: bool,
    gpu_id: int | None,
    demos: Demos | None = None,
    provenance: Mapping[str, Any] | None = None,
    demonstrator: StoredPolicy | Evaluation | None = None,
    cautions: Sequence[str] = (),
) -> Run:
    force, gpu_id = parse_bool("--force", force), check_gpu_id(gpu_id)
    if out is None:
        path = runs.claim_folder(f"runs/{config.env.name}-{config.algo}-seed{config.settings.seed}")
    else:
        path = files.as_path(out, "--out")
        runs.check_run_output(path, force)
    with load_tensorflow(gpu_id):
        from mairl import training
        from mairl.logs import run_log

        runs.create_run(path, config.to_json() | {"demos": provenance}, force)
        with run_log(path, config.env.spec.agents) as logs:
            logs.note(f"{config.algo} in {config.env.name}, seed {config.settings.seed}")
            for caution in cautions:
                logs.note(f"warning: {caution}")
            if demos:
                logs.say(f"{config.env.name}: {demos.episodes} episodes of demonstrations")
                write_demos(path / runs.DEMOS, demos)
            return training.train(logs, config, demos, demonstrator)
