"""Videos of tracks: the recording, and beside it each run's samples, with trails."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from mairl.data.tracks.tracks import Tracks
from mairl.environments.tracks.spec import TRACKS
from mairl.evaluation.report import frames, video
from mairl.evaluation.report.fonts import drawable
from mairl.evaluation.report.frames import Caption
from mairl.evaluation.report.results import Video
from mairl.evaluation.tracks.simulation import Moment

SMOOTHING = 2  # drawn this much larger, since Pillow draws jagged lines
TRAIL_STEPS, MARGIN = 12, 0.08
PALETTE = (255 * colormaps["tab10"](range(10))[:, :3]).astype(int)[np.arange(10) != 7]  # grey
GREY = (130, 130, 130)


class Panel(NamedTuple):
    label: str
    paths: np.ndarray  # [samples, time, agents, 2]
    behind: np.ndarray | None = None  # the recording, [time, agents, 2], drawn in grey


class Clip(NamedTuple):
    panels: list[Panel]
    colours: np.ndarray  # [agents], in the PALETTE
    frames: np.ndarray  # [time], as the file numbers them
    observed: int = 0  # steps before the samples begin


def colours_of(tracks: Tracks, rows: np.ndarray) -> np.ndarray:
    return (tracks.role if len(tracks.roles) > 1 else tracks.agent)[rows] % len(PALETTE)


def recording_clip(tracks: Tracks, first: int, steps: int) -> Clip:
    """Of so many steps with anybody in them. Slots are not reused, so colours stay."""
    shown = [step for step in tracks.by_step if step >= first][:steps]
    rows = np.concatenate([tracks.by_step[step] for step in shown])
    _, firsts, agent = np.unique(tracks.agent[rows], return_index=True, return_inverse=True)
    paths = np.full([1, len(shown), len(firsts), 2], np.nan)
    paths[0, np.searchsorted(shown, tracks.step[rows]), agent] = tracks.position[rows]
    numbers = tracks.frame[[tracks.by_step[step][0] for step in shown]]
    return Clip([Panel("recording", paths)], colours_of(tracks, rows[firsts]), numbers)


def sampled_clip(moment: Moment, observe: int, by_run: Sequence[tuple[str, np.ndarray]]) -> Clip:
    """Each run's samples are [samples, steps, agents, 2]."""
    offsets = range(1 - observe, by_run[0][1].shape[1] + 1)
    recorded = moment.recorded(offsets)
    panels = [Panel("recording", recorded[None])]
    for label, paths in by_run:
        history = np.broadcast_to(recorded[:observe], (len(paths), *recorded[:observe].shape))
        panels.append(Panel(label, np.concatenate([history, paths], axis=1), recorded))
    numbers = moment.frame + moment.tracks.frame_step * np.array(offsets)
    return Clip(panels, colours_of(moment.tracks, moment.rows), numbers, observe)


def tint(colour: np.ndarray, strength: float) -> tuple[int, ...]:
    return tuple((255 + strength * (colour - 255)).astype(int).tolist())


def drawn(clip: Clip, size: int, frames_per_step: int, number: int) -> Iterator[np.ndarray]:
    side, count = size * SMOOTHING, len(clip.panels)
    points = np.concatenate([each.paths[0].reshape(-1, 2) for each in clip.panels])
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    scale = side * (1 - 2 * MARGIN) / (max(high - low) or 1) * np.array([1, -1])
    crowd = np.max(np.sum(~np.isnan(clip.panels[0].paths[0, ..., 0]), axis=1))
    radius = side * float(np.clip(0.045 / np.sqrt(crowd), 0.003, 0.011))
    trail = max(TRAIL_STEPS, len(clip.frames) * (clip.observed > 0) * (len(clip.frames) <= 40))

    def draw(
        pen: ImageDraw.ImageDraw,
        path: np.ndarray,
        moment: float,
        colour: tuple[int, ...],
        weight: float,
    ) -> None:
        """One agent's trail, and its place if it is there."""
        whole = int(moment)
        head = frames.interpolate(path, moment) if moment > whole else path[whole]
        head = path[whole] if np.isnan(head[0]) else head
        line = np.vstack([path[max(0, whole - trail) : whole + 1], head])
        line = side / 2 + (line[~np.isnan(line[:, 0])] - (low + high) / 2) * scale
        line = line.clip(-side, 2 * side)
        if len(line) > 1:
            pen.line(line.ravel().tolist(), colour, max(1, round(0.5 * weight * radius)))
        if not np.isnan(head[0]):
            pen.ellipse([*(line[-1] - weight * radius), *(line[-1] + weight * radius)], colour)

    for moment in np.arange((len(clip.frames) - 1) * frames_per_step + 1) / frames_per_step:
        rows, columns = frames.layout(count)
        image = Image.new("RGB", (columns * size, rows * size), "white")
        recent, captions = slice(max(0, int(moment) - trail), int(moment) + 1), []
        for index, (label, paths, behind) in enumerate(clip.panels):
            pen = ImageDraw.Draw(own := Image.new("RGB", (side, side), "white"))
            agents = np.flatnonzero(~np.isnan(paths[0, recent, :, 0]).all(axis=0))
            for path in () if behind is None else behind[:, agents].swapaxes(0, 1):
                draw(pen, path, moment, GREY, 0.7)
            # The first sample is drawn last and boldly, so that one joint future stands out.
            for sample in reversed(range(len(paths))):
                strength, weight = (0.35, 0.6) if sample else (1.0, 1.0)
                for agent in agents:
                    colour = tint(PALETTE[clip.colours[agent]], strength)
                    draw(pen, paths[sample, :, agent], moment, colour, weight)
            pen.rectangle([0, 0, side - 1, side - 1], outline=GREY)
            image.paste(own.reduce(SMOOTHING), frames.panel_origin(index, count, size))
            phase = "observed" if moment <= clip.observed - 1 else "sampled; grey is recorded"
            where = (
                f"clip {number}  " * (clip.observed > 0) + f"frame {clip.frames[int(moment)]:.10g}"
            )
            captions.append(
                [
                    Caption(
                        drawable(label[-frames.MAX_LABEL_LENGTH :]),
                        0.02,
                        0.97,
                        "l",
                        font="DejaVuSans-Bold",
                    ),
                    Caption(phase if behind is not None else where, 0.02, 0.03, "l"),
                ]
            )
        yield frames.with_captions(image, captions, size)


def write_video(path: Path, clips: Sequence[Clip], size: int, frames_per_step: int) -> Video:
    count = 0
    with video.video_writer(path) as add:
        for number, clip in enumerate(clips, start=1):
            for frame in drawn(clip, size, frames_per_step, number):
                add(frame)
                count += 1
            for _ in range(frames.HELD_FRAMES):
                add(frame)
            count += frames.HELD_FRAMES
    labels = [each.label for each in clips[0].panels]
    return Video(path, TRACKS, labels, len(clips), count, count / video.FRAMES_PER_SECOND, [])
