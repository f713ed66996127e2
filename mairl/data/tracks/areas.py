"""Where the agents of a recording can go, and where they come and leave, in the file's units."""

from typing import Any, NamedTuple

import numpy as np

from mairl.data.tracks.tracks import Tracks
from mairl.environments.tracks.spec import World

NEARBY, JUDGED_ENDS = 96, 2000  # points around a track's end, and ends that are clustered
MOST_EXITS = 12
EXIT_WIDTH, EXIT_DEPTH, WIDEST_DOOR = 8.0, 2.0, 24.0  # in sizes of an agent
LEAVING_SHARE, LEAVERS = 0.1, 5  # a scene has exits if that share of its agents leave, or so many
STRAIGHT = 0.85  # displacement over the length of a path, for a group that travels on
NO_EXIT = -1


class Area(NamedTuple):
    shape: Any  # a Shapely polygon, or None where agents go anywhere
    corner: Any  # its least x and y
    is_map: bool
    exits: list[np.ndarray]  # for each, the points at which agents leave
    exit: np.ndarray  # for each agent of `ends_of`: the one that it was seen to take, or NO_EXIT


def ends_of(tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last row of each agent that has any."""
    firsts = np.flatnonzero(np.diff(tracks.agent, prepend=-1))
    return firsts, np.append(firsts[1:], len(tracks)) - 1


def scene_spans(tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last step of each row's scene."""
    import pandas as pd

    by_scene = pd.Series(tracks.step).groupby(
        np.unique(tracks.scenes, return_inverse=True)[1][tracks.agent]
    )
    return by_scene.transform("min").to_numpy(), by_scene.transform("max").to_numpy()


def leavers(tracks: Tracks, world: World) -> np.ndarray:
    """Return whether each agent leaves: its track ends where most others' begin or end.

    A track that the tracker has lost ends where others pass on.
    """
    from scipy.spatial import KDTree  # slow to import

    (firsts, lasts), (since, until) = ends_of(tracks), scene_spans(tracks)
    first, last = (np.repeat(tracks.step[each], lasts - firsts + 1) for each in (firsts, lasts))
    soon = max(world.observe, 3 * world.size)
    is_brief = ((tracks.step - first < soon) & (first > since)) | (
        (last - tracks.step < soon) & (last < until)
    )
    ends_early, count = (last < until)[lasts], min(NEARBY, len(tracks))
    tree = KDTree(tracks.position, balanced_tree=False)
    near = tree.query(tracks.position[lasts], [*range(1, count + 1)])[1]
    is_other = tracks.agent[near] != tracks.agent[lasts, None]
    is_other &= is_other.cumsum(axis=1) <= NEARBY // 4
    leaves = ends_early & (2 * (is_brief[near] & is_other).sum(axis=1) > is_other.sum(axis=1))
    least = max(2, ends_early.sum() / 3, min(LEAVING_SHARE * len(lasts), LEAVERS))
    return leaves & (leaves.sum() >= least)


def outermost(ends: np.ndarray, rows: np.ndarray, tracks: Tracks, world: World) -> np.ndarray:
    """Return an exit's points, without those from which most of its leavers still have a way to go.

    `rows` are the leavers' last. Otherwise one track that is lost early would end them all there.
    """
    from scipy.spatial import KDTree

    own = np.isin(tracks.agent, tracks.agent[rows])
    goals = tracks.position[rows[np.searchsorted(tracks.agent[rows], tracks.agent[own])]]
    left = np.linalg.norm(goals - (points := tracks.position[own]), axis=1)
    near = KDTree(points).query(ends, [*range(1, min(NEARBY // 8, len(rows)) + 1)])[1]
    onward = np.median(left[near], axis=1) / world.speed
    return ends[onward <= np.median(onward) + EXIT_DEPTH * max(world.size, 1)]


def find_exits(tracks: Tracks, world: World) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the exits, which are clusters of the leavers' last points, and each agent's."""
    from scipy.cluster import hierarchy
    from scipy.spatial import KDTree
    from scipy.spatial.distance import pdist

    taken = np.full(len(leaves := leavers(tracks, world)), NO_EXIT)
    if not leaves.any():
        return [], taken
    ends = tracks.position[rows := ends_of(tracks)[1][leaves]]
    some = ends[:: -(-len(ends) // JUDGED_ENDS)]
    apart = pdist(some) / (world.size * world.speed)
    # In two halves, a wide door would make agents cross each other to reach their own.
    door = hierarchy.fcluster(hierarchy.linkage(apart, "single"), EXIT_DEPTH, "distance")
    apart[pdist(door[:, None]) == 0] *= EXIT_WIDTH / WIDEST_DOOR
    tree = hierarchy.linkage(apart, "complete")
    labels = hierarchy.fcluster(tree, EXIT_WIDTH, "distance")
    if labels.max() > MOST_EXITS:
        labels = hierarchy.fcluster(tree, MOST_EXITS, "maxclust")
    taken[leaves] = labels[KDTree(some).query(ends)[1]] - 1
    exits = [(some[labels == k + 1], rows[taken[leaves] == k]) for k in range(labels.max())]
    return [outermost(*each, tracks, world) for each in exits], taken


def travels(tracks: Tracks) -> bool:
    """Return whether most agents go on one way, as a migrating flock or any short clip does."""
    (firsts, lasts), at = ends_of(tracks), tracks.position
    path = np.cumsum(np.linalg.norm(np.diff(at, axis=0, prepend=at[:1]), axis=1))
    displacement = np.linalg.norm(at[lasts] - at[firsts], axis=1)
    return bool(displacement.sum() >= STRAIGHT * (path[lasts] - path[firsts]).sum())


def hull_of(points: np.ndarray, world: World) -> Any:
    """Return a convex polygon with few sides, a little larger than the points need."""
    import shapely

    size, line = world.size * world.speed, shapely.linestrings(np.vstack([points, points[:1]]))
    return line.convex_hull.buffer(size / 4, quad_segs=2).simplify(size / 8)


def area_of(tracks: Tracks, world: World) -> Area:
    """Return the map, or else what the recording covers, with that of the run if they overlap."""
    import shapely

    exits, taken = find_exits(tracks, world)
    if tracks.map:
        return Area(shape := shapely.from_wkt(tracks.map), shape.bounds[:2], True, exits, taken)
    points, known = tracks.position, shapely.from_wkt(world.enclosure or "POLYGON EMPTY")
    if not exits and shapely.contains_xy(known, points).mean() > 0.5:
        shape = shapely.union(known, hull_of(points, world)).convex_hull
    else:
        shape = hull_of(points, world) if exits or not travels(tracks) else None
    return Area(shape, shape.bounds[:2] if shape else points.min(axis=0), False, exits, taken)


def enclosure_of(parts: list[Tracks], world: World) -> str:
    """Return `World.enclosure`. Files that do not overlap are of other places, and give none."""
    import shapely

    found = [area_of(each, world) for each in parts if len(each) and not each.map]
    shapes = [each.shape for each in found if each.shape and not each.exits]
    if not shapes or not shapely.intersects(shapes[0], shapes).all():
        return ""
    return str(shapely.union_all(shapes).convex_hull.wkt)
