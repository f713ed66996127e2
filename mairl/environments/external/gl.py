"""Finding a GL backend with which MuJoCo can render without a display."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from mairl.errors import EnvError, MairlError
from mairl.utils.processes import Child, channel_to_parent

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


def serve() -> None:
    parent = channel_to_parent()
    env = pickle.loads(parent.receive())()
    for method, args, keywords in parent:
        parent.send([getattr(env, method)(*args, **keywords)])


class EnvInWorker:
    """A Gymnasium env in a process of its own: Mesa and TensorFlow can crash in one."""

    render_mode, np_random = "rgb_array", None

    def __init__(self, factory: Callable[[], Any]) -> None:
        import cloudpickle

        self.worker = Child(serve)
        self.worker.send(cloudpickle.dumps(factory))

    def call(self, method: str, *args: Any, **keywords: Any) -> Any:
        self.worker.send((method, args, keywords))
        if (answer := self.worker.receive()) is None:
            raise EnvError(f"the env's process died in {method}, {self.worker.cause_of_death()}.")
        return answer[0]

    reset = partialmethod(call, "reset")
    step = partialmethod(call, "step")
    render = partialmethod(call, "render")

    def close(self) -> None:
        self.worker.close()
        self.worker.incoming.close()


def follow_the_body(env: Any) -> None:
    """Use the model's tracking camera, if it has one. A walker soon leaves the fixed default."""
    import mujoco

    found = mujoco.mj_name2id(env.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    env.mujoco_renderer.camera_id = found
