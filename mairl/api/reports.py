"""Verbs that make videos, tables and plots."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

from mairl.api.inputs import PathLike, all_given, evaluation_episodes, warn
from mairl.data.demo_files import open_demos
from mairl.environments.registry import Name
from mairl.errors import MairlError, checks_keywords
from mairl.evaluation.comparison.folder import Names, check_folder
from mairl.evaluation.comparison.plan import Options, make_plan
from mairl.evaluation.comparison.views import Features
from mairl.evaluation.report import kl, video
from mairl.evaluation.report.results import Comparison, Video
from mairl.evaluation.videos import Take, check_can_render, find_panels, render_video
from mairl.utils import files
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import Pairs, one_of, pairs, parse_bool, whole

RENDERED_EPISODES = 5
MOST_PIXELS = 8192 * 4320  # H.264's highest level


@checks_keywords
def render(
    policy: PathLike | Iterable[PathLike],
    *others: PathLike,
    env: Name | None = None,
    episodes: int | None = None,
    out: PathLike | None = None,
    size: int = 700,
    frames_per_step: int | None = None,
    det: bool = False,
    episode_length: int | None = None,
    env_arg: Pairs = None,
    seed: int | None = None,
    gpu_id: int | None = None,
    force: bool = False,
) -> Video:
    """Write an mp4 or GIF of policies or demonstrations, side by side from the same starts."""
    args = pairs("--env-arg", env_arg)
    env_id, panels = find_panels(all_given(policy, others, "policies"), env, args, episode_length)
    recorded = {label: len(each) for label, each in panels if isinstance(each, list)}
    if episodes is None:
        episodes = min([RENDERED_EPISODES, *recorded.values()])
    episodes = whole(1, 10**6)("--episodes", episodes)
    for label, count in recorded.items():
        if count < episodes:
            raise MairlError(f"{label} holds only {count} episodes. Lower --episodes.")
    det, size = parse_bool("--det", det), whole(64, 4096)("--size", size)
    if size**2 * len(panels) > MOST_PIXELS:
        raise MairlError(f"{len(panels)} panels of --size {size} are too large for a video.")
    plays = any(not isinstance(each, list) for _, each in panels)
    given = {
        "--det": det,
        "--seed": seed is not None,
        "--gpu-id": gpu_id is not None,
    }
    for name, is_given in given.items():
        if is_given and not plays:
            raise MairlError(f"{name} cannot affect a replay. Leave it out.")
    seed = whole(0)("--seed", 0 if seed is None else seed)
    if frames_per_step is not None:
        frames_per_step = whole(1, 100)("--frames-per-step", frames_per_step)
    path = files.file_output(out, env_id.slug, video.SUFFIXES, parse_bool("--force", force))
    check_can_render(env_id)
    with load_tensorflow(check_gpu_id(gpu_id)) if plays else nullcontext():
        return render_video(path, env_id, panels, Take(episodes, seed, size, frames_per_step, det))


@checks_keywords
def compare(
    policy: PathLike | Iterable[PathLike],
    *others: PathLike,
    demos: PathLike | Iterable[PathLike] | None = None,
    out: PathLike | None = None,
    episodes: int | None = None,
    num_trajs: int | None = None,
    held_out: bool = False,
    demonstrator: PathLike | None = None,
    kl_formula: str = "normalized",
    features: Features = None,
    env: Name | None = None,
    episode_length: int | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    seed: int = 0,
    gpu_id: int | None = None,
    force: bool = False,
) -> Comparison:
    """Write tables of returns and KL against demonstrations, with plots and an HTML report."""
    if demos is None:
        raise MairlError(
            "compare needs --demos: a .pkl, .npz or .csv file, or a built-in env's name."
        )
    chosen = Options(
        evaluation_episodes(episodes, num_trajs),
        whole(0)("--seed", seed),
        one_of(*kl.FORMULAS)("--kl-formula", kl_formula),
        parse_bool("--held-out", held_out),
        features,
        env_workers,
    )
    policies, args = all_given(policy, others, "policies"), pairs("--env-arg", env_arg)
    plan = make_plan(
        policies,
        open_demos(all_given(demos, (), "files"), episode_length),
        demonstrator,
        env,
        args,
        chosen,
    )
    names, force = Names(plan), parse_bool("--force", force)
    free = (each for each in files.numbered(f"reports/{plan.env.slug}") if not each.exists())
    path: Path = next(free) if out is None else files.as_path(out, "--out")
    check_folder(path, names, force)
    check_can_render(plan.env)
    mismatch = None if plan.fresh else plan.mismatch
    warn(
        [
            *plan.warning_texts,
            mismatch and f"the demonstrations {mismatch}. Their returns are left out.",
        ]
    )
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl.evaluation.comparison import measurement, writer

        return writer.write(path, names, measurement.measure(plan), force)
