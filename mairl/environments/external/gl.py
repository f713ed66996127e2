"""Finding a GL backend with which MuJoCo can render without a display."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from mairl.errors import MairlError
from mairl.utils.processes import Worker, pickle_factory

TEST_SCRIPT = (
    "import mujoco; model = mujoco.MjModel.from_xml_string('<mujoco/>'); "
    "renderer = mujoco.Renderer(model, 8, 8); renderer.render(); renderer.close()"
)
HEADLESS = ("egl", "osmesa") if sys.platform == "linux" else ("glfw",)


def can_render(backend: str) -> bool:
    """Return whether the backend works. Another process tries it, as a broken GL may crash."""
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


class EnvInWorker(Worker):
    """A Gymnasium env in a process of its own: Mesa and TensorFlow can crash in one."""

    render_mode, np_random = "rgb_array", None

    def __init__(self, factory: Callable[[], Any]) -> None:
        super().__init__(pickle_factory(factory, "the env"))

    def call(self, method: str, *args: Any, **keywords: Any) -> Any:
        self.request(method, *args, **keywords)
        return self.result()

    reset = partialmethod(call, "reset")
    step = partialmethod(call, "step")
    render = partialmethod(call, "render")


def follow_the_body(env: Any) -> None:
    """Use the model's tracking camera, if it has one. A walker soon leaves the fixed default."""
    import mujoco

    found = mujoco.mj_name2id(env.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    env.mujoco_renderer.camera_id = found
