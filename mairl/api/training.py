"""Verbs that train."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mairl.api.inputs import PathLike, all_given, warn
from mairl.api.launch import Inputs, Start, demonstrator_of, first_policy, launches
from mairl.api.plans import RunPlan
from mairl.config.options import Settings
from mairl.config.training import Config
from mairl.config.validation import configure, termination_bias_warning
from mairl.data.demo_files import DemoFiles, open_demos
from mairl.data.demos import choose_episodes, mismatch_of_ends
from mairl.environments.geometry import read_geometry
from mairl.environments.registry import Name, choose_env, must_be_named
from mairl.environments.spec import EnvId
from mairl.environments.symmetries import Geometry, vectors_in
from mairl.errors import MairlError
from mairl.policies.fields import hidden_widths, is_scaled
from mairl.policies.stored import StoredPolicy
from mairl.utils.parsers import Pairs, pairs


@launches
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
) -> Start:
    """Train an expert on an env's true reward."""
    env_id = choose_env(None, env, pairs("--env-arg", env_arg), env_workers)
    first = first_policy(init, env_id)
    fixed = settled_by(first), declared_by(None, first, env_id)
    config = configure(False, algo, None, preset, env_id, options, True, *fixed)
    check_models(config, init, first)
    return Start(RunPlan(config, first=first), Inputs({"init": init}), out, force, gpu_id)


@launches
def imitate(
    demos: PathLike | Iterable[PathLike],
    *more: PathLike,
    algo: str | None = None,
    disc_type: str | None = None,
    geometry: PathLike | Mapping[str, Any] | None = None,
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
) -> Start:
    """Train an imitator from files of demonstrations, or from those that ship for an env."""
    opened = open_demos(all_given(demos, more, "files"), episode_length)
    env_id = env_to_imitate_in(opened, algo, env, pairs("--env-arg", env_arg), env_workers)
    recorded, first = opened.in_env(env_id), first_policy(init, env_id)
    config = configure(
        True,
        algo,
        disc_type,
        preset,
        env_id,
        options,
        recorded.actions is not None,
        settled_by(first),
        declared_by(geometry, first, env_id),
    )
    check_models(config, init, first)
    settings = config.settings
    kept = choose_episodes(
        recorded, settings.traj_limitation, settings.ret_threshold, settings.seed
    )
    if env_id.simulator == "none" and kept.steps < 2:
        raise MairlError("with no simulator, bc needs at least two steps, so as to hold one out.")

    mismatch, unlike = mismatch_of_ends(recorded), opened.warning_texts(recorded)
    shipped = opened.shipped == env_id.name
    unscored = "" if shipped else " Their returns are left out of the closing table."
    warning_texts = warn(
        [
            *unlike,
            mismatch and f"the demonstrations {mismatch}.{unscored}",
            termination_bias_warning(config),
        ]
    )
    task = RunPlan(config, kept, demonstrator_of(opened, recorded), first, warning_texts)
    return Start(task, Inputs({"init": init}, kept, opened), out, force, gpu_id)


def env_to_imitate_in(
    opened: DemoFiles, algo: object, name: Name | None, args: Mapping[str, Any], workers: object
) -> EnvId:
    """Cloning alone can do without a simulator."""
    if name is None and must_be_named(own := opened.env):
        if algo == "bc" and not args and workers is None:
            return replace(own, simulator="none")
        if own.simulator == "none":
            raise MairlError(
                f"{opened.name} has {own.spec.sizes}, which fit no env. Name its env with "
                "--env, or clone it without one: --algo bc."
            )
    return opened.choose_env(name, args, workers)


def settled_by(first: StoredPolicy | None) -> dict[str, Any] | None:
    if first is None:
        return None
    fields = first.fields
    odd = {"recurrent": fields.get("grus"), "one side's": fields.get("substitutes")}
    if kinds := [*fields.get("traits", ()), *(name for name, has in odd.items() if has)]:
        raise MairlError(
            f"--init gives a {', '.join(kinds)} policy, and gradients train only whole teams of "
            "stochastic ReLU networks. Record it and imitate that, or go on with mairl evolve."
        )
    return {
        "hidden": hidden_widths(fields),
        "normalize_obs": is_scaled(fields),
        "distances": bool(fields.get("spans")),
        "init_gain": Settings.init_gain,
        "identical": None,
    }


def declared_by(geometry: object, first: StoredPolicy | None, env: EnvId) -> Geometry | None:
    """The user's geometry, with the vectors that a policy to start from reads."""
    declared = read_geometry(geometry, env)
    if first is None or not (spans := first.fields.get("spans")):
        return declared
    pairs = zip(spans, env.spec.groups, strict=True)
    vectors = tuple(vectors_in(each) for each, group in pairs for _ in range(group.size))
    given = declared or env.geometry
    if given.vectors == vectors:
        return declared
    if given.vectors != env.geometry.vectors:
        raise MairlError("--init settles the vectors, and --geometry has others. Leave them out.")
    return given._replace(vectors=vectors)


def check_models(config: Config, init: PathLike | None, first: StoredPolicy | None) -> None:
    if first and config.method.opponent_model and not first.fields["opponents"]:
        raise MairlError(
            f"{config.algo} needs opponent models, and --init {init} has none. "
            "Choose another --algo."
        )
