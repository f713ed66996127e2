"""A video of policies and demonstrations, side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, starmap, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.data.demo_files import holds_demos, open_demos
from mairl.data.demos import Demos
from mairl.data.reading import Reading
from mairl.data.scenes import Scene, has_scenes, scenes_of
from mairl.environments.external.gl import require_gl
from mairl.environments.registry import Name
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.env_frames import RecordedEpisode, replay, watch
from mairl.evaluation.report.results import Video
from mairl.evaluation.report.video import ffmpeg_program, write_episodes
from mairl.policies.lookup import AnyPolicy, check_team, find_policies, is_file
from mairl.policies.policy import each_style
from mairl.policies.stored import StoredPolicy
from mairl.rollouts import runner
from mairl.storage import runs
from mairl.utils import files, prng
from mairl.utils.imports import name_of
from mairl.utils.parsers import refuse_given

Source = AnyPolicy | list[Scene] | list[RecordedEpisode]
Panels = Sequence[tuple[str, Source]]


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


def episodes_of(label: str, demos: Demos) -> list[Scene] | list[RecordedEpisode]:
    if has_scenes(demos):
        return scenes_of(demos)
    if demos.env.particles or demos.actions is None:
        lacking = "positions to draw" if demos.env.particles else "actions to play back"
        raise MairlError(
            f"{label} holds no {lacking}, and {demos.env.name} cannot be put into recorded states. "
            "Render a policy."
        )
    return [RecordedEpisode(label, demos, number) for number in range(demos.episodes)]


def find_panels(
    names: Sequence[object],
    opened: Sequence[object],
    env_id: Name | None,
    args: Mapping[str, Any],
    reading: Reading,
) -> tuple[EnvId, Panels]:
    """Return the env, and a label and a source for each policy or file of demonstrations.

    `opened` has each of the names, or its `Content` if it is a file.
    """
    paths = {i: files.as_path(n, "POLICY") for i, n in enumerate(names) if is_file(n)}
    of_demos = (index for index in paths if holds_demos(opened[index], reading))
    recorded = {index: open_demos([opened[index]], reading) for index in of_demos}
    if not recorded:
        refuse_given("a video without demonstrations", **reading._asdict())
    played = [name for index, name in enumerate(names) if index not in recorded]
    env, policies = find_policies(
        played,
        env_id,
        args,
        next((d.env_if_clear if played or env_id else d.env for d in recorded.values()), None),
    )
    labels = dict(zip(paths, runs.short_names(list(paths.values())), strict=True))
    scenes = {
        index: episodes_of(labels[index], file.in_env(env)) for index, file in recorded.items()
    }
    panels: list[tuple[str, Source]] = []
    for index, name in enumerate(names):
        label = labels.get(index) or name_of(name)
        panels += (
            [(label, scenes[index])] if index in scenes else panels_of(label, policies.pop(0), env)
        )
    return env, panels


def panels_of(label: str, policy: AnyPolicy, env: EnvId) -> Panels:
    """Return a policy's panel, or one for each of its styles."""
    check_team(env, [policy] * len(env.spec.agents))
    if not (isinstance(policy, StoredPolicy) and policy.weights.styles):
        return [(label, policy)]
    return [
        (f"{label}@{k}", policy._replace(weights=x))
        for k, x in enumerate(each_style(policy.weights))
    ]


def play_scenes(
    env: EnvId, policy: AnyPolicy, starts: Sequence[Scene], episodes: int, seed: int, det: bool
) -> Iterator[Scene]:
    rounds = runner.play(env, policy, episodes, seed, prng.EVALUATION, det, starts)
    for scene in chain.from_iterable(map(scenes_of, rounds)):
        assert env.particles is not None
        yield scene.relative(env.particles) if starts and not starts[0].absolute else scene


def render_video(path: Path, env: EnvId, panels: Panels, options: VideoOptions) -> Video:
    """Write a video. In a particle env, policies start as the first demonstrations do."""
    from mairl.evaluation.report import frames  # Matplotlib is slow to import

    count, seed, size, frames_per_step, det = options
    labels, returns = [label for label, _ in panels], list[list[Any]]()
    starts: Any = next((each[:count] for _, each in panels if isinstance(each, list)), [])
    canvas = frames.Canvas(env, labels, size) if env.particles else None

    def play(source: Any) -> Iterable[Any]:
        if isinstance(source, list):
            own = source[:count]
            return own if env.particles else stack.enter_context(closing(replay(env, own)))
        if env.particles:
            return play_scenes(env, source, starts, count, seed, det)
        return stack.enter_context(closing(watch(env, source, count, seed, det)))

    def draw_scenes(episode: int, scenes: Sequence[Scene]) -> Iterator[np.ndarray]:
        assert canvas
        per_step = frames_per_step or 2
        for index in range(max(scene.steps for scene in scenes) * per_step + 1):
            yield canvas.draw(scenes, episode, index / per_step)
        returns.append([None if s.rewards is None else s.rewards.sum(0).tolist() for s in scenes])

    def draw_shots(episode: int, by_panel: Sequence[Iterator[Any]]) -> Iterator[np.ndarray]:
        """Yield an env's own frames. A panel whose episode ends early keeps its last frame."""
        shots: Sequence[Any] = [None] * len(panels)
        for moment in zip_longest(*by_panel):
            shots = [new or old for new, old in zip(moment, shots, strict=True)]
            shown = zip(labels, shots, strict=True)
            drawn = [frames.shot_panel(env, label, shot, episode, size) for label, shot in shown]
            yield from [frames.tile(drawn, size)] * (frames_per_step or 1)
        returns.append([shot.returns.tolist() for shot in shots])

    with ExitStack() as stack:
        episodes = enumerate(zip(*(play(each) for _, each in panels), strict=True), start=1)
        drawn = starmap(draw_scenes if env.particles else draw_shots, episodes)
        video = write_episodes(path, env.name, labels, drawn, count)
    return replace(video, returns=[list(each) for each in zip(*returns, strict=True)])
