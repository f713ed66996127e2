"""From a tracker's table or array to `Tracks`."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mairl.data.tables import Cells, Labels, Table, times_of
from mairl.data.tracks.columns import REQUIRED, Columns, as_option, find_columns, wide_columns
from mairl.data.tracks.tracks import Tracks, plain
from mairl.errors import MairlError

MOST_ROLES, MOST_STEPS, LARGEST = 16, 2**38, 1e15
OFF_GRID = 0.3  # of a step: clocks jitter, and times are rounded
SENTINEL, JUMP = r"-?(0|999+)|-1|-1000+", 5  # times the usual step
SCENE_GAP = 2**15  # steps, more than any history or prediction spans

log = logging.getLogger("mairl")


def from_array(source: str, array: np.ndarray) -> Tracks:
    if array.ndim != 3 or array.shape[2] != 2 or array.dtype.kind not in "iuf":
        raise MairlError(
            f"{source} holds {array.dtype} of the shape {list(array.shape)}. Tracks are numbers "
            "[frames, agents, 2], with NaN where an agent is absent."
        )
    array = np.ma.filled(array.astype(float), np.nan)
    frame, agent = np.nonzero(~np.isnan(array).all(axis=2))
    ids = Labels(agent, list(map(str, range(array.shape[1]))))
    blank = Labels(np.zeros_like(agent), [""])
    points = frame * 1.0, array[frame, agent], ids, blank, blank
    found = build_tracks(source, *points, lambda row: f"frame {frame[row]}")
    # An agent that is never seen keeps its place, so that a simulation has the same columns.
    found = replace(found, agent=found.ids.astype(int)[found.agent], ids=np.array(ids.names))
    found = replace(found, scenes=np.full(len(ids.names), ""))
    if is_smoother(np.diff(array, axis=1).reshape(-1, 2), found.differences(1)):
        raise MairlError(
            f"{source} has the shape {list(array.shape)}, and its agents move as if that were "
            "[agents, frames, 2]. Save it as [frames, agents, 2]: array.swapaxes(0, 1)."
        )
    return found


def is_smoother(other: np.ndarray, own: np.ndarray) -> bool:
    """Return whether the `other` reading's steps are far shorter, as real motion's would be."""
    lengths = [np.linalg.norm(each[np.isfinite(each).all(axis=1)], axis=1) for each in (other, own)]
    return min(map(len, lengths)) > 0 and bool(np.median(lengths[0]) < np.median(lengths[1]) / 4)


def from_table(table: Table, given: Mapping[str, str]) -> Tracks:
    columns = find_columns(table, given)
    cells = table.read([c for kind in ("id", "role", "scene") for c in columns.get(kind, ())])
    count, shown = len(cells.frame), as_option(table, columns)
    frame = times_of(cells, *columns["frame"]) if "frame" in columns else np.arange(count) * 1.0
    cells = cells._replace(frame=cells.frame.replace([np.inf, -np.inf], np.nan))  # lost, in TRex
    if "x" in columns:
        ids, rows = cells.joint_labels(columns.get("id", ())), np.arange(count)
        ids = ids if "id" in columns else ids._replace(names=["0"])
        position = cells.numbers([*columns["x"], *columns["y"]])
    else:
        by_agent = wide_columns(table)
        rows, agent = np.divmod(np.arange(count * len(by_agent)), len(by_agent))
        position = cells.numbers([c for pair in by_agent.values() for c in pair]).reshape(-1, 2)
        ids = Labels(agent, list(by_agent))
        shown = f"{shown or 'a row for each frame'}, and side by side: {', '.join(by_agent)[:200]}"
    seen = ~np.isnan(position).all(axis=1)
    rows, ids, position = rows[seen], ids.select(seen), position[seen]
    roles = cells.joint_labels(columns.get("role", ()), str.lower).select(rows)
    scenes = cells.joint_labels(columns.get("scene", ())).select(rows)
    if not table.has_header and not given.keys() & set(REQUIRED):
        check_order(cells, columns)
    log.info("%s: tracks with %s", table.source, shown)
    parts = frame[rows], position, ids, roles, scenes
    return build_tracks(table.source, *parts, lambda row: cells.place(rows[row]), shown)


def check_order(cells: Cells, columns: Columns) -> None:
    """Refuse a table with no header whose numbers do not look like frame, id, x, y."""
    ids = cells.labels(columns["id"][0])
    doubt = (
        f"{cells.source} has no header, and does not look like frame, id, x, y: {{}}. Say which "
        "column is which, by their numbers from 0, as in --columns id=0,frame=1,x=2,y=3."
    )
    if decimal := next((n for n in ids.names if re.fullmatch(r"[-\d]*[.,]\d+(e.\d+)?", n)), None):
        raise MairlError(doubt.format(f"{decimal} is no id"))
    if not all(re.fullmatch(r"-?\d+", name) for name in ids.names if name):
        return
    who = np.array([float(name or "nan") for name in ids.names])[ids.codes]
    when, position = times_of(cells, *columns["frame"]), cells.numbers([2, 3])

    def steps(agent: np.ndarray, frame: np.ndarray) -> np.ndarray:
        order = np.lexsort([frame, agent])
        return np.diff(position[order], axis=0)[np.diff(agent[order]) == 0]

    if is_smoother(steps(when, who), steps(who, when)):
        raise MairlError(doubt.format("its agents move as if the id came first"))


def find_lost(source: str, when: np.ndarray, position: np.ndarray, who: np.ndarray) -> np.ndarray:
    """Return whether each point is a tracker's stand-in, such as (0, 0), which agents jump to."""
    is_lost, same = np.zeros(len(when), bool), position[position[:, 0] == position[:, 1], 0]
    values = [x for x in np.unique(same[same % 1 == 0]) if re.fullmatch(SENTINEL, f"{x:.0f}")]
    if not values:
        return is_lost
    order = np.lexsort([when, who])
    lengths = np.linalg.norm(np.diff(position[order], axis=0), axis=1)
    moves = (np.diff(who[order]) == 0) & (lengths > 0)
    for at in values:
        is_at = (position == at).all(axis=1)
        before, after = is_at[order][:-1], is_at[order][1:]
        jumps, usual = lengths[moves & (before != after)], lengths[moves & ~before & ~after]
        if len(jumps) and len(usual) and np.median(jumps) > JUMP * np.median(usual):
            log.info("%s: %d points at (%g, %g) are taken as lost", source, is_at.sum(), at, at)
            is_lost |= is_at
    return is_lost


def build_tracks(
    source: str,
    frame: np.ndarray,
    position: np.ndarray,
    ids: Labels,
    roles: Labels,
    scenes: Labels,
    place: Callable[[Any], str],
    columns: str = "",
) -> Tracks:
    """Return the points checked, sorted, and on a grid of steps. `place` names a row."""
    if not len(frame):
        raise MairlError(f"{source} holds no positions.")
    faults = {
        "has no frame": np.isnan(frame),
        "has no id": ids.is_blank,
        "has only one of x and y": np.isnan(position).any(axis=1),
        f"has a position beyond {LARGEST:g}": (np.abs(position) > LARGEST).any(axis=1),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise MairlError(f"{source}: {place(rows.argmax())} {fault}. Fix or remove it.")
    who, kept = scenes.codes * len(ids.names) + ids.codes, np.arange(len(frame))
    while (is_lost := find_lost(source, frame[kept], position[kept], who[kept])).any():
        kept = kept[~is_lost]
    used_roles, role = np.unique(roles.codes[kept], return_inverse=True)
    if len(used_roles) > MOST_ROLES:
        raise MairlError(
            f"{source} has {len(used_roles)} roles, and {MOST_ROLES} is the most. Choose another "
            "column, or none: --columns role=none."
        )
    pairs, agent = np.unique(who[kept], return_inverse=True)
    rank = np.lexsort([frame[kept], agent])
    agent, role, order = agent[rank], role[rank], kept[rank]
    frame, scene = frame[order], scenes.codes[order]
    own_ids = np.array(ids.names)[pairs % len(ids.names)]

    def both(row: Any) -> str:
        return f"{source}: {place(order[row])} and {place(order[row + 1])}"

    goes_on, intervals = np.diff(agent) == 0, np.diff(frame)
    if (twice := goes_on & (intervals == 0)).any():
        row = twice.argmax()
        raise MairlError(
            f"{both(row)} are both id {own_ids[agent[row]]} in frame {plain(frame[row])}. Keep "
            "one. If another column tells them apart, name it, as in --columns id=NAME, "
            "id=team+number or scene=trial."
        )
    if not goes_on.any() and len(np.unique(frame)) > 1:
        raise MairlError(
            f"{source}: no id is in two frames, with {columns or 'this layout'}. Name the right "
            "columns, as in --columns id=NAME or --columns scene=none."
        )
    frame_step = usual_interval(intervals[goes_on])
    step = steps_of(source, scene, frame, frame_step)
    steps_apart = np.diff(step)
    is_off_grid = np.abs(intervals / frame_step - steps_apart) > OFF_GRID
    if (uneven := goes_on & (is_off_grid | (steps_apart < 1))).any():
        row = uneven.argmax()
        raise MairlError(
            f"{both(row)} have id {own_ids[agent[row]]} in frames {plain(frame[row])} and "
            f"{plain(frame[row + 1])}, and the usual step is {frame_step:.6g}. Frames must be "
            "evenly spaced, and no other id's may lie between them, though some may be missing. "
            "Resample them."
        )
    apart, next_to = (np.bincount(scene[1:], goes_on & x) for x in (True, steps_apart == 1))
    if (is_sparse := (apart >= 50) & (next_to < apart / 5)).any():
        which = f" in scene {name}" if (name := scenes.names[is_sparse.argmax()]) else ""
        raise MairlError(
            f"{source}: ids are seldom in two frames in a row{which}, at a step of "
            f"{frame_step:.6g}. Give all one frame rate, or name the right columns with --columns."
        )
    names = np.array(scenes.names)[pairs // len(ids.names)], np.array(roles.names)[used_roles]
    points = agent, step, frame, role, position[order]
    return Tracks(source, *points, own_ids, *names, frame_step, columns)


def usual_interval(intervals: np.ndarray) -> float:
    """Return the shortest interval that is common. The longer ones are gaps."""
    if not len(intervals):
        return 1.0
    short = np.quantile(intervals, 0.1, method="lower")
    usual = intervals[np.abs(intervals / short - 1) < 2 * OFF_GRID]
    are_frames = (usual % 1 == 0).all() and short < 10
    return float(np.median(usual) if are_frames else f"{usual.mean():.9g}")


def steps_of(source: str, scene: np.ndarray, frame: np.ndarray, frame_step: float) -> np.ndarray:
    """Return each point's step. Each interval is rounded by itself, so errors do not add up."""
    order = np.lexsort([frame, scene])
    apart = np.where(np.diff(scene[order]), SCENE_GAP, np.rint(np.diff(frame[order]) / frame_step))
    if apart.sum() > MOST_STEPS:
        raise MairlError(f"{source} spans more than {MOST_STEPS:,} steps. Check its frames.")
    step = np.zeros(len(frame), np.int64)
    step[order[1:]] = np.cumsum(apart)
    return step
