"""`mairl.simulate`, and what `evaluate`, `render` and `compare` do with tracks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mairl.api.command import TRACK_FILES, command
from mairl.api.inputs import PathLike, TracksLike, path_list
from mairl.data.reading import Reading
from mairl.data.tracks.files import SUFFIXES, open_tracks, write_table
from mairl.data.tracks.tracks import Tracks, plain
from mairl.data.tracks.world import at_step, check_units, role_codes, stride
from mairl.environments.tracks.spec import TRACKS, World, world_of
from mairl.errors import MairlError
from mairl.evaluation.comparison.plan import CompareOptions, check_folder
from mairl.evaluation.report import video as videos
from mairl.evaluation.report.results import Comparison, Simulation, Video
from mairl.evaluation.tracks import errors, simulation, windows
from mairl.evaluation.tracks.errors import TrackEvaluation
from mairl.evaluation.tracks.windows import Protocol, Windows, check_room
from mairl.policies.lookup import check_named, tracks_policy
from mairl.policies.stored import StoredPolicy
from mairl.storage import runs
from mairl.utils import files
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import flag, listed, number, parse_bool, refuse_given, whole

SAMPLES, STEPS = whole(1, 10_000), whole(1, 10**6)
COMPARED_POINTS = 2_400_000  # that each run predicts in a comparison
CLIPS, DRAWN_SAMPLES, RECORDED_STEPS = 5, 5, 500


def policies_for(
    given: Sequence[object], found: Sequence[Tracks], network: object
) -> tuple[dict[str, StoredPolicy], World]:
    """By their labels, and the first one's world. All must suit the tracks."""
    policies = list(map(tracks_policy, given))
    check_named(network, policies)
    worlds = [world_of(each.env.args) for each in policies]
    if len({each.every for each in worlds}) > 1:
        raise MairlError("the runs differ in --env-arg every, so their steps cannot be compared.")
    for world in worlds:
        for tracks in found:
            check_units(tracks, world, "the run")
            role_codes(tracks.roles.tolist(), world, tracks.source)
    labels = runs.short_names([files.as_path(each, "RUN") for each in given])
    return dict(zip(labels, policies, strict=True)), worlds[0]


def protocol_of(world: World, **given: object) -> Protocol:
    parsers = {"observe": whole(2, 1000), "predict": whole(1, 10_000), "samples": SAMPLES}
    parsers["collision_distance"] = number(0, above=True)
    values = {k: parsers[k](flag(k), value) for k, value in given.items() if value is not None}
    return windows.protocol_for(world)._replace(**values)


def windows_in(found: Sequence[Tracks], world: World, protocol: Protocol) -> list[Windows]:
    chosen = [windows.windows_of(at_step(each, world), protocol) for each in found]
    if not any(len(each.steps) for each in chosen):
        raise MairlError(
            f"nobody in {found[0].source} is seen {protocol.observe} + {protocol.predict} steps in "
            "a row. Lower --observe or --predict."
        )
    check_room(protocol.samples, protocol.predict, max(w.sizes.max(initial=0) for w in chosen))
    return chosen


def evaluate_tracks(
    policy: object,
    found: Sequence[Tracks],
    network: object,
    seed: int,
    gpu_id: object,
    **asked: Any,
) -> TrackEvaluation:
    by_label, world = policies_for([policy], found, network)
    [stored], protocol = by_label.values(), protocol_of(world, **asked)
    chosen = windows_in(found, world, protocol)
    with load_tensorflow(check_gpu_id(gpu_id)):
        predict = errors.predictor(stored.env, stored, protocol.samples, seed)
        return errors.evaluation(errors.predicted(chosen, protocol, predict), protocol)


def clips_of(
    by_label: dict[str, StoredPolicy],
    moments: Sequence[simulation.Moment],
    protocol: Protocol,
    seed: int,
) -> list[Any]:
    from mairl.evaluation.tracks.video import sampled_clip

    sizes = protocol.predict, protocol.samples, seed
    return [
        sampled_clip(
            moment,
            protocol.observe,
            [(name, simulation.continued(p, moment, *sizes)[1:]) for name, p in by_label.items()],
        )
        for moment in moments
    ]


def busy_moments(
    tracks: Tracks, world: World, protocol: Protocol, count: int
) -> list[simulation.Moment]:
    """From each of `count` equal parts of the recording, the step in which most agents go on."""
    tracks = at_step(tracks, world)
    rows = np.arange(len(tracks))
    stays = ~np.isnan(tracks.around(rows, [1 - protocol.observe, protocol.predict])[..., 0])
    steps, which = np.unique(tracks.step, return_inverse=True)
    scores = np.bincount(which, stays[0] * (1 + stays[1]) + 1e-3)
    parts = np.array_split(np.arange(len(steps)), min(count, len(steps)))
    best = [int(steps[part[scores[part].argmax()]]) for part in parts]
    return [simulation.moment_at(tracks, step, 1, protocol.predict) for step in best]


def render_tracks(
    tracks: Tracks,
    given: Sequence[object],
    out: PathLike | None,
    force: bool,
    size: int,
    frames_per_step: int | None,
    network: object,
    seed: object,
    gpu_id: object,
    episodes: object,
    start: object,
    steps: object,
    samples: object,
    scene: object,
) -> Video:
    from mairl.evaluation.tracks import video

    if scene is not None or start is not None:
        tracks = simulation.one_scene(tracks, scene)
    first = None if start is None else simulation.step_at(tracks, number()("--start", start))
    count = None if steps is None else whole(1, 10_000)("--steps", steps)
    path = files.file_output(out, TRACKS, videos.SUFFIXES, force)
    videos.ffmpeg_program()
    if not given:
        unused = {"episodes": episodes, "samples": samples, "seed": seed, "gpu_id": gpu_id}
        refuse_given("a recording alone", **unused, network=network)
        clip = video.recording_clip(tracks, first or 0, count or RECORDED_STEPS)
        return video.write_video(path, [clip], size, frames_per_step or 2)
    by_label, world = policies_for(given, [tracks], network)
    drawn = DRAWN_SAMPLES if samples is None else whole(1, 100)("--samples", samples)
    protocol, root = (
        Protocol(world.observe, count or world.predict, drawn),
        whole(0)("--seed", seed or 0),
    )
    if first is None:
        clips = CLIPS if episodes is None else whole(1, 1000)("--episodes", episodes)
        moments = busy_moments(tracks, world, protocol, clips)
    else:
        refuse_given("one clip from --start", episodes=episodes)
        moments = [simulation.moment_at(tracks, first, stride(tracks, world), protocol.predict)]
    check_room(drawn, protocol.predict, len(given) * sum(len(each.rows) for each in moments))
    with load_tensorflow(check_gpu_id(gpu_id)):
        shown = clips_of(by_label, moments, protocol, root)
    return video.write_video(path, shown, size, frames_per_step or 4)


def compare_tracks(
    given: Sequence[object],
    found: Sequence[Tracks],
    path: Path,
    force: bool,
    options: CompareOptions,
    gpu_id: object,
    **asked: Any,
) -> Comparison:
    from mairl.evaluation.tracks import comparison

    by_label, world = policies_for(given, found, options.network)
    protocol, seed = protocol_of(world, **asked), options.seed
    most = 1 + COMPARED_POINTS // (protocol.samples * protocol.predict)
    chosen = windows.thinned(windows_in(found, world, protocol), most)
    if taken := by_label.keys() & {comparison.RECORDING, comparison.CONSTANT}:
        by_label = {f"{name} (run)" if name in taken else name: p for name, p in by_label.items()}
    check_folder(path, comparison.FILES, force)
    videos.ffmpeg_program()
    with load_tensorflow(check_gpu_id(gpu_id)):
        drawn = protocol._replace(samples=DRAWN_SAMPLES)
        first_runs = dict(list(by_label.items())[:8])
        clips = clips_of(first_runs, busy_moments(found[0], world, drawn, 3), drawn, seed)
        predictors = {
            k: errors.predictor(p.env, p, protocol.samples, seed) for k, p in by_label.items()
        }
        return comparison.write(
            path, chosen, protocol, predictors, clips, options.kl_formula, force
        )


@command(*TRACK_FILES)
def simulate(
    run: PathLike,
    tracks: TracksLike,
    *,
    steps: int | None = None,
    samples: int = 1,
    out: PathLike | None = None,
    start: float | None = None,
    scene: str | None = None,
    replay: str | Sequence[str | int] | None = None,
    det: bool = False,
    network: Any = None,
    seed: int = 0,
    gpu_id: int | None = None,
    force: bool = False,
    **more: Any,
) -> Simulation:
    """Continue a scene of tracks, and write what follows in the file's own units and ids.

    Args:
        run: A run that has imitated tracks, or one of its checkpoints.
        tracks: A file of tracks.
        steps: How many to simulate (default: the run's own horizon).
        samples: Joint futures. With more than one, a column `sample` numbers them.
        out: A .csv, .txt, .tsv, .parquet or .npy file (default: a new .csv here).
        start: The last frame to observe (default: the file's last).
        replay: Ids or roles that follow the recording after --start, such as 3,7 or role=home.
        det: Write the one prediction, which has no noise.

    Returns:
        A `Simulation`, with the file's path.

    Raises:
        MairlError: If an input is bad, or `out` cannot be written.

    Example:
        mairl.simulate("runs/plaza", "plaza", steps=50, samples=3, out="futures.csv")
    """
    samples, seed, det = (
        SAMPLES("--samples", samples),
        whole(0)("--seed", seed),
        parse_bool("--det", det),
    )
    if det and samples > 1:
        raise MairlError("--det gives one prediction. Leave out --samples.")
    path = files.file_output(out, "simulated", SUFFIXES, parse_bool("--force", force))
    found = open_tracks(path_list(tracks, (), "files"), Reading(**more))
    if len(found) > 1:
        raise MairlError("simulate continues one scene. Give one file.")
    if path.resolve() == Path(found[0].source).resolve():
        raise MairlError(f"replacing {path} would destroy the tracks. Choose another --out.")
    by_label, world = policies_for([run], found, network)
    own, count = (
        simulation.one_scene(found[0], scene),
        STEPS("--steps", world.predict if steps is None else steps),
    )
    step = (
        int(own.step.max())
        if start is None
        else simulation.step_at(own, number()("--start", start))
    )
    words = replay.split(",") if isinstance(replay, str) else replay
    named = () if words is None else listed(lambda _, each: str(each).strip())("--replay", words)
    moment = simulation.moment_at(own, step, stride(own, world), count, named)
    check_room(samples, count, len(moment.rows) if own.columns else len(own.ids))
    with load_tensorflow(check_gpu_id(gpu_id)):
        [stored] = by_label.values()
        paths = simulation.continued(stored, moment, count, samples, seed)
    paths = paths[:1] if det else paths[1:]
    ids = own.ids[moment.tracks.agent[moment.rows]].tolist()
    if path.suffix.lower() == ".npy":
        simulation.write_array(path, moment, paths)
    else:
        write_table(path, simulation.as_rows(moment, paths))
    return Simulation(path, ids, plain(moment.frame), count, samples)
