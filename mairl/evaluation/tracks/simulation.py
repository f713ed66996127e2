"""Continuing one scene of a file from one of its frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mairl.data.tracks.tracks import Tracks, plain
from mairl.data.tracks.world import at_step
from mairl.environments.tracks.spec import World, world_of
from mairl.errors import MairlError
from mairl.evaluation.tracks.windows import Protocol, check_present, check_room
from mairl.policies.stored import StoredPolicy, on_device
from mairl.rollouts.simulation import Moment, simulate_scene
from mairl.utils import files, prng
from mairl.utils.parsers import number


def choose_scene(tracks: Tracks, scene: object) -> Tracks:
    names = list(dict.fromkeys(tracks.scenes[tracks.agent[np.argsort(tracks.step)]].tolist()))
    if scene is None and len(names) == 1:
        return tracks
    if names == [""]:
        raise MairlError(f"--scene cannot affect {tracks.source}, which has one. Leave it out.")
    if str(scene) not in names:
        shown = ", ".join(map(repr, names[:8])) + ", ..." * (len(names) > 8)
        raise MairlError(f"{tracks.source} has the scenes {shown}. Choose one with --scene.")
    return tracks.where(tracks.scenes[tracks.agent] == str(scene))


def step_at(tracks: Tracks, start: object) -> int:
    frame = number()("--start", start)
    nearest = np.abs(tracks.frame - frame).argmin()
    if abs(tracks.frame[nearest] - frame) > tracks.frame_step / 4:
        raise MairlError(
            f"nobody is in frame {plain(frame)} of {tracks.source}. The nearest frame with anybody "
            f"is {plain(tracks.frame[nearest])}."
        )
    return int(tracks.step[nearest])


def moment_at(
    tracks: Tracks, step: int, every: int, steps: int, replay: Sequence[str] = ()
) -> Moment:
    """Return the agents of a step. Those with an id or a role in `replay` follow the recording."""
    tracks, step = tracks.every(every, step), step // every
    rows, is_named = tracks.by_step[step], np.zeros(len(tracks), bool)
    for each in replay:
        kind, _, name = each.partition("=") if each.startswith(("id=", "role=")) else ("", "", each)
        has_role = (np.char.lower(tracks.roles) == name.lower())[tracks.role] & (kind != "id")
        has_id = (tracks.ids == name)[tracks.agent] & (kind != "role")
        if has_role.any() and has_id.any() and (has_role != has_id).any():
            raise MairlError(
                f"--replay: {name!r} is an id and a role. Give id={name} or role={name}."
            )
        if not (found := has_role | has_id).any():
            raise MairlError(
                f"--replay: {tracks.source} has no id or role {name!r}. It has the roles "
                f"{tracks.roles.tolist()}, and ids such as "
                f"{tracks.ids[tracks.agent[rows[:5]]].tolist()}."
            )
        is_named |= found
    if is_named[rows].all():
        raise MairlError("--replay leaves nobody to simulate.")
    later = np.flatnonzero(is_named & (tracks.step > step) & (tracks.step <= step + steps))
    if replay and not len(later):
        raise MairlError(
            "--replay needs a recording of what follows. Start from an earlier frame, with --start."
        )
    frame, rows = float(tracks.frame[rows[0]]), np.concatenate([rows, later])
    rows = rows[np.unique(tracks.agent[rows], return_index=True)[1]]
    check_present(tracks.source, len(rows))
    return Moment(tracks, step, frame, rows, is_named[rows])


def busy_moments(tracks: Tracks, world: World, protocol: Protocol, count: int) -> list[Moment]:
    """Return the step in which most agents go on, from each of `count` parts of the recording."""
    tracks = at_step(tracks, world)
    rows = np.arange(len(tracks))
    stays = ~np.isnan(tracks.around(rows, [1 - protocol.observe, protocol.predict])[..., 0])
    steps, which = np.unique(tracks.step, return_inverse=True)
    scores = np.bincount(which, stays[0] * (1 + stays[1]) + 1e-3)
    parts = np.array_split(np.arange(len(steps)), min(count, len(steps)))
    best = [int(steps[part[scores[part].argmax()]]) for part in parts]
    return [moment_at(tracks, step, 1, protocol.predict) for step in best]


def first_moment(tracks: Tracks, world: World) -> Moment:
    """Return the first step of the longest scene at which the agents' memory is filled."""
    scene = np.unique(tracks.scenes, return_inverse=True)[1][tracks.agent]
    tracks = at_step(tracks.where(scene == np.bincount(scene).argmax()), world)
    steps = np.unique(tracks.step)
    return moment_at(tracks, int(steps[min(world.observe - 1, len(steps) // 2)]), 1, 0)


def simulated(
    stored: StoredPolicy, moment: Moment, steps: int, samples: int, seed: int, det: bool = False
) -> list[Tracks]:
    """Return the steps after the moment, for each sample."""
    world, root = world_of(stored.env.args), prng.root_seed(seed, prng.ACTING)
    return simulate_scene(world, on_device(stored), moment, steps, samples, root, det)


def agents_of(moment: Moment, samples: Sequence[Tracks]) -> np.ndarray:
    return np.unique(
        np.concatenate([moment.tracks.agent[moment.rows], *(x.agent for x in samples)])
    )


def as_array(tracks: Tracks, agents: np.ndarray, steps: range) -> np.ndarray:
    """Return the positions of these agents, [steps, agents, 2], with NaN where one is absent."""
    own = tracks.where(np.isin(tracks.agent, agents) & np.isin(tracks.step, steps))
    found = np.full([len(steps), len(agents), 2], np.nan)
    found[own.step - steps.start, np.searchsorted(agents, own.agent)] = own.position
    return found


def as_rows(samples: Sequence[Tracks]) -> Any:
    """Return the samples as a DataFrame, by sample and frame, with the file's frames and ids."""
    import pandas as pd

    names, roles = samples[0].ids, samples[0].roles
    if all(
        each.removeprefix("-").isdecimal() and each == str(int(each)) for each in names.tolist()
    ):
        names = np.array(list(map(int, names)))
    found = []
    for sample, unsorted in enumerate(samples):
        own = unsorted.where(np.argsort(unsorted.step, kind="stable"))
        frames, which = np.unique(own.frame, return_inverse=True)
        columns = {"frame": np.array(list(map(plain, frames)))[which], "id": names[own.agent]}
        columns |= dict(zip("xy", own.position.T, strict=True))
        columns |= {"role": roles[own.role]} if any(roles) else {}
        found.append(pd.DataFrame(columns | ({"sample": sample} if len(samples) > 1 else {})))
    return pd.concat(found)


def write_array(path: Path, moment: Moment, samples: Sequence[Tracks], steps: int) -> None:
    """Write the samples, with no axis for a single one. Tracks from an array keep its columns."""
    tracks, span = moment.tracks, range(moment.step + 1, moment.step + 1 + steps)
    agents = agents_of(moment, samples) if tracks.columns else np.arange(len(tracks.ids))
    check_room(len(samples), steps, len(agents))
    paths = np.stack([as_array(each, agents, span) for each in samples])
    with files.atomic(path) as file:
        np.save(file, paths[0] if len(paths) == 1 else paths)
