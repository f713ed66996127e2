"""Maps: the walkable area as WKT. Shapely and pyproj are slow to import, so each function does."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mairl.data.tracks.tracks import Tracks
from mairl.errors import MairlError, warn
from mairl.utils import files

NO_MAP, MOST_WALLS = "none", 2000
WKT = r"(?i)\s*[a-z]*(polygon|point|string|ring|collection)[\szm]*(\(|EMPTY)"
SPECK, WIDE = 50, 7  # a map this many times as wide as its tracks is in other units, or may be
FARTHEST = 3e6  # metres from the centre, where the projection stretches lengths by 4%


def read_map(given: object) -> str:
    """Return the valid area in a file, in WKT or in a Shapely geometry, as normalised 2D WKT."""
    import shapely

    if isinstance(given, shapely.Geometry) or (isinstance(given, str) and re.match(WKT, given)):
        return parse_map(given, "the map")
    with files.reading(path := files.as_path(given, "--map")):
        return parse_map(files.decode_text(path, path.read_bytes()), str(path))


def parse_map(area: Any, name: str) -> str:
    """Return WKT or a geometry as normalised 2D WKT, if it is a valid area of few enough walls."""
    import shapely

    try:
        with np.errstate(all="ignore"):
            area = shapely.from_wkt(area.strip()) if isinstance(area, str) else area
    except (shapely.errors.ShapelyError, NotImplementedError) as error:
        raise MairlError(
            f"{name} is not WKT ({str(error).strip():.80}). Write the walkable area as in "
            "POLYGON ((0 0, 9 0, 9 4, 0 4, 0 0))."
        ) from None
    parts = shapely.get_parts(shapely.get_parts(area := shapely.force_2d(area)))
    others = [area] if area.is_empty else [x for x in parts if x.geom_type != "Polygon"]
    for other in others:
        raise MairlError(
            f"{name} is no area, or not only: it has {other.wkt:.40}. Give the walkable area as "
            "a POLYGON or a MULTIPOLYGON, with obstacles as holes."
        )
    if not area.is_valid:
        raise MairlError(
            f"{name} is not a valid polygon: {shapely.is_valid_reason(area)}. Mend it there, or "
            "with shapely.make_valid."
        )
    if area.geom_type == "GeometryCollection":  # as JuPedSim writes its areas
        area = shapely.union_all(parts)
    if (walls := int((shapely.get_num_points(shapely.get_rings(parts)) - 1).sum())) > MOST_WALLS:
        raise MairlError(
            f"{name} has {walls:,} wall segments, and {MOST_WALLS:,} is the most. Thin them out, "
            "as with shapely.simplify."
        )
    return shapely.to_wkt(shapely.normalize(area), rounding_precision=-1)


def maps_for(given: object, count: int) -> list[str | None]:
    """Return the WKT for each of so many files: None if no map is given, and '' for "none"."""
    if given is None:
        return [None] * count
    listed = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    if len(listed) not in (1, count):
        raise MairlError(
            f"--map has {len(listed)} maps for {count} file{'s' * (count > 1)} of tracks. Give one "
            "for all, or one for each, in order."
        )
    found: list[str | None] = ["" if each == NO_MAP else read_map(each) for each in listed]
    return found * (count // len(found))


def with_map(tracks: Tracks, wkt: str) -> Tracks:
    """Return the tracks with a map that fits them. That of tracks in degrees is in degrees too."""
    if not wkt:
        return replace(tracks, map="")
    import shapely

    area, name = shapely.from_wkt(wkt), f"the map of {Path(tracks.source).name}"
    if centre := tracks.read_with.get("centre"):
        area = shapely.transform(area, lambda degrees: project(name, degrees, centre))
    tracks = replace(tracks, map=parse_map(area, name))
    low, high = tracks.position.min(axis=0), tracks.position.max(axis=0)
    x0, y0, x1, y1 = area.bounds
    width, span = max(x1 - x0, y1 - y0), max(high - low)
    if (share := tracks.count_outside() / len(tracks)) > 0.5:
        fault = f"{share:.0%} of the points are outside it"
    elif width > SPECK * span:
        fault = "the tracks cover only a speck of it"
    else:
        if width > WIDE * span:
            warn(f"{name} is {width / span:.0f} times as wide as the tracks. Check its units.")
        return tracks
    raise MairlError(
        f"{name} seems to have other units, or to be of another place: {fault}. It spans x "
        f"{x0:g} to {x1:g} and y {y0:g} to {y1:g}, and the tracks x {low[0]:g} to {high[0]:g} and "
        f"y {low[1]:g} to {high[1]:g}. Give --map the right one, in the file's units."
    )


def project(source: str, degrees: np.ndarray, centre: Sequence[float]) -> np.ndarray:
    """Return longitudes and latitudes [rows, 2] as metres east and north of the centre."""
    import pyproj

    if (is_bad := (np.abs(degrees) > [360, 90]).any(axis=1)).any():
        raise MairlError(
            f"{source} has {degrees[is_bad][0].tolist()}, which is no longitude and latitude. Give "
            "both the tracks and their map in decimal degrees, or both as x and y."
        )
    plane = pyproj.Proj(proj="aeqd", lon_0=centre[0], lat_0=centre[1], ellps="WGS84")
    metres = np.column_stack(plane(*degrees.T))
    if (is_far := np.hypot(*metres.T) > FARTHEST).any():
        raise MairlError(
            f"{source} has {degrees[is_far][0].tolist()}, over {FARTHEST / 1000:,.0f} km from the "
            f"centre of the projection, {list(centre)}. Longitude comes first. If it is right, "
            "project it yourself, and give x and y."
        )
    return metres
