"""Proposing mirrors and swaps of one agent's columns, from the transitions of its group."""

from collections.abc import Iterable, Iterator
from itertools import combinations, compress, count, product

import numpy as np
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, squareform

from mairl.data.transition_model import TransitionModel
from mairl.environments.geometry import check_action
from mairl.environments.spaces import Action
from mairl.environments.spec import Group
from mairl.environments.symmetries import ColumnChange, Symmetry
from mairl.errors import MairlError

MOST_ACTIONS = 64  # columns, that are matched with each other
MOST_MISMATCH = 0.3  # between the moments of like parts, where 1 is the most possible
LEAST_AUTOCORRELATION = 0.5  # of some column of a part. Noise has every symmetry, and needs none
LEAST_EFFECT = 1.5  # on some column's error, of leaving the actions out of a mirror
SAME = ColumnChange()

Block = tuple[int, int]  # its first column, and its width


class GroupSearch:
    """The mirrors and the like parts of one group's observation, as symmetries of one agent."""

    def __init__(self, group: Group, model: TransitionModel, agents: int) -> None:
        self.group, self.model, self.agents = group, model, agents
        self.members = range(agents)[group.agents]
        size, self.action = group.obs_size, group.action
        self.free = size - self.action.size * self.action.masked  # a mask follows the actions
        self.obs, self.taken, self.change = np.split(model.rows, [size, size + self.action.size], 1)
        self.standard = (model.rows - model.mean) / model.scale
        self.effects = self.action_effects() if self.action.size <= MOST_ACTIONS else []
        self.mirrors, self.swaps = self.find_mirrors(), self.find_swaps()

    def for_agents(self, own: Symmetry, among: range | None = None) -> Symmetry:
        """Return one agent's symmetry as one of the env, for the members `among` those or all."""
        chosen = [i in self.members and (among is None or i in among) for i in range(self.agents)]
        obs, actions = (tuple(x if c else SAME for c in chosen) for x in (*own.obs, *own.actions))
        return Symmetry("", obs, actions)

    def action_effects(self) -> list[np.ndarray]:
        """Return the coefficients of the actions in two regressions, each [actions, columns].

        The first is of the dynamics. The second, on actions alone, serves where the demonstrator's
        actions are so nearly linear in its observations that the first says nothing.
        """
        obs = self.standard[:, : self.group.obs_size]

        def effects(inputs: np.ndarray) -> np.ndarray:
            gram = inputs.T @ inputs + np.eye(inputs.shape[1])
            return np.linalg.solve(gram, inputs.T @ self.standard)[: self.action.size]

        taken = self.taken - self.taken.mean(axis=0)
        return [effects(np.hstack([taken, obs])), effects(taken)]

    def with_actions(self, obs: ColumnChange) -> Symmetry:
        """Return the symmetry with the change of actions, if any, that suits it best."""
        read = np.r_[: self.free, self.group.obs_size + self.action.size + np.arange(self.free)]
        moved, found = self.model.sources(alone(obs))[read], [alone(obs)]
        for each, negates in product(self.effects, {False, not self.action.choices}):
            after = each[:, np.abs(moved) - 1] * np.sign(moved)
            found.append(self.with_mask(obs, matching(each[:, read], after, self.action, negates)))
        return min(found, key=self.model.loss)

    def with_mask(self, obs: ColumnChange, action: ColumnChange) -> Symmetry:
        """Return the symmetry of these changes, in which any mask follows the actions."""
        mask = tuple((self.free + a, self.free + b) for a, b in action.swap)
        return alone(obs._replace(swap=obs.swap + mask * self.action.masked), action)

    def find_mirrors(self) -> list[Symmetry]:
        """Return negations of columns that move together, and swaps of two such axes."""
        model = self.model

        def best(changes: Iterable[ColumnChange]) -> list[Symmetry]:
            """Return, for each change of the actions, the accepted mirror that fits best."""
            found: dict[ColumnChange, Symmetry] = {}
            for change in changes:
                own, ratios = self.with_actions(change), model.ratios
                # Columns on which the actions have no bearing can be negated, and are no axis.
                if model.accepts(own) and max(ratios(alone(change)) / ratios(own)) > LEAST_EFFECT:
                    rival = found.get(own.actions[0], own)
                    found[own.actions[0]] = min(rival, own, key=model.loss)
            return list(found.values())

        clusters = self.clusters()[: model.most_tests // 10]  # most tests are left for the swaps
        axes = {x.obs[0].negate: x for x in best(ColumnChange(negate=each) for each in clusters)}
        pairs = [(x, y) for x, y in combinations(sorted(axes), 2) if not set(x) & set(y)]
        for x, y in pairs:  # negating both follows from negating each
            axes.pop(tuple(sorted(x + y)), None)
        swaps = (tuple(zip(x, y, strict=True)) for x, y in pairs if len(x) == len(y))
        return [*axes.values(), *best(map(ColumnChange, swaps))]

    def clusters(self) -> list[tuple[int, ...]]:
        """Return sets of columns that take both signs, the most distinct cluster first.

        A column that a mirror negates is uncorrelated with one that it keeps, and with its change.
        """
        signed = np.flatnonzero((self.obs.min(axis=0) < 0) & (self.obs.max(axis=0) > 0))
        if len(signed) < 2:
            return [(column,) for column in signed.tolist()]
        both = self.standard[:, np.r_[signed, signed - self.group.obs_size]]
        links = np.abs(both.T @ both / len(both)).reshape(2, len(signed), 2, -1).max(axis=(0, 2))
        apart, gaps = squareform(1 - links.clip(max=1), checks=False), {}
        for method in ("single", "average"):
            _, nodes = to_tree(linkage(apart, method), rd=True)
            joins = {child.id: x.dist for x in nodes if x.left for child in (x.left, x.right)}
            for node in nodes:
                columns = tuple(sorted(signed[node.pre_order()].tolist()))
                gaps[columns] = (joins.get(node.id, 1) - node.dist) * node.count
        return sorted(gaps, key=gaps.__getitem__, reverse=True)

    def find_swaps(self) -> dict[Block, Symmetry]:
        """Return the swap of each block of columns with the next, where that is accepted."""
        blocks = self.like_blocks()[: self.model.most_tests // 2]
        found = {block: self.with_actions(self.with_next(block)) for block in blocks}
        return {block: each for block, each in found.items() if self.model.accepts(each)}

    def with_next(self, block: Block) -> ColumnChange:
        """Return the swap of a block with the next, less the columns that are the same in all."""
        start, width = block
        varies = (np.ptp(self.obs[:, k % width : self.free : width]) for k in count(start))
        columns = compress(range(start, start + width), varies)
        return ColumnChange(tuple((column, column + width) for column in columns))

    def beyond(self, block: Block, direction: int) -> Iterator[Symmetry]:
        """Yield the swaps that carry on an accepted one's row, for as long as they are allowed.

        Any actions that point at the blocks are taken to be in the same order.
        """
        (start, width), pairs = block, self.swaps[block].actions[0].swap
        for other in count(start + direction * width, direction * width):
            pairs = tuple((a + direction * (b - a), b + direction * (b - a)) for a, b in pairs)
            obs, action = self.with_next((other, width)), ColumnChange(pairs)
            if not (is_within(obs, self.free) and is_valid(action, self.action)):
                return
            if not self.model.allows(swap := self.with_mask(obs, action)):
                return
            yield swap

    def like_blocks(self) -> list[Block]:
        """Return each block of columns that is like the next, the likest first."""
        mean, spread, rate = self.obs.mean(axis=0), self.obs.std(axis=0), self.change.std(axis=0)
        persists = rate**2 < 2 * (1 - LEAST_AUTOCORRELATION) * spread**2
        found = []
        for width in range(1, self.free // 2 + 1):
            pairs = [(x[: self.free - width], x[width : self.free]) for x in (mean, spread, rate)]
            means, spreads, rates = (np.abs(first - second) for first, second in pairs)
            scale, speed = (first + second + 1e-12 for first, second in pairs[1:])
            unlike = np.minimum(np.max([means / scale, spreads / scale, rates / speed], axis=0), 1)
            total, varying, lasting = (
                np.convolve(each, np.ones(width), "valid")
                for each in (unlike, pairs[1][0] > 0, persists[: len(unlike)])
            )
            starts = np.flatnonzero((total < MOST_MISMATCH * varying) & (lasting > 0))
            found += [(total[start] / varying[start], start, width) for start in starts.tolist()]
        return [(start, width) for _, start, width in sorted(found)]


def alone(obs: ColumnChange, action: ColumnChange = SAME) -> Symmetry:
    return Symmetry("", (obs,), (action,))


def matching(before: np.ndarray, after: np.ndarray, action: Action, negates: bool) -> ColumnChange:
    """Return the change of an action's columns that takes the rows `after` nearest to `before`."""
    kept, negated = (cdist(before, sign * after, "sqeuclidean") for sign in (1, -1))
    costs = np.minimum(kept, negated) if negates else kept
    _, order = linear_sum_assignment(costs - 1e-9 * np.eye(len(costs)))  # a tie changes nothing
    pairs = list(enumerate(order.tolist()))
    swap = tuple((a, b) for a, b in pairs if a < b and order[b] == a)
    change = ColumnChange(swap, tuple(a for a, b in pairs if costs[a, b] < kept[a, b]))
    return change if is_valid(change, action) else SAME


def is_within(change: ColumnChange, size: int) -> bool:
    return all(0 <= column < size for pair in change.swap for column in pair)


def is_valid(change: ColumnChange, action: Action) -> bool:
    if not is_within(change, action.size):
        return False
    try:
        check_action(change, action)
    except MairlError:
        return False
    return True
