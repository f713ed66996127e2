"""Proposing mirrors, swaps of like parts and like agents, in an env that declares no symmetries.

Changes to one agent's columns are tested on its group's transitions, and then put together and
tested on those of all agents. Cloning has the last word: see `validation.Selection`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, count, islice, pairwise, repeat, starmap, takewhile

import numpy as np

from mairl.data.demos import Demos
from mairl.data.group_search import SAME, Block, GroupSearch
from mairl.data.transition_model import TransitionModel
from mairl.environments.symmetries import ColumnChange, Symmetry

LEAST_STEPS, MOST_STEPS = 50, 2000
MOST_COLUMNS = 800  # of all agents' observations and actions
MOST_OF_A_KIND = 4  # since each costs a run of cloning


def find_symmetries(demos: Demos) -> tuple[Symmetry, ...]:
    """Return the generators of the symmetries that a linear model of the transitions accepts."""
    spec = demos.env.spec
    is_wide = sum(spec.obs_sizes) + sum(spec.action_sizes) > MOST_COLUMNS
    steps = np.delete(np.arange(demos.steps), demos.last_rows)
    if is_wide or len(steps) < LEAST_STEPS or any(each.images for each in spec.observations):
        return ()
    steps = sample(steps)
    episodes, present = np.searchsorted(demos.last_rows, steps), demos.present[steps]
    if episodes[0] == episodes[-1]:
        return ()
    obs = [each[steps].astype(float) for each in demos.obs]
    changes = [each[steps + 1] - before for each, before in zip(demos.obs, obs, strict=True)]
    parts = obs, [each[steps] for each in demos.action_vectors], changes
    searches, alike = [], []
    for group in spec.groups:
        rows = sample(np.flatnonzero(present[:, group.agents].T))
        if len(np.unique(own := np.tile(episodes, group.size)[rows])) > 1:
            o, a, c = ([np.concatenate(part[group.agents])[rows]] for part in parts)
            model = TransitionModel(o, a, c, own, share=1 / len(spec.groups))
            searches.append(GroupSearch(group, model, len(spec.agents)))
            if group.size > 1 and model.serves_all(rows // len(steps)):
                alike.append(searches[-1])
    is_alone = len(spec.agents) == len(searches) == 1
    joint = searches[0].model if is_alone else TransitionModel(*parts, episodes)
    return tuple(joint_symmetries(joint, searches, alike))


def sample(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_STEPS])


def joined(first: Symmetry, second: Symmetry) -> Symmetry:
    obs, actions = (
        tuple(ColumnChange(a.swap + b.swap, a.negate + b.negate) for a, b in zip(*p, strict=True))
        for p in ((first.obs, second.obs), (first.actions, second.actions))
    )
    return first._replace(obs=obs, actions=actions)


def changed_columns(symmetry: Symmetry) -> set[tuple[int, int]]:
    """Return each agent and column of its observation that the symmetry changes."""
    return {(i, c) for i, each in enumerate(symmetry.obs) for c in chain(*each.swap, each.negate)}


def completed(model: TransitionModel, start: Symmetry, parts: Iterable[Symmetry]) -> Symmetry:
    """Return the symmetry, joined greedily with the parts that it needs in order to be accepted."""
    parts = list(islice(parts, model.tests_left))
    while not model.accepts(start):
        taken = changed_columns(start)
        longer = (joined(start, each) for each in parts if not taken & changed_columns(each))
        if (best := min([start, *longer], key=model.loss)) == start:
            break
        start = best
    return start


def like_parts(search: GroupSearch, swaps: Mapping[Block, Symmetry]) -> Iterator[list[Symmetry]]:
    """Yield the swaps of each row of like blocks, the longest rows first, with no overlap."""

    def columns(row: Iterable[Symmetry]) -> set[tuple[int, int]]:
        return set.union(*map(changed_columns, row))

    def rank(blocks: Sequence[Block]) -> tuple[int, float]:
        loss = sum(search.model.loss(search.swaps[block]) for block in blocks)
        return -len(columns(swaps[block] for block in blocks)), loss

    rows = [
        list(takewhile(swaps.__contains__, zip(count(start, width), repeat(width))))
        for start, width in sorted(swaps, key=lambda block: block[::-1])
    ]
    taken = set[tuple[int, int]]()
    # Blocks that straddle two like parts pass too, but their row is shorter, or fits worse.
    for blocks in sorted(rows, key=rank):
        if not columns(row := [swaps[block] for block in blocks]) & taken:
            if len({agent for agent, _ in columns(row)}) == len(search.members):  # no other's
                ends = chain(search.beyond(blocks[0], -1), search.beyond(blocks[-1], 1))
                row += map(search.for_agents, ends)
            taken |= columns(row)
            yield row


def numbered(kind: str, groups: Iterable[list[Symmetry]]) -> Iterator[Symmetry]:
    for number, generators in enumerate(islice(groups, MOST_OF_A_KIND), 1):
        yield from (each._replace(name=f"{kind}_{number}") for each in generators)


def joint_symmetries(
    model: TransitionModel, searches: Sequence[GroupSearch], alike: Sequence[GroupSearch]
) -> Iterator[Symmetry]:
    """Yield the symmetries that hold for all agents at once, named by their kind and a number.

    In the groups that are `alike`, one model serves every member.
    """
    mirrors = [s.for_agents(each) for s in searches for each in s.mirrors]
    swaps = [s.for_agents(each) for s in searches for each in s.swaps.values()]

    def whole(start: Symmetry, parts: Sequence[Symmetry]) -> Symmetry:
        """Return it with the changes that it needs in other groups."""
        agents = {agent for agent, _ in changed_columns(start)}
        others = (x for x in parts if all(x.obs[agent] == SAME for agent in agents))
        return completed(model, start, others)

    found = dict.fromkeys(filter(model.accepts, (whole(each, mirrors) for each in mirrors)))
    # A diagonal and its two axes, whose columns it covers, make one group.
    planes = sorted(map(changed_columns, found), key=len, reverse=True)
    by_plane: dict[int, list[Symmetry]] = {}
    for each in found:
        plane = next(i for i, columns in enumerate(planes) if changed_columns(each) <= columns)
        by_plane.setdefault(plane, []).append(each)
    yield from numbered("mirrors", by_plane.values())

    rows: list[list[Symmetry]] = []
    for search in searches:
        own = {block: whole(search.for_agents(x), swaps) for block, x in search.swaps.items()}
        new = {b: x for b, x in own.items() if model.accepts(x) and x not in chain(*rows)}
        rows += like_parts(search, new)
    # Two rows may be of the same things, such as landmarks and the words for them.
    pairs = ((a, b) for a, b in combinations(rows, 2) if len(a) == len(b))
    both = [list(map(joined, *pair)) for pair in pairs]
    rows += [row for row in both if all(map(model.accepts, row))]
    yield from numbered("swaps", rows)

    # A swap that holds in one observation but not in all together may be of two other agents.
    seen = [
        (s, x) for s in searches for x in s.swaps.values() if not model.accepts(s.for_agents(x))
    ]
    same = (SAME,) * searches[0].agents

    def exchange(first: int, second: int) -> Symmetry:
        sides = range(first), range(second + 1, len(same))
        parts = (s.for_agents(x, side) for s, x in seen for side in sides)
        return completed(model, Symmetry("agents", same, same, ((first, second),)), parts)

    for search in searches:
        neighbours = list(pairwise(search.members))
        exact = list(filter(model.accepts, starmap(exchange, neighbours)))
        # Units of unlike kinds may still share a policy, if each observes its own kind.
        plain = (Symmetry("agents", same, same, (pair,)) for pair in neighbours if search in alike)
        yield from exact or plain
