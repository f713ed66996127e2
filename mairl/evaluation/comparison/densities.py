"""A comparison's plots of visited states: one grid of all, and one for each method and agent."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mairl.evaluation.comparison.plan import DENSITIES, FileNames
from mairl.evaluation.comparison.results import Results, by_method
from mairl.evaluation.comparison.views import Cloud, PositionView, joined
from mairl.evaluation.report import markup, plots
from mairl.evaluation.report.densities import Frame, density_grid, density_of, histogram_of
from mairl.evaluation.report.kl import REACH

MOST_AGENTS, MOST_COLUMNS = 10, 32  # in the grid. The pooled panel has every agent


def density_plot(
    results: Results, cloud: Cloud, agent: int | None, method: str
) -> tuple[plots.Picture, str]:
    """The picture of the points that the KL is computed on, for one agent or all, and its title."""
    view, agents = results.plan.view, results.plan.env.spec.agents
    shown = range(len(view.agents)) if agent is None else [view.agents.index(agent)]
    colour, who = ("tab:blue", "pooled") if agent is None else ("tab:green", agents[agent])
    title = f"{method}: {who}"
    if isinstance(view, PositionView):
        frame = "" if view.absolute else ", relative to the landmarks"
        axes = plots.Axis(f"x{frame}"), plots.Axis(f"y{frame}")
        points = np.concatenate([cloud[i] for i in shown])
        return plots.joint_plot(points, colour, title, axes), title
    if view.is_joint and len(shown) == 1:
        x, y = (plots.Axis(*column[:3]) for column in view.columns[shown[0]])
        return plots.joint_plot(cloud[shown[0]], colour, title, (x, y)), title
    expert = results.expert.cloud or cloud
    marginals = [
        plots.Marginal(
            plots.Axis(
                f"{agents[view.agents[i]]}: " * (len(shown) > 1) + column.name,
                *column[1:3],
            ),
            cloud[i][:, index],
            expert[i][:, index],
            column.categories is not None,
        )
        for i in shown
        for index, column in enumerate(view.columns[i])
    ]
    return plots.marginals_plot(marginals, colour, title), title


def shown_columns(names: list[list[str]]) -> list[str]:
    """Of all agents: the first observations, and then the first actions."""
    every = list(dict.fromkeys(name for own in names for name in own))
    actions = [name for name in every if name.startswith("action")]
    return [name for name in every if name not in actions][:MOST_COLUMNS] + actions[:MOST_COLUMNS]


def grid_plot(results: Results, clouds: Mapping[str, Cloud]) -> plots.Picture:
    view = results.plan.view
    agents = [results.plan.env.spec.agents[agent] for agent in view.agents[:MOST_AGENTS]]
    if isinstance(view, PositionView):
        relative = "" if view.absolute else ", relative to the landmarks"
        pools = len(agents) > 1
        images = {
            method: list(map(density_of, [np.concatenate(cloud)] * pools + [*cloud[:MOST_AGENTS]]))
            for method, cloud in clouds.items()
        }
        return density_grid(images, ["pooled"] * pools + agents, Frame(f"x{relative}", "y"))
    names = [[column.name for column in own] for own in view.columns[:MOST_AGENTS]]
    rows = shown_columns(names)

    def image(points: np.ndarray, own: list[str]) -> np.ndarray:
        if view.is_joint:
            return density_of(points)
        columns = (points[:, own.index(row)] if row in own else points[:0, 0] for row in rows)
        return np.array(list(map(histogram_of, columns)))

    images = {method: list(map(image, view.scaled(c), names)) for method, c in clouds.items()}
    scaled = "the demonstrations span -1 to 1"
    frame = Frame(f"first feature: {scaled}", "second feature")
    if not view.is_joint:
        frame = Frame(f"value: {scaled}", "", (-REACH, REACH, -0.5, len(rows) - 0.5), "share", rows)
    return density_grid(images, agents, frame)


def write_densities(out: Path, names: FileNames, results: Results) -> str:
    clouds = {
        method: joined(found)
        for method, group in by_method(results.all).items()
        if (found := [each.cloud for each in group if each.cloud is not None])
    }
    if not clouds:
        return ""
    picture = grid_plot(results, clouds)
    (out / DENSITIES).write_bytes(picture.pdf)
    html = markup.html_image(picture.png, "the density of every policy and agent")
    for method, cloud in tqdm(clouds.items(), "plots", unit=" methods", disable=None):
        images = []
        for agent, name in names.densities[method].items():
            picture, title = density_plot(results, cloud, agent, method)
            (out / name).write_bytes(picture.pdf)
            images.append(markup.html_image(picture.png, title))
        if isinstance(results.plan.view, PositionView):
            html += f'<div class="row">{"".join(images)}</div>\n'
        else:
            html += f"<div>{''.join(images[1:])}</div>\n"
    return html
