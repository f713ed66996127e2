"""What the machine has, and loading TensorFlow quietly on the device that the user chose."""

import ctypes
import logging
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mairl.errors import MairlError
from mairl.utils.parsers import whole

# XLA's newer CPU code generator needs far more memory to compile a step, which then runs no faster.
LEAN_COMPILER = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true"
KERAS = "keras.src.optimizers"

log = logging.getLogger("mairl")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> float:
    """The machine's, or a container's share of it."""
    found = [math.inf]
    with suppress(AttributeError, OSError, ValueError):
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            found.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(found)


def require_memory(needed: float, what: str, remedy: str) -> None:
    if needed > (there := memory_bytes()):
        raise MairlError(
            f"{what} would take {needed / 2**30:,.1f} GiB of memory, and there are "
            f"{there / 2**30:,.1f}. {remedy}"
        )


def has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def check_gpu_id(gpu_id: object) -> int | None:
    if gpu_id is None:
        return None
    checked: int = whole(-1)("--gpu-id", gpu_id)
    if checked >= 0 and sys.platform != "darwin" and not has_gpu_driver():
        raise MairlError(f"--gpu-id {checked}: this machine has no GPU driver. Leave it out.")
    return checked


def quiet_tensorflow() -> None:
    """Settings that TensorFlow reads when it is imported."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN announces itself whatever the log level, and compiled graphs do not use it.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    flags = os.environ.get("XLA_FLAGS", "")
    if "xla_backend_extra_options" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} {LEAN_COMPILER}".strip()


@contextmanager
def without_keras() -> Iterator[None]:
    """TensorFlow loads Keras if it can, which takes seconds. `tf.keras` still loads it on use."""
    hides = KERAS not in sys.modules
    if hides:
        sys.modules[KERAS] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides:
            del sys.modules[KERAS]


def load_tensorflow(gpu_id: int | None) -> Any:
    """A scope that runs on that GPU: by default the first if there is one, and at -1 the CPU."""
    quiet_tensorflow()
    fresh = "tensorflow" not in sys.modules
    with without_keras():
        import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if fresh:  # otherwise the caller's program owns these settings
        tf.get_logger().setLevel(logging.ERROR)
    try:
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        log.debug("TensorFlow has started already, so its memory settings stand")

    if gpu_id is None:
        gpu_id = 0 if gpus else -1
    if gpu_id >= len(gpus):
        raise MairlError(
            f"--gpu-id {gpu_id}: TensorFlow sees {len(gpus)} GPUs. Leave it out, or install "
            "tensorflow[and-cuda]."
        )
    log.info("device: %s", "CPU" if gpu_id < 0 else f"GPU {gpu_id}")
    return tf.device("/CPU:0" if gpu_id < 0 else f"/GPU:{gpu_id}")
