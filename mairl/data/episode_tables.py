"""Demonstrations in a table: long, with a row for each agent and step, or wide."""

import logging
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.data import axes, recordings, splitting
from mairl.data.axes import Layout
from mairl.data.named_arrays import MODIFIERS
from mairl.data.recordings import FLAGS, NAMES, AgentKey, AgentSteps, Recording, natural_order
from mairl.data.tables import UNIT, Cells, Labels, Table, joined, times_of
from mairl.errors import MairlError, MairlWarning

ROLES = {
    "episode": r"(episode|ep|trajectory|traj)(id|idx|number|index|no)?",
    "step": r"(step|timestep|time|t|frame)(id|idx|number|index|no)?",
    "agent": r"(agent|player)(id|idx|name|number|index|no)?",
    "ignored": r"unnamed\d*|level\d|index(level\d)?|idx|row(id|number)?|id|seed"
    r"|next(ob|state).*|(obs|observation|state)next.*|",
}
STEMS = {"actions": NAMES.actions, "reward": NAMES.rewards, **FLAGS}
ABOUT_ACTIONS = r"mask|prob|logit|logp|name|label|value|mean|std"
EXPECTED = "episode, step, agent, obs_0, obs_1, ..., action, reward"
GAP = 1.75  # times the usual interval between steps, which may be times or frames

log = logging.getLogger("mairl")


class Columns(NamedTuple):
    """Those of one agent in a wide table, or of all in a long one."""

    obs: list[int]
    actions: list[int]
    others: dict[str, int]  # the reward and the flags


def lowered(table: Table) -> list[str]:
    return [re.sub(UNIT, "", name.strip().lower()) for name in table.names]


def roles_of(table: Table) -> dict[int, str]:
    words = enumerate(table.words)
    return {
        i: role for i, word in words for role, form in ROLES.items() if re.fullmatch(form, word)
    }


def key_columns(table: Table) -> dict[str, int]:
    """A file with both "step" and "time" is ordered by "step"."""
    found, words = roles_of(table), table.words
    ranked = sorted(found, key=lambda index: not words[index].startswith(found[index]))
    return {found[index]: index for index in reversed(ranked) if found[index] != "ignored"}


def marks_episodes(table: Table) -> bool:
    return {"episode", "step"} <= key_columns(table).keys()


def has_stem(name: str, stems: str) -> re.Match[str] | None:
    either = "|".join(sorted(stems.split(), key=len, reverse=True))
    return re.fullmatch(
        rf"(?:(?P<before>.+?)[\W_])??(?:{either})(?:(?:[\W_]|(?=\d))(?P<after>.*))?", name
    )


def names_fields(table: Table) -> bool:
    """Whether it has columns of observations or actions."""
    stems = "obs observation observations ac action actions reward rewards"
    return any(has_stem(name, stems) for name in lowered(table))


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


def own_columns(names: Sequence[str], among: list[int]) -> Columns:
    kinds = [(kind, stems.split()) for kind, stems in STEMS.items() if kind != "actions"]
    others = {kind: i for i in reversed(among) for kind, stems in kinds if names[i] in stems}
    free = [i for i in among if not any(names[i] in stems for _, stems in kinds)]
    acts = columns_named(names, NAMES.actions, free)
    acts = acts or [
        i
        for i in free
        if (m := has_stem(names[i], "action actions"))
        and not re.match(MODIFIERS, m["before"] or "")
    ]
    exact = [index for index in acts if names[index] in NAMES.actions.split()]
    actions = exact or [index for index in acts if not re.search(ABOUT_ACTIONS, names[index])]
    free = [index for index in free if index not in acts]
    obs = columns_named(names, NAMES.obs, free)
    if not obs or [names[index] for index in obs] == ["state"]:  # one feature among others
        obs = [i for i in free if not (names[i].startswith("next") and names[i][5:] in names)]
    return Columns(in_numeric_order(names, obs), in_numeric_order(names, actions), others)


def wide_readings(table: Table, among: list[int]) -> tuple[list[dict[str, Columns]], bool]:
    """The ways to share the columns out among agents, and whether one agent could have them all."""
    names, agents, is_sure = lowered(table), list[str](), False
    for stems in (NAMES.actions, NAMES.rewards, NAMES.obs):
        found = [m for i in among if (m := has_stem(names[i], stems))]
        found = [m for m in found if not re.search(ABOUT_ACTIONS, m["after"] or "")]
        before = list(dict.fromkeys(m["before"] for m in found if m["before"]))
        after = list(dict.fromkeys(m["after"] for m in found if m["after"] and not m["before"]))
        if len(before) > 1 and all(m["before"] for m in found):
            agents, is_sure = before, True
            break
        if len(after) > 1 and stems != NAMES.obs and (not agents or stems == NAMES.rewards):
            if stems == NAMES.rewards and any(names[i] in stems.split() for i in among):
                continue  # they are the terms of one reward
            agents, is_sure = after, stems == NAMES.rewards
    shared = [
        i for i in among if any(names[i] in v.split() for k, v in STEMS.items() if k != "actions")
    ]
    forms = r"{}[\W_](.+)()", r"([^\W\d_]+)[\W_]?{}((?:[\W_].+)?)", r"(.+)[\W_]{}()"
    readings = []
    for form in forms if agents and not set(agents) <= set("xyz") else ():
        reading = {}
        for agent in agents:
            matches = {i: re.fullmatch(form.format(re.escape(agent)), names[i]) for i in among}
            short = [m[1] + m[2] if (m := matches.get(i)) else name for i, name in enumerate(names)]
            longer = [other for other in agents if other != agent and agent in other]
            own = [i for i, m in matches.items() if m and not any(o in names[i] for o in longer)]
            spelt = next(
                (table.names[i].strip()[names[i].find(agent) :][: len(agent)] for i in own), agent
            )
            reading[spelt] = own_columns(short, own + shared)
        used = [i for own in reading.values() for i in (*own.obs, *own.actions)]
        unread = [i for i in among if i not in used and has_stem(names[i], NAMES.obs)]
        if all(own.obs for own in reading.values()) and not unread and reading not in readings:
            readings.append(reading)
    plain_obs = columns_named(names, NAMES.obs, among)
    has_plain_obs = bool(plain_obs) and not any(
        agent in names[i] for agent in agents for i in plain_obs if len(agent) > 1
    )
    if (
        is_sure
        and not readings
        and not has_plain_obs
        and any(has_stem(names[i], NAMES.actions) for i in among)
    ):
        raise MairlError(
            f"{table.source} has actions or rewards of {', '.join(agents)}, and not each one's "
            f"observations. Name the columns as in {agents[0]}_obs_0, or give each agent a row."
        )
    return readings, not (is_sure and readings)


def layouts_of(table: Table, asked: splitting.Axes, episode_length: int | None) -> list[Layout]:
    keys, names, source = key_columns(table), lowered(table), table.source
    if not table.has_header or not (names_fields(table) or marks_episodes(table)):
        raise MairlError(f"{source} has no header that names its columns. Expected {EXPECTED}.")
    roles = roles_of(table)
    among = [index for index in range(len(names)) if index not in roles]
    if twice := [names[i] for i in among if names.count(names[i]) > 1]:
        raise MairlError(f"{source} has two columns named {twice[0]!r}. Keep one.")
    readings, may_be_one = ([], True) if "agent" in keys else wide_readings(table, among)
    readings += [{"0": own_columns(names, among)}] * may_be_one
    if asked and len(readings) > 1:
        readings = [
            each for each in readings if (len(each) > 1) == (splitting.A in asked)
        ] or readings
    cells = table.read([keys[role] for role in ("episode", "agent") if role in keys])
    found, faults = [], []
    for reading in readings:
        try:
            own = recording_of(cells, keys, reading, episode_length)
        except MairlError as fault:
            faults.append(fault)
            continue
        is_scalar = max(each.obs.shape[1] for each in own.by_agent.values()) == 1
        order = (
            (splitting.E, splitting.T, splitting.A)
            if len(reading) > 1
            else (splitting.E, splitting.T)
        )
        whole = partial(announced, table, cells, keys, reading, own)
        found.append(Layout(order, own, whole, axes.SCALARS if is_scalar and may_be_one else 0))
    if not found:
        raise faults[-1]
    return found


def announced(
    table: Table,
    cells: Cells,
    keys: dict[str, int],
    reading: dict[str, Columns],
    recording: Recording,
) -> Recording:
    """Say which columns were read."""
    obs, actions = ([i for own in reading.values() for i in own[part]] for part in (0, 1))
    taken = {
        *obs,
        *actions,
        *keys.values(),
        *(i for c in reading.values() for i in c.others.values()),
    }
    others = [index for index, name in enumerate(table.names) if name and index not in taken]
    words, names = table.words, lowered(table)
    unknown = [
        i
        for i in others
        if not re.fullmatch(r"(unnamed|level|index)\w*|next.*|.*next\d*", words[i])
    ]
    if "step" not in keys and unknown:
        raise MairlError(
            f"{table.source} has no step, so its column {table.names[unknown[0]]!r} may tell its "
            "agents or copies apart. Add a step column, or drop that one."
        )
    stems, roles = f"{NAMES.actions} {NAMES.rewards}", roles_of(table)
    lost = [i for i in unknown if cells.frame[i].dtype.kind == "f" and i not in roles]
    if lost := [i for i in lost if not has_stem(names[i], stems)]:
        text = ", ".join(table.names[i] for i in lost[:8])
        remedy = "To observe them, name them as the other observations are"
        warnings.warn(
            f"{table.source}: the numbers in {text} are not read. {remedy}.",
            MairlWarning,
            stacklevel=2,
        )
    kinds: dict[str, Any] = {"observations": obs, "actions": actions, "not read": others}
    lists = {kind: [table.names[i] for i in columns] for kind, columns in kinds.items() if columns}
    shown = {k: [*v[:6], "...", v[-1]] if len(v) > 8 else v for k, v in lists.items()}
    log.info("%s: %s", table.source, "; ".join(f"{k}: {', '.join(v)}" for k, v in shown.items()))
    return recording


class Timeline(NamedTuple):
    """The steps of all episodes, end to end, and which of them each row is in."""

    labels: list[str]
    episode: np.ndarray  # [times]
    step: np.ndarray  # [times], as the file numbers it
    of_row: np.ndarray
    is_marked: bool


def timeline_of(
    cells: Cells, keys: dict[str, int], agents: Labels, ended: np.ndarray, length: int | None
) -> Timeline:
    import pandas as pd

    source, count = cells.source, len(agents.codes)
    turn = pd.Series(agents.codes).groupby(agents.codes).cumcount().to_numpy(float)
    step = times_of(cells, keys["step"]) if "step" in keys else turn
    lacking = np.isnan(step) | np.array([not name for name in agents.names])[agents.codes]
    if "episode" in keys:
        episodes = joined([cells.labels(keys["episode"])], count)
        lacking |= np.array([not name for name in episodes.names])[episodes.codes]
    else:  # a step that does not rise starts an episode
        falls = pd.Series(step).groupby(agents.codes).diff().le(0)
        codes = falls.groupby(agents.codes).cumsum().to_numpy(int)
        episodes = Labels(codes, list(map(str, range(codes.max() + 1))))
    if lacking.any():
        raise MairlError(
            f"{source}: {cells.place(lacking.argmax())} lacks its episode, step or agent."
        )
    values, ranks = np.unique(step, return_inverse=True)
    pairs, of_row = np.unique(episodes.codes * len(values) + ranks, return_inverse=True)
    episode, step, labels = pairs // len(values), values[pairs % len(values)], episodes.names
    is_marked = "episode" in keys or len(labels) > 1
    marked = np.bincount(of_row, ~ended) == 0
    if is_marked and (early := marked[:-2] & (episode[:-2] == episode[2:])).any():
        raise MairlError(
            f"{source}: episode {labels[episode[early.argmax()]]} has an end flag at step "
            f"{step[early.argmax()]:g}, and goes on. Give each episode a number of its own."
        )
    if not is_marked:
        ends = splitting.episode_ends(source, len(pairs), marked, None, length)
        episode, is_marked = np.searchsorted(ends, np.arange(len(pairs)), "right"), marked.any()
        labels = list(map(str, range(len(ends))))
    intervals = pd.Series(np.where(np.diff(episode), np.nan, np.diff(step)))
    usual = intervals.groupby(episode[1:]).transform("median")
    if (gaps := (intervals > GAP * usual).to_numpy()).any():
        at = gaps.argmax()
        raise MairlError(
            f"{source}: episode {labels[episode[at]]} has no rows between steps {step[at]:g} and "
            f"{step[at + 1]:g}."
        )
    return Timeline(labels, episode, step, of_row, bool(is_marked))


class Values(NamedTuple):
    """[rows, numbers], with NaN for blanks."""

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    flags: np.ndarray  # one for each of FLAGS
    names: list[str]  # of the numbers in the first three


def values_of(cells: Cells, own: Columns) -> Values:
    parts = (
        own.obs,
        own.actions,
        *([own.others[k]] if k in own.others else [] for k in ("reward", *FLAGS)),
    )
    numbers, columns = cells.vectors([column for part in parts for column in part])
    obs, actions, rewards, *flags = (numbers[:, np.isin(columns, part)] for part in parts)
    blank = np.full([len(numbers), 1], np.nan)
    stacked = np.hstack([each[:, :1] if each.shape[1] else blank for each in flags])
    return Values(obs, actions, rewards, stacked, [cells.names[each] for each in columns])


class AgentRows(NamedTuple):
    values: Values  # without the columns that the agent never has
    times: np.ndarray  # rising
    is_final: np.ndarray  # whether the row is only an observation after the last step


def agent_rows(
    cells: Cells, line: Timeline, agent: str, all_rows: Values, rows: np.ndarray
) -> AgentRows:
    source, rows = cells.source, rows[np.argsort(line.of_row[rows], kind="stable")]
    times = line.of_row[rows]
    goes_on = np.diff(line.episode[times]) == 0

    def who(at: Any) -> str:
        return f"{source}: episode {line.labels[line.episode[times[at]]]}, agent {agent}"

    if (twice := np.diff(times) == 0).any():
        at = twice.argmax()
        raise MairlError(
            f"{source}: {cells.row_word}s {cells.line(rows[at])} and {cells.line(rows[at + 1])} "
            f"are both episode {line.labels[line.episode[times[at]]]}, step "
            f"{line.step[times[at]]:g}, agent {agent}. Keep one."
        )
    if (skips := goes_on & (np.diff(times) > 1)).any():
        at = skips.argmax()
        raise MairlError(f"{who(at)} has no row for step {line.step[times[at] + 1]:g}.")
    parts = [
        each if len(rows) == len(each) and (np.diff(rows) > 0).all() else each[rows]
        for each in all_rows[:3]
    ]
    filled = [~np.isnan(each).all(axis=0) for each in parts]
    obs, actions, rewards = (each[:, kept] for each, kept in zip(parts, filled, strict=True))
    if not obs.size:
        raise MairlError(f"{source}: agent {agent} has no observations. Expected {EXPECTED}.")
    # A last row with no action (or, in a file without actions, no reward) is the final observation.
    acted = actions if actions.size else rewards
    is_final = np.append(~goes_on, True) & np.append(False, goes_on) & bool(acted.size)
    is_final &= np.isnan(acted).all(axis=1)
    blank = np.hstack(
        [np.isnan(obs), *(np.isnan(x) & ~is_final[:, None] for x in (actions, rewards))]
    )
    if blank.any():
        at, column = np.argwhere(blank)[0]
        name = all_rows.names[np.flatnonzero(np.concatenate(filled))[column]]
        raise MairlError(f"{who(at)}: {name!r} is blank on {cells.place(rows[at])}.")
    return AgentRows(Values(obs, actions, rewards, all_rows.flags[rows], []), times, is_final)


def recording_of(
    cells: Cells, keys: dict[str, int], reading: dict[str, Columns], length: int | None
) -> Recording:
    source, count = cells.source, len(cells.frame)
    if not count:
        raise MairlError(f"{source} holds no episodes.")
    values = {agent: values_of(cells, own) for agent, own in reading.items()}
    agents = Labels(np.zeros(count, int), ["0"])
    if "agent" in keys:
        agents = joined([cells.labels(keys["agent"], str.casefold)], count)
    ended = np.all([(each.flags == 1).any(axis=1) for each in values.values()], axis=0)
    line = timeline_of(cells, keys, agents, ended, length)
    if len(values) > 1:  # an agent whose cells are all blank is absent
        owned = {k: (v, np.flatnonzero(~np.isnan(v.obs).all(axis=1))) for k, v in values.items()}
    else:
        by_code = np.split(
            np.argsort(agents.codes, kind="stable"), np.bincount(agents.codes).cumsum()
        )
        owned = {k: (values["0"], rows) for k, rows in zip(agents.names, by_code, strict=False)}
    if len(owned) > splitting.MOST_AGENTS:
        raise MairlError(
            f"{source} has {len(owned):,} agents, and {splitting.MOST_AGENTS:,} is the most."
        )
    found = {agent: agent_rows(cells, line, agent, *own) for agent, own in owned.items()}
    for field, name in (1, "action"), (2, "reward"):
        has = {bool(np.size(own.values[field])): agent for agent, own in found.items()}
        if len(has) > 1:
            raise MairlError(
                f"{source}: agent {has[True]} has {name!r}, and {has[False]} has none."
            )
    return assembled(source, line, found)


def assembled(source: str, line: Timeline, found: dict[str, AgentRows]) -> Recording:
    is_step = np.zeros(len(line.episode), bool)
    for own in found.values():
        is_step[own.times[~own.is_final]] = True
    row_of, lengths = np.cumsum(is_step) - 1, np.bincount(line.episode[is_step])
    last_rows, steps = np.cumsum(lengths) - 1, dict[AgentKey, AgentSteps]()
    flags, has_finals = np.ones([len(lengths), len(FLAGS)], bool), True
    for agent, (values, times, is_final) in found.items():
        rows, episode = row_of[times[~is_final]], line.episode[times]

        def spread(own: np.ndarray, at: np.ndarray = rows, size: int = lengths.sum()) -> Any:
            whole = np.zeros([size, *own.shape[1:]], own.dtype)
            whole[at] = own
            return whole if own.size or own.ndim == 1 else None

        obs, actions, rewards = (spread(each[~is_final]) for each in values[:3])
        if actions is not None and not (actions % 1).any() and np.abs(actions).max() < 2**53:
            actions = actions.astype(np.int64)
        alive, final = spread(np.ones(len(rows), bool)), np.zeros([len(lengths), obs.shape[1]])
        at_end = is_final & (row_of[times - 1] == last_rows[episode])
        final[episode[at_end]] = values.obs[at_end]
        has_finals &= alive[last_rows].sum() == at_end.sum()
        steps[agent] = AgentSteps(
            obs, actions, None if rewards is None else rewards[:, 0], final, alive
        )
        lasts = np.flatnonzero(np.diff(episode, append=-1))
        flags[episode[lasts]] &= (values.flags[lasts] == 1) | (
            values.flags[lasts - is_final[lasts]] == 1
        )
    is_given = np.any([~np.isnan(own.values.flags).all(axis=0) for own in found.values()], axis=0)
    by_episode = np.where(is_given, flags, np.array(None)).tolist()
    return Recording(
        source,
        recordings.FieldNames("obs", "action", "reward"),
        steps if has_finals else {k: v._replace(final_obs=None) for k, v in steps.items()},
        [f"episode {label}" for label in line.labels],
        lengths,
        [recordings.end_of(*each) for each in by_episode],
        line.is_marked,
    )
