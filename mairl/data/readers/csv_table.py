"""Demonstrations as a CSV file, with a row per episode, step and agent."""

import csv
import io
import logging
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np

from mairl.data.readers.headers import Header, find_header
from mairl.data.recordings import (
    FLAGS,
    Agent,
    Episode,
    Keys,
    Part,
    Recording,
    assemble,
    has_terminated,
    natural,
)
from mairl.errors import MairlError

BLANKS, TRUTHS = ("", "nan", "na", "n/a", "none", "null"), {"true": 1.0, "false": 0.0}
VALUES = slice(1, -len(FLAGS))  # of a row, which starts with its line and ends with its flags
EXPECTED = "episode, step, agent, obs_0, obs_1, ..., action, reward"


log = logging.getLogger("mairl")


class Sheet:
    def __init__(self, source: str, header: Header) -> None:
        self.source, self.header = source, header
        self.marks: dict[str, int] = {}  # each decimal mark, and the first line that has it

    def number(self, cells: Sequence[str], column: int, line: int) -> float:
        """NaN for a blank."""
        text = cells[column].strip().lower().replace("\N{MINUS SIGN}", "-")
        if text in BLANKS or text in TRUTHS:
            return TRUTHS.get(text, math.nan)
        for mark in ".,":
            if mark in text:
                self.marks.setdefault(mark, line)
        try:
            value = float(text.replace(",", ".").replace("_", " "))
        except ValueError:
            value = math.nan
        if len(self.marks) > 1:
            raise MairlError(
                f"{self.source} has a point in a number on line {self.marks['.']}, and a comma in "
                f"one on line {self.marks[',']}. Use one decimal mark, and none for thousands."
            )
        if not abs(value) <= np.finfo(np.float32).max:
            raise MairlError(
                f"{self.source}: line {line}, column {self.header.names[column]!r}: "
                f"{cells[column][:40]!r} is not a finite number."
            )
        return value

    def rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        header, width = self.header, len(self.header.names)
        lines = islice(io.StringIO(text, newline=None), header.lines, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                line, stripped = header.lines + reader.line_num, [cell.strip() for cell in cells]
                if any(stripped[width:]):
                    raise MairlError(f"{self.source}: line {line} has more cells than the header.")
                if any(stripped) and stripped != header.names:  # joined files repeat the header
                    yield line, stripped + [""] * (width - len(cells))
        except csv.Error as error:
            raise MairlError(
                f"{self.source}: line {header.lines + reader.line_num}: {error}."
            ) from None

    def part(self, where: str, rows: np.ndarray, start: int, used: np.ndarray) -> Part:
        """From rows of a line number and then observations, actions and a reward."""
        header = self.header
        names = [header.names[column] for column in (*header.obs, *header.actions)]
        names = np.array([*names, "reward"])[used].tolist()
        lines, values = rows[:, 0], rows[:, VALUES][:, used]
        ends = np.cumsum([used[: len(header.obs)].sum(), used[len(header.obs) : -1].sum()])
        if not ends[0]:
            raise MairlError(f"{where} has no observations. Expected the columns {EXPECTED}.")
        blank = np.isnan(values)
        acted = blank[-1, ends[0] : ends[1]] if ends[1] > ends[0] else blank[-1, ends[1] :]
        has_final = bool(len(rows) > 1 and acted.size and acted.all())
        blank[-1, ends[0] :] &= not has_final
        if blank.any():
            row, column = np.argwhere(blank)[0]
            raise MairlError(f"{where}: {names[column]!r} is blank on line {lines[row]:.0f}.")
        obs, *rest = np.split(values.astype(np.float32), ends, axis=1)
        actions, rewards = (each[: len(rows) - has_final] if each.size else None for each in rest)
        return Part(obs, actions, rewards, start, has_final)


def label(text: str) -> str:
    """So that 3, 03 and 3.0 are one episode or agent."""
    found = re.fullmatch(r"0*(\d+)([.,]0*)?", text)
    return found[1] if found else text


def say_what_is_read(source: str, header: Header) -> None:
    taken = {*header.obs, *header.actions, *header.roles.values()}
    others = [index for index, name in enumerate(header.names) if name and index not in taken]
    kinds = {"observations": header.obs, "actions": header.actions, "not read": others}
    lists = {kind: [header.names[i] for i in columns] for kind, columns in kinds.items() if columns}
    shown = {k: [*v[:6], "...", v[-1]] if len(v) > 8 else v for k, v in lists.items()}
    log.info("%s: %s", source, "; ".join(f"{k}: {', '.join(v)}" for k, v in shown.items()))


def from_sheet(source: str, text: str) -> Recording:
    header = find_header(text)
    if header is None:
        raise MairlError(f"{source} has no header that names its columns. Expected {EXPECTED}.")
    sheet, roles = Sheet(source, header), header.roles
    read = [header.names[column].lower() for column in (*header.obs, *header.actions)]
    if twice := [name for name in read if read.count(name) > 1]:
        raise MairlError(f"{source} has two columns named {twice[0]!r}. Keep one.")
    columns = [*header.obs, *header.actions, roles.get("reward"), *map(roles.get, FLAGS)]
    say_what_is_read(source, header)
    table: dict[str, dict[str, dict[float, np.ndarray]]] = {}
    for line, cells in sheet.rows(text):
        episode, step = label(cells[roles["episode"]]), sheet.number(cells, roles["step"], line)
        agent = label(cells[roles["agent"]]).casefold() if "agent" in roles else "0"
        if not episode or not agent or math.isnan(step):
            raise MairlError(f"{source}: line {line} lacks its episode, step or agent.")
        steps = table.setdefault(episode, {}).setdefault(agent, {})
        if step in steps:
            raise MairlError(
                f"{source}: lines {steps[step][0]:.0f} and {line} are both episode {episode}, "
                f"step {step:g}, agent {agent}. Keep one."
            )
        values = (math.nan if c is None else sheet.number(cells, c, line) for c in columns)
        steps[step] = np.array([line, *values])

    used: dict[str, Any] = {}  # per agent, the columns that it ever fills
    for by_agent in table.values():
        for agent, steps in by_agent.items():
            used[agent] = used.get(agent, False) | ~np.isnan(
                np.array(list(steps.values()))[:, VALUES]
            ).all(axis=0)
    episodes = []
    for episode in sorted(table, key=natural):
        times = sorted({step for steps in table[episode].values() for step in steps})
        check_no_gap(f"{source}: episode {episode}", times)
        parts: dict[Agent, Part] = {}
        ends = []
        for agent in sorted(table[episode], key=natural):
            steps, where = table[episode][agent], f"{source}: episode {episode}, agent {agent}"
            own = times[times.index(min(steps)) : times.index(max(steps)) + 1]
            if missing := [step for step in own if step not in steps]:
                raise MairlError(f"{where} has no row for step {missing[0]:g}.")
            rows = np.array([steps[step] for step in own])
            parts[agent] = sheet.part(where, rows, times.index(own[0]), used[agent])
            ends.append((rows[-2:, -len(FLAGS) :] == 1).any(axis=0))
        last = zip(FLAGS, np.all(ends, axis=0), strict=True)
        ended = has_terminated(*(flag if role in roles else None for role, flag in last))
        episodes.append(Episode(f"episode {episode}", parts, ended))
    return assemble(source, Keys("obs", "action", "reward"), episodes)


def check_no_gap(where: str, times: Sequence[float]) -> None:
    """Steps may be times or frames, but one twice as long as the usual has lost a row."""
    usual = np.median(np.diff(times)) if len(times) > 1 else 0
    for before, after in pairwise(times):
        if after - before > 1.75 * usual:
            raise MairlError(f"{where} has no rows between steps {before:g} and {after:g}.")
