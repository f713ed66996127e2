"""Streaming frames into an mp4 or a GIF."""

import subprocess
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mairl.errors import MairlError
from mairl.evaluation.report.results import Video
from mairl.utils import files

SUFFIXES = (".mp4", ".gif")
FRAMES_PER_SECOND = 25
HELD_FRAMES = 12  # the pause at each episode's end

# bt709 makes players show the right colours, and faststart lets a browser play while it loads.
H264 = (
    "-crf 20 -preset veryfast -movflags +faststart -vf scale=out_color_matrix=bt709 "
    "-colorspace bt709"
)
LOSSLESS = "-qp 0 -preset ultrafast"


class Shot(NamedTuple):
    """A frame that an env drew itself."""

    picture: Any
    step: int
    returns: np.ndarray  # so far, per agent


def as_rgb(picture: Any) -> np.ndarray | None:
    frame = np.asarray(picture)
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or frame.dtype != np.uint8:
        return None
    return np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3))


def ffmpeg_program() -> str:
    import imageio_ffmpeg

    try:
        program = imageio_ffmpeg.get_ffmpeg_exe()
        subprocess.run([program, "-version"], capture_output=True, check=True)
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        raise MairlError(
            "videos need ffmpeg, and none runs here. Install it, or set IMAGEIO_FFMPEG_EXE to it."
        ) from None
    return program


def ffmpeg(folder: Path, words: str) -> str:
    command = [ffmpeg_program(), "-nostdin", "-v", "error", *words.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(f"ffmpeg failed ({done.stderr.strip()[-200:]})")
    return done.stdout


@contextmanager
def video_writer(
    path: Path, rate: float = FRAMES_PER_SECOND
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds an RGB frame. The file is written completely or not at all."""
    import imageio.v2 as imageio

    is_gif, count = path.suffix.lower() == ".gif", 0
    with files.writing(path), files.scratch_in(path.parent) as scratch:
        writer = imageio.get_writer(
            scratch / "video.mp4",
            format="FFMPEG",
            fps=rate,
            codec="libx264rgb" if is_gif else "libx264",
            pixelformat="rgb24" if is_gif else "yuv420p",
            quality=None,
            macro_block_size=1,
            ffmpeg_log_level="quiet",
            output_params=(LOSSLESS if is_gif else H264).split(),
        )

        def add(frame: np.ndarray) -> None:
            nonlocal count
            odd = [(0, side % 2) for side in frame.shape[:2]]  # yuv420p needs even sides
            try:
                writer.append_data(np.pad(frame, [*odd, (0, 0)], "edge"))
            except OSError:
                raise OSError("ffmpeg stopped, perhaps because the disk is full") from None
            count += 1

        with writer, warnings.catch_warnings():
            # JAX warns of any fork, and this one only starts ffmpeg.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
            yield add
        # imageio does not check ffmpeg's exit status.
        packets = ffmpeg(scratch, "-i video.mp4 -c copy -f framecrc -").splitlines()
        if sum(not line.startswith("#") for line in packets) != count:
            raise OSError("ffmpeg lost frames, perhaps because the disk is full")
        if is_gif:  # in two passes, since one would hold every frame until the palette is known
            ffmpeg(scratch, "-i video.mp4 -vf palettegen=max_colors=128 palette.png")
            ffmpeg(scratch, "-i video.mp4 -i palette.png -lavfi paletteuse=dither=none video.gif")
        (scratch / f"video{path.suffix.lower()}").replace(path)


def write_episodes(
    path: Path, env: str, labels: Sequence[str], episodes: Iterable[Iterable[Any]], count: int
) -> Video:
    """Write `count` episodes, each given as its frames, and return a `Video` with no returns."""
    total = 0
    with video_writer(path) as add:
        for frames in tqdm(episodes, "video", count, unit=" episodes", disable=None):
            for frame in frames:
                add(frame)
                total += 1
            for _ in range(HELD_FRAMES):
                add(frame)
    total += count * HELD_FRAMES
    return Video(path, env, list(labels), count, total, total / FRAMES_PER_SECOND, [])
