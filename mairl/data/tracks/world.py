"""From tracks to their env: the measures that set its units, and the points that it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mairl.data.tracks import areas, ways
from mairl.data.tracks.tracks import Tracks
from mairl.environments.spec import EnvId
from mairl.environments.tracks.spec import (
    GRID,
    NO_WAY,
    SLOTS,
    Arrivals,
    Moments,
    Points,
    Recorded,
    World,
    tracks_env,
)
from mairl.errors import MairlError

LEAST_STEPS = 20  # from which an acceleration follows
CLEARANCE = 0.05  # the share of agents that have a neighbour within it
OTHER_UNITS, OTHER_RATE, MANY_STEPS = 3.0, 8.0, 500
LEAST_ACCELERATION = 0.01
TOP_SPEED = 1.2  # times the recording's
SPARE_SLOTS, MOST_SLOTS = 1.25, 256  # of a scene in training, where a queue may grow


def split(tracks: Tracks, world: World) -> tuple[Tracks, int | None]:
    """Return the part to train on, and the first held-out step if the file can spare any."""
    steps = np.unique(tracks.step)
    count = max(round(world.held_out * len(steps)), world.predict)
    if not world.held_out or count > len(steps) / 2:
        return tracks, None
    return tracks.where(tracks.step < steps[-count]), int(steps[-count])


def stride(tracks: Tracks, world: World) -> int:
    """Return the file's steps in one of the run's, which is 1 for the run's own simulations."""
    return 1 if np.isclose(tracks.frame_step, world.frame_step, rtol=0.02, atol=0) else world.every


def at_step(tracks: Tracks, world: World) -> Tracks:
    return tracks.every(stride(tracks, world), int(tracks.step.min()))


def training_parts(found: Sequence[Tracks], world: World) -> list[Tracks]:
    return [split(at_step(each, world), world)[0] for each in found]


def round_digits(value: float) -> float:
    """Return three digits, so that the last ones, which depend on the units, change nothing."""
    return float(f"{value:.3g}")


def measure_world(found: Sequence[Tracks], options: Mapping[str, Any], has_latent: bool) -> World:
    world = World(**options, has_latent=has_latent, shares_latent=has_latent)
    world = replace(world, frame_step=found[0].frame_step * world.every)
    parts, name = training_parts(found, world), found[0].source
    velocities, changes = (np.concatenate([p.differences(n) for p in parts]) for n in (1, 2))
    if len(changes) < LEAST_STEPS:
        raise MairlError(
            f"{name} is too short to learn from: an agent is seen three steps in a row only "
            f"{len(changes)} times, and training needs {LEAST_STEPS}."
        )
    if not velocities.any():
        raise MairlError(f"nobody moves in {name}. Check its columns with mairl inspect.")
    speeds, sizes = (np.linalg.norm(each, axis=1) for each in (velocities, changes))
    # A tracker that swaps two ids makes jumps, which must not set the units.
    speed = float(speeds.clip(max=np.quantile(speeds[speeds > 0], 0.99)).mean())
    change = np.sqrt(np.mean(sizes.clip(max=np.quantile(sizes, 0.99)) ** 2) / 2) / speed
    spacings = np.concatenate([each.spacings for each in parts]) / speed
    close, usual = np.quantile(spacings, [CLEARANCE, 0.5]) if len(spacings) else (0.0, 1.0)
    x, y = np.concatenate([each.position for each in parts]).mean(axis=0).tolist()
    crowd = max(np.unique(each.step, return_counts=True)[1].max(initial=0) for each in parts)
    world = replace(
        world,
        roles=tuple(sorted({role.lower() for each in found for role in each.roles.tolist()})),
        centre=(x, y),
        speed=speed,
        acceleration=round_digits(max(change, LEAST_ACCELERATION)),
        spacing=round_digits(usual) or 1.0,
        clearance=round_digits(close),
        top_speed=round_digits(TOP_SPEED * np.quantile(speeds[speeds > 0], 0.999) / speed),
        navigates=True,
        has_maps=any(each.map for each in found),
        slots=int(np.clip(16 * np.ceil(SPARE_SLOTS * crowd / 16), SLOTS, MOST_SLOTS)),
    )
    return replace(world, enclosure=areas.enclosure_of(parts, world))


def check_units(tracks: Tracks, world: World, of_what: str) -> None:
    """Refuse tracks whose speeds and spacings both differ alike. Either alone may be the scene."""
    tracks = at_step(tracks, world)
    speeds = np.linalg.norm(tracks.differences(1), axis=1)
    if not len(speeds):
        return
    ratios = [speed := float(speeds.mean()) / world.speed]
    if world.clearance and len(tracks.spacings):
        ratios.append(float(np.median(tracks.spacings)) / world.speed / world.spacing)
    alike = len(ratios) > 1 and (min(ratios) > OTHER_UNITS or max(ratios) < 1 / OTHER_UNITS)
    alike |= min(ratios) > OTHER_RATE
    if alike or (len(speeds) > MANY_STEPS and not 1 / OTHER_RATE < speed < OTHER_RATE):
        raise MairlError(
            f"{tracks.source} seems to have other units or another frame rate than {of_what}: its "
            f"steps are {speed:.3g} times as long. Convert it."
        )


def role_codes(names: Sequence[str], world: World, source: str) -> np.ndarray:
    if not world.role_columns:
        return np.zeros(len(names), np.int64)
    for name in names:
        if name.lower() not in world.roles:
            has = f"the role {name!r}" if name else "an agent with no role"
            raise MairlError(f"{source} has {has}, and the run knows {list(world.roles)}.")
    return np.array([world.roles.index(name.lower()) for name in names], np.int64)


def tables_of(parts: Sequence[Tracks], world: World) -> Recorded:
    """Return the points that episodes start from. Gaps that memory spans are filled in."""
    from scipy.spatial import KDTree  # slow to import

    position = (np.concatenate([each.position for each in parts]) - world.centre) / world.speed
    role = np.concatenate([role_codes(p.roles.tolist(), world, p.source)[p.role] for p in parts])
    apart = np.concatenate([np.diff(each.keys, prepend=-(2**41)) for each in parts])
    moment = np.concatenate([each.step + index * 2**40 for index, each in enumerate(parts)])
    moment = np.unique(moment, return_inverse=True)[1]
    is_first = apart >= world.observe
    rows = np.cumsum(np.where(is_first, 1, apart)) - 1
    every = np.arange(rows[-1] + 1)
    filled = np.rint(GRID * np.column_stack([np.interp(every, rows, x) for x in position.T]))
    firsts, before = rows[is_first], np.searchsorted(rows, every, "right") - 1
    track = np.searchsorted(firsts, every, "right") - 1
    shuffled = np.random.default_rng(0).permutation(moment.max() + 1)[moment]
    near = np.argsort(KDTree(filled[rows]).indices)
    order = np.lexsort([near, shuffled])

    found = [areas.area_of(each, world) for each in parts]
    cells = min(ways.MOST_CELLS, ways.ALL_CELLS // max(1, sum(len(each.exits) for each in found)))
    floors = [ways.floor_of(each, world, cells) for each in found]
    origins = (np.array([world.centre, *(x.origin for x in floors)]) - world.centre) / world.speed
    area = np.repeat(1 + np.arange(len(parts)), list(map(len, parts)))
    by_agent = [
        ways.way_rows(floors, index, ways.choose_exits(*each, world))
        for index, each in enumerate(zip(found, floors, parts, strict=True))
    ]
    agent = np.cumsum(np.concatenate([np.diff(x.agent, prepend=-1) > 0 for x in parts])) - 1
    way, comes = np.concatenate(by_agent)[agent], np.flatnonzero(np.diff(agent, prepend=-1))
    comes = comes[way[comes] != NO_WAY]  # where nobody leaves, nobody is added
    comes = comes[np.argsort(moment[comes], kind="stable")]
    places = filled[rows[comes]] / GRID - origins[area[comes]]
    arrivals = Arrivals(places, moment[comes], way[comes], role[comes])

    _, begin, size = np.unique(moment[order], return_index=True, return_counts=True)
    step, spans = np.concatenate([x.step for x in parts]), list(map(areas.scene_spans, parts))
    keys = (step + area * 2**40)[order[begin]]
    since, until = (
        np.searchsorted(keys, (each + area * 2**40)[order[begin]]) for each in np.hstack(spans)
    )
    following = np.searchsorted(arrivals.step, np.arange(len(begin)), "right")
    points = Points(
        filled.astype(np.int64),
        firsts[track],
        np.append(firsts[1:], len(every))[track] - 1,
        (rows[before] == every).astype(np.int64),
        role[before],
        moment[before],
        rows[order],
        area[before],
        way[before],
        Moments(begin, size, following, until, since),
        np.rint(GRID * origins).astype(np.int64),
        np.array([0, *(each.is_map for each in found)]),
    )
    return Recorded((points, ways.areas_of(floors, arrivals)))


def env_of(found: Sequence[Tracks], world: World) -> EnvId:
    parts = [each for each in training_parts(found, world) if len(each)]
    return tracks_env(world, tables_of(parts, world))
