"""Training steps a second on a GPU, by batch size, beside JaxMARL's PPO in the same run.

    cd experiments
    python -m benchmarks.gpu export FOLDER    # needs mairl, and no GPU
    python -m benchmarks.gpu run FOLDER       # needs JAX with CUDA, JaxMARL and Optax

The whole of a call, with K-FAC's inverses, is exported as StableHLO, which JAX's client runs.
So both sides have the same compiler and runtime. Without a GPU, `run` uses the CPU and says so.
It first checks one update on the smallest batch against TensorFlow's on the CPU.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

ALGOS, BATCHES, TURNS = ("gail", "mack", "mack_ppo"), (1000, 10_000, 40_000, 160_000), 3
TOLERANCE = 0.02  # a GPU's products have fewer digits, so a few sampled actions differ


def export(folder: Path, batches: list[int]) -> None:
    from mairl.utils.device import load_tensorflow

    load_tensorflow(-1)
    import tensorflow as tf

    from benchmarks.works import first_inputs, plan_run

    folder.mkdir(parents=True, exist_ok=True)
    for algo, batch in ((algo, batch) for algo in ALGOS for batch in batches):
        learner = {"learner": "ppo", "epochs": 4, "minibatches": 4} if "ppo" in algo else {}
        plan = plan_run(algo.split("_")[0], preset="gpu", timesteps_per_batch=batch, **learner)
        (step, state, data), settings = first_inputs(plan, whole=True), plan.root.settings
        given = data, step.options, tf.constant(step.phase.total)
        inputs = state, given, tf.constant(step.every), tf.constant(True)
        with patch("tensorflow.config.get_visible_devices", return_value=["GPU"]):
            program = step.advance.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
        leaves = [leaf.numpy() for leaf in tf.nest.flatten(inputs) if leaf is not None]
        checked: dict[str, Any] = {}
        if batch == min(batches):
            metrics = step.advance(state, given, tf.constant(1), tf.constant(True))[1]
            checked["expected"] = [np.abs(each[0]).mean() for each in tf.nest.flatten(metrics)]
        np.savez_compressed(
            folder / f"{algo}-{batch:09}.npz",
            *(leaf for leaf in leaves if leaf.size),  # XLA takes the empty ones as constants
            program=program,
            sizes=[step.every, batch, settings["num_envs"], *settings["hidden"]],
            **checked,
        )


def exported(path: Path) -> tuple[Callable[[], int], list[int]]:
    import jax
    import jax.extend

    saved, device = dict(np.load(path)), jax.devices()[0]
    program, (updates, *sizes) = str(saved.pop("program")), saved.pop("sizes").tolist()
    executable = jax.extend.backend.get_backend().compile_and_load(program, [device])
    expected = saved.pop("expected", None)
    inputs = [jax.device_put(each, device) for each in saved.values()]
    if expected is not None:
        once = [*inputs[:-2], jax.device_put(np.int32(1), device), inputs[-1]]
        metrics = executable.execute(once)[-len(expected) - 1 : -1]
        found = [np.abs(each[0]).mean() for each in map(np.asarray, metrics)]
        if not np.allclose(found, expected, TOLERANCE, 1e-4):
            raise SystemExit(f"{path.name} gives the metrics {found}, and TensorFlow {expected}")

    def work() -> int:
        if not executable.execute(inputs)[-1]:
            raise SystemExit(f"{path.name} diverged")
        return updates * sizes[0]

    return work, sizes


def rate(work: Callable[[], int], seconds: float) -> float:
    started, steps = time.perf_counter(), work()
    while time.perf_counter() - started < seconds:
        steps += work()
    return steps / (time.perf_counter() - started)


def run(folder: Path, seconds: float) -> None:
    import jax
    import jaxmarl  # noqa: F401  it prints, which must come before the table

    from benchmarks.jax_peer import ppo

    print(f"On {jax.devices()[0].device_kind}, with JAX {jax.__version__}.\n")
    print("| method | batch | steps a second | PPO's | ratio |\n" + "| --- " * 5 + "|")
    for path in sorted(folder.glob("*.npz")):
        ours, (batch, copies, *hidden) = exported(path)
        works = ours, ppo(copies, batch // copies, hidden, epochs=4, minibatches=4)
        for work in works * 2:  # PPO's second call compiles too
            work()
        pairs = [[rate(work, seconds) for work in works] for _ in range(TURNS)]
        rates = " | ".join(f"{statistics.median(each):,.0f}" for each in zip(*pairs, strict=True))
        ratio = statistics.median(mine / theirs for mine, theirs in pairs)
        print(f"| `{path.stem.split('-')[0]}` | {batch:,} | {rates} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["export", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batches", nargs="+", type=int, default=list(BATCHES))
    parser.add_argument("--seconds", type=float, default=2, help="per turn")
    args = parser.parse_args()
    if args.stage == "export":
        export(args.folder, args.batches)
    else:
        os.environ.setdefault("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")  # as mairl does
        run(args.folder, args.seconds)


if __name__ == "__main__":
    main()
