"""`mairl.render` and `mairl.compare`: videos, tables and plots."""

from contextlib import nullcontext
from typing import Any

from mairl.api.command import DEMO_FILES, LAYOUT, PROTOCOL, TRACK_FILES, command
from mairl.api.inputs import (
    PathLike,
    Paths,
    Policies,
    PolicyLike,
    evaluation_episodes,
    path_list,
)
from mairl.api.tracks import compare_tracks, render_tracks
from mairl.data.reading import Reading
from mairl.data.tracks.files import content_of, holds_tracks, open_files, open_tracks
from mairl.environments.registry import Name
from mairl.environments.tracks.spec import TRACKS
from mairl.errors import MairlError, warn
from mairl.evaluation.comparison.plan import CompareOptions, FileNames, check_folder, make_plan
from mairl.evaluation.comparison.views import Features
from mairl.evaluation.report import kl, video
from mairl.evaluation.report.results import Comparison, Video
from mairl.evaluation.videos import VideoOptions, check_can_render, find_panels, render_video
from mairl.policies.lookup import check_det, check_named
from mairl.utils import files
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import Pairs, one_of, pairs, parse_bool, refuse_given, whole

RENDERED_EPISODES = 5
MOST_PIXELS = 8192 * 4320  # H.264's highest level


def check_pixels(size: int, panels: int) -> None:
    if size**2 * panels > MOST_PIXELS:
        raise MairlError(f"{panels} panels of --size {size} are too large for a video.")


@command(*LAYOUT, *TRACK_FILES)
def render(
    policy: Policies,
    *others: PolicyLike,
    env: Name | None = None,
    episodes: int | None = None,
    out: PathLike | None = None,
    size: int = 700,
    frames_per_step: int | None = None,
    det: bool = False,
    start: float | None = None,
    steps: int | None = None,
    samples: int | None = None,
    scene: str | None = None,
    env_arg: Pairs = None,
    network: Any = None,
    seed: int | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **more: Any,
) -> Video:
    """Write a video of policies or demonstrations, side by side. Policies start alike.

    Args:
        policy: A run, a checkpoint, "expert", "random", your own (a module:factory, or an object
            with `act`) or demonstrations, or several: a panel each. Or tracks, and runs of them.
        *others: Further panels.
        episodes: How many to show (default: 5).
        out: An .mp4 or .gif file (default: a new .mp4 here).
        size: Pixels on a panel's side.
        frames_per_step: More is slower (default: 2, or 1 in an env that is not compiled).
        start: For tracks, the frame to start from (default: the first, or with a run busy ones).
        steps: For tracks, how many to show (default: 500, or with a run its horizon). More
            than the horizon are simulated, with arrivals and exits.
        samples: For tracks, the futures of each run to draw (default: 5, or 1 in a simulation).
        seed: Seed of every random draw (default: 0).

    Returns:
        A `Video`, with the file's path and the returns of the episodes shown.

    Raises:
        MairlError: If an input is bad, the env cannot be drawn, or `out` cannot be written.

    Example:
        mairl.render("expert", "random", env="simple_tag", out="tag.gif")
    """
    args, named = pairs("--env-arg", env_arg), path_list(policy, others, "policies")
    size, force = whole(64, 4096)("--size", size), parse_bool("--force", force)
    check_pixels(size, len(named))
    if frames_per_step is not None:
        frames_per_step = whole(1, 100)("--frames-per-step", frames_per_step)
    count = RENDERED_EPISODES if episodes is None else whole(1, 10**6)("--episodes", episodes)
    root, det = whole(0)("--seed", 0 if seed is None else seed), parse_bool("--det", det)
    options = VideoOptions(count, root, size, frames_per_step, det)
    shown: dict[str, Any] = {"start": start, "steps": steps, "samples": samples, "scene": scene}
    unnamed = (reading := Reading(**more))._replace(columns=None, format=None)
    opened = [content_of(each, reading.encoding, named) or each for each in named]
    at = [index for index, each in enumerate(opened) if holds_tracks(each, unnamed, bool(env))]
    if at or reading.columns is not None or reading.format is not None:
        if len(at) > 1:
            raise MairlError("render takes one file of tracks, and then any runs.")
        refuse_given("tracks", env=env, det=det, env_arg=env_arg)
        del named[index := at[0] if at else 0]
        [found] = open_tracks([opened[index]], reading, named)
        shown |= {"episodes": episodes, "seed": seed, "gpu_id": gpu_id, "network": network}
        path = files.file_output(out, TRACKS, video.SUFFIXES, force)
        return render_tracks(found, named, path, options, **shown)
    env_id, panels = find_panels(named, opened, env, args, reading)
    refuse_given("a video with no tracks", **shown)
    check_pixels(size, len(panels))
    recorded = {label: len(each) for label, each in panels if isinstance(each, list)}
    count = min([count, *recorded.values()]) if episodes is None else count
    for label, held in recorded.items():
        if held < count:
            raise MairlError(f"{label} holds only {held} episodes. Lower --episodes.")
    check_det(det, (each for _, each in panels))
    check_named(network, (each for _, each in panels))
    if not (plays := any(not isinstance(each, list) for _, each in panels)):
        refuse_given("a replay", det=det, seed=seed, gpu_id=gpu_id)
    path = files.file_output(out, env_id.slug, video.SUFFIXES, force)
    check_can_render(env_id)
    gpu = check_gpu_id(gpu_id, env_id.external)
    with load_tensorflow(gpu) if plays or not env_id.particles else nullcontext():
        return render_video(path, env_id, panels, options._replace(episodes=count))


def comparison_options(
    episodes: int | None = None,
    num_trajs: int | None = None,
    seed: object = 0,
    kl_formula: object = "normalized",
    held_out: object = False,
    cross_play: object = False,
    **_: object,
) -> CompareOptions:
    """Return the options of `compare` that a sweep can check before the policies exist."""
    return CompareOptions(
        evaluation_episodes(episodes, num_trajs),
        whole(0)("--seed", seed),
        one_of(*kl.FORMULAS)("--kl-formula", kl_formula),
        parse_bool("--held-out", held_out),
        parse_bool("--cross-play", cross_play),
    )


@command(*PROTOCOL, *DEMO_FILES, *TRACK_FILES)
def compare(
    policy: Policies,
    *others: PolicyLike,
    demos: Paths | None = None,
    out: PathLike | None = None,
    episodes: int | None = None,
    num_trajs: int | None = None,
    held_out: bool = False,
    cross_play: bool = False,
    demonstrator: PolicyLike | None = None,
    kl_formula: str = "normalized",
    features: Features = None,
    env: Name | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    network: Any = None,
    seed: int = 0,
    gpu_id: int | None = None,
    force: bool = False,
    **more: Any,
) -> Comparison:
    """Write tables of returns and of KL from demonstrations, with plots and an HTML report.

    Args:
        policy: A run, a checkpoint (the original code's too), "expert", "random", or your own
            (a module:factory, or an object with `act`), or several.
        *others: Further policies.
        demos: Required: files of demonstrations or of tracks, or the name of those that ship.
        out: A folder (default: a new one under reports/).
        episodes: How many each plays (default: 1000, or 100 in an env that is not compiled).
        held_out: Compare only with episodes that no run was trained on.
        cross_play: Also play every policy with every other, in each seat or as each side.
        demonstrator: The policy that made `demos`, for absolute positions and held-out episodes.
        kl_formula: "normalized", or "original" for the original code's sum.
        features: The observation columns that the KL is over, such as 0,1 or listener_0:2.

    Returns:
        A `Comparison`, with the folder's path and the rows of its tables.

    Raises:
        MairlError: If an input is bad, the env fails, or `out` cannot be written.

    Example:
        print(mairl.compare("expert", "random", demos="simple_spread", out="report").kl)
    """
    if demos is None:
        raise MairlError("compare needs --demos: a .pkl, .npz or .csv file, or an env's name.")
    options = comparison_options(episodes, num_trajs, seed, kl_formula, held_out, cross_play)
    force = parse_bool("--force", force)
    options = options._replace(features=features, workers=env_workers, network=network, force=force)
    policies, args = path_list(policy, others, "policies"), pairs("--env-arg", env_arg)
    opened = open_files(path_list(demos, (), "files"), Reading.take(more), bool(env), policies)
    if isinstance(opened, list):
        refuse_given("tracks", episodes=episodes, num_trajs=num_trajs, held_out=held_out, env=env)
        refuse_given("tracks", demonstrator=demonstrator, features=features, env_arg=env_arg)
        refuse_given("tracks", env_workers=env_workers, cross_play=cross_play)
        path = files.folder_output(out, "reports/tracks")
        return compare_tracks(policies, opened, path, options, gpu_id, **more)
    refuse_given("demonstrations", **more)
    plan = make_plan(policies, opened, demonstrator, env, args, options)
    opened.refuse_mismatch(plan.differences)
    names, path = FileNames(plan), files.folder_output(out, f"reports/{plan.env.slug}")
    check_folder(path, names.possible, force)
    check_can_render(plan.env)
    if plan.mismatch and not plan.fresh:
        warn(f"the demonstrations {plan.mismatch}. Their returns are left out.")
    with load_tensorflow(check_gpu_id(gpu_id, plan.env.external)):
        from mairl.evaluation.comparison import measurement, writer

        return writer.write(path, names, measurement.measure(plan))
