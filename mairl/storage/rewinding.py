"""Taking a run's folder back to a checkpoint. Its logs may have been opened and saved meanwhile."""

import csv
import io
import json
from collections.abc import Callable
from pathlib import Path

from mairl.errors import MairlError
from mairl.storage import archives, runs
from mairl.utils import files


def lines_of(path: Path) -> list[str]:
    with files.reading(path):
        text = files.decode_text(path, path.read_bytes())
    return [line for line in text.split("\n") if line.strip("\0 \t,;")]


def kept_lines(path: Path, lines: list[str], is_kept: Callable[[str], bool]) -> list[str]:
    """Return the lines to keep. Only the last may be unreadable, as a kill leaves it."""
    kept = []
    for number, line in enumerate(lines, start=1):
        try:
            kept += [line] * is_kept(line)
        except (AttributeError, KeyError, TypeError, ValueError):
            if number < len(lines):
                raise MairlError(
                    f"{path} has been changed: {line[:60]!r} is no row of this log. Remove that, "
                    "or move the file away."
                ) from None
    return kept


def metrics_until(path: Path, cloned: int, updates: int) -> list[str]:
    def came_before(line: str) -> bool:
        row = json.loads(line)
        return (row.get("bc_iters", 0), row["updates"]) <= (cloned, updates)

    return kept_lines(path, lines_of(path), came_before)


def episodes_until(path: Path, steps: int) -> list[str]:
    """Return the log's lines up to `steps`, as plain CSV even if a spreadsheet has saved it."""
    header, *lines = lines_of(path) or [""]
    if not lines and not path.read_bytes().endswith(b"\n"):
        return []  # the header itself may be cut short
    if (delimiter := header.replace('"', "").removeprefix("steps")[:1]) not in (*",;\t",):
        raise MairlError(f"{path} has been changed: it lacks its header. Move the file away.")
    names = next(csv.reader([header], delimiter=delimiter))
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    plain = str.maketrans({",": ".", '"': ""} | {delimiter: ","})

    def ended_before(line: str) -> bool:
        ended, *rest = line.split(",")
        if len(rest) + 1 != len(names):
            raise ValueError
        return float(ended) <= steps

    return [text.getvalue(), *kept_lines(path, [x.translate(plain) for x in lines], ended_before)]


def rewind(run: Path, checkpoint: archives.Archive | None) -> None:
    """Drop what was saved and logged after the checkpoint, since resuming repeats that work."""
    header = checkpoint.header if checkpoint else {"updates": 0, "steps": 0}
    cloned, logs = int(checkpoint.arrays.get("cloned", 0)) if checkpoint else 0, {}
    if (path := run / runs.METRICS).exists():
        logs[path] = metrics_until(path, cloned, header["updates"])
    if (path := run / runs.EPISODES).exists():
        logs[path] = episodes_until(path, header["steps"])
    for later in runs.list_saved(run / runs.CHECKPOINTS)[::-1]:
        if checkpoint and later == checkpoint.path:
            break
        with files.writing(later):
            later.replace(later.with_suffix(".damaged"))
    for path, lines in logs.items():
        with files.atomic(path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode())
