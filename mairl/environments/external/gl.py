"""Finding a GL backend with which MuJoCo can render without a display."""

import os
import subprocess
import sys

from mairl.errors import MairlError

TEST_SCRIPT = (
    "import mujoco; model = mujoco.MjModel.from_xml_string('<mujoco/>'); "
    "renderer = mujoco.Renderer(model, 8, 8); renderer.render(); renderer.close()"
)
HEADLESS = ("egl", "osmesa") if sys.platform == "linux" else ("glfw",)


def can_render(backend: str) -> bool:
    """Tried in another process, since a broken GL may crash it."""
    environment = os.environ | {"MUJOCO_GL": backend}
    done = subprocess.run([sys.executable, "-c", TEST_SCRIPT], env=environment, capture_output=True)
    return done.returncode == 0


def require_gl() -> None:
    """Set MUJOCO_GL, which the worker process that renders will inherit."""
    chosen = os.environ.get("MUJOCO_GL")
    backend = next(filter(can_render, [chosen] if chosen else HEADLESS), None)
    if backend is None:
        tried = (
            f"MUJOCO_GL={chosen} does not work. Unset it, or" if chosen else "none works. Please"
        )
        raise MairlError(
            f"MuJoCo needs a GL library to draw, and {tried} install one: on Debian or Ubuntu, "
            "apt install libosmesa6, or libegl1 and libgl1-mesa-dri."
        )
    os.environ["MUJOCO_GL"] = backend
