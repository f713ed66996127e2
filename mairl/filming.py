"""From policies and recordings to a video of them side by side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mairl.report.results import Video
from mairl.report.video import FRAMES_PER_SECOND, video_writer
from mairl.spec import EnvId
from mairl.stages import STAGES
from mairl.store import files, runs
from mairl.store.demo_files import find_demos, holds_demos, read_world_demos
from mairl.store.demos import in_env
from mairl.store.policies import StoredPolicy, find_policies, is_built_in
from mairl.store.scenes import Scene, scenes_of

FRAMES_PER_STEP = 2

Source = StoredPolicy | list[Scene]


def find_panels(
    names: Sequence[object], world: str | None, args: Mapping[str, Any]
) -> tuple[EnvId, list[tuple[str, Source]]]:
    """The world, and a label and source for each policy or recording."""
    paths = {i: files.as_path(n, "POLICY") for i, n in enumerate(names) if not is_built_in(n)}
    recorded = {i: read_world_demos(find_demos(names[i])) for i in paths if holds_demos(names[i])}
    played = [name for index, name in enumerate(names) if index not in recorded]
    env, policies = find_policies(
        played, world, args, next((d.env for d in recorded.values()), None)
    )
    scenes = {i: scenes_of(in_env(demos, env, str(paths[i]))) for i, demos in recorded.items()}
    labels = dict(zip(paths, runs.short_names(list(paths.values())), strict=True))
    return env, [
        (labels.get(index, str(name)), scenes[index] if index in scenes else policies.pop(0))
        for index, name in enumerate(names)
    ]


def played_scenes(
    env: EnvId, policy: StoredPolicy, starts: Sequence[Scene], episodes: int, seed: int, det: bool
) -> Iterator[Scene]:
    from mairl import playing  # a replay alone needs no TensorFlow

    team = [policy] * len(env.spec.agents)
    rounds = playing.play(env, team, episodes, seed, playing.EVALUATION, det, starts)
    for scene in chain.from_iterable(map(scenes_of, rounds)):
        yield scene.relative(STAGES[env.name]) if starts and not starts[0].absolute else scene


def film(
    path: Path,
    env: EnvId,
    panels: Sequence[tuple[str, Source]],
    episodes: int,
    seed: int,
    size: int,
    frames_per_step: int = FRAMES_PER_STEP,
    det: bool = False,
) -> Video:
    """Policies start as the first recording among the panels does, or else as `seed` has it."""
    from mairl.report.frames import frames  # Matplotlib is slow to import

    labels = [label for label, _ in panels]
    starts = next((each[:episodes] for _, each in panels if isinstance(each, list)), [])
    streams = [
        each[:episodes]
        if isinstance(each, list)
        else played_scenes(env, each, starts, episodes, seed, det)
        for _, each in panels
    ]
    returns: list[list[list[float] | None]] = [[] for _ in panels]

    def side_by_side() -> Iterator[Sequence[Scene]]:
        together = zip(*streams, strict=True)
        for scenes in tqdm(together, "video", episodes, unit=" episodes", disable=None):
            for sums, scene in zip(returns, scenes, strict=True):
                sums.append(None if scene.rewards is None else scene.rewards.sum(0).tolist())
            yield scenes

    count = 0
    with video_writer(path) as add:
        for frame in frames(env, labels, side_by_side(), size, frames_per_step):
            add(frame)
            count += 1
    return Video(path, env.name, labels, episodes, count, count / FRAMES_PER_SECOND, returns)
