"""Gaps and uneven times, in points that are sorted by agent and then by time."""

import numpy as np

from mairl.errors import MairlError

GAP, LONG_GAP = 1.5, 4  # times the usual interval
TOO_FAST = 1.5  # times the speed that 99% of steps stay below
MOST_POINTS, ON_GRID = 2 * 10**7, 1e-4


def find_returns(agent: np.ndarray, frame: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Return whether each point follows a gap, from further away than the agent could have come."""
    goes_on, intervals = np.diff(agent) == 0, np.diff(frame)
    speeds = np.linalg.norm(np.diff(position, axis=0), axis=1) / np.where(
        goes_on, intervals, np.inf
    )
    if not speeds.any():
        return np.zeros(len(agent), bool)
    is_gap = goes_on & (intervals > GAP * np.median(intervals[goes_on]))
    seen = np.pad(speeds * ~is_gap, 1)
    fast = np.quantile(seen[seen > 0], 0.99) if seen.any() else np.inf
    # Its own speeds beside the gap count too, since a ball outruns all the players.
    fastest = np.maximum(fast, np.maximum(seen[:-2], seen[2:]))
    return np.append(False, is_gap & (speeds > TOO_FAST * fastest))


def resample(
    source: str, agent: np.ndarray, frame: np.ndarray, position: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points at the multiples of `step`: the row before each, its time and position."""
    import pandas as pd

    after = np.minimum(np.arange(len(agent)) + 1, len(agent) - 1)
    intervals = pd.Series(frame[after] - frame).where(np.diff(agent, append=-1) == 0)
    own = intervals.groupby(agent)  # each collar may have its own rate
    usual = own.transform("median").where(own.transform("count") > LONG_GAP, intervals.median())
    is_bridged = (intervals <= np.maximum(LONG_GAP * usual, 2 * step)).to_numpy()
    first = np.ceil(frame / step - ON_GRID)
    counts = np.where(is_bridged, first[after], np.floor(frame / step + ON_GRID) + 1) - first
    if not 2 * len(np.unique(agent[counts > 0])) <= counts.sum() <= MOST_POINTS or not counts.any():
        raise MairlError(
            f"--resample {step:g} gives {counts.sum():,.0f} points of {source}, whose usual "
            f"interval is {intervals.median():.6g}. Give a step nearer to that."
        )
    rows = np.repeat(np.arange(len(agent)), counts.astype(int))
    times = step * (first[rows] + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows])
    share = (times - frame[rows]) / np.where(is_bridged, intervals, np.inf)[rows]
    moved = share[:, None] * (position[after] - position)[rows]
    return rows, times.round(9), position[rows] + moved
