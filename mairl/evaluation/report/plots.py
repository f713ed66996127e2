"""Density plots, learning curves and MAP-Elites grids, on figures that need no display."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import seaborn
from matplotlib import style
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mairl.evaluation.report.fonts import drawable
from mairl.evaluation.report.kl import REACH

GRID_INCHES = 8

GridAxis = tuple[str, float, float]  # a name and a range

MAX_POINTS = 4000  # seaborn's time grows with points times grid cells
KDE_GRID = 60
MAX_MARGINALS, MARGINALS_ACROSS = 24, 6


class Picture(NamedTuple):
    pdf: bytes
    png: bytes


class Axis(NamedTuple):
    label: str
    centre: float = 0.0  # (value - centre) / unit is the position on the KL's grid
    unit: float = 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        return self.centre - REACH * self.unit, self.centre + REACH * self.unit


class Marginal(NamedTuple):
    axis: Axis
    own: np.ndarray
    expert: np.ndarray
    discrete: bool


class Curve(NamedTuple):
    epochs: Sequence[int]
    estimates: np.ndarray  # [epochs, 3]: the mean and its interval, which may be NaN
    seeds: Sequence[tuple[Sequence[int], Sequence[Any]]]  # each seed's epochs and values


class Chart(NamedTuple):
    label: str
    curves: Mapping[str, Curve]
    expert: float | None
    random: float
    scored: bool


def subsample(points: np.ndarray) -> np.ndarray:
    return points[np.random.default_rng(0).permutation(len(points))[:MAX_POINTS]]


@contextmanager
def plot_style() -> Iterator[None]:
    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    own = {"pdf.fonttype": 42, "text.parse_math": False, "font.size": 9}
    with style.context(["default", seaborn.axes_style("ticks"), own]):
        yield


def export(figure: Figure) -> Picture:
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.savefig(png, format="png", dpi=110)
    return Picture(pdf.getvalue(), png.getvalue())


def joint_plot(points: np.ndarray, colour: str, title: str, axes: tuple[Axis, Axis]) -> Picture:
    """The density of points [count, 2], with both marginals."""
    bounds = [axis.bounds for axis in axes]
    low, high = np.transpose(bounds)
    inside = ((points > low) & (points < high)).all(axis=1)
    x, y = subsample(points[inside]).astype(np.float64).T
    with plot_style():
        figure = Figure((3.8, 4))
        grid = figure.add_gridspec(2, 2, width_ratios=(5, 1), height_ratios=(1, 5))
        grid.update(left=0.15, right=0.98, bottom=0.12, top=0.89, wspace=0.05, hspace=0.05)
        joint = figure.add_subplot(grid[1, 0])
        top = figure.add_subplot(grid[0, 0], sharex=joint)
        right = figure.add_subplot(grid[1, 1], sharey=joint)
        if len(x) > 2 and np.linalg.det(np.cov(x / axes[0].unit, y / axes[1].unit)) > 1e-12:
            common = {"fill": True, "color": colour}
            seaborn.kdeplot(x=x, y=y, ax=joint, gridsize=KDE_GRID, clip=bounds, **common)
            seaborn.kdeplot(x=x, ax=top, clip=bounds[0], **common)
            seaborn.kdeplot(y=y, ax=right, clip=bounds[1], **common)
        else:  # points on one line have no density
            joint.scatter(x, y, s=6, color=colour)
        top.set_axis_off()
        right.set_axis_off()
        joint.set(xlim=bounds[0], ylim=bounds[1], xlabel=axes[0].label, ylabel=axes[1].label)
        joint.locator_params(nbins=4)
        outside = (
            f"\n{1 - inside.mean():.1%} of the points lie outside" if inside.mean() < 0.9995 else ""
        )
        figure.suptitle(drawable(title) + outside, size=9, wrap=True)
        return export(figure)


def marginals_plot(marginals: Sequence[Marginal], colour: str, title: str) -> Picture:
    """A filled histogram for each column, with the expert's drawn as an outline."""
    shown = marginals[:MAX_MARGINALS]
    across = min(len(shown), MARGINALS_ACROSS)
    down = -(-len(shown) // across)
    more = f", the first {len(shown)} columns" * (len(shown) < len(marginals))
    with plot_style():
        figure = Figure((max(1.7 * across, 4), 1.4 * down + 0.4), layout="constrained")
        figure.suptitle(f"{drawable(title)}{more} (outline: expert)", size=9)
        for index, (axis, own, expert, discrete) in enumerate(shown, start=1):
            axes = figure.add_subplot(down, across, index)
            both = np.concatenate([own, expert, [axis.centre]])
            bins = (
                np.arange(both.min().round(), both.max() + 2) - 0.5
                if discrete
                else np.linspace(*axis.bounds, 41)
            )
            for values, look in (
                (own, {"fill": True, "color": colour, "alpha": 0.5}),
                (expert, {"color": "black"}),
            ):
                axes.stairs(np.histogram(values, bins)[0] / max(len(values), 1), bins, **look)
            axes.set(xlabel=drawable(axis.label), yticks=[])
        return export(figure)


def curves_plot(title: str, charts: Sequence[Chart]) -> Picture:
    with plot_style():
        figure = Figure((8, 3.4 * len(charts) + 0.3), layout="constrained")
        figure.suptitle(drawable(title))
        for axes, chart in zip(
            figure.subplots(len(charts), squeeze=False).flat, charts, strict=True
        ):
            palette = seaborn.color_palette(
                "deep" if len(chart.curves) <= 10 else "husl", len(chart.curves)
            )
            for colour, (method, curve) in zip(palette, chart.curves.items(), strict=True):
                mean, low, high = curve.estimates.T
                axes.plot(curve.epochs, mean, ".-", color=colour, label=drawable(method)[:50])
                axes.fill_between(curve.epochs, low, high, color=colour, alpha=0.2, linewidth=0)
                for epochs, values in curve.seeds:
                    axes.plot(epochs, values, color=colour, linewidth=0.5, alpha=0.6)
            if chart.expert is not None:
                label = f"expert: {chart.expert:.3g}"
                axes.axhline(chart.expert, color="black", linestyle="--", linewidth=1, label=label)
            axes.set_ylim(axes.get_ylim())  # random play may lie far below, and flatten the rest
            axes.axhline(
                chart.random, color="grey", linestyle=":", label=f"random: {chart.random:.3g}"
            )
            axes.set(xlabel="epoch (updates; for bc, gradient steps)", ylabel=drawable(chart.label))
            if chart.scored and chart.expert is not None:
                span = chart.expert - chart.random
                scores = axes.twinx()
                scores.set(ylim=(np.array(axes.get_ylim()) - chart.random) / span, ylabel="score")
            axes.legend(
                loc="upper left", bbox_to_anchor=(1.15 if chart.scored else 1, 1), frameon=False
            )
        return export(figure)


def panels_of(values: np.ndarray) -> np.ndarray:
    """[rows of panels, columns of panels, rows, columns]. With three dimensions, panels wrap."""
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
    """Three or four dimensions as one image, with an empty row and column after each panel."""
    down, across, rows, columns = (panels := panels_of(values)).shape
    for panel in range(math.prod(values.shape[:-2])):
        corner = panel % across * (columns + 1) - 0.5, panel // across * (rows + 1) - 0.5
        plot.add_artist(Rectangle(corner, columns, rows, fill=False, ec="0.75", lw=0.5))
    names = [drawable(f"{name} ({low:g} to {high:g})") for name, low, high in axes]
    outer = "{} down, {} across" if values.ndim == 4 else "{}, in reading order"
    plot.set_title(f"panels: {outer.format(*names)}\nin each: {names[-2]} down, {names[-1]} across")
    plot.set_axis_off()
    spaced = np.pad(panels, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return plot.imshow(spaced.swapaxes(1, 2).reshape(down * (rows + 1), -1), **styling)


def grid_picture(
    fitness: np.ndarray, axes: Sequence[GridAxis], title: str, scale: str | None
) -> bytes:
    """A PNG of a MAP-Elites grid. `scale` labels the colour bar; None shows only occupancy."""
    values = np.where(np.isfinite(fitness), fitness if scale else 1.0, np.nan)
    known = values[np.isfinite(values)]
    limits = (known.min(), known.max()) if scale and len(known) else (0, 1.3)
    with plot_style():
        figure = Figure((GRID_INCHES, GRID_INCHES), layout="constrained")
        figure.suptitle(drawable(title), fontsize=13)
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
            figure.colorbar(image, ax=plot, label=scale, shrink=0.7)
        figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()
