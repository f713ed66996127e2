"""From a tracker's table or array to `Tracks`."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mairl.data.tables import Cells, Labels, Table, times_of
from mairl.data.tracks import times
from mairl.data.tracks.columns import EXAMPLE, Columns, as_option, find_columns, wide_columns
from mairl.data.tracks.tracks import Tracks, plain
from mairl.errors import MairlError

MOST_ROLES, MOST_STEPS, LARGEST = 16, 2**38, 1e15
OFF_GRID = 0.3  # of a step: clocks jitter, and times are rounded
SENTINEL, JUMP = r"-?(0|999+)|-1|-1000+", 5  # times the usual step
SCENE_GAP = 2**15  # steps, more than any history or prediction spans
FLAT = 0.25  # how far agents may move in z, as a share of how far they move in the plane
CENTRE = {"x": "centre x", "y": "centre y"}  # the columns that `with_centres` adds

log = logging.getLogger("mairl")


class WrongColumns(MairlError):
    """A table's numbers speak against the columns that it was to be read with."""


class Rows(NamedTuple):
    """A file's points as a reader gives them, unchecked and in any order. A lost one is NaN."""

    source: str
    frame: np.ndarray
    position: np.ndarray
    ids: Labels
    place: Callable[[Any], str]  # names a row, in messages
    roles: Labels | None = None
    scenes: Labels | None = None
    columns: str = ""  # empty for an array, whose agents keep their places
    map: str = ""  # WKT, if the file has its own
    in_degrees: bool = False


def grid_rows(source: str, points: np.ndarray, ids: Sequence[str], frames: Any = None) -> Rows:
    """Return the rows of points [frames, agents, ...]. By default, frames count from 0."""
    row, agent = np.indices(points.shape[:2]).reshape(2, -1)
    frame, who = row * 1.0 if frames is None else frames[row], Labels(agent, list(ids))
    return Rows(source, frame, points[row, agent], who, lambda at: f"frame {plain(frame[at])}")


def array_rows(source: str, array: np.ndarray) -> Rows:
    if array.ndim != 3 or array.shape[2] != 2 or array.dtype.kind not in "iuf":
        raise MairlError(
            f"{source} holds {array.dtype} of the shape {list(array.shape)}. Tracks are numbers "
            "[frames, agents, 2], with NaN where an agent is absent."
        )
    array = np.ma.filled(array.astype(float), np.nan)
    with np.errstate(invalid="ignore"):
        across, along = (np.diff(array, axis=axis).reshape(-1, 2) for axis in (1, 0))
    if is_smoother(across[across.any(axis=1)], along):  # agents that are lost may share a place
        raise MairlError(
            f"{source} has the shape {list(array.shape)}, and its agents move as if that were "
            "[agents, frames, 2]. Save it as [frames, agents, 2]: array.swapaxes(0, 1)."
        )
    return grid_rows(source, array, list(map(str, range(array.shape[1]))))


def is_smoother(other: np.ndarray, own: np.ndarray) -> bool:
    """Return whether the `other` reading's steps are far shorter, as real motion's would be."""
    lengths = [np.linalg.norm(each[np.isfinite(each).all(axis=1)], axis=1) for each in (other, own)]
    return min(map(len, lengths)) > 0 and bool(np.median(lengths[0]) < np.median(lengths[1]) / 4)


def is_swapped(when: np.ndarray, who: np.ndarray, position: np.ndarray) -> bool:
    """Return whether agents would move far more smoothly if frames and ids were swapped."""

    def steps(agent: np.ndarray, frame: np.ndarray) -> np.ndarray:
        order = np.lexsort([frame, agent])
        return np.diff(position[order], axis=0)[np.diff(agent[order]) == 0]

    return is_smoother(steps(when, who), steps(who, when))


def spreads_of(who: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return, for each column, the sum over agents of the standard deviation of their own rows."""
    import pandas as pd

    return pd.DataFrame(numbers).groupby(who).std().sum().to_numpy()


def is_flat(who: np.ndarray, position: np.ndarray) -> bool:
    """Return whether the z of positions [rows, 3] is a height or the like, and no coordinate."""
    x, y, z = spreads_of(who, position)
    return bool(z <= FLAT * np.hypot(x, y))


def with_centres(table: Table, centres_of: Callable[[Cells], np.ndarray]) -> Table:
    """Return a table of boxes with the columns CENTRE added."""
    names = [*table.names, *CENTRE.values()]

    def add(cells: Cells) -> Cells:
        frame = cells.frame.copy()
        frame[[len(names) - 2, len(names) - 1]] = centres_of(cells)
        return cells._replace(names=names, frame=frame)

    return table.edited(add)._replace(names=names)


def table_rows(table: Table, own: Mapping[str, str], given: Mapping[str, str] = {}) -> Rows:
    """Return a table's rows, by the user's columns, or else the layout's, or else the header."""
    columns = find_columns(table, {**own, **given})
    cells = table.read([c for kind in ("id", "role", "scene") for c in columns.get(kind, ())])
    count, shown = len(cells.frame), as_option(table, columns)
    frame = times_of(cells, *columns["frame"]) if "frame" in columns else np.arange(count) * 1.0
    cells = cells._replace(frame=cells.frame.replace([np.inf, -np.inf], np.nan))  # lost, in TRex
    if "x" in columns:
        ids, rows = cells.joint_labels(columns.get("id", ())), np.arange(count)
        ids = ids if "id" in columns else ids._replace(names=["0"])
        pairs = [[*columns["x"], *columns["y"]]]
    else:
        by_agent = wide_columns(table)
        rows, agent = np.divmod(np.arange(count * len(by_agent)), len(by_agent))
        pairs, ids = list(by_agent.values()), Labels(agent, list(by_agent))
        shown = f"{shown or 'a row for each frame'}, and side by side: {', '.join(by_agent)[:200]}"
    position = cells.numbers([column for pair in pairs for column in pair]).reshape(-1, 2)
    roles = cells.joint_labels(columns.get("role", ()), str.lower).select(rows)
    scenes = cells.joint_labels(columns.get("scene", ())).select(rows)
    who = scenes.codes * len(ids.names) + ids.codes
    if "id" in columns and (not table.has_header or given.keys() >= {"frame", "id"}):
        check_order(table, cells, columns, frame, position)
    if not table.has_header and "x" in given:
        check_motion(cells, columns, who, position)
    check_flat(table, cells, pairs, who, position, given.keys() >= {"x", "y"})
    log.info("%s: tracks with %s", table.source, shown)
    parts = frame[rows], position, ids, lambda row: cells.place(int(rows[row])), roles, scenes
    return Rows(table.source, *parts, shown)


def check_order(
    table: Table, cells: Cells, columns: Columns, frame: np.ndarray, position: np.ndarray
) -> None:
    """Refuse a table whose numbers do not look like the frames and ids that they are taken for."""
    ids = cells.labels(columns["id"][-1])
    doubt = f"{table.source} does not look like {as_option(table, columns)}"
    decimal = next((n for n in ids.names if re.fullmatch(r"[-\d]*[.,]\d+(e.\d+)?", n)), None)
    if decimal and not table.has_header:
        raise WrongColumns(
            f"{doubt}: {decimal} is no id. Say which column is which, by their numbers from 0, as "
            f"in {EXAMPLE}."
        )
    if len(columns["id"]) > 1 or not all(re.fullmatch(r"-?\d*", name) for name in ids.names):
        return
    who = np.array([float(name or "nan") for name in ids.names])[ids.codes]
    if is_swapped(frame, who, position):
        swapped = as_option(table, columns | {"frame": columns["id"], "id": columns["frame"]})
        raise WrongColumns(
            f"{doubt}: its agents move as if the frame and the id were swapped. Give --columns "
            f"{swapped}, or else name the columns frame, id, x and y in a header."
        )


def check_motion(cells: Cells, columns: Columns, who: np.ndarray, position: np.ndarray) -> None:
    """Refuse an x or y that never changes, as a height, while an unused column of decimals does."""
    unused = cells.frame.drop(columns=[each for own in columns.values() for each in own])
    others = unused.select_dtypes(float).to_numpy()
    if not (is_still := spreads_of(who, position) == 0).any():
        return
    if spreads_of(who, others[:, (others % 1 > 0).any(axis=0)]).any():
        axis = "xy"[is_still.argmax()]
        raise WrongColumns(
            f"{cells.source}: no agent ever moves in {axis}={columns[axis][0]}, and they do in a "
            "column that is not read. Check --columns, or name the columns in a header."
        )


def check_flat(
    table: Table, cells: Cells, pairs: Any, who: np.ndarray, position: np.ndarray, is_chosen: bool
) -> None:
    """Refuse a z that varies like a coordinate, unless the user has chosen the plane."""
    heights, words = np.full([len(cells.frame), len(pairs)], np.nan), table.words
    for index, (x, y) in enumerate(pairs):
        letters = zip(words[x], words[y], strict=False)
        name = "".join("z" if pair == ("x", "y") else pair[0] for pair in letters)
        if name != words[x] and name in words:
            with suppress(MairlError):  # it may be text
                heights[:, index] = cells.numbers([words.index(name)])[:, 0]
    z = heights.ravel()
    if np.isnan(z).all() or is_flat(who, np.column_stack([position, z])):
        return
    fault = f"{table.source} has a z that varies like a coordinate, and tracks are flat"
    if not is_chosen:
        x, y = (table.names[each] for each in pairs[0])
        remedy = "remove z" if len(pairs) > 1 else f"name it, as in --columns x={x},y={y}"
        raise MairlError(f"{fault}. To read a plane all the same, {remedy}.")
    log.info("%s: it is left out", fault)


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


def build_tracks(rows: Rows, resample: float | None = None) -> Tracks:
    """Return the points checked, sorted, and on a grid of steps, which may be of `resample`."""
    source, frame, position, ids, place, roles, scenes, columns, *_ = rows
    blank = Labels(np.zeros_like(ids.codes), [""])
    roles, scenes, is_seen = roles or blank, scenes or blank, ~np.isnan(position).all(axis=1)
    if not is_seen.any():
        raise MairlError(f"{source} holds no positions.")
    faults = {
        "has no frame": np.isnan(frame),
        "has no id": ids.is_blank,
        "has only one of x and y": np.isnan(position).any(axis=1),
        f"has a position beyond {LARGEST:g}": (np.abs(position) > LARGEST).any(axis=1),
    }
    for fault, has_it in faults.items():
        if len(bad := np.flatnonzero(has_it & is_seen)):
            raise MairlError(f"{source}: {place(bad[0])} {fault}. Fix or remove it.")
    who, kept = scenes.codes * len(ids.names) + ids.codes, np.flatnonzero(is_seen)
    while (is_lost := find_lost(source, frame[kept], position[kept], who[kept])).any():
        kept = kept[~is_lost]
    used_roles, role = np.unique(roles.codes[kept], return_inverse=True)
    if len(used_roles) > MOST_ROLES:
        raise MairlError(
            f"{source} has {len(used_roles)} roles, and {MOST_ROLES} is the most. Choose another "
            "column, or none: --columns role=none."
        )
    pairs, agent = np.unique(who[kept], return_inverse=True)
    if not columns:  # an agent that is never seen keeps its place, as a simulation's column
        pairs, agent = np.arange(len(ids.names)), who[kept]
    rank = np.lexsort([frame[kept], agent])
    agent, role, order = agent[rank], role[rank], kept[rank]
    frame, position = frame[order], position[order]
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
    returns = times.find_returns(agent, frame, position)
    owners = np.append(np.arange(len(pairs)), agent[returns])  # for each agent, whose id it has
    own_ids, agent = number_returns(source, own_ids, agent, returns)
    if resample:
        at, frame, position = times.resample(source, agent, frame, position, resample)
        agent, role, order = agent[at], role[at], order[at]
        goes_on, intervals = np.diff(agent) == 0, np.diff(frame)
    frame_step, scene = resample or usual_interval(intervals[goes_on]), scenes.codes[order]
    step = steps_of(source, scene, frame, frame_step)
    steps_apart = np.diff(step)
    is_off_grid = np.abs(intervals / frame_step - steps_apart) > OFF_GRID
    if (uneven := goes_on & (is_off_grid | (steps_apart < 1))).any():
        row = uneven.argmax()
        raise MairlError(
            f"{both(row)} have id {own_ids[agent[row]]} in frames {plain(frame[row])} and "
            f"{plain(frame[row + 1])}, and the usual step is {frame_step:.6g}. Frames must be "
            "evenly spaced, and no other id's may lie between them, though some may be missing. "
            "Interpolate them with --resample STEP, in the unit of those numbers."
        )
    apart, next_to = (np.bincount(scene[1:], goes_on & x) for x in (True, steps_apart == 1))
    if (is_sparse := (apart >= 50) & (next_to < apart / 5)).any():
        which = f" in scene {name}" if (name := scenes.names[is_sparse.argmax()]) else ""
        raise MairlError(
            f"{source}: ids are seldom in two frames in a row{which}, at a step of "
            f"{frame_step:.6g}. Give all one rate with --resample STEP, or name the right "
            "columns with --columns."
        )
    own_scenes = np.array(scenes.names)[pairs[owners] // len(ids.names)]
    names = own_ids, own_scenes, np.array(roles.names)[used_roles]
    found = Tracks(source, agent, step, frame, role, position, *names, frame_step, columns)
    return replace(found.where(np.argsort(agent, kind="stable")), reused=int(returns.sum()))


def number_returns(
    source: str, ids: np.ndarray, agent: np.ndarray, returns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids and each point's agent, with a new agent from each return on: 7~2 after 7."""
    owners, count = agent[returns], np.cumsum(returns)
    if not len(owners):
        return ids, agent
    mark = "~" * (1 + max(each.count("~") for each in ids))  # which no id has
    turns = 2 + np.arange(len(owners)) - np.searchsorted(owners, owners)
    added = [f"{ids[owner]}{mark}{turn}" for owner, turn in zip(owners, turns, strict=True)]
    message = "%s: %d times an id returns far away after a gap, and is another agent, such as %s"
    log.info(message, source, len(added), added[0])
    is_new = count > count[np.searchsorted(agent, agent)]
    return np.append(ids, added), np.where(is_new, len(ids) + count - 1, agent)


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
