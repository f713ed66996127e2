"""Continuing one scene of a file from one of its frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.data.tracks.tracks import Tracks, plain
from mairl.data.tracks.world import at_step, role_codes
from mairl.environments.tracks.spec import World, world_of
from mairl.errors import MairlError
from mairl.evaluation.tracks.windows import Protocol, check_present
from mairl.policies.stored import StoredPolicy, on_device
from mairl.rollouts.prediction import Observed, futures
from mairl.utils import files, prng
from mairl.utils.parsers import number


class Moment(NamedTuple):
    """The agents of one step, and any that are replayed after it."""

    tracks: Tracks
    step: int
    frame: float
    rows: np.ndarray  # one for each agent: in that step, or else where it first appears after it
    replayed: np.ndarray

    def positions(self, offsets: Sequence[int]) -> np.ndarray:
        """Return the recorded positions so many steps from this one, [offsets, agents, 2]."""
        late = self.tracks.step[self.rows] - self.step
        return self.tracks.around(self.rows, np.array(offsets)[:, None] - late)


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


def continue_scene(
    stored: StoredPolicy, moment: Moment, steps: int, samples: int, seed: int
) -> np.ndarray:
    """Return paths [1 + samples, steps, agents, 2]: the noiseless prediction, then the samples."""
    world, tracks = world_of(stored.env.args), moment.tracks
    roles = role_codes(tracks.roles.tolist(), world, tracks.source)[tracks.role[moment.rows]]
    observed = Observed(moment.positions(range(1 - world.observe, 1)), 0 * roles, roles)
    if moment.replayed.any():
        replay = np.where(moment.replayed[:, None], moment.positions(range(1, steps + 1)), np.nan)
        observed = observed._replace(replay=replay, replayed=moment.replayed)
    root = prng.root_seed(seed, prng.ACTING)
    return futures(stored.env, on_device(stored), observed, steps, samples, root)


def as_rows(moment: Moment, paths: np.ndarray) -> Any:
    """Return paths [samples, steps, agents, 2] as a DataFrame, with the file's frames and ids."""
    import pandas as pd

    tracks, (sample, step, agent) = moment.tracks, np.nonzero(~np.isnan(paths[..., 0]))
    frames = [
        plain(moment.frame + tracks.frame_step * (1 + each)) for each in range(paths.shape[1])
    ]
    ids = tracks.ids[tracks.agent[moment.rows]]
    if all(each.removeprefix("-").isdecimal() and each == str(int(each)) for each in ids.tolist()):
        ids = np.array(list(map(int, ids)))
    x, y = paths[sample, step, agent].T
    columns = {"frame": np.array(frames)[step], "id": ids[agent], "x": x, "y": y}
    columns |= {"role": tracks.roles[tracks.role[moment.rows]][agent]} if any(tracks.roles) else {}
    return pd.DataFrame(columns | ({"sample": sample} if len(paths) > 1 else {}))


def write_array(path: Path, moment: Moment, paths: np.ndarray) -> None:
    """Write paths, with no axis for a single sample. Tracks from an array keep its columns."""
    if not moment.tracks.columns:
        paths, own = np.full([*paths.shape[:2], len(moment.tracks.ids), 2], np.nan), paths
        paths[:, :, moment.tracks.agent[moment.rows]] = own
    with files.atomic(path) as file:
        np.save(file, paths[0] if len(paths) == 1 else paths)
