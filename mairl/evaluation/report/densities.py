"""One grid of densities, with a row for each policy, on shared axes and one colour scale."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from mairl.evaluation.report.kl import REACH, mass_of
from mairl.evaluation.report.plots import COLUMN, LINE, Picture, export, plot_style, wrap_text

BINS, BANDWIDTH = 80, 0.08  # wider than the KL's kernel, whose noise would hide the shape
# In inches: the margins, the gap between two panels, a line of text, and the smallest panel.
LEFT, RIGHT, BOTTOM, GAP, TEXT, SMALLEST = 0.5, 0.08, 0.8, 0.06, 0.125, 0.6
STACK_HEIGHT, MOST_TICKS = 0.8, 7  # of a panel of histograms


class Frame(NamedTuple):
    """What all panels share."""

    x: str
    y: str
    extent: tuple[float, float, float, float] = -REACH, REACH, -REACH, REACH
    scale: str = "density"
    rows: Sequence[str] = ()  # their names, if the images are histograms one above another


def density_of(points: np.ndarray) -> np.ndarray:
    """Return the density of points [count, 2] as an image [y, x] that covers the KL's grid."""
    side = 2 * REACH / BINS
    # The grid's cells are centred on their points, and a pixel starts at its own.
    return mass_of(points[:, ::-1] - side / 2, side, BANDWIDTH).cells / side**2


def histogram_of(values: np.ndarray) -> np.ndarray:
    """Return the share of the values in each bin of the KL's axis."""
    return np.histogram(values, BINS // 4 + 1, (-REACH, REACH))[0] / max(len(values), 1)


@plot_style()
def density_grid(
    images: Mapping[str, Sequence[np.ndarray]], agents: Sequence[str], frame: Frame
) -> Picture:
    """Return a grid with a row per policy and a column per agent, or for one agent two abreast."""
    per_row = 2 if len(agents) == 1 else 1
    across, down = per_row * len(agents), -(-len(images) // per_row)
    side = max((COLUMN - LEFT - RIGHT + GAP) / across - GAP, SMALLEST)
    high = STACK_HEIGHT if frame.rows else side
    policies = [wrap_text(name, (LINE - 8) // per_row) for name in images]
    names = [wrap_text(name, int(side / COLUMN * LINE) + 2) for name in agents]
    heading, top = (TEXT * max(1 + x.count("\n") for x in each) for each in (policies, names))
    pitch = high + heading + GAP
    width = LEFT + across * (side + GAP) - GAP + RIGHT
    height = BOTTOM + down * pitch + top * (per_row == 1)
    # The first policy's peak ends the scale, so that one which stands still does not bleach it.
    most = max(image.max() for image in next(iter(images.values()))) or 1.0
    look: dict[str, Any] = {"cmap": "Blues", "norm": PowerNorm(0.5, 0, most), "origin": "lower"}
    figure = Figure((width, height))

    def panel(left: float, bottom: float, wide: float, tall: float) -> Any:
        return figure.add_axes((left / width, bottom / height, wide / width, tall / height))

    for index, (policy, own) in enumerate(zip(policies, images.values(), strict=True)):
        row, first = divmod(index, per_row)
        bottom = BOTTOM + (down - 1 - row) * pitch
        for agent, image in enumerate(own):
            left = LEFT + (first + agent) * (side + GAP)
            axes = panel(left, bottom, side, high)
            drawn = axes.imshow(
                image, extent=frame.extent, aspect="auto", interpolation="nearest", **look
            )
            axes.locator_params(nbins=4, prune="both")
            if frame.rows:
                ticks = range(len(frame.rows))[:: -math.ceil(len(frame.rows) / MOST_TICKS)]
                axes.set_yticks(ticks, [frame.rows[tick] for tick in ticks])
            is_lowest = index + per_row >= len(images)
            axes.tick_params(labelsize="small", labelleft=left == LEFT, labelbottom=is_lowest)
            if agent == 0:
                axes.set_title(policy, loc="left", pad=2, weight="bold", size="small")
            if index == 0 and per_row == 1:
                at = (left + side / 2) / width, 1 - top / height
                figure.text(*at, names[agent], ha="center", va="bottom", size="small")
    middle = (LEFT + width - RIGHT) / 2 / width
    figure.supxlabel(wrap_text(frame.x), x=middle, y=(BOTTOM - 0.33) / height, size="medium")
    figure.supylabel(wrap_text(frame.y), x=0.03 / width, y=(1 + BOTTOM / height) / 2, size="medium")
    bar = panel(LEFT + 0.9, 0.22, COLUMN - LEFT - 1.1, 0.08)
    figure.colorbar(drawn, bar, orientation="horizontal", extend="max")
    bar.locator_params(nbins=3)
    figure.text((LEFT + 0.85) / width, 0.26 / height, frame.scale, ha="right", va="center")
    return export(figure)
