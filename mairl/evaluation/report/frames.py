"""Video frames with a panel per policy. We draw particle envs, and other envs draw themselves."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mairl.data.scenes import Scene
from mairl.environments.particles.discs import ParticleSpec
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.report.fonts import drawable, font_file
from mairl.evaluation.report.returns import number_format
from mairl.evaluation.report.video import Shot, as_rgb

INCHES = 4  # of a panel, whatever its pixels, so that lines scale with it
MIN_VIEW_RADIUS = 1.3  # from the centre to the edge of the view
CAPTION_ROOM = 1.13  # widens the view, to keep the discs clear of the captions
ZOOM_STEPS = 6  # how far the view looks ahead, so that it widens smoothly
TRAIL_STEPS = 6
RING = 0.11
MAX_LABEL_LENGTH = 32
TEXT, SMALL_TEXT = 0.04, 0.033
RETURNS_ROOM = 0.95  # their letters times their height, beside the episode and the step


def view_radii(particles: ParticleSpec, scene: Scene) -> np.ndarray:
    """Return, for each state, a radius of the view that shows every disc. It never shrinks."""
    radius = max(disc.radius for disc in (*particles.agents, *particles.landmarks))
    far = np.maximum(
        np.nanmax(np.abs(scene.positions), (1, 2)), np.abs(scene.landmarks).max(initial=0)
    )
    needed = np.pad(far, (0, ZOOM_STEPS))
    so_far = np.maximum.accumulate(np.maximum((needed + radius) * CAPTION_ROOM, MIN_VIEW_RADIUS))
    return np.convolve(so_far, np.ones(ZOOM_STEPS) / ZOOM_STEPS, "valid")


def interpolate(values: np.ndarray, moment: float) -> np.ndarray:
    """Return `values` at a fractional index, or the last value for an index beyond it."""
    before, last = math.floor(moment), len(values) - 1
    share = moment - before
    return (1 - share) * values[min(before, last)] + share * values[min(before + 1, last)]


def returns_text(env: EnvId, sums: np.ndarray | None) -> str:
    if sums is None:
        return "return unavailable"
    teams = env.teams if len(env.teams) <= 2 else {"mean return": tuple(range(len(sums)))}
    form = number_format(sums.tolist())
    return "  ".join(
        f"{name[-12:] or 'return per agent'} {sums[list(agents)].mean():{form}}"
        for name, agents in teams.items()
    )


class Caption(NamedTuple):
    text: str
    x: float  # x, y and height are fractions of the panel's side
    y: float
    align: str  # l, m or r: left, middle or right
    height: float = TEXT
    font: str = "DejaVuSans"


@cache
def load_font(name: str, pixels: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file(name), pixels)


@lru_cache(maxsize=256)
def text_mask(text: str, font: str, pixels: float, align: str) -> tuple[Image.Image, float, float]:
    """Return a mask of the text, and its offset. Matplotlib would take most of a frame's time."""
    face, anchor = load_font(font, pixels), f"{align}m"
    left, top, right, bottom = face.getbbox(text, anchor=anchor)
    mask = Image.new("L", (math.ceil(right - left), math.ceil(bottom - top)))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, face, anchor)
    return mask, left, top


def label_caption(label: str) -> Caption:
    shown = label if len(label) <= MAX_LABEL_LENGTH else "..." + label[3 - MAX_LABEL_LENGTH :]
    return Caption(drawable(shown), 0.02, 0.97, "l", font="DejaVuSans-Bold")


def corner_captions(
    env: EnvId, label: str, episode: int, step: int, sums: np.ndarray | None
) -> list[Caption]:
    returns = drawable(returns_text(env, sums))
    return [
        label_caption(label),
        Caption(f"episode {episode}  step {step}", 0.02, 0.03, "l"),
        Caption(returns, 0.98, 0.03, "r", min(TEXT, RETURNS_ROOM / len(returns))),
    ]


def layout(panels: int) -> tuple[int, int]:
    """Return the rows and columns of a frame with so many panels."""
    columns = panels if panels <= 3 else math.ceil(math.sqrt(panels))
    return math.ceil(panels / columns), columns


def panel_origin(index: int, panels: int, size: int) -> tuple[int, int]:
    row, column = divmod(index, layout(panels)[1])
    return column * size, row * size


def add_captions(
    image: Image.Image, captions: Sequence[Sequence[Caption]], size: int
) -> np.ndarray:
    for index, written in enumerate(captions):
        x, y = panel_origin(index, len(captions), size)
        for each in written:
            mask, left, top = text_mask(each.text, each.font, each.height * size, each.align)
            image.paste(
                0, (round(x + each.x * size + left), round(y + (1 - each.y) * size + top)), mask
            )
    return np.asarray(image)


def picture_of(env: EnvId, shot: Shot) -> np.ndarray:
    if (frame := as_rgb(shot.picture)) is None:
        raise MairlError(
            f"{env.name} gives no picture. Its render must give uint8 [height, width, 3]"
            + ", and its factory must take render_mode='rgb_array'" * env.external
            + "."
        )
    return frame


def tile(panels: Sequence[tuple[Image.Image, Sequence[Caption]]], size: int) -> np.ndarray:
    """Return one frame with each picture in the middle of its panel, under its captions."""
    rows, columns = layout(len(panels))
    image = Image.new("RGB", (columns * size, rows * size), "white")
    for index, (picture, _) in enumerate(panels):
        x, y = panel_origin(index, len(panels), size)
        image.paste(picture, (x + (size - picture.width) // 2, y + (size - picture.height) // 2))
        ImageDraw.Draw(image).rectangle([x, y, x + size - 1, y + size - 1], outline="silver")
    return add_captions(image, [captions for _, captions in panels], size)


def shot_panel(
    env: EnvId, label: str, shot: Shot, episode: int, size: int
) -> tuple[Image.Image, list[Caption]]:
    """Return an env's own frame, scaled to fit between its captions, and those captions."""
    picture = ImageOps.contain(Image.fromarray(picture_of(env, shot)), (size, round(0.88 * size)))
    return picture, corner_captions(env, label, episode, shot.step, shot.returns)


class Panel:
    def __init__(self, axes: Axes, env: EnvId, label: str) -> None:
        assert env.particles is not None
        self.axes, self.env, self.particles = axes, env, env.particles
        axes.set_axis_off()
        self.square = Rectangle((-1, -1), 2, 2, fill=False, color="0.88", linewidth=0.6)
        self.landmarks = [Circle((0, 0), d.radius, fc=d.colour) for d in self.particles.landmarks]
        self.rings = [
            Circle((0, 0), RING, fill=False, lw=0.9, ls=(0, (3, 2))) for _ in self.particles.wearers
        ]
        self.agents = [
            Circle((0, 0), d.radius, linewidth=0.6, zorder=3) for d in self.particles.agents
        ]
        for patch in (self.square, *self.landmarks, *self.rings, *self.agents):
            axes.add_artist(patch)
        self.trails = [axes.plot([], [], linewidth=1.2, alpha=0.4)[0] for _ in self.agents]
        edge = Rectangle((0, 0), 1, 1, transform=axes.transAxes, fill=False, color="0.75")
        axes.add_artist(edge)
        self.label = label

    def show(self, scene: Scene, episode: int, moment: float) -> list[Caption]:
        """Put the shapes in place, and return the text to write over them."""
        particles, steps = self.particles, min(math.ceil(moment), scene.steps)
        view_radius = float(interpolate(view_radii(particles, scene), moment))
        self.axes.set_xlim(-view_radius, view_radius)
        self.axes.set_ylim(-view_radius, view_radius)
        self.square.set_visible(scene.absolute)
        for circle, centre in zip(self.landmarks, scene.landmarks, strict=True):
            circle.set_center(centre)
        sums = None if scene.rewards is None else scene.rewards[:steps].sum(axis=0)
        captions = corner_captions(self.env, self.label, episode, steps, sums)
        if not scene.absolute:
            captions.append(Caption("relative to the landmarks", 0.02, 0.925, "l", SMALL_TEXT))

        def at(text: str, point: np.ndarray, height: float) -> Caption:
            x, y = (point / view_radius + 1) / 2
            return Caption(text, x, y, "m", height)

        colours = [np.array(disc.colour) for disc in particles.agents]
        for ring, goal, wearer in zip(self.rings, scene.goals, particles.wearers, strict=False):
            place, colour = scene.landmarks[goal], particles.landmarks[goal].colour
            ring.set(center=place, edgecolor=colour)
            captions.append(at("goal", place - (0, RING + 0.04 * view_radius), SMALL_TEXT))
            if wearer is not None:
                colours[wearer] = np.array(colour) / max(colour) * 0.8 + 0.15

        now, ahead = interpolate(scene.positions, moment), math.ceil(moment)
        known = np.isfinite(now).all(axis=1)
        trail = np.array([*scene.positions[max(ahead - TRAIL_STEPS, 0) : ahead], now])
        for agent, (circle, line) in enumerate(zip(self.agents, self.trails, strict=True)):
            shade = colours[agent]
            circle.set(center=now[agent], facecolor=(*shade, 0.5), edgecolor=(*shade, 0.9))
            circle.set_visible(known[agent])
            line.set(data=trail[:, agent].T, color=shade)
        words = enumerate(scene.words[steps - 1] if steps else ())
        if said := {agent: chr(ord("A") + word) for agent, word in words if word >= 0}:
            captions.append(Caption(f"word: {' '.join(said.values())}", 0.98, 0.97, "r"))
            captions += [at(word, now[agent], TEXT) for agent, word in said.items() if known[agent]]
        return captions


class Canvas:
    def __init__(self, env: EnvId, labels: Sequence[str], size: int) -> None:
        rows, columns = layout(len(labels))
        with style.context("default"):  # whatever the user's matplotlibrc says
            figure = Figure((INCHES * columns, INCHES * rows), dpi=size / INCHES)
            grid = figure.add_gridspec(rows, columns, left=0, right=1, bottom=0, top=1)
            grid.update(wspace=0, hspace=0)
            self.panels = [
                Panel(figure.add_subplot(grid[index]), env, label)
                for index, label in enumerate(labels)
            ]
        self.canvas, self.size = FigureCanvasAgg(figure), size

    def draw(self, scenes: Sequence[Scene], episode: int, moment: float) -> np.ndarray:
        """Return the RGB frame after `moment` steps, which may be fractional."""
        shown = zip(self.panels, scenes, strict=True)
        captions = [panel.show(scene, episode, moment) for panel, scene in shown]
        self.canvas.draw()  # type: ignore[no-untyped-call]
        image = Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]
        return add_captions(image, captions, self.size)
