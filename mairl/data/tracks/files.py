"""Telling tracks from demonstrations, opening them, and writing them as a tracker would."""

import io
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mairl.data.contents import Content, InMemory
from mairl.data.demo_files import DEFAULT_READING, DemoFiles, open_demos
from mairl.data.episode_tables import marks_episodes
from mairl.data.readers.keypoints import MEAN
from mairl.data.readers.tracks import TrackReader, TrackTable
from mairl.data.reading import FORMATS, OF_TRACKS, READERS, Reading
from mairl.data.tables import is_frame
from mairl.data.tracks import maps
from mairl.data.tracks.memory import Memory
from mairl.data.tracks.reading import Rows, WrongColumns, build_tracks
from mairl.data.tracks.tracks import Tracks
from mairl.environments.registry import FOLDER
from mairl.errors import MairlError
from mairl.storage import archives
from mairl.utils import files
from mairl.utils.parsers import flag, refuse_given

SHIPPED = {"plaza": FOLDER / "plaza.csv.gz"}
SUFFIXES = (".csv", ".txt", ".tsv", ".parquet", ".npy")

log = logging.getLogger("mairl")


def is_in_memory(given: object) -> bool:
    return isinstance(given, np.ndarray) or is_frame(given)


def content_of(
    given: object, encoding: object = None, runs: Sequence[object] = ()
) -> Content | None:
    """Return the file that it names, if any. Text that is not UTF-8 has the runs' encoding."""
    if isinstance(given, Content):
        return given
    if not isinstance(given, str | Path) and not hasattr(given, "__fspath__"):
        return None
    path = files.as_path(given, "TRACKS")
    if isinstance(given, str) and given in SHIPPED and not path.is_file():
        path = SHIPPED[given]
    if not path.is_file():
        return None
    content = Content(path, encoding=encoding)
    if encoding is not None or not any(each.get("encoding") for each in Memory.of(runs)):
        return content
    with suppress(MairlError):
        if "\0" not in content.text:
            return content
    return Content(path, encoding=Memory.of(runs).recall("encoding"))


def holds_tracks(given: object, how: Reading, has_env: bool = False) -> bool:
    """Return whether it does. With an env, a table of episodes and steps is of demonstrations."""
    if how.columns is not None or how.format is not None or is_in_memory(given):
        return True
    if how.reader is not None or (content := content_of(given, how.encoding)) is None:
        return False
    readers: list[Any] = [each() for each in READERS.table.values()]
    is_tracks = isinstance(next((x for x in readers if x.recognises(content)), None), TrackReader)
    return is_tracks and not (has_env and content.table and marks_episodes(content.table))


def open_files(
    given: Sequence[object], how: Reading, has_env: bool, runs: Sequence[object] = ()
) -> list[Tracks] | DemoFiles:
    """Return the files as tracks or as demonstrations, whichever the first one holds."""
    given = [content_of(given[0], how.encoding, runs) or given[0], *given[1:]]
    is_tracks = holds_tracks(given[0], how, has_env)
    return open_tracks(given, how, runs) if is_tracks else open_demos(given, how)


def choose_reader(file: Content, name: str | None = None, columns: Any = None) -> TrackReader:
    """Return the named reader, or else the first that takes the columns and knows the file."""
    if name and not FORMATS[name]().accepts(file):
        raise MairlError(
            f"{file.path} is not {FORMATS[name].kind}. Check --format, or leave it out."
        )
    given = {"columns": columns} if columns else {}
    for kind in [FORMATS[name]] if name else FORMATS.values():
        can_read = not (columns and file.table) or "columns" in kind.options
        if name or (can_read and kind(**given).recognises(file)):
            return kind(**given)
    if file.table is None:
        raise MairlError(
            f"{file.path} holds no tracks: those are a table of frame, id, x and y, an array "
            "[frames, agents, 2] in an .npy file, or a tracker's file (see --format in --help)."
        )
    return TrackTable(**given)


def read_rows(file: Content, how: Reading, memory: Memory) -> tuple[Any, dict[str, Any]]:
    """Return what the file's reader gives, and its options: the user's, or else the runs'."""
    layout = [choose_reader(file).name, *(file.table.names if file.table else ())]
    own = {"format": how.format, "columns": how.columns}
    earlier = {} if any(own.values()) else {k: memory.of_layout(layout).recall(k) for k in own}
    chosen = own | earlier
    reader = choose_reader(file, *chosen.values())
    lacking = {k: getattr(how, k) for k in READERS.options if k not in reader.options}
    refuse_given(f"{file.path}, which is {reader.kind}", **lacking)
    if "keypoint" in reader.options:
        chosen["keypoint"] = how.keypoint or memory.recall("keypoint") or MEAN
        reader = reader.bind(keypoint=chosen["keypoint"])
    try:
        with archives.fields_of(file.path):
            rows = reader.read(file)
    except WrongColumns:
        if not any(earlier.values()):
            raise
        return read_rows(file, how, Memory())
    return rows, chosen | {"reader": reader.name, "layout": layout, "encoding": file.encoding}


def read_tracks(file: Content, how: Reading, memory: Memory, centres: Memory) -> list[Tracks]:
    """Return a file's tracks with its own map, which is unchecked, and note how they were read."""
    rows, used = read_rows(file, how, memory)
    if not isinstance(rows, Rows):
        return rows
    used["time"] = rows.columns.partition(",")[0]
    if "resample" in FORMATS[used["reader"]].options:
        used["resample"] = how.resample or memory.of_time(used["time"]).recall("resample")
    for name in "format", "columns", "keypoint", "resample":
        if used.get(name) not in (None, {}, MEAN) and getattr(how, name) is None:
            log.info("%s: read as in training, with %s %s", file.path, flag(name), used[name])
    if rows.in_degrees and len(seen := rows.position[~np.isnan(rows.position).any(axis=1)]):
        middle = np.quantile(seen, 0.5, axis=0, method="lower").round(1).tolist()
        used["centre"] = centres.recall("centre") or middle
        rows = rows._replace(position=maps.project(rows.source, rows.position, used["centre"]))
        log.info("%s: degrees become metres east and north of %s", file.path, used["centre"])
    found = build_tracks(rows, used.get("resample"))
    reading = json.dumps({name: value for name, value in used.items() if value})
    source = next((name for name, path in SHIPPED.items() if path == file.path), found.source)
    return [replace(found, source=source, map=rows.map, reading=reading)]


def open_tracks(
    given: Sequence[object], how: Reading = DEFAULT_READING, runs: Sequence[object] = ()
) -> list[Tracks]:
    """Return the files' tracks. Options that the user leaves out are the runs', where they fit."""
    refuse_given("tracks", **how._replace(**dict.fromkeys([*OF_TRACKS, "encoding"]))._asdict())
    how, memory, found = how.parse(), Memory.of(runs), list[Tracks]()
    seen = set[tuple[Path, str | None]]()
    for each, area in zip(given, maps.maps_for(how.map, len(given)), strict=True):
        file = InMemory(each) if is_in_memory(each) else content_of(each, how.encoding, runs)
        if file is None:
            path = files.as_path(each, "TRACKS")
            fault = "is a folder" if path.is_dir() else "does not exist"
            raise MairlError(
                f"{path} {fault}. Give a file of tracks, or plaza for those that ship."
            )
        if (file.path.resolve(), area) in seen and not is_in_memory(each):
            continue
        seen.add((file.path.resolve(), area))
        centres = Memory([*memory, *(x.read_with for x in found)])
        for tracks in read_tracks(file, how, memory, centres):
            if area is not None:
                tracks = maps.with_map(tracks, area)
            elif tracks.map and not file.archive:
                name = f"the map in {file.path}, which --map can replace,"
                tracks = maps.with_map(tracks, maps.parse_map(tracks.map, name))
            found.append(tracks)
    if any("centre" in each.read_with for each in found):  # stored tracks have their own
        Memory([*memory, *(each.read_with for each in found)]).recall("centre")
    return found


def write_table(path: Path, rows: Any, runs: Sequence[object] = ()) -> None:
    """Write a DataFrame as Parquet or as text, with tabs unless the name ends in .csv."""
    suffix = path.suffix.lower()
    with files.atomic(path) as file:
        if suffix == ".parquet":
            rows.to_parquet(file, index=False)
            return
        for name in (each for each in rows if rows[each].dtype.kind == "O"):
            # A spreadsheet would take these for a formula. Reading takes the quote off again.
            quoted = rows[name].str.replace(r"^([=+@-])", r"'\1", regex=True)
            rows = rows.assign(**{name: quoted})
        text = io.TextIOWrapper(file, "utf-8", newline="")
        has_header = suffix != ".txt" or len(rows.columns) > 4 or Memory.of(runs).reorders_columns
        rows.to_csv(text, sep="," if suffix == ".csv" else "\t", index=False, header=has_header)
        text.detach()
