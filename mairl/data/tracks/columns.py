"""Which columns of a table hold the frame, the id, the position, the role and the scene."""

import re
from collections.abc import Mapping

from mairl.data.tables import UNIT, Table, word_of
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import pairs

Columns = dict[str, list[int]]  # an id or a scene may take several

NUMBERED = r"(id|idx|index|number|num|nr|no)?"
WHO = r"(agent|player|ped|pedestrian|person|animal|fish|individual|object|obj|vehicle|veh|car)"
PLACE = r"(pos|position|location|loc|center|centre|centroid|coord|world|global|pixel|px|utm|c)"
MEASURE = r"v|vel|velocity|speed|a|acc|min|max|raw|smooth(ed)?|filtered|pos|position|cent(er|re)"
# For each kind, names from the surest to the least sure. Two that are as sure are ambiguous.
NAMES = {
    "frame": (
        rf"frames?{NUMBERED}",
        rf"(step|timestep|tick){NUMBERED}",
        r"(t|time|timestamp|datetime|seconds)(s|ms|sec)?",
    ),
    "id": (
        rf"id|identity|(track|tracker|tracklet|trajectory|particle){NUMBERED}|{WHO}id",
        WHO,
        rf"{WHO}{NUMBERED}",
        rf"{WHO}?name",
    ),
    **{
        axis: (axis, rf"{PLACE}{axis}|{axis}{PLACE}|{axis}(m|cm|mm)|{compass}")
        for axis, compass in {"x": "easting", "y": "northing"}.items()
    },
    "role": ("role", r"team(id|name)?|species|(agent|object)?(type|class)"),
    "scene": (rf"(scene|sample|episode|play|trial|video|recording|clip|game|period){NUMBERED}",),
}
REQUIRED, JOINED, NONE = ("frame", "id", "x", "y"), ("id", "scene"), "none"
EXAMPLE = "--columns frame=N,id=N,x=N,y=N"  # with numbers, it might be copied where they are wrong


def parse_columns(given: object) -> dict[str, str]:
    """Return the column of each kind, from text such as frame=t,id=who or from a dict."""
    words = given.split(",") if isinstance(given, str) else given
    if not isinstance(words, Mapping | list | tuple | None):
        raise MairlError(f"--columns takes pairs, as in {EXAMPLE}, not {given!r:.40}.")
    named = {kind.lower(): str(name).strip() for kind, name in pairs("--columns", words).items()}
    for kind in named.keys() - NAMES.keys():
        raise unknown("key of --columns", kind, NAMES)
    return named


def list_names(table: Table) -> str:
    return ", ".join(table.names[:20]) + ", ..." * (len(table.names) > 20)


def column_named(table: Table, name: str) -> int:
    """Return the index of the column with that name, or that number from 0."""
    numbers = list(map(str, range(len(table.names))))
    for names, wanted in (table.names, name), (table.words, word_of(name)), (numbers, name):
        if names.count(wanted) == 1:
            return names.index(wanted)
    how_many = "two columns" if name in table.names else "no column"
    raise MairlError(
        f"{table.source} has {how_many} named {name!r}. Give --columns a number from 0, or one of: "
        f"{list_names(table)}."
    )


def candidates(table: Table, kind: str, taken: list[int]) -> list[int]:
    for form in NAMES[kind]:
        found = [i for i, w in enumerate(table.words) if re.fullmatch(form, w) and i not in taken]
        if found:
            return found
    return []


def wide_columns(table: Table) -> dict[str, list[int]]:
    """Return each agent's x and y, if they stand side by side, as in x1, y1 or ball_x, ball_y."""
    found: dict[str, dict[str, int]] = {}
    for index, name in enumerate(re.sub(UNIT, "", each) for each in table.names):
        before = re.fullmatch(r"(?i)([xy])(?:[\W_]+|(?=\d))(.+)", name)
        after = re.fullmatch(r"(?i)(.+?)(?:[\W_]+|(?<=\d))([xy])", name)
        if before or after:
            axis, agent = before.groups() if before else after.groups()[::-1] if after else ()
            found.setdefault(agent, {})[axis.lower()] = index
    whole = {agent: [own["x"], own["y"]] for agent, own in found.items() if len(own) == 2}
    # Those of one agent's velocity, or of a box's corners, are no agents.
    words = (word for each in whole if len(each) > 1 for word in re.split(r"[\W_]", each.lower()))
    return whole if len(whole) > 1 and not any(re.fullmatch(MEASURE, x) for x in words) else {}


def find_columns(table: Table, given: Mapping[str, str]) -> Columns:
    """Return the columns of each kind. A wide table has no id, x or y, and one agent's no id."""
    if not table.has_header and not given.keys() & set(REQUIRED):
        if len(table.names) != len(REQUIRED) + sum(name.lower() != NONE for name in given.values()):
            raise MairlError(
                f"{table.source} has no header, and {len(table.names)} columns. Say which is "
                f"which, by their numbers from 0, as in {EXAMPLE}, or give --format."
            )
        given = {kind: str(index) for index, kind in enumerate(REQUIRED)} | dict(given)
    found: Columns = {}
    for kind, name in given.items():
        names = name.split("+") if kind in JOINED and name not in table.names else [name]
        is_none = name.lower() == NONE and kind not in REQUIRED
        found[kind] = [] if is_none else [column_named(table, each) for each in names]
    taken = [column for columns in found.values() for column in columns]
    required = [found[kind][-1] for kind in REQUIRED if kind in found]
    if len(set(required)) < len(required):
        raise MairlError("--columns gives one column for two of frame, id, x and y.")
    is_long = "id" in found or "x" in table.words or candidates(table, "id", taken)
    is_wide = not is_long and wide_columns(table)
    for kind in ("frame", "scene") if is_wide and "x" not in found else NAMES:
        if kind in found:
            continue
        found[kind] = candidates(table, kind, [] if kind == "role" else taken)
        names = [table.names[index] for index in found[kind]]
        if len(names) > 1 and kind != "scene":
            raise MairlError(
                f"{table.source}: the {kind} may be {' or '.join(map(repr, names))}. Say which, "
                f"as in --columns {kind}={max(names, key=len)}."
            )
        if not names and kind in REQUIRED and kind != ("frame" if is_wide else "id"):
            raise MairlError(
                f"{table.source} has no column that is clearly the {kind} of tracks. Name it, as "
                f"in --columns {kind}=NAME, from: {list_names(table)}. A header must be one row."
            )
    return {kind: columns for kind, columns in found.items() if columns}


def as_option(table: Table, columns: Columns) -> str:
    named = (f"{k}={'+'.join(table.names[i] for i in columns[k])}" for k in NAMES if k in columns)
    return ",".join(named)
