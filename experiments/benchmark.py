"""Training steps per CPU-second on navigation, as a ratio to mpe2's bare stepping.

    python experiments/benchmark.py --out results/speed.md

Everything runs in this process on one core. Each case is timed in turns with the peer, so a busy
machine slows both. Compiling is timed apart; the K-FAC refreshes are counted.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tables import hardware, markdown

from mairl.config import configure
from mairl.device import load_tensorflow
from mairl.store.demo_files import read_demos
from mairl.store.shipped import shipped_demos

CASES = [("gail", None), ("gail", "paper")]

Work = Callable[[], int]  # does a little work, and says how many joint steps that was


def peer() -> Work:
    try:
        from mpe2 import simple_spread_v4
    except ImportError:
        raise SystemExit('The peer, mpe2, is missing: pip install ".[all]"') from None
    env = simple_spread_v4.parallel_env()
    moves = np.random.default_rng(0).integers(5, size=(25, 3)).tolist()
    actions = [dict(zip(env.possible_agents, move, strict=True)) for move in moves]

    def episode() -> int:
        env.reset()
        for action in actions:
            env.step(action)
        return len(actions)

    return episode


def trainer(algo: str, preset: str | None) -> Work:
    import tensorflow as tf

    from mairl.learn.phases import rollout_phase
    from mairl.training import prepare
    from mairl.worlds.scenarios import make_env

    demos = read_demos(shipped_demos("simple_spread"))
    assert demos.env is not None
    config = configure(True, algo, None, preset, demos.env, {"steps": 10**8})
    state, rows = prepare(config, demos)
    phase, count = rollout_phase(config, make_env(demos.env)), config.settings.inverse_every

    def call() -> int:
        nonlocal state
        state, _, finite = phase.advance(state, rows, tf.constant(count))
        if not finite:
            raise SystemExit(f"{algo} diverged")
        state = phase.refresh(state)
        return count * phase.unit_size

    return call


def rate(work: Work, seconds: float) -> float:
    started, steps = time.process_time(), work()
    while time.process_time() - started < seconds:
        steps += work()
    return steps / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="per turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    bare = peer()
    rows = [["case", "steps per CPU-second", "mpe2's", "ratio", "range", "compiling, CPU-seconds"]]
    with load_tensorflow(-1):
        for algo, preset in CASES:
            train, started = trainer(algo, preset), time.process_time()
            train()
            compiling = time.process_time() - started
            turns = [
                (rate(train, args.seconds), rate(bare, args.seconds)) for _ in range(args.turns)
            ]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            ratios = [a / b for a, b in turns]
            rows.append(
                [
                    f"`{algo}`, " + (f"`--preset {preset}`" if preset else "defaults"),
                    f"{ours:,.0f}",
                    f"{theirs:,.0f}",
                    f"{statistics.median(ratios):.1f}",
                    f"{min(ratios):.1f} to {max(ratios):.1f}",
                    f"{compiling:.0f}",
                ]
            )
    page = (
        "# Speed\n\nWritten by `python experiments/benchmark.py --out results/speed.md`, on one "
        f"core of {hardware()}.\nTraining on `simple_spread` is timed in {args.turns} turns with "
        "bare stepping of `mpe2`'s `simple_spread_v4`,\nand the table gives medians. Compiling "
        f"includes the first call. GPU speed is not measured.\n\n{markdown(rows)}"
    )
    print(page)
    if args.out:
        args.out.write_text(page)


if __name__ == "__main__":
    main()
