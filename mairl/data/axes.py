"""Which axes of named arrays are of episodes, steps and agents.

Each order that could be meant is tried on a few episodes. Those that fit are `Layout`s, among which
`demo_files.py` chooses by the env, or else refuses.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mairl.data.named_arrays import OBS, NamedArrays, named_arrays
from mairl.data.recordings import FLAGS, Recording
from mairl.data.splitting import LENGTHS, A, Axes, E, Splitter, T, first_obs, flags_of, size_of
from mairl.errors import MairlError

ORDERS = (E, A, T), (E, T), (E, T, A), (T,), (T, A), (A, T), (A, E, T)
TRIED_EPISODES = 200
# How far-fetched a layout is. One is considered only if none that is less so fits.
USUAL, UNUSUAL, SCALARS, ONE_STEP, UNFIT = range(5)


class Layout(NamedTuple):
    axes: Axes
    sample: Recording  # its first episodes
    whole: Callable[[], Recording]  # which raises if nothing marks its episodes
    rank: int = USUAL
    doubt: str = ""  # why it is refused unless an env bears it out
    env_name: str = ""  # if the file holds episodes of several envs, and these are of that one

    @property
    def is_unmarked(self) -> bool:
        return self.sample.marks_episodes is None

    def __str__(self) -> str:
        agents, steps = self.sample.by_agent.values(), self.sample.lengths[0]
        sizes = ", ".join(dict.fromkeys(str(each.obs.shape[1]) for each in agents))
        return (
            f"--axes {','.join(self.axes)} (agents: {len(agents)}, observation size: {sizes}, "
            f"steps{'' if self.is_unmarked else ' in the first episode'}: {steps})"
        )


def orders_for(named: NamedArrays) -> list[Axes]:
    """Return the orders of axes that the file's names and dicts allow."""
    obs = first_obs(named.arrays)
    if "all_ob" in named.others and not named.is_keyed and named.lists and isinstance(obs[0], list):
        return [(E, A, T)]  # the original code's
    if size_of(named.others.get("ep_rets")) == size_of(obs) and size_of(obs, 1):
        return [(E, T)]  # baselines'
    return [
        axes
        for axes in ORDERS
        if len(axes) >= named.lists
        and not (named.is_keyed and A in axes)
        # A list of dicts by agent could not be told from one by episode.
        and not (axes[0] == A and named.lists and not named.has_numbered_keys)
    ]


def is_same(first: Recording, second: Recording) -> bool:
    pairs = zip(first.by_agent.values(), second.by_agent.values(), strict=False)
    return (
        len(first.by_agent) == len(second.by_agent)
        and np.array_equal(first.lengths, second.lengths)
        and all(np.array_equal(a.obs, b.obs) for a, b in pairs)
    )


def are_unfinished(splitter: Splitter) -> bool:
    """Return whether each episode has one flag and some are unset, as if episodes were steps."""
    if splitter.axes[0] != E:
        return False
    flags = {
        name.field: flags_of(value[:TRIED_EPISODES], splitter.source)
        for name, value in splitter.named.arrays.items()
        if name.field in FLAGS and size_of(value) and not size_of(value, 1)
    }
    tells = "done" in flags or len(flags) > 1
    return tells and bool(np.any(list(flags.values()), axis=0).mean() < 1)


def rank_of(splitter: Splitter, sample: Recording) -> int:
    if sample.lengths.max() > 1:
        return SCALARS if sample.has_scalar_obs else UNUSUAL if are_unfinished(splitter) else USUAL
    # Any list could pass for episodes of one step whose axis has been dropped.
    named, order = splitter.named, splitter.axes
    if E in order:
        is_original = order == (E, A, T) and splitter.key(OBS) == "ob"
        is_shown = is_original or size_of(first_obs(named.arrays), order.index(T)) in (1, 2)
    else:
        is_shown = not named.lists or splitter.episode_length == 1
    return ONE_STEP if is_shown or splitter.is_asked else UNFIT


def rank_of_start(splitter: Splitter) -> int:
    try:
        return rank_of(splitter, splitter.recording(1))
    except MairlError:
        return UNFIT


def with_doubt(layout: Layout, faults: Mapping[Axes, MairlError]) -> Layout:
    """Return the layout, marked as doubtful if it may take steps for agents.

    A missing agent would then pass for an episode that ends early.
    """
    swapped = tuple({A: T, T: A}.get(axis, axis) for axis in layout.axes)
    agents, lengths = layout.sample.by_agent.values(), layout.sample.lengths
    is_ragged = np.ptp(lengths) or layout.sample.has_absences
    if swapped not in faults or not is_ragged or len(agents) <= lengths.max():
        return layout
    doubt = f"{faults[swapped]} It could also be read with {layout}. If that is right, pass it."
    return layout._replace(doubt=doubt)


def layouts_of(source: str, data: Any, axes: Axes, episode_length: int | None) -> list[Layout]:
    """Return every layout that the data fits. If none does, raise the likeliest one's error."""
    found, faults = list[Layout](), list[tuple[int, bool, MairlError]]()
    choices, by_order = named_arrays(source, data), dict[Axes, MairlError]()
    if len(choices) > 1 and axes:  # whether the keys of its observations are agents
        choices = [choices[A not in axes]]
    for index, named in enumerate(choices):
        are_numbered = all(re.fullmatch(r"(.*_)?\d+", str(n.agent)) for n in choices[0].arrays)
        asked = tuple(each for each in axes if each != A or not named.is_keyed)
        for order in [asked] if axes else orders_for(named):
            splitter = Splitter(source, named, order, episode_length, bool(axes))
            try:
                sample = splitter.recording(TRIED_EPISODES)
            except MairlError as fault:
                is_odd = (E in order) != bool(named.lists), order == (E, A, T) and is_flat(named)
                faults.append((rank_of_start(splitter), any(is_odd), fault))
                by_order[order] = fault
                continue
            rank = max(rank_of(splitter, sample), UNUSUAL * index * are_numbered)
            if rank < UNFIT and not any(is_same(sample, each.sample) for each in found):
                shown = (*order, A) if named.is_keyed else order
                found.append(Layout(shown, sample, cache(splitter.recording), rank))
    likeliest = min(faults, key=lambda each: each[:2], default=None)
    marked = [each for each in found if not each.is_unmarked]
    # A fault in a later episode must not let a far-fetched layout in.
    least = min((each.rank for each in marked), default=UNFIT + UNUSUAL)
    if likeliest and (not found or likeliest[0] + UNUSUAL < least):
        raise likeliest[2]
    if not found:
        raise MairlError(f"{source} has no axis of steps that mairl can find. Pass --axes.")
    if named.lists and marked:  # a list of dicts is of episodes, unless something speaks against it
        found = [each for each in found if not each.is_unmarked or each.rank < least]
    cut = [each for each in found if (each.sample.lengths == episode_length).all()]
    is_plain = named.is_keyed or named.others.keys() & set(LENGTHS)
    return [each if is_plain else with_doubt(each, by_order) for each in cut or found]


def is_flat(named: NamedArrays) -> bool:
    """Return whether each episode's observations have no more axes than steps and features."""
    return all(size_of(v, 3) is None for name, v in named.arrays.items() if name.field == OBS)


def known_layout(recording: Recording) -> Layout:
    return Layout((), recording, lambda: recording)
