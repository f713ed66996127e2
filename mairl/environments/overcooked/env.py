"""Overcooked's rules of 2019. A step is each player's interaction, the moves, and then the pots."""

from typing import Any, NamedTuple

import numpy as np

from mairl.environments.base import Env
from mairl.environments.overcooked import layouts as rules
from mairl.environments.overcooked.layouts import COOKING_STEPS, DISH, NOTHING, ONION, SOUP
from mairl.environments.spec import EnvId
from mairl.utils import graph, tf
from mairl.utils.groups import Grouped


class Kitchen(NamedTuple):
    cell: tf.Tensor  # [copies, players], as are the next two
    facing: tf.Tensor
    held: tf.Tensor
    items: tf.Tensor  # [copies, counters]
    onions: tf.Tensor  # [copies, pots]
    cooked: tf.Tensor  # [copies, pots], in steps


class Overcooked(Env):
    has_absences = False

    def __init__(self, env: EnvId) -> None:
        self.spec, self.layout = env.spec, rules.layout_of(env.name)
        self.kinds = np.array([rules.CELLS.index(each) for each in self.layout.cells], np.int32)
        self.offsets = np.array([*self.layout.offsets, 0, 0], np.int32)  # by action
        self.counters, self.pots = self.layout.find(rules.COUNTER), self.layout.find(rules.POT)

    def reset(self, seed: tf.Tensor, copies: int) -> Kitchen:
        widths = 2, 2, len(self.counters), len(self.pots), len(self.pots)
        starts = tf.tile([list(self.layout.starts)], [copies, 1])
        return Kitchen(starts, *(tf.zeros([copies, width], tf.int32) for width in widths))

    def ahead(self, state: Kitchen) -> tf.Tensor:
        return state.cell + tf.gather(self.offsets, state.facing)

    def is_kind(self, cell: tf.Tensor, kind: str) -> tf.Tensor:
        return tf.gather(self.kinds, cell) == rules.CELLS.index(kind)

    def interact(self, state: Kitchen, player: int, wants: Any) -> tuple[Kitchen, tf.Tensor]:
        """Return the state after a player interacts where it `wants` to, and who served a soup."""
        cell, held = self.ahead(state)[:, player, None], state.held[:, player, None]
        is_empty = held == NOTHING
        swaps = wants & (cell == self.counters) & (is_empty != (state.items == NOTHING))
        at_pot = wants & (cell == self.pots)
        adds = at_pot & (held == ONION) & (state.onions < rules.FULL_POT)
        empties = at_pot & (held == DISH) & (state.cooked == COOKING_STEPS)
        serves = wants & self.is_kind(cell, rules.HATCH) & (held == SOUP)

        def total(where: tf.Tensor, change: Any) -> tf.Tensor:
            return tf.reduce_sum(tf.where(where, change, 0), axis=1, keepdims=True)

        change = (
            total(swaps, state.items - held) + total(adds, -ONION) + total(empties, SOUP - DISH)
        )
        for kind, taken in (rules.ONIONS, ONION), (rules.DISHES, DISH):
            change += tf.where(wants & is_empty & self.is_kind(cell, kind), taken, 0)
        change -= tf.where(serves, SOUP, 0)
        return state._replace(
            held=state.held + change * np.eye(2, dtype=np.int32)[player],
            items=tf.where(swaps, held, state.items),
            onions=tf.where(empties, 0, state.onions + tf.cast(adds, tf.int32)),
            cooked=tf.where(empties, 0, state.cooked),
        ), serves[:, 0]

    def step(self, state: Kitchen, action: Grouped, seed: tf.Tensor) -> tuple[Kitchen, Any, Any]:
        numbers = tf.reduce_sum(action[0] * np.array(rules.ACTIONS, np.float32), axis=-1)
        chosen, soups = tf.transpose(tf.cast(numbers, tf.int32)), tf.zeros(numbers.shape[1])
        for player in range(2):
            state, serves = self.interact(state, player, chosen[:, player, None] == rules.INTERACT)
            soups += tf.cast(serves, tf.float32)
        target = state.cell + tf.gather(self.offsets, chosen)
        target = tf.where(self.is_kind(target, rules.FLOOR), target, state.cell)
        swap = tf.reduce_all(target == state.cell[:, ::-1], axis=1, keepdims=True)
        cooks = tf.cast(state.onions == rules.FULL_POT, tf.int32)
        state = state._replace(
            cell=tf.where(swap | (target == target[:, ::-1]), state.cell, target),
            facing=tf.where(chosen < rules.STAY, chosen, state.facing),
            cooked=tf.minimum(state.cooked + cooks, COOKING_STEPS),
        )
        return state, tf.stack([rules.SOUP_REWARD * soups] * 2), tf.zeros(soups.shape, tf.bool)

    def variables(self, state: Kitchen) -> dict[str, tf.Tensor]:
        """Return each of `Layout.features`, as [copies, players] or [copies, 1]."""
        found = {name: getattr(state, name) for name in ("cell", "facing", "held")}
        found |= {f"partner's {name}": each[:, ::-1] for name, each in found.items()}
        found["cell ahead"] = tf.gather(self.kinds, ahead := self.ahead(state))
        found["partner ahead"] = ahead == found["partner's cell"]
        after = [self.interact(state, player, True)[0].held[:, player] for player in range(2)]
        found["can interact"] = tf.stack(after, axis=1) != state.held
        shared = {"onions": state.onions, "cooked": state.cooked / COOKING_STEPS}
        shared |= {"ready": state.cooked == COOKING_STEPS, "item": state.items}
        for name, values in shared.items():
            found |= {f"{name} {k}": values[:, k, None] for k in range(values.shape[1])}
        return found

    def observe(self, state: Kitchen) -> Grouped:
        features, found = self.layout.features, self.variables(state)
        rows = [
            tf.broadcast_to(tf.cast(found[name], tf.float32), state.cell.shape) for name in features
        ]
        # One product spreads each variable over its columns. Joining one-hot parts is far slower.
        spread = np.repeat(
            np.eye(len(rows), dtype=np.float32), list(map(len, features.values())), 1
        )
        spread = graph.unfused(tf.transpose(tf.stack(rows), [2, 1, 0])) @ spread
        values = np.array([value for each in features.values() for value in each], np.float32)
        return (tf.where(np.isnan(values), spread, tf.cast(spread == values, tf.float32)),)

    def render(self, state: Kitchen) -> np.ndarray:
        from mairl.environments.overcooked.picture import draw_kitchen

        return draw_kitchen(self.layout, state)
