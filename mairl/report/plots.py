"""Density plots and learning curves, on figures that need no display."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import seaborn
from matplotlib import style
from matplotlib.figure import Figure

from mairl.report.kl import REACH
from mairl.report.markup import printable

MOST_POINTS = 4000  # seaborn's time is the points times the grid
GRID = 60


class Picture(NamedTuple):
    pdf: bytes
    png: bytes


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


def joint_plot(points: np.ndarray, colour: str, title: str, absolute: bool) -> Picture:
    """The density of points [count, 2], with both marginals."""
    inside = (np.abs(points) < REACH).all(axis=1)
    x, y = thinned(points[inside]).astype(np.float64).T
    bounds = (-REACH, REACH)
    with house_style():
        figure = Figure((3.8, 4))
        grid = figure.add_gridspec(2, 2, width_ratios=(5, 1), height_ratios=(1, 5))
        grid.update(left=0.15, right=0.98, bottom=0.12, top=0.89, wspace=0.05, hspace=0.05)
        joint = figure.add_subplot(grid[1, 0])
        top, right = (
            figure.add_subplot(grid[0, 0], sharex=joint),
            figure.add_subplot(grid[1, 1], sharey=joint),
        )
        if len(x) > 2 and np.linalg.det(np.cov(x, y)) > 1e-12:
            common = {"fill": True, "color": colour, "clip": bounds}
            seaborn.kdeplot(x=x, y=y, ax=joint, gridsize=GRID, **common)
            seaborn.kdeplot(x=x, ax=top, **common)
            seaborn.kdeplot(y=y, ax=right, **common)
        else:  # points on one line have no density
            joint.scatter(x, y, s=6, color=colour)
        top.set_axis_off()
        right.set_axis_off()
        ticks, frame = (
            np.arange(-REACH, REACH + 1),
            "" if absolute else ", relative to the landmarks",
        )
        joint.set(xlim=bounds, ylim=bounds, xticks=ticks, yticks=ticks)
        joint.set(xlabel=f"x{frame}", ylabel=f"y{frame}")
        lost = (
            f"\n{1 - inside.mean():.1%} of the points lie outside" if inside.mean() < 0.9995 else ""
        )
        figure.suptitle(printable(title) + lost, size=9, wrap=True)
        return saved(figure)


def curves_plot(title: str, charts: Sequence[Chart]) -> Picture:
    with house_style():
        figure = Figure((8, 3.4 * len(charts) + 0.3), layout="constrained")
        figure.suptitle(title)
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
            axes.set(xlabel="epoch (updates, or for bc cloning steps)", ylabel=chart.label)
            if chart.scored and chart.expert is not None:
                span = chart.expert - chart.random
                scores = axes.twinx()
                scores.set(ylim=(np.array(axes.get_ylim()) - chart.random) / span, ylabel="score")
            axes.legend(
                loc="upper left", bbox_to_anchor=(1.15 if chart.scored else 1, 1), frameon=False
            )
        return saved(figure)
