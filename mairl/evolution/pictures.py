"""Pictures of a MAP-Elites grid."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mairl.evaluation.report.fonts import drawable
from mairl.evaluation.report.plots import COLUMN, plot_style, wrap_text

PIXELS = 800

GridAxis = tuple[str, float, float]  # a name and a range


def panels_of(values: np.ndarray) -> np.ndarray:
    """Return the grid as [rows of panels, columns of panels, rows, columns]."""
    if values.ndim != 3:
        return values
    across = math.ceil(math.sqrt(len(values)))
    filled = np.pad(values, [(0, -len(values) % across), (0, 0), (0, 0)], constant_values=np.nan)
    return filled.reshape(-1, across, *values.shape[1:])


def draw_heatmap(plot: Any, values: np.ndarray, axes: Sequence[GridAxis], **styling: Any) -> Any:
    (across, *x_range), (up, *y_range) = [*axes, ("", 0, 1)][:2]
    plot.set(xlabel=drawable(across), ylabel=drawable(up))
    if values.ndim == 1:
        plot.set_yticks([])
    rows = np.atleast_2d(values.T)
    return plot.imshow(rows, origin="lower", extent=(*x_range, *y_range), **styling)


def draw_panels(plot: Any, values: np.ndarray, axes: Sequence[GridAxis], **styling: Any) -> Any:
    """Draw three or four dimensions as one image, with a gap after each panel."""
    down, across, rows, columns = (panels := panels_of(values)).shape
    for panel in range(math.prod(values.shape[:-2])):
        corner = panel % across * (columns + 1) - 0.5, panel // across * (rows + 1) - 0.5
        plot.add_artist(Rectangle(corner, columns, rows, fill=False, ec="0.75", lw=0.3))
    names = [drawable(f"{name} ({low:g} to {high:g})") for name, low, high in axes]
    outer = "{} down, {} across" if values.ndim == 4 else "{}, in reading order"
    lines = f"panels: {outer.format(*names)}", f"in each: {names[-2]} down, {names[-1]} across"
    plot.set_title("\n".join(map(wrap_text, lines)), size="small")
    plot.set_axis_off()
    spaced = np.pad(panels, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return plot.imshow(spaced.swapaxes(1, 2).reshape(down * (rows + 1), -1), **styling)


def grid_picture(
    fitness: np.ndarray, axes: Sequence[GridAxis], title: str, scale: str | None
) -> bytes:
    """Return a PNG of the grid. `scale` labels the colour bar; None shows only occupancy."""
    values = np.where(np.isfinite(fitness), fitness if scale else 1.0, np.nan)
    known = values[np.isfinite(values)]
    limits = (known.min(), known.max()) if scale and len(known) else (0, 1.3)
    with plot_style():
        figure = Figure((COLUMN, COLUMN), layout="constrained")
        figure.suptitle(wrap_text(title))
        image = (draw_heatmap if values.ndim <= 2 else draw_panels)(
            plot := figure.add_subplot(),
            values,
            axes,
            cmap="viridis" if scale else "Blues",
            norm=Normalize(*limits),
            aspect="auto",
            interpolation="nearest",
        )
        if scale:
            figure.colorbar(image, ax=plot, label=scale, shrink=0.8, pad=0.02)
        figure.savefig(png := io.BytesIO(), format="png", dpi=PIXELS / COLUMN)
    return png.getvalue()
