"""Comparing runs on tracks: errors, and the KL of how their samples move."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.tracks.spec import TRACKS
from mairl.evaluation.comparison.plan import DENSITIES, MANIFEST, REPORT, VIDEO, staged
from mairl.evaluation.report import kl, markup
from mairl.evaluation.report.results import Comparison
from mairl.evaluation.report.returns import table
from mairl.evaluation.tracks import errors, video
from mairl.evaluation.tracks.errors import Predictor, TrackEvaluation
from mairl.evaluation.tracks.windows import Batch, Protocol, Windows
from mairl.storage import archives, runs

QUANTITIES = "positions", "speeds", "accelerations", "nearest_neighbour"
ERRORS, KL, PLOT, TABLES = (
    "all_result_tracks.csv",
    "kl_tracks.csv",
    "interactions_tracks.pdf",
    "tables",
)
FILES = ERRORS, KL, PLOT, DENSITIES, f"{TABLES}.md", f"{TABLES}.tex", VIDEO, REPORT, MANIFEST
CONSTANT, RECORDING = "constant velocity", "recording"
VIDEO_SIZE = 368
MAP_REACH = 1.3  # times that of the recording

Motion = dict[str, np.ndarray]  # for each of the QUANTITIES, [points, 1 or 2]


def motion(batch: Batch, paths: np.ndarray) -> Motion:
    """Of the agents that count, in paths [samples, predict, agents, 2]."""
    paths, last = paths[:, :, batch.counted], batch.history[-2:, batch.counted]
    whole = np.concatenate([np.broadcast_to(last, (len(paths), *last.shape)), paths], axis=1)
    speeds, changes = (np.linalg.norm(np.diff(whole[:, 2 - n :], n, 1), axis=-1) for n in (1, 2))
    near = errors.spacings(paths, batch.window[batch.counted])
    columns = (each.reshape(-1, 1) for each in (speeds, changes, near[np.isfinite(near)]))
    return dict(zip(QUANTITIES, (paths.reshape(-1, 2), *columns), strict=True))


class Measured(NamedTuple):
    evaluation: TrackEvaluation
    motion: Motion


def measure(found: Sequence[Windows], protocol: Protocol, predict: Predictor) -> Measured:
    parts = []

    def pairs() -> Iterator[tuple[Batch, np.ndarray]]:
        for batch, paths in errors.predicted(found, protocol, predict):
            parts.append(motion(batch, paths[1:]))
            yield batch, paths

    evaluation = errors.evaluation(pairs(), protocol)
    return Measured(
        evaluation, {k: np.concatenate([each[k] for each in parts]) for k in QUANTITIES}
    )


def grid_of(recorded: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and unit that put nearly all the recording within 1 of the KL's origin."""
    low, high = np.quantile(recorded, [0.01, 0.99], axis=0)
    return (low + high) / 2, float(max(high - low)) / 2 or 1.0


def divergences(own: Motion, recorded: Motion, formula: str) -> dict[str, float | None]:
    found: dict[str, float | None] = dict.fromkeys(QUANTITIES)
    for name in (each for each in QUANTITIES if len(recorded[each])):
        centre, unit = grid_of(recorded[name])
        masses = [kl.mass_of((each[name] - centre) / unit) for each in (own, recorded)]
        found[name] = kl.divergence(masses[0], masses[1], formula)
    return found


def motion_plot(by_method: Mapping[str, Motion]) -> Any:
    """The densities of speeds, accelerations and distances, that the KLs are of."""
    from matplotlib.figure import Figure

    from mairl.evaluation.report import plots

    recorded, axis = by_method[RECORDING], np.arange(kl.CELLS) * kl.SPACING - kl.REACH
    with plots.plot_style():
        figure = Figure((plots.COLUMN, 3.5 + 0.08 * len(by_method)), layout="constrained")
        titles = "speed, per step", "acceleration, per step squared", "distance to the nearest"
        for chart, name, title in zip(figure.subplots(3), QUANTITIES[1:], titles, strict=True):
            chart.set(xlabel=title, ylabel="density", yticks=[])
            for method, own in by_method.items() if len(recorded[name]) else ():
                centre, unit = grid_of(recorded[name])
                look: Any = {"color": "black", "linewidth": 2} if method == RECORDING else {}
                mass = kl.mass_of((own[name] - centre) / unit).cells
                chart.plot(centre + unit * axis, mass, label=plots.wrapped(method, 22), **look)
                chart.set_xlim(0, centre[0] + 1.3 * unit)
        legend = figure.axes[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
        return plots.export(figure)


def positions_plot(by_method: Mapping[str, Motion]) -> Any:
    from mairl.evaluation.report.densities import Frame, density_grid, density_of

    (x, y), unit = grid_of(by_method[RECORDING]["positions"])
    reach = MAP_REACH * unit
    unit = reach / kl.REACH
    images = {
        method: [density_of((own["positions"] - (x, y)) / unit) / unit**2]
        for method, own in by_method.items()
    }
    extent = x - reach, x + reach, y - reach, y + reach
    return density_grid(images, ["pooled"], Frame("x", "y", extent))


def write(
    path: Path,
    found: Sequence[Windows],
    protocol: Protocol,
    predictors: Mapping[str, Predictor],
    clips: Sequence[video.Clip],
    formula: str,
    force: bool,
) -> Comparison:
    recorded = measure(found, protocol, lambda batch: np.stack([batch.future] * 2))
    every = {**predictors, CONSTANT: errors.constant_velocity}
    results = {name: measure(found, protocol, predict) for name, predict in every.items()}
    error_rows: list[dict[str, Any]] = [
        {"method": name} | {key: getattr(each.evaluation, key) for key in errors.MEASURES}
        for name, each in results.items()
    ]
    kl_rows: list[dict[str, Any]] = [
        {"method": name} | divergences(each.motion, recorded.motion, formula)
        for name, each in results.items()
    ]
    rate = recorded.evaluation.collision_rate
    notes = [
        f"{recorded.evaluation.note} The recording's own rate is {rate:.1%}.",
        "Each KL is of the samples from the recording, over the predicted steps.",
    ]
    cells = [
        [[row["method"], *errors.cells(row)] for row in error_rows],
        [
            [row["method"], *("-" if row[k] is None else f"{row[k]:.3g}" for k in QUANTITIES)]
            for row in kl_rows
        ],
    ]
    shown = [
        markup.Table(
            "Errors", ["method", *errors.headings(protocol.samples)], cells[:1], 1, notes[:1]
        ),
        markup.Table(
            "KL", ["method", *(q.replace("_", " ") for q in QUANTITIES)], cells[1:], 1, notes[1:]
        ),
    ]
    motions = {RECORDING: recorded.motion} | {k: v.motion for k, v in results.items()}
    pictures = {DENSITIES: positions_plot(motions), PLOT: motion_plot(motions)}
    with staged(path, FILES, force) as out:
        video.write_video(out / VIDEO, clips, VIDEO_SIZE, 3)
        sections = [(each.title, markup.html_table(each)) for each in shown]
        sections.append(("Video", markup.html_video((out / VIDEO).read_bytes())))
        images = (markup.html_image(each.png, name) for name, each in pictures.items())
        sections.append(("Densities", "".join(images)))
        texts = {
            ERRORS: markup.csv_text(error_rows),
            KL: markup.csv_text(kl_rows),
            f"{TABLES}.md": "\n".join(map(markup.markdown, shown)),
            f"{TABLES}.tex": "\n".join(map(markup.latex, shown)),
            REPORT: markup.html_page("Comparison on tracks", sections),
        }
        for name, text in texts.items():
            (out / name).write_bytes(text.encode())
        for name, picture in pictures.items():
            (out / name).write_bytes(picture.pdf)
        lines = [f"{each.title}\n{table([each.header, *each.rows])}\n" for each in shown]
        text = "\n".join([*lines, *notes, f"saved in {path / REPORT}"])
        comparison = Comparison(path, TRACKS, error_rows, kl_rows, [], notes, sorted(FILES), text)
        stored = {key: value for key, value in comparison.to_json().items() if key != "path"}
        runs.write_json(out / MANIFEST, archives.stamp("comparison") | stored)
    return comparison
