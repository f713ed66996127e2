"""Plots of the points that the KL is taken over."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from mairl.evaluation.comparison.folder import Names
from mairl.evaluation.comparison.results import Results, by_method
from mairl.evaluation.comparison.views import Cloud, Positions, joined
from mairl.evaluation.report import page, plots


def plot(
    results: Results, cloud: Cloud, agent: int | None, method: str
) -> tuple[plots.Picture, str]:
    """Of one agent, or of all."""
    view, agents = results.plan.view, results.plan.env.spec.agents
    shown = range(len(view.agents)) if agent is None else [view.agents.index(agent)]
    colour, who = ("tab:blue", "pooled") if agent is None else ("tab:green", agents[agent])
    title = f"{method}: {who}"
    if isinstance(view, Positions):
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
                f"{agents[view.agents[i]]}: " * (len(shown) > 1) + column.name, *column[1:3]
            ),
            cloud[i][:, index],
            expert[i][:, index],
            column.categories is not None,
        )
        for i in shown
        for index, column in enumerate(view.columns[i])
    ]
    return plots.marginals_plot(marginals, colour, title), title


def write_densities(out: Path, names: Names, results: Results) -> str:
    html, methods = "", by_method(results.all)
    for method, group in tqdm(methods.items(), "plots", unit=" methods", disable=None):
        if not (clouds := [each.cloud for each in group if each.cloud is not None]):
            continue
        images = []
        for agent, name in names.densities[method].items():
            picture, title = plot(results, joined(clouds), agent, method)
            (out / name).write_bytes(picture.pdf)
            images.append(page.image(picture.png, title))
        if isinstance(results.plan.view, Positions):
            html += f'<div class="row">{"".join(images)}</div>\n'
        else:
            html += f"<div>{''.join(images[1:])}</div>\n"
    return html
