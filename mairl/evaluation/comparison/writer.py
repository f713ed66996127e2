"""Writing a comparison: tables, plots, a video, and the report that holds them all."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mairl.data.scenes import has_scenes, scenes_of
from mairl.errors import MairlError, MairlWarning
from mairl.evaluation.comparison import tables
from mairl.evaluation.comparison.densities import write_densities
from mairl.evaluation.comparison.plan import MANIFEST, REPORT, VIDEO, FileNames, staged
from mairl.evaluation.comparison.results import (
    Result,
    Results,
    by_epoch,
    by_method,
    column_rows,
    estimate,
    grouped,
    kl_rows,
    return_rows,
)
from mairl.evaluation.report import markup, plots
from mairl.evaluation.report.results import Comparison
from mairl.evaluation.report.returns import table
from mairl.evaluation.videos import Source, VideoOptions, render_video
from mairl.storage import archives, runs

MAX_CHARTS = 12
VIDEO_EPISODES, VIDEO_SIZE, VIDEO_PANELS = 3, 368, 9


def write_text(path: Path, text: str) -> None:
    path.write_bytes(text.encode())


def write_tables(stem: Path, found: Sequence[markup.Table]) -> list[str]:
    """Write Markdown and LaTeX, and return each table's HTML."""
    for suffix, form in ((".md", markup.markdown), (".tex", markup.latex)) if found else ():
        write_text(stem.with_name(stem.name + suffix), "\n".join(map(form, found)))
    return [markup.html_table(each) for each in found]


def curve_of(points: Sequence[Result], agents: Sequence[int]) -> plots.Curve:
    measure, epochs = partial(Result.mean_return, agents=agents), by_epoch(points)
    seeds = [
        ([each.entry.epoch for each in run], [measure(each) for each in run])
        for run in grouped(points, lambda entry: entry.name).values()
    ]
    estimates = np.array([estimate(group, measure) for group in epochs.values()], float)
    return plots.Curve(list(epochs), estimates, seeds)


def write_curves(out: Path, names: FileNames, results: Results) -> str:
    env, methods = results.plan.env, by_method(results.curves)
    if not methods:
        return ""
    charts = [
        plots.Chart(
            f"{name}: return per agent".removeprefix(": "),
            {method: curve_of(points, team) for method, points in methods.items()},
            results.expert.mean_return(team),
            results.random.mean_return(team) or 0.0,
            scored=results.score(results.expert) is not None,
        )
        for name, team in list(env.teams.items())[:MAX_CHARTS]
    ]
    title = f"{env.name}: the mean over seeds, its 95% interval, and each seed"
    picture = plots.curves_plot(title, charts)
    (out / names.curve_plot).write_bytes(picture.pdf)
    found = tables.curve_tables(results)
    folded = (
        f"<details><summary>{markup.html_text(method)}, by checkpoint</summary>{html}</details>"
        for method, html in zip(methods, write_tables(out / names.curve, found), strict=True)
    )
    return markup.html_image(picture.png, title) + "".join(folded)


def write_video(out: Path, results: Results) -> str:
    plan, episodes, panels = results.plan, VIDEO_EPISODES, list[tuple[str, Source]]()
    if plan.expert.policy:
        panels.append(("expert", plan.expert.policy))
    elif has_scenes(plan.demos):
        panels.append(("expert", scenes_of(plan.demos)))
        episodes = min(episodes, plan.demos.episodes)
    lead = "The expert and the" if panels else "The"
    firsts = [group[0].entry for group in by_method(results.named or [results.random]).values()]
    panels += [(each.method, each.policy) for each in firsts if each.policy]
    take = VideoOptions(1 if plan.env.external else episodes, plan.options.seed, VIDEO_SIZE)
    try:
        render_video(out / VIDEO, plan.env, panels[:VIDEO_PANELS], take)
    except MairlError as error:
        if plan.env.particles:
            raise
        warnings.warn(f"the report has no video: {error}", MairlWarning, stacklevel=4)
        return ""
    shown = "each method" if len(panels) <= VIDEO_PANELS else "the first methods"
    caption = f"<p>{lead} lowest seed of {shown}, from the same starts.</p>"
    return caption + markup.html_video((out / VIDEO).read_bytes())


def as_text(found: markup.Table) -> str:
    return f"{found.title}\n{table([found.header, *found.rows], found.text_columns)}\n"


def write(path: Path, names: FileNames, results: Results, force: bool) -> Comparison:
    returns_rows = return_rows("all_result", results, results.all)
    kls = kl_rows(results)
    curve_rows = return_rows("curve_data", results, results.curves)
    csvs = {
        f"{names.returns}.csv": returns_rows,
        f"{names.kl}.csv": kls,
        f"{names.curve}.csv": curve_rows,
        names.columns: column_rows(results),
    }
    for hyper, name in names.hyper_csvs.items():
        chosen = [each for each in results.named if each.entry.hyper == hyper]
        csvs[name] = return_rows("hyper_result", results, chosen)
    returns, kl = tables.returns_table(results), tables.kl_table(results)
    hypers = [tables.hyper_table(results)] if results.adversarial else []
    notes = list(dict.fromkeys(returns.notes + kl.notes))

    with staged(path, names.possible, force) as out:
        for name, content in csvs.items():
            if content:
                write_text(out / name, markup.csv_text(content))
        sections = {
            "Returns": "".join(write_tables(out / names.returns, [returns])),
            "KL": "".join(write_tables(out / names.kl, [kl])),
            "Video": write_video(out, results),
            "Learning curves": write_curves(out, names, results),
            "Visited states": write_densities(out, names, results),
            "Update ratio and entropy": "".join(write_tables(out / names.hyper, hypers)),
        }
        env = results.plan.env.name
        write_text(out / REPORT, markup.html_page(f"Comparison in {env}", sections.items()))
        written = sorted([MANIFEST, *(each.name for each in out.iterdir())])
        text = "\n".join([as_text(returns), as_text(kl), *notes, f"saved in {path / REPORT}"])
        comparison = Comparison(
            path, env, returns_rows, kls, curve_rows, notes, written, text.replace("±", "+-")
        )
        stored = {key: value for key, value in comparison.to_json().items() if key != "path"}
        runs.write_json(out / MANIFEST, archives.stamp("comparison") | stored)
    return comparison
