"""Finding a CSV file's header, and what each of its columns holds."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from mairl.data.recordings import FLAGS, NAMES, natural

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


class Header(NamedTuple):
    delimiter: str
    lines: int  # up to and with the header
    names: list[str]
    roles: dict[str, int]
    obs: list[int]
    actions: list[int]


def family(names: Sequence[str], stems: str, among: Iterable[int]) -> list[int]:
    """The columns named by the first of the stems that any is named by."""
    for stem in stems.split():
        if found := [i for i in among if re.fullmatch(rf"{stem}([\W_].*|\d+)?", names[i])]:
            return found
    return []


def by_number(names: Sequence[str], columns: list[int]) -> list[int]:
    """Sorted if a number is all that tells them apart, and else as they stand."""
    alike = len({re.sub(r"\d+", "0", names[index]) for index in columns}) == 1
    return sorted(columns, key=lambda index: natural(names[index])) if alike else columns


def header_of(cells: Sequence[str], delimiter: str, lines: int) -> Header | None:
    names = [re.sub(UNIT, "", cell.strip().lower()) for cell in cells]
    found = {
        index: role
        for index, name in enumerate(names)
        for role, form in ROLES.items()
        if re.fullmatch(form, re.sub(r"[\W_]", "", name))
    }
    # Of "step" and "time", the step is the one that counts.
    ranked = sorted(found, key=lambda index: not names[index].startswith(found[index]))
    roles = {found[index]: index for index in reversed(ranked)}
    if not {"episode", "step"} <= roles.keys():
        return None

    free = [index for index in range(len(names)) if index not in found]
    acts = family(names, NAMES.actions, free)
    exact = [index for index in acts if names[index] in NAMES.actions.split()]
    actions = exact or [index for index in acts if not re.search(ABOUT_ACTIONS, names[index])]
    free = [index for index in free if index not in acts]
    obs = family(names, NAMES.obs, free)
    if not obs or [names[index] for index in obs] == ["state"]:  # one feature among others
        obs = free
    shown = [cell.strip() for cell in cells]
    return Header(delimiter, lines, shown, roles, by_number(names, obs), by_number(names, actions))


def find_header(text: str) -> Header | None:
    for number, line in enumerate(islice(io.StringIO(text, newline=None), TITLE_LINES), start=1):
        for delimiter in DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                return None
            if header := header_of(cells, delimiter, number):
                return header
    return None
