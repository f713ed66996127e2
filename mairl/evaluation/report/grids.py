"""A picture of a grid of one to four dimensions."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mairl.evaluation.report.markup import printable
from mairl.evaluation.report.plots import house_style

INCHES = 8

Axis = tuple[str, float, float]  # a name and a range


def panels_of(values: np.ndarray) -> np.ndarray:
    """[rows of panels, columns of panels, rows, columns]. With three dimensions, panels wrap."""
    if values.ndim != 3:
        return values
    across = math.ceil(math.sqrt(len(values)))
    filled = np.pad(values, [(0, -len(values) % across), (0, 0), (0, 0)], constant_values=np.nan)
    return filled.reshape(-1, across, *values.shape[1:])


def draw_plain(plot: Any, values: np.ndarray, axes: Sequence[Axis], **looks: Any) -> Any:
    (across, *x_range), (up, *y_range) = [*axes, ("", 0, 1)][:2]
    plot.set(xlabel=printable(across), ylabel=printable(up))
    if values.ndim == 1:
        plot.set_yticks([])
    rows = np.atleast_2d(values.T)
    return plot.imshow(rows, origin="lower", extent=(*x_range, *y_range), **looks)


def draw_panels(plot: Any, values: np.ndarray, axes: Sequence[Axis], **looks: Any) -> Any:
    """As one image, with an empty row and column after each panel."""
    down, across, rows, columns = (panels := panels_of(values)).shape
    for panel in range(math.prod(values.shape[:-2])):
        corner = panel % across * (columns + 1) - 0.5, panel // across * (rows + 1) - 0.5
        plot.add_artist(Rectangle(corner, columns, rows, fill=False, ec="0.75", lw=0.5))
    names = [printable(f"{name} ({low:g} to {high:g})") for name, low, high in axes]
    outer = "{} down, {} across" if values.ndim == 4 else "{}, in reading order"
    plot.set_title(f"panels: {outer.format(*names)}\nin each: {names[-2]} down, {names[-1]} across")
    plot.set_axis_off()
    spaced = np.pad(panels, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return plot.imshow(spaced.swapaxes(1, 2).reshape(down * (rows + 1), -1), **looks)


def grid_picture(fitness: np.ndarray, axes: Sequence[Axis], title: str, scale: str | None) -> bytes:
    """A PNG with empty cells blank. With no `scale` named, it shows only occupancy."""
    values = np.where(np.isfinite(fitness), fitness if scale else 1.0, np.nan)
    known = values[np.isfinite(values)]
    limits = (known.min(), known.max()) if scale and len(known) else (0, 1.3)
    with house_style():
        figure = Figure((INCHES, INCHES), layout="constrained")
        figure.suptitle(printable(title), fontsize=13)
        image = (draw_plain if values.ndim <= 2 else draw_panels)(
            plot := figure.add_subplot(),
            values,
            axes,
            cmap="viridis" if scale else "Blues",
            norm=Normalize(*limits),
            aspect="auto",
            interpolation="nearest",
        )
        if scale:
            figure.colorbar(image, ax=plot, label=scale, shrink=0.7)
        figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()
