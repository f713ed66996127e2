"""Density plots and learning curves, on figures that need no display."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import seaborn
from matplotlib import style
from matplotlib.figure import Figure

from mairl.evaluation.report.kl import REACH
from mairl.evaluation.report.markup import printable

MOST_POINTS = 4000  # seaborn's time is the points times the grid
GRID = 60
MOST_MARGINALS, MARGINALS_ACROSS = 24, 6


class Picture(NamedTuple):
    pdf: bytes
    png: bytes


class Axis(NamedTuple):
    label: str
    centre: float = 0.0  # with `unit`, what takes values to those of the KL's grid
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
    spread: np.ndarray  # [epochs, 3]: the mean and its interval, which may be NaN
    seeds: Sequence[tuple[Sequence[int], Sequence[Any]]]  # each one's epochs and values


class Chart(NamedTuple):
    label: str
    curves: Mapping[str, Curve]
    expert: float | None
    random: float
    scored: bool


def thinned(points: np.ndarray) -> np.ndarray:
    return points[np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]]


@contextmanager
def house_style() -> Iterator[None]:
    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    own = {"pdf.fonttype": 42, "text.parse_math": False, "font.size": 9}
    with style.context(["default", seaborn.axes_style("ticks"), own]):
        yield


def saved(figure: Figure) -> Picture:
    pdf, png = io.BytesIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.savefig(png, format="png", dpi=110)
    return Picture(pdf.getvalue(), png.getvalue())


def joint_plot(points: np.ndarray, colour: str, title: str, axes: tuple[Axis, Axis]) -> Picture:
    """The density of points [count, 2], with both marginals."""
    bounds = [axis.bounds for axis in axes]
    low, high = np.transpose(bounds)
    inside = ((points > low) & (points < high)).all(axis=1)
    x, y = thinned(points[inside]).astype(np.float64).T
    with house_style():
        figure = Figure((3.8, 4))
        grid = figure.add_gridspec(2, 2, width_ratios=(5, 1), height_ratios=(1, 5))
        grid.update(left=0.15, right=0.98, bottom=0.12, top=0.89, wspace=0.05, hspace=0.05)
        joint = figure.add_subplot(grid[1, 0])
        top = figure.add_subplot(grid[0, 0], sharex=joint)
        right = figure.add_subplot(grid[1, 1], sharey=joint)
        if len(x) > 2 and np.linalg.det(np.cov(x / axes[0].unit, y / axes[1].unit)) > 1e-12:
            common = {"fill": True, "color": colour}
            seaborn.kdeplot(x=x, y=y, ax=joint, gridsize=GRID, clip=bounds, **common)
            seaborn.kdeplot(x=x, ax=top, clip=bounds[0], **common)
            seaborn.kdeplot(y=y, ax=right, clip=bounds[1], **common)
        else:  # points on one line have no density
            joint.scatter(x, y, s=6, color=colour)
        top.set_axis_off()
        right.set_axis_off()
        joint.set(xlim=bounds[0], ylim=bounds[1], xlabel=axes[0].label, ylabel=axes[1].label)
        joint.locator_params(nbins=4)
        lost = (
            f"\n{1 - inside.mean():.1%} of the points lie outside" if inside.mean() < 0.9995 else ""
        )
        figure.suptitle(printable(title) + lost, size=9, wrap=True)
        return saved(figure)


def marginals_plot(marginals: Sequence[Marginal], colour: str, title: str) -> Picture:
    """Histograms, filled, under the outline of the expert's."""
    shown = marginals[:MOST_MARGINALS]
    across = min(len(shown), MARGINALS_ACROSS)
    down = -(-len(shown) // across)
    more = f", the first {len(shown)} columns" * (len(shown) < len(marginals))
    with house_style():
        figure = Figure((max(1.7 * across, 4), 1.4 * down + 0.4), layout="constrained")
        figure.suptitle(f"{printable(title)}{more} (outline: expert)", size=9)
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
            axes.set(xlabel=printable(axis.label), yticks=[])
        return saved(figure)


def curves_plot(title: str, charts: Sequence[Chart]) -> Picture:
    with house_style():
        figure = Figure((8, 3.4 * len(charts) + 0.3), layout="constrained")
        figure.suptitle(printable(title))
        for axes, chart in zip(
            figure.subplots(len(charts), squeeze=False).flat, charts, strict=True
        ):
            palette = seaborn.color_palette(
                "deep" if len(chart.curves) <= 10 else "husl", len(chart.curves)
            )
            for colour, (method, curve) in zip(palette, chart.curves.items(), strict=True):
                mean, low, high = curve.spread.T
                axes.plot(curve.epochs, mean, ".-", color=colour, label=printable(method)[:50])
                axes.fill_between(curve.epochs, low, high, color=colour, alpha=0.2, linewidth=0)
                for epochs, values in curve.seeds:
                    axes.plot(epochs, values, color=colour, linewidth=0.5, alpha=0.6)
            if chart.expert is not None:
                label = f"expert: {chart.expert:.1f}"
                axes.axhline(chart.expert, color="black", linestyle="--", linewidth=1, label=label)
            axes.set_ylim(axes.get_ylim())  # random play may lie far below, and flatten the rest
            axes.axhline(
                chart.random, color="grey", linestyle=":", label=f"random: {chart.random:.1f}"
            )
            axes.set(
                xlabel="epoch (updates, or for bc cloning steps)", ylabel=printable(chart.label)
            )
            if chart.scored and chart.expert is not None:
                span = chart.expert - chart.random
                scores = axes.twinx()
                scores.set(ylim=(np.array(axes.get_ylim()) - chart.random) / span, ylabel="score")
            axes.legend(
                loc="upper left", bbox_to_anchor=(1.15 if chart.scored else 1, 1), frameon=False
            )
        return saved(figure)
