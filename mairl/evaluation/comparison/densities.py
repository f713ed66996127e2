"""A comparison's plots of visited states: one grid of all, and one for each method and agent."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mairl.evaluation.comparison.plan import DENSITIES, FileNames
from mairl.evaluation.comparison.results import Results, group_by
from mairl.evaluation.comparison.views import Cloud, PositionView, join_clouds
from mairl.evaluation.report import plots
from mairl.evaluation.report.densities import Frame, density_grid, density_of, histogram_of
from mairl.evaluation.report.kl import REACH, Axis
from mairl.utils.progress import with_progress

MOST_AGENTS, MOST_COLUMNS = 10, 32  # in the grid. The pooled panel has every agent
RELATIVE = ", relative to the landmarks"


def density_plot(results: Results, cloud: Cloud, agent: int | None, title: str) -> plots.Picture:
    """Return a picture of the points that the KL is computed on, for one agent or for all."""
    view, agents = results.plan.view, results.plan.env.spec.agents
    shown = range(len(view.agents)) if agent is None else [view.agents.index(agent)]
    colour = "tab:blue" if agent is None else "tab:green"
    if isinstance(view, PositionView):
        axes = [Axis(name + RELATIVE * (not view.absolute)) for name in "xy"]
        return plots.joint_plot(np.concatenate([cloud[i] for i in shown]), colour, title, axes)
    if view.is_joint and len(shown) == 1:
        return plots.joint_plot(cloud[shown[0]], colour, title, view.columns[shown[0]])
    expert, marginals = results.expert.cloud or cloud, list[plots.Marginal]()
    for i in shown:
        whose = f"{agents[view.agents[i]]}: " * (len(shown) > 1)
        axes = [axis._replace(label=whose + axis.label) for axis in view.columns[i]]
        marginals += map(plots.Marginal, axes, cloud[i].T, expert[i].T)
    return plots.marginals_plot(marginals, colour, title)


def shown_columns(names: list[list[str]]) -> list[str]:
    """Return the columns that the grid shows: the first observations, then the first actions."""
    every = list(dict.fromkeys(name for own in names for name in own))
    actions = [name for name in every if name.startswith("action")]
    return [name for name in every if name not in actions][:MOST_COLUMNS] + actions[:MOST_COLUMNS]


def grid_plot(results: Results, clouds: Mapping[str, Cloud]) -> plots.Picture:
    view = results.plan.view
    agents = [results.plan.env.spec.agents[agent] for agent in view.agents[:MOST_AGENTS]]
    if isinstance(view, PositionView):
        pools, frame = len(agents) > 1, Frame("x" + RELATIVE * (not view.absolute), "y")
        images = {
            method: list(map(density_of, [np.concatenate(cloud)] * pools + [*cloud[:MOST_AGENTS]]))
            for method, cloud in clouds.items()
        }
        return density_grid(images, ["pooled"] * pools + agents, frame)
    names = [[column.label for column in own] for own in view.columns[:MOST_AGENTS]]
    rows = shown_columns(names)

    def image(points: np.ndarray, own: list[str]) -> np.ndarray:
        if view.is_joint:
            return density_of(points)
        columns = (points[:, own.index(row)] if row in own else points[:0, 0] for row in rows)
        return np.array(list(map(histogram_of, columns)))

    images = {method: list(map(image, view.scale(c), names)) for method, c in clouds.items()}
    scaled = "the demonstrations span -1 to 1"
    frame = Frame(f"first feature: {scaled}", "second feature")
    if not view.is_joint:
        frame = Frame(f"value: {scaled}", "", (-REACH, REACH, -0.5, len(rows) - 0.5), "share", rows)
    return density_grid(images, agents, frame)


def write_densities(out: Path, names: FileNames, results: Results) -> str:
    clouds = {
        method: join_clouds(found)
        for method, group in group_by(results.all, "method").items()
        if (found := [each.cloud for each in group if each.cloud is not None])
    }
    if not clouds:
        return ""
    html = grid_plot(results, clouds).save(out / DENSITIES, "the density of every policy and agent")
    for method, cloud in with_progress(clouds.items(), "plots", "methods"):
        images = []
        for agent, name in names.densities[method].items():
            who = "pooled" if agent is None else results.plan.env.spec.agents[agent]
            title = f"{method}: {who}"
            images.append(density_plot(results, cloud, agent, title).save(out / name, title))
        if isinstance(results.plan.view, PositionView):
            html += f'<div class="row">{"".join(images)}</div>\n'
        else:
            html += f"<div>{''.join(images[1:])}</div>\n"
    return html
