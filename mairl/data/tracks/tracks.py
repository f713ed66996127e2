"""Tracks in memory, on a regular grid of steps."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mairl.storage import archives

BY_ROW = "agent", "step", "frame", "role", "position"


@dataclass(frozen=True, eq=False, repr=False)
class Tracks:
    """One file's points, sorted by agent and then by step. No two scenes share an agent or step."""

    source: str
    agent: np.ndarray  # an index into `ids` and `scenes`
    step: np.ndarray  # the frame's place on the grid
    frame: np.ndarray  # as the file numbers it
    role: np.ndarray  # an index into `roles`
    position: np.ndarray  # float64 [rows, 2], in the file's units
    ids: np.ndarray  # text
    scenes: np.ndarray  # text, which is empty where the file has one scene
    roles: np.ndarray  # text
    frame_step: float  # frames in a step
    columns: str = ""  # those that were read, as --columns would name them
    map: str = ""  # the walkable area as WKT, in the file's units, if one was given
    reading: str = "{}"  # how the file was read, as JSON
    reused: int = 0  # how often an id returned far away, and became another agent

    @property
    def read_with(self) -> dict[str, Any]:
        """Return the reader's name, the options that it had, and any projection's centre."""
        return dict(json.loads(self.reading))

    def __len__(self) -> int:
        return len(self.step)

    def where(self, kept: np.ndarray) -> "Tracks":
        return replace(self, **{name: getattr(self, name)[kept] for name in BY_ROW})

    def every(self, count: int, through: int = 0) -> "Tracks":
        """Return each count-th step alone, with the step `through` among them."""
        kept = self.where(self.step % count == through % count)
        return replace(kept, step=kept.step // count, frame_step=self.frame_step * count)

    @cached_property
    def keys(self) -> np.ndarray:
        """Return a rising number for each point's agent and step, to find it by bisection."""
        return self.agent * 2**40 + self.step

    def around(self, rows: np.ndarray, offsets: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return each row's position so many steps later, as [offsets, rows, 2], or else NaN."""
        wanted = self.keys[rows] + np.reshape(offsets, [len(offsets), -1])
        found = np.searchsorted(self.keys, wanted).clip(max=len(self) - 1)
        return np.where((self.keys[found] == wanted)[..., None], self.position[found], np.nan)

    def differences(self, order: int) -> np.ndarray:
        """Return velocities or accelerations, wherever an agent is seen for long enough."""
        unbroken = self.keys[order:] - self.keys[:-order] == order
        return np.diff(self.position, order, axis=0)[unbroken]

    @cached_property
    def by_step(self) -> dict[int, np.ndarray]:
        """Return the rows of each step that has any."""
        order = np.argsort(self.step, kind="stable")
        steps, firsts = np.unique(self.step[order], return_index=True)
        return dict(zip(steps.tolist(), np.split(order, firsts)[1:], strict=True))

    @cached_property
    def spacings(self) -> np.ndarray:
        """Return each point's distance to the nearest other agent, where there is one."""
        return nearest_distances(self.position, self.step)

    def count_outside(self) -> int:
        """Return the number of points that are outside the map."""
        import shapely  # slow to import

        return int((~shapely.intersects_xy(shapely.from_wkt(self.map), self.position)).sum())

    def describe(self) -> dict[str, Any]:
        speeds = np.linalg.norm(self.differences(1), axis=1)
        return {
            "kind": "tracks",
            "agents": len(set(self.ids[np.unique(self.agent)])),
            "frames": len(np.unique(self.frame)),
            "points": len(self),
            "scenes": len(set(self.scenes)),
            "roles": self.roles.tolist() if any(self.roles) else [],
            "first_frame": plain(self.frame.min()),
            "last_frame": plain(self.frame.max()),
            "frame_step": plain(self.frame_step),
            "most_at_once": int(np.unique(self.step, return_counts=True)[1].max()),
            "mean_speed": float(speeds.mean()) if len(speeds) else None,
            "x": [float(self.position[:, 0].min()), float(self.position[:, 0].max())],
            "y": [float(self.position[:, 1].min()), float(self.position[:, 1].max())],
            "columns": self.columns,
            "format": self.read_with.get("reader"),
            "reused_ids": self.reused,
            **{k: v for k, v in self.read_with.items() if k in ("keypoint", "centre")},
            **({"map": self.map, "outside_map": self.count_outside()} if self.map else {}),
        }


def plain(number: float) -> int | float:
    """Return the number without the decimals that a whole number or rounding has."""
    return int(number) if float(number).is_integer() else float(f"{number:.15g}")


def nearest_distances(position: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return each point's distance to the nearest other of its group, where there is one."""
    from scipy.spatial import KDTree  # slow to import

    if not len(position):
        return np.zeros(0)
    # A third axis holds the groups apart, so that one tree serves all.
    reach = 2 * np.ptp(position, axis=0).max() + 1
    apart = np.column_stack([position, 2 * reach * np.unique(group, return_inverse=True)[1]])
    tree = KDTree(apart, balanced_tree=False)
    distances = tree.query(apart, [2], distance_upper_bound=reach)[0][:, 0]
    return distances[np.isfinite(distances)]


def write_tracks(path: Path, found: Sequence[Tracks]) -> None:
    """Write the tracks to an archive, as a run keeps them."""
    named = (replace(each, source=Path(each.source).name) for each in found)
    arrays = archives.to_arrays(list(map(asdict, named)))
    archives.write_archive(path, "tracks", {"files": len(found)}, arrays)


def stored_tracks(archive: archives.Archive) -> list[Tracks]:
    def of_file(index: int) -> Tracks:
        arrays = {each.name: archive.arrays[f"{index}/{each.name}"] for each in fields(Tracks)}
        values: dict[str, Any] = {k: v if v.ndim else v.item() for k, v in arrays.items()}
        if len({len(values[name]) for name in BY_ROW}) > 1:
            raise ValueError("its arrays differ in length")
        return Tracks(**values)

    with archives.fields_of(archive.path):
        return list(map(of_file, range(archive.header["files"])))
