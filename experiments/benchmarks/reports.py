"""Rendering against playback, and the KL against a direct sum of kernels. Linux only."""

import tempfile
from functools import partial

import numpy as np
from commands import run_mairl
from tables import markdown

from benchmarks.timing import rate
from mairl.evaluation.report import kl

RENDERS = (
    "expert --env simple_spread --out a.mp4",
    "simple_spread --out a.mp4",
    "simple_spread --out a.gif",
)


def render_cells(words: str, episodes: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        video, seconds, peak = run_mairl(
            ["render", *words.split(), f"--episodes={episodes}"], folder
        )
    playback = video["seconds"]
    figures = (f"{playback:.0f}", f"{seconds:.1f}", f"{playback / seconds:.2f}", f"{peak:.0f}")
    return [f"`{words}`", str(episodes), *figures]


def by_histogram(clouds: np.ndarray) -> int:
    kl.divergence(kl.mass_of(clouds[0]), kl.mass_of(clouds[1]))
    return 1


def by_kernels(clouds: np.ndarray) -> int:
    """Sum every kernel at every grid point, as one matrix product per thousand points."""
    axis = np.arange(kl.CELLS) * kl.SPACING - kl.REACH
    for part in np.array_split(clouds.reshape(-1, 2), clouds.size // 2000):
        x, y = np.exp(-np.minimum((axis - part.T[..., None]) ** 2 / (2 * kl.BANDWIDTH**2), 50))
        x.T @ y
    return 1


def measure(seconds: float, turns: int) -> str:
    renders = [render_cells(words, episodes) for words in RENDERS for episodes in (10, 100)]
    header = ["`mairl render`", "episodes", "playback, s", "rendering, s", "ratio", "peak MiB"]
    times = [["points a side", "seconds", "per million points", "a sum of kernels", "ratio"]]
    for count in (50_000, 500_000, 5_000_000):
        clouds = np.random.default_rng(0).normal(0, 0.5, (2, count, 2))
        ours = 1 / np.median([rate(partial(by_histogram, clouds), seconds) for _ in range(turns)])
        peer = ["", ""]
        if count < 10**6:
            theirs = 1 / rate(partial(by_kernels, clouds), seconds)
            peer = [f"{theirs:.2f}", f"{theirs / ours:.0f}"]
        times.append([f"{count:,}", f"{ours:.3f}", f"{ours / count * 1e6:.2f}", *peer])
    return f"""
### Rendering 700 x 700, against playback

The time is the whole command's, with start-up and encoding. The memory is that of the largest
process, Python or ffmpeg.

{markdown([header, *renders])}
### One KL, against a sum of kernels in NumPy

{markdown(times)}"""
