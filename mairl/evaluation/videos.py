"""A video of policies and demonstrations, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mairl.data.demo_files import holds_demos, open_demos
from mairl.data.reading import Reading
from mairl.data.scenes import Scene, has_scenes, scenes_of
from mairl.environments.external.gl import require_gl
from mairl.environments.registry import Name
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.env_frames import watch
from mairl.evaluation.report.results import Video
from mairl.evaluation.report.video import FRAMES_PER_SECOND, ffmpeg_program, video_writer
from mairl.policies.lookup import AnyPolicy, find_policies, is_file
from mairl.rollouts import runner
from mairl.storage import runs
from mairl.utils import files, prng
from mairl.utils.imports import name_of
from mairl.utils.parsers import refuse_given

Source = AnyPolicy | list[Scene]
Panels = Sequence[tuple[str, Source]]
PanelReturns = list[list[list[float] | None]]


class VideoOptions(NamedTuple):
    episodes: int
    seed: int
    size: int
    frames_per_step: int | None = None
    det: bool = False


def check_can_render(env: EnvId) -> None:
    ffmpeg_program()
    if env.draws_with_gl:
        require_gl()


def find_panels(
    names: Sequence[object], env_id: Name | None, args: Mapping[str, Any], reading: Reading
) -> tuple[EnvId, Panels]:
    """The env, and a label and source for each policy or file of demonstrations."""
    paths = {i: files.as_path(n, "POLICY") for i, n in enumerate(names) if is_file(n)}
    recorded = {i: open_demos([names[i]], reading) for i in paths if holds_demos(names[i], reading)}
    if not recorded:
        refuse_given("a video without demonstrations", **reading._asdict())
    played = [name for index, name in enumerate(names) if index not in recorded]
    env, policies = find_policies(
        played,
        env_id,
        args,
        next((d.env_if_clear if played or env_id else d.env for d in recorded.values()), None),
    )
    labels, scenes = dict(zip(paths, runs.short_names(list(paths.values())), strict=True)), {}
    for index, opened in recorded.items():
        if not has_scenes(demos := opened.in_env(env)):
            raise MairlError(
                f"{labels[index]} holds no positions to draw, and {env.name} cannot be put into "
                "recorded states. Render a policy."
            )
        scenes[index] = scenes_of(demos)
    return env, [
        (labels.get(index) or name_of(name), scenes[index] if index in scenes else policies.pop(0))
        for index, name in enumerate(names)
    ]


def played_scenes(
    env: EnvId, policy: AnyPolicy, starts: Sequence[Scene], episodes: int, seed: int, det: bool
) -> Iterator[Scene]:
    rounds = runner.play(env, policy, episodes, seed, prng.EVALUATION, det, starts)
    for scene in chain.from_iterable(map(scenes_of, rounds)):
        assert env.particles is not None
        yield scene.relative(env.particles) if starts and not starts[0].absolute else scene


def with_progress(episodes: Iterator[Any], options: VideoOptions) -> Iterator[Any]:
    return iter(tqdm(episodes, "video", options.episodes, unit=" episodes", disable=None))


def particle_frames(
    env: EnvId, panels: Panels, options: VideoOptions, returns: PanelReturns
) -> Iterator[np.ndarray]:
    """Policies start where the first panel of demonstrations does, or else from the seed."""
    from mairl.evaluation.report.frames import frames  # Matplotlib is slow to import

    starts = next((each[: options.episodes] for _, each in panels if isinstance(each, list)), [])
    streams = [
        each[: options.episodes]
        if isinstance(each, list)
        else played_scenes(env, each, starts, options.episodes, options.seed, options.det)
        for _, each in panels
    ]

    def side_by_side() -> Iterator[Sequence[Scene]]:
        for scenes in with_progress(zip(*streams, strict=True), options):
            for sums, scene in zip(returns, scenes, strict=True):
                sums.append(None if scene.rewards is None else scene.rewards.sum(0).tolist())
            yield scenes

    return frames(
        env,
        [label for label, _ in panels],
        side_by_side(),
        options.size,
        options.frames_per_step or 2,
    )


def own_frames(
    env: EnvId, panels: Panels, options: VideoOptions, returns: PanelReturns
) -> Iterator[np.ndarray]:
    """Yield an env's own frames. A panel whose episode ends early keeps its last frame."""
    from mairl.evaluation.report.frames import HELD_FRAMES, collage

    labels = [label for label, _ in panels]
    policies = [p for _, p in panels if not isinstance(p, list)]
    with ExitStack() as stack:
        streams = [
            stack.enter_context(closing(watch(env, p, options.episodes, options.seed, options.det)))
            for p in policies
        ]
        for episode, together in enumerate(
            with_progress(zip(*streams, strict=True), options), start=1
        ):
            shots: Sequence[Any] = [None] * len(panels)
            for moment in zip_longest(*together):
                shots = [new or old for new, old in zip(moment, shots, strict=True)]
                frame = collage(env, labels, shots, episode, options.size)
                yield from [frame] * (options.frames_per_step or 1)
            yield from [frame] * HELD_FRAMES
            for sums, shot in zip(returns, shots, strict=True):
                sums.append(shot.returns.tolist())


def render_video(path: Path, env: EnvId, panels: Panels, options: VideoOptions) -> Video:
    count, labels = 0, [label for label, _ in panels]
    returns: PanelReturns = [[] for _ in panels]
    with video_writer(path) as add:
        for frame in (particle_frames if env.particles else own_frames)(
            env, panels, options, returns
        ):
            add(frame)
            count += 1
    return Video(
        path, env.name, labels, options.episodes, count, count / FRAMES_PER_SECOND, returns
    )
