"""Density plots and learning curves, at the width of a printed column. They need no display."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import seaborn
from matplotlib import style
from matplotlib.figure import Figure

from mairl.evaluation.report.fonts import drawable
from mairl.evaluation.report.kl import Axis
from mairl.evaluation.report.markup import html_image

COLUMN = 3.3  # inches. Text is sized for it, so that a figure needs no shrinking in a paper
LINE = 56  # characters that fit across it
MAX_POINTS = 4000  # seaborn's time grows with points times grid cells
KDE_GRID = 60
MAX_MARGINALS, MARGINALS_ACROSS = 24, 4


class Picture(NamedTuple):
    pdf: bytes
    png: bytes

    def save(self, path: Path, description: str) -> str:
        """Write the PDF, and return the HTML that shows the picture."""
        path.write_bytes(self.pdf)
        return html_image(self.png, description)


class Marginal(NamedTuple):
    axis: Axis
    own: np.ndarray
    expert: np.ndarray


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


def wrap_text(text: str, width: int = LINE) -> str:
    return textwrap.fill(drawable(text), width, max_lines=3, placeholder="...")


@contextmanager
def plot_style() -> Iterator[None]:
    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    own: dict[str, Any] = {"pdf.fonttype": 42, "text.parse_math": False, "axes.linewidth": 0.6}
    own |= {"font.size": 7.5, "axes.titlesize": "medium", "figure.titlesize": "medium"}
    own |= {"xtick.major.size": 2, "ytick.major.size": 2, "lines.linewidth": 1.2}
    with style.context(["default", seaborn.axes_style("ticks"), own]):
        yield


def export(figure: Figure) -> Picture:
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.savefig(png, format="png", dpi=180)
    return Picture(pdf.getvalue(), png.getvalue())


@plot_style()
def joint_plot(points: np.ndarray, colour: str, title: str, axes: Sequence[Axis]) -> Picture:
    """Return a plot of the density of points [count, 2], with both marginals."""
    bounds = [axis.bounds for axis in axes]
    low, high = np.transpose(bounds)
    inside = ((points > low) & (points < high)).all(axis=1)
    x, y = subsample(points[inside]).astype(np.float64).T
    figure = Figure((COLUMN, 1.05 * COLUMN))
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
    outside = f"\n{1 - inside.mean():.1%} of the points lie outside"
    figure.suptitle(wrap_text(title) + (outside if inside.mean() < 0.9995 else ""))
    return export(figure)


@plot_style()
def marginals_plot(marginals: Sequence[Marginal], colour: str, title: str) -> Picture:
    """Return a plot with a filled histogram for each column, and the expert's as an outline."""
    shown = marginals[:MAX_MARGINALS]
    across = min(len(shown), MARGINALS_ACROSS)
    down = -(-len(shown) // across)
    more = f", the first {len(shown)} columns" * (len(shown) < len(marginals))
    looks: list[dict[str, Any]] = [{"fill": True, "color": colour, "alpha": 0.5}]
    looks.append({"color": "black", "linewidth": 0.6})
    figure = Figure((COLUMN, 0.9 * down + 0.4), layout="constrained")
    figure.suptitle(wrap_text(f"{title}{more} (outline: expert)"))
    for index, (axis, own, expert) in enumerate(shown, start=1):
        axes, discrete = figure.add_subplot(down, across, index), axis.categories is not None
        both = np.concatenate([own, expert, [axis.centre]])
        bins = np.linspace(*axis.bounds, 41)
        if discrete:
            bins = np.arange(both.min().round(), both.max() + 2) - 0.5
        for values, look in zip((own, expert), looks, strict=True):
            axes.stairs(np.histogram(values, bins)[0] / max(len(values), 1), bins, **look)
        parts = (wrap_text(part, LINE // across - 2) for part in axis.label.split(": "))
        axes.set(xlabel=":\n".join(parts), yticks=[])
        axes.locator_params("x", nbins=2, integer=discrete)
        axes.tick_params(labelsize="small")
    return export(figure)


@plot_style()
def curves_plot(title: str, charts: Sequence[Chart]) -> Picture:
    names = [wrap_text(name, LINE - 8) for name in (*charts[0].curves, "expert", "random")]
    across = 2 if max(map(len, names)) < LINE // 2 - 6 else 1
    lines = sum(1 + name.count("\n") for name in names) / across
    figure = Figure((COLUMN, 1.9 * len(charts) + 0.15 * lines + 0.5), layout="constrained")
    figure.suptitle(wrap_text(title))
    legend, count = {}, len(charts[0].curves)
    palette = seaborn.color_palette("deep" if count <= 10 else "husl", count)
    for axes, chart in zip(figure.subplots(len(charts), squeeze=False).flat, charts, strict=True):
        for colour, name, curve in zip(palette, names, chart.curves.values(), strict=False):
            mean, low, high = curve.estimates.T
            [legend[name]] = axes.plot(curve.epochs, mean, ".-", color=colour, markersize=3)
            axes.fill_between(curve.epochs, low, high, color=colour, alpha=0.2, linewidth=0)
            for epochs, values in curve.seeds:
                axes.plot(epochs, values, color=colour, linewidth=0.5, alpha=0.6)
        if chart.expert is not None:
            legend["expert"] = axes.axhline(chart.expert, color="black", linestyle="--", lw=0.8)
        lowest, highest = axes.set_ylim(axes.get_ylim())
        if lowest < chart.random < highest:  # it may lie far below, and would flatten the rest
            legend["random"] = axes.axhline(chart.random, color="grey", linestyle=":")
        levels = {"expert": chart.expert, "random": chart.random}
        known = ", ".join(f"{name} {x:.3g}" for name, x in levels.items() if x is not None)
        axes.set_title(known, size="small")
        axes.set_xlabel("epoch (updates; for bc, gradient steps)")
        axes.set_ylabel(wrap_text(chart.label, LINE // 2))
        if chart.scored and chart.expert is not None:
            span = chart.expert - chart.random
            scores = axes.twinx()
            scores.set(ylim=(np.array(axes.get_ylim()) - chart.random) / span, ylabel="score")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=across, frameon=False)
    return export(figure)


@plot_style()
def heat_maps(maps: Mapping[str, np.ndarray], names: Sequence[str], form: str) -> Picture:
    """Return a plot of square tables, whose rows and columns have these names."""
    side, labels = max(COLUMN, 0.4 * len(names) + 1.5), [wrap_text(x, LINE // 3) for x in names]
    figure = Figure((side, 0.9 * side * len(maps)), layout="constrained")
    for axes, title in zip(figure.subplots(len(maps), squeeze=False).flat, maps, strict=True):
        ticks = {"xticklabels": labels, "yticklabels": labels}
        seaborn.heatmap(maps[title], ax=axes, annot=True, fmt=form, cmap="viridis", **ticks)
        axes.set(title=wrap_text(title), xlabel="the other agents' policy", ylabel="its policy")
        axes.tick_params("x", labelrotation=90)
        axes.tick_params("y", labelrotation=0)
    return export(figure)
