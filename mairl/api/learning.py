"""Verbs that train."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mairl.api.inputs import PathLike, all_given, warn
from mairl.catalog import Name, choose_env, must_be_named
from mairl.config import Config, configure, leak_warning
from mairl.device import check_gpu_id, load_tensorflow
from mairl.errors import MairlError
from mairl.options import Pairs, Settings, pairs
from mairl.report.results import Evaluation, Run, summarize
from mairl.spec import EnvId, parse_bool
from mairl.store import files, runs
from mairl.store.demo_files import DemoFiles, open_demos
from mairl.store.demo_formats import write_demos
from mairl.store.demos import Demos, choose_episodes, mismatch_of_ends
from mairl.store.policies import StoredPolicy, named_policy, policy_for


def expert(
    env: Name,
    *,
    algo: str = "mack",
    out: PathLike | None = None,
    init: PathLike | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Train an expert on an env's true reward."""
    world = choose_env(None, env, pairs("--env-arg", env_arg), env_workers)
    first = first_policy(init, world)
    config = configure(False, algo, None, preset, world, options, first=settled_by(first))
    return start_run(config, out, force, gpu_id, init, first)


def imitate(
    demos: PathLike | Iterable[PathLike],
    *more: PathLike,
    algo: str = "gail",
    disc_type: str | None = None,
    env: Name | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    episode_length: int | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Train an imitator from files of demonstrations, or from those that ship for a world."""
    opened = open_demos(all_given(demos, more, "files"), episode_length)
    world = env_to_imitate_in(opened, algo, env, pairs("--env-arg", env_arg), env_workers)
    recorded, first = opened.in_env(world), first_policy(init, world)
    config = configure(
        True,
        algo,
        disc_type,
        preset,
        world,
        options,
        recorded.actions is not None,
        settled_by(first),
    )
    settings = config.settings
    kept = choose_episodes(
        recorded, settings.traj_limitation, settings.ret_threshold, settings.seed
    )
    if world.simulator == "none" and kept.steps < 2:
        raise MairlError("with no simulator, bc needs at least two steps, so as to hold one out.")
    for source in opened.paths:
        if (
            out is not None
            and (files.as_path(out, "--out") / runs.DEMOS).resolve() == source.resolve()
        ):
            raise MairlError(f"replacing {out} would destroy {source}. Choose another --out.")

    mismatch, unlike = mismatch_of_ends(recorded), opened.cautions(recorded)
    shipped = opened.shipped == world.name
    demonstrator: StoredPolicy | Evaluation | None = None
    if shipped:
        demonstrator = named_policy("expert", world)
    elif kept.rewards is not None and not mismatch:  # returns under other rules do not compare
        demonstrator = summarize(world, [kept])
    unscored = "" if shipped else " Their returns are left out of the closing table."
    cautions = warn(
        [*unlike, mismatch and f"the demonstrations {mismatch}.{unscored}", leak_warning(config)]
    )
    provenance = {
        "name": opened.name,
        "sha256": opened.sha256,
        "episodes": kept.episodes,
        "steps": kept.steps,
    }
    return start_run(
        config, out, force, gpu_id, init, first, kept, provenance, demonstrator, cautions
    )


def env_to_imitate_in(
    opened: DemoFiles, algo: object, name: Name | None, args: Mapping[str, Any], workers: object
) -> EnvId:
    """Cloning alone can do without a simulator."""
    if name is None and must_be_named(own := opened.env):
        if algo == "bc" and not args and workers is None:
            return replace(own, simulator="none")
        if own.simulator == "none":
            raise MairlError(
                f"{opened.name} has {own.spec.sizes}, which fit no world. Name its env with "
                "--env, or clone it without one: --algo bc."
            )
    return opened.choose_env(name, args, workers)


def first_policy(init: PathLike | None, env: EnvId) -> StoredPolicy | None:
    if init == "random":
        raise MairlError(
            "--init takes a run, a checkpoint or 'expert'. Leave it out to start afresh."
        )
    return None if init is None else policy_for(init, env)


def settled_by(first: StoredPolicy | None) -> dict[str, Any] | None:
    if first is None:
        return None
    return {
        "hidden": tuple(layer.shape[-1] for layer in first.fields["actors"][0][:-1]),
        "normalize_obs": any((std != 1).any() for std in first.fields["obs_std"]),
        "init_gain": Settings.init_gain,
        "identical": None,
    }


def start_run(
    config: Config,
    out: PathLike | None,
    force: bool,
    gpu_id: int | None,
    init: PathLike | None,
    first: StoredPolicy | None,
    demos: Demos | None = None,
    provenance: Mapping[str, Any] | None = None,
    demonstrator: StoredPolicy | Evaluation | None = None,
    cautions: Sequence[str] = (),
) -> Run:
    force, gpu_id = parse_bool("--force", force), check_gpu_id(gpu_id)
    if first and config.method.opponent_model and not first.fields["opponents"]:
        raise MairlError(
            f"{config.algo} needs opponent models, and --init {init} has none. "
            "Choose another --algo."
        )
    if out is None:
        path = runs.claim_folder(f"runs/{config.env.slug}-{config.algo}-seed{config.settings.seed}")
    else:
        path = files.as_path(out, "--out")
        if first and first.archive and first.archive.path.resolve().is_relative_to(path.resolve()):
            raise MairlError(f"replacing {out} would destroy --init {init}. Choose another --out.")
        runs.check_run_output(path, force)
    started_from = None if init is None else runs.short_names([files.as_path(init, "--init")])[0]
    with load_tensorflow(gpu_id):
        from mairl import training
        from mairl.logs import run_log

        runs.create_run(path, config.to_json() | {"demos": provenance, "init": started_from}, force)
        with run_log(path, config.env.spec.agents) as logs:
            logs.note(f"{config.algo} in {config.env.name}, seed {config.settings.seed}")
            for caution in cautions:
                logs.note(f"warning: {caution}")
            if demos:
                logs.say(f"{config.env.name}: {demos.episodes} episodes of demonstrations")
                write_demos(path / runs.DEMOS, demos)
            return training.train(logs, config, demos, demonstrator, first)
