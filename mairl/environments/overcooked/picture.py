"""A picture of an Overcooked kitchen."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mairl.environments.overcooked import layouts as rules
from mairl.environments.overcooked.layouts import Layout

TILE = 160  # pixels, which are halved at the end to smooth the edges
FLOOR, COUNTER, LINE, STEEL = "#f1e6d0", "#b98a5a", "#4a3b2c", "#55595f"
ONION, SOUP, READY = "#e8c547", "#d9772b", "#2e9e5b"
PLAYERS = "#2f6fd0", "#c8437f"


class Pen:
    """Draws within one cell, in units of its side and from its centre."""

    def __init__(self, image: Image.Image, layout: Layout, cell: int) -> None:
        self.draw = ImageDraw.Draw(image)
        self.centre = np.array(divmod(int(cell), layout.width)[::-1]) + 0.5

    def box(self, x: float, y: float, half_width: float, half_height: float) -> list[float]:
        corners = self.centre + np.array([x, y]) + np.outer([-1, 1], [half_width, half_height])
        return (corners * TILE).ravel().tolist()

    def disc(self, x: float, y: float, radius: float, colour: str) -> None:
        self.draw.ellipse(self.box(x, y, radius, radius), colour, LINE, 3)

    def rectangle(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self.draw.rectangle(self.box(x, y, width / 2, height / 2), colour, LINE, 2)

    def text(self, y: float, words: str, colour: str) -> None:
        font = ImageFont.load_default(TILE // 5)
        left, top, *_ = self.box(0, y, 0, 0)
        self.draw.text((left, top), words, colour, font, "mm")

    def thing(self, x: float, y: float, kind: int) -> None:
        if kind == rules.ONION:
            self.disc(x, y, 0.13, ONION)
        elif kind != rules.NOTHING:
            self.disc(x, y, 0.2, "white")
            self.disc(x, y, 0.13, SOUP if kind == rules.SOUP else "white")


@cache
def draw_furniture(layout: Layout) -> Image.Image:
    image = Image.new("RGB", (layout.width * TILE, len(layout.cells) // layout.width * TILE), FLOOR)
    for cell, kind in enumerate(layout.cells):
        pen = Pen(image, layout, cell)
        if kind != rules.FLOOR:
            pen.rectangle(0, 0, 1, 1, COUNTER)
        if kind in (rules.ONIONS, rules.DISHES):
            pen.rectangle(0, 0, 0.84, 0.84, "#8a6540")
            for x, y in (-0.17, -0.15), (0.17, -0.15), (0, 0.16):
                pen.thing(x, y, rules.ONION if kind == rules.ONIONS else rules.DISH)
        elif kind == rules.HATCH:
            pen.rectangle(0, 0, 0.84, 0.84, STEEL)
            pen.text(0, "SERVE", "white")
    return image


def draw_pot(pen: Pen, onions: int, cooked: int) -> None:
    pen.rectangle(0, -0.08, 0.88, 0.12, STEEL)
    pen.disc(0, -0.08, 0.35, STEEL)
    pen.disc(0, -0.08, 0.28, SOUP if cooked else "#24262a")
    is_ready = cooked == rules.COOKING_STEPS
    for x, y in [(-0.11, -0.15), (0.11, -0.15), (0, 0.04)][: onions * (not is_ready)]:
        pen.disc(x, y, 0.1, ONION)
    if cooked:
        width = 0.84 * cooked / rules.COOKING_STEPS
        pen.rectangle(0, 0.38, 0.84, 0.12, "white")
        pen.rectangle(width / 2 - 0.42, 0.38, width, 0.12, READY if is_ready else SOUP)
    if is_ready:
        pen.text(-0.08, "ready", "white")


def draw_kitchen(layout: Layout, state: Any) -> np.ndarray:
    """Return one `Kitchen` as uint8 [height, width, 3]. A player's hands are where it faces."""
    image = draw_furniture(layout).copy()
    for cell, item in zip(layout.find(rules.COUNTER), state.items, strict=True):
        Pen(image, layout, cell).thing(0, 0, item)
    for cell, *pot in zip(layout.find(rules.POT), state.onions, state.cooked, strict=True):
        draw_pot(Pen(image, layout, cell), *pot)
    for player, colour in enumerate(PLAYERS):
        pen, (x, y) = Pen(image, layout, state.cell[player]), rules.MOVES[state.facing[player]]
        for side in -0.2, 0.2:
            pen.disc(0.27 * x + side * y, 0.27 * y + side * x, 0.08, colour)
        pen.disc(0, 0, 0.3, colour)
        pen.text(0, str(player), "white")
        pen.thing(0.3 * x, 0.3 * y, state.held[player])
    return np.asarray(image.reduce(2))
