"""Demonstrations as a CSV file, with a row per episode, step and agent."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.data import recordings, tables
from mairl.data.contents import Content
from mairl.data.recordings import FLAGS, NAMES, AgentEpisode, AgentKey, Recording, natural_order
from mairl.errors import MairlError
from mairl.storage import archives
from mairl.utils.files import decoded

SUFFIXES = {".csv", ".tsv", ".txt"}
HEAD_BYTES = 2**18
DELIMITERS = ",;\t|"
TITLE_LINES = 50
ROLES = {
    "episode": r"(episode|ep|trajectory|traj)(id|number|index|no)?",
    "step": r"(step|timestep|time|t|frame)(id|number|index|no)?",
    "agent": r"(agent|player)(id|name|number|index|no)?",
    "reward": NAMES.rewards.replace(" ", "|"),
    **{role: names.replace(" ", "|") for role, names in FLAGS.items()},
    "ignored": r"unnamed\d*|",
}
UNIT = r"\s*[(\[][^\d][^)\]]*[)\]]$"
ABOUT_ACTIONS = r"mask|prob|logit|logp|name|label"
BLANKS, TRUTHS = ("", "nan", "na", "n/a", "none", "null"), {"true": "1", "false": "0"}
EXPECTED = "episode, step, agent, obs_0, obs_1, ..., action, reward"

log = logging.getLogger("mairl")


def recognises(content: Content) -> bool:
    if SUFFIXES & {suffix.lower() for suffix in content.path.suffixes[-2:]}:
        return True
    # The names that mark a header are ASCII. Whether the file is valid text is for `read` to say.
    head = re.sub(rb"[\0\x80-\xff]", b"", content.raw[:HEAD_BYTES])
    return find_header(head.decode("ascii")) is not None


def read(content: Content, episode_length: int | None) -> Recording:
    source, text = str(content.path), decoded(content.path, content.raw)
    if "\0" in text:  # pandas would cut a cell short there
        raise MairlError(f"{source} holds NUL characters, so it is not CSV text. Save it as UTF-8.")
    if (header := find_header(text)) is None:
        raise MairlError(f"{source} has no header that names its columns. Expected {EXPECTED}.")
    names = [header.names[column].lower() for column in (*header.obs, *header.actions)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise MairlError(f"{source} has two columns named {twice[0]!r}. Keep one.")
    log_columns(source, header)
    table = Table(source, header, read_cells(content.path, text, header))
    episodes = [table.episode(label) for label in sorted(table.rows, key=natural_order)]
    return recordings.assemble(source, recordings.FieldNames("obs", "action", "reward"), episodes)


def marks_episodes(table: tables.Table) -> bool:
    return parse_header(table.names, "", 0) is not None


def names_fields(table: tables.Table) -> bool:
    """Whether it has columns of observations, actions or rewards."""
    names, stems = (
        [name.lower() for name in table.names],
        f"{NAMES.obs} {NAMES.actions} {NAMES.rewards}",
    )
    return bool(columns_named(names, stems, range(len(names))))


class Header(NamedTuple):
    delimiter: str
    line: int  # counted from 1
    names: list[str]
    roles: dict[str, int]  # the column of each key of ROLES that the file has
    obs: list[int]
    actions: list[int]


def columns_named(names: Sequence[str], stems: str, among: Iterable[int]) -> list[int]:
    """Columns such as obs, obs0 or obs_x, for the first of the stems that has any."""
    for stem in stems.split():
        if found := [i for i in among if re.fullmatch(rf"{stem}([\W_].*|\d+)?", names[i])]:
            return found
    return []


def in_numeric_order(names: Sequence[str], columns: list[int]) -> list[int]:
    """Sorted if their names differ only by a number, and otherwise in the file's order."""
    alike = len({re.sub(r"\d+", "0", names[index]) for index in columns}) == 1
    return sorted(columns, key=lambda index: natural_order(names[index])) if alike else columns


def parse_header(cells: Sequence[str], delimiter: str, line: int) -> Header | None:
    names = [re.sub(UNIT, "", cell.strip().lower()) for cell in cells]
    found = {
        index: role
        for index, name in enumerate(names)
        for role, form in ROLES.items()
        if re.fullmatch(form, re.sub(r"[\W_]", "", name))
    }
    # A file with both "step" and "time" is ordered by "step".
    ranked = sorted(found, key=lambda index: not names[index].startswith(found[index]))
    roles = {found[index]: index for index in reversed(ranked)}
    if not {"episode", "step"} <= roles.keys():
        return None

    free = [index for index in range(len(names)) if index not in found]
    acts = columns_named(names, NAMES.actions, free)
    exact = [index for index in acts if names[index] in NAMES.actions.split()]
    actions = exact or [index for index in acts if not re.search(ABOUT_ACTIONS, names[index])]
    free = [index for index in free if index not in acts]
    obs = columns_named(names, NAMES.obs, free)
    if not obs or [names[index] for index in obs] == ["state"]:  # one feature among others
        obs = free
    obs, actions = in_numeric_order(names, obs), in_numeric_order(names, actions)
    shown = [cell.strip() for cell in cells]
    return Header(delimiter, line, shown, roles, obs, actions)


def find_header(text: str) -> Header | None:
    for number, line in enumerate(islice(io.StringIO(text, newline=None), TITLE_LINES), start=1):
        for delimiter in DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                return None
            if header := parse_header(cells, delimiter, number):
                return header
    return None


def log_columns(source: str, header: Header) -> None:
    taken = {*header.obs, *header.actions, *header.roles.values()}
    others = [index for index, name in enumerate(header.names) if name and index not in taken]
    kinds = {"observations": header.obs, "actions": header.actions, "not read": others}
    lists = {kind: [header.names[i] for i in columns] for kind, columns in kinds.items() if columns}
    shown = {k: [*v[:6], "...", v[-1]] if len(v) > 8 else v for k, v in lists.items()}
    log.info("%s: %s", source, "; ".join(f"{k}: {', '.join(v)}" for k, v in shown.items()))


def read_cells(path: Path, text: str, header: Header) -> Any:
    """The rows below the header, as a DataFrame of strings that is indexed by line number."""
    import pandas as pd

    lines, width = text.split("\n")[header.line - 1 :], len(header.names)
    widest = 1 + max(line.count(header.delimiter) for line in lines)
    archives.check_size(path, 4 * widest * len(lines))
    try:
        cells = pd.read_csv(
            io.BytesIO("\n".join(lines).encode()),
            sep=header.delimiter,
            names=range(widest),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if row := re.search(r"inside string starting at row (\d+)", str(error)):
            line = header.line + int(row[1])
            raise MairlError(f"{path}: the quote on line {line} is never closed.") from None
        raise MairlError(f"{path} is not valid CSV: {str(error).strip()}.") from None
    heights = np.array([1 + "".join(row).count("\n") for row in cells.to_numpy()])
    cells.index = header.line + heights.cumsum() - heights  # a quoted cell may span lines
    cells = cells.map(str.strip)
    if (too_long := (cells.iloc[:, width:] != "").any(axis=1)).any():
        raise MairlError(f"{path}: line {too_long.idxmax()} has more cells than the header.")
    cells = cells.iloc[:, :width]
    # Files that were joined repeat their header.
    return cells[(cells != "").any(axis=1) & (cells != header.names).any(axis=1)]


def parse_numbers(source: str, header: Header, cells: Any) -> np.ndarray:
    """The cells as floats, with NaN for blanks. The decimal mark is a point or a comma."""
    import pandas as pd

    words, width = pd.Series(cells.to_numpy().ravel(), dtype=object), cells.shape[1]
    numbers = pd.to_numeric(words, errors="coerce").to_numpy(float, copy=True)
    others = words[np.isnan(numbers)].str.lower()
    others = others[~others.isin(BLANKS)]
    commas = others.str.contains(",")
    if commas.any() and (points := words.str.contains(".", regex=False)).any():
        point, comma = (cells.index[found.idxmax() // width] for found in (points, commas))
        raise MairlError(
            f"{source} has a point in a number on line {point}, and a comma in one on line "
            f"{comma}. Use one decimal mark, and none for thousands."
        )
    plain = others.replace(TRUTHS).str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    numbers[others.index] = pd.to_numeric(plain, errors="coerce").fillna(np.inf)
    if (bad := np.abs(numbers) > np.finfo(np.float32).max).any():
        row, column = divmod(bad.argmax(), width)
        raise MairlError(
            f"{source}: line {cells.index[row]}, column {header.names[cells.columns[column]]!r}: "
            f"{cells.iat[row, column][:40]!r} is not a finite number."
        )
    return numbers.reshape(cells.shape)


def label(text: str) -> str:
    """So that 3, 03 and 3.0 are one episode or agent, as are two encodings of an accent."""
    found = re.fullmatch(r"0*(\d+)([.,]0*)?", text)
    return found[1] if found else unicodedata.normalize("NFKC", text)


class Table:
    """The numbers of a CSV file, and which row holds each episode, agent and step."""

    def __init__(self, source: str, header: Header, cells: Any) -> None:
        self.source, self.header, self.lines = source, header, cells.index.to_numpy()
        roles = header.roles
        columns = [*header.obs, *header.actions, roles.get("reward", -1)]  # -1 gives blanks
        flags = [roles.get(name, -1) for name in FLAGS]
        wanted = cells.reindex(columns=[roles["step"], *columns, *flags], fill_value="")
        numbers = parse_numbers(source, header, wanted)
        self.values, self.flags = np.split(numbers[:, 1:], [len(columns)], axis=1)
        self.rows: dict[str, dict[str, dict[float, int]]] = {}
        self.filled: dict[str, Any] = {}  # per agent, the columns that it ever has a value in
        names = cells[roles["agent"]] if "agent" in roles else ["0"] * len(cells)
        episodes, agents = map(label, cells[roles["episode"]]), (label(n).casefold() for n in names)
        keys = zip(self.lines, episodes, agents, numbers[:, 0], strict=True)
        for row, (line, episode, agent, step) in enumerate(keys):
            if not episode or not agent or np.isnan(step):
                raise MairlError(f"{source}: line {line} lacks its episode, step or agent.")
            first = self.rows.setdefault(episode, {}).setdefault(agent, {}).setdefault(step, row)
            if first != row:
                raise MairlError(
                    f"{source}: lines {self.lines[first]} and {line} are both episode {episode}, "
                    f"step {step:g}, agent {agent}. Keep one."
                )
            self.filled[agent] = self.filled.get(agent, False) | ~np.isnan(self.values[row])

    def episode(self, name: str) -> recordings.SavedEpisode:
        where, by_agent = f"{self.source}: episode {name}", self.rows[name]
        times = sorted({step for steps in by_agent.values() for step in steps})
        # Steps may be times or frames, so a gap is an interval well above the usual one.
        usual = np.median(np.diff(times)) if len(times) > 1 else 0
        for before, after in pairwise(times):
            if after - before > 1.75 * usual:
                raise MairlError(f"{where} has no rows between steps {before:g} and {after:g}.")
        parts: dict[AgentKey, AgentEpisode] = {}
        ends = []
        for agent in sorted(by_agent, key=natural_order):
            steps, who = by_agent[agent], f"{where}, agent {agent}"
            start = times.index(min(steps))
            own = times[start : times.index(max(steps)) + 1]
            if missing := [step for step in own if step not in steps]:
                raise MairlError(f"{who} has no row for step {missing[0]:g}.")
            rows = [steps[step] for step in own]
            parts[agent] = self.agent_episode(who, rows, start, self.filled[agent])
            ends.append((self.flags[rows[-2:]] == 1).any(axis=0))
        last = zip(FLAGS, np.all(ends, axis=0), strict=True)
        flags = (flag if role in self.header.roles else None for role, flag in last)
        return recordings.SavedEpisode(f"episode {name}", parts, recordings.has_terminated(*flags))

    def agent_episode(self, who: str, rows: list[int], start: int, filled: Any) -> AgentEpisode:
        header, values = self.header, self.values[rows][:, filled]
        obs_end, actions_end = filled[: len(header.obs)].sum(), filled[:-1].sum()
        if not obs_end:
            raise MairlError(f"{who} has no observations. Expected the columns {EXPECTED}.")
        blank = np.isnan(values)
        # A last row with no action (or, in a file without actions, no reward) is the final obs.
        no_step = blank[-1, obs_end : actions_end if actions_end > obs_end else None]
        has_final = bool(len(rows) > 1 and no_step.size and no_step.all())
        blank[-1, obs_end:] &= not has_final
        if blank.any():
            row, column = np.argwhere(blank)[0]
            names = [*(header.names[each] for each in (*header.obs, *header.actions)), "reward"]
            name = names[np.flatnonzero(filled)[column]]
            raise MairlError(f"{who}: {name!r} is blank on line {self.lines[rows[row]]}.")
        obs, *rest = np.split(values.astype(np.float32), [obs_end, actions_end], axis=1)
        actions, rewards = (each[: len(rows) - has_final] if each.size else None for each in rest)
        return AgentEpisode(obs, actions, rewards, start, has_final)
