"""Telling tracks from demonstrations, opening them, and writing them as a tracker would."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mairl.data import episode_tables
from mairl.data.contents import Content
from mairl.data.demo_files import DEFAULT_READING, DemoFiles, open_demos
from mairl.data.readers.datasets import Datasets
from mairl.data.readers.overcooked import OvercookedTrials
from mairl.data.reading import Reading
from mairl.data.tables import frame_table, is_frame
from mairl.data.tracks import reading
from mairl.data.tracks.columns import candidates, parse_columns, wide_columns
from mairl.data.tracks.tracks import Tracks, stored_tracks
from mairl.environments.registry import FOLDER
from mairl.errors import MairlError
from mairl.utils import files
from mairl.utils.parsers import refuse_given

SHIPPED = {"plaza": FOLDER / "plaza.csv.gz"}
SUFFIXES = (".csv", ".txt", ".tsv", ".parquet", ".npy")


def is_in_memory(given: object) -> bool:
    return isinstance(given, np.ndarray) or is_frame(given)


def content_of(given: object, encoding: object = None) -> Content | None:
    """Return the file that it names, if it names one."""
    if isinstance(given, Content):
        return given
    if not isinstance(given, str | Path) and not hasattr(given, "__fspath__"):
        return None
    path = files.as_path(given, "TRACKS")
    if isinstance(given, str) and given in SHIPPED and not path.is_file():
        path = SHIPPED[given]
    return Content(path, encoding=encoding) if path.is_file() else None


def array_in(content: Content) -> np.ndarray | None:
    if content.arrays is None:
        return content.array
    named = {"obs", "actions", "observations", "lengths"} & content.arrays.keys()
    if named or len(content.arrays) != 1:
        return None
    [only] = content.arrays.values()  # an array of objects has become lists
    return only if isinstance(only, np.ndarray) and only.shape[2:] == (2,) else None


def holds_tracks(given: object, how: Reading, has_env: bool = False) -> bool:
    """Return whether it does. A table of episodes and steps needs to have nothing but positions."""
    if how.columns is not None or is_in_memory(given):
        return True
    if how.reader is not None or (content := content_of(given, how.encoding)) is None:
        return False
    if Datasets().recognises(content) or OvercookedTrials().recognises(content):
        return False
    if content.archive:
        return content.archive.kind == "tracks"
    if array_in(content) is not None:
        return True
    if (table := content.table) is None:
        return False
    has_positions = bool(candidates(table, "x", []) or wide_columns(table))
    if episode_tables.marks_episodes(table):
        return has_positions and not has_env and not episode_tables.names_fields(table)
    return has_positions or not episode_tables.names_fields(table)


def open_files(given: Sequence[object], how: Reading, has_env: bool) -> list[Tracks] | DemoFiles:
    """Return the files as tracks or as demonstrations, whichever the first one holds."""
    given = [content_of(given[0], how.encoding) or given[0], *given[1:]]
    return (open_tracks if holds_tracks(given[0], how, has_env) else open_demos)(given, how)


def open_tracks(given: Sequence[object], how: Reading = DEFAULT_READING) -> list[Tracks]:
    refuse_given("tracks", **how._replace(columns=None, encoding=None)._asdict())
    named, found, seen = parse_columns(how.columns), list[Tracks](), set[Path]()
    for each in given:
        if isinstance(each, np.ndarray):
            source, array, table = "the array", each, None
        elif is_in_memory(each):
            source, array, table = "", None, frame_table("the DataFrame", each)
        elif (content := content_of(each, how.encoding)) is None:
            path = files.as_path(each, "TRACKS")
            fault = "is a folder" if path.is_dir() else "does not exist"
            raise MairlError(
                f"{path} {fault}. Give a file of tracks, or plaza for those that ship."
            )
        elif content.path.resolve() in seen:
            continue
        elif content.archive and content.archive.kind == "tracks":
            found += stored_tracks(content.archive)
            continue
        else:
            seen.add(content.path.resolve())
            source = next((k for k, v in SHIPPED.items() if v == content.path), str(content.path))
            array = array_in(content)
            table = content.table if array is None else None
        if array is not None and named:
            raise MairlError(f"--columns cannot affect {source}, which is no table. Leave it out.")
        if array is not None:
            found.append(reading.from_array(source, array))
        elif table:
            found.append(reading.from_table(table, named))
        else:
            raise MairlError(
                f"{source} holds no tracks: those are a table of frame, id, x and y, in text or "
                "Parquet, or an array [frames, agents, 2] in an .npy file."
            )
    return found


def write_table(path: Path, rows: Any) -> None:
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
        has_header = suffix != ".txt" or len(rows.columns) > 4
        rows.to_csv(text, sep="," if suffix == ".csv" else "\t", index=False, header=has_header)
        text.detach()
