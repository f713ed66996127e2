"""Training steps per CPU-second: GAIL against mpe2's bare stepping, and each method against GAIL.

    python experiments/benchmark.py --out results/speed.md

Everything runs in this process on one core. Each case is timed in turns with its peer, so a busy
machine slows both. Compiling is timed apart; the K-FAC refreshes are counted.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tables import hardware, markdown

from mairl.config import configure
from mairl.device import load_tensorflow
from mairl.methods import METHODS
from mairl.spec import WORLDS
from mairl.store.demo_files import read_demos
from mairl.store.shipped import shipped_demos

NAVIGATION = "simple_spread"
TWO_AGENTS = "simple_push"  # for the method that navigation's three agents rule out

Work = Callable[[], int]  # does a little work, and says how many joint steps that was


class Trainer(NamedTuple):
    work: Work
    compiling: float  # CPU-seconds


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


def trainer(
    world: str, algo: str, disc_type: str | None = None, preset: str | None = None
) -> Trainer:
    import tensorflow as tf

    from mairl.learn.phases import rollout_phase
    from mairl.training import prepare
    from mairl.worlds.scenarios import make_env

    demos = read_demos(shipped_demos(world))
    assert demos.env is not None
    config = configure(True, algo, disc_type, preset, demos.env, {"steps": 10**8})
    state, rows = prepare(config, demos)
    state = state._replace(mirrors=tf.constant(preset is None))  # as auto chooses here
    phase, count = rollout_phase(config, make_env(demos.env)), config.settings.inverse_every

    def call() -> int:
        nonlocal state
        state, _, finite = phase.advance(state, rows, tf.constant(count))
        if not finite:
            raise SystemExit(f"{algo} diverged")
        state = phase.refresh(state)
        return count * phase.unit_size

    started = time.process_time()
    call()
    return Trainer(call, time.process_time() - started)


def rate(work: Work, seconds: float) -> float:
    started, steps = time.process_time(), work()
    while time.process_time() - started < seconds:
        steps += work()
    return steps / (time.process_time() - started)


def compared(work: Work, other: Work, seconds: float, turns: int) -> list[str]:
    """Both rates, and the median and range of their ratio."""
    rates = [(rate(work, seconds), rate(other, seconds)) for _ in range(turns)]
    ratios = [ours / theirs for ours, theirs in rates]
    return [
        *(f"{statistics.median(each):,.0f}" for each in zip(*rates, strict=True)),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="per turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    def line(label: str, ours: Trainer, other: Work) -> list[str]:
        cells = compared(ours.work, other, args.seconds, args.turns)
        return [label, *cells, f"{ours.compiling:.0f}"]

    def table(peer_name: str, lines: list[list[str]]) -> str:
        rates = ["steps per CPU-second", f"{peer_name}'s"]
        return markdown([["case", *rates, "ratio", "range", "compiling, CPU-seconds"], *lines])

    bare = peer()
    with load_tensorflow(-1):
        gail = {world: trainer(world, "gail") for world in (NAVIGATION, TWO_AGENTS)}
        against_mpe2 = [
            line("`gail`, defaults", gail[NAVIGATION], bare),
            line("`gail`, `--preset paper`", trainer(NAVIGATION, "gail", preset="paper"), bare),
        ]
        others = [
            (algo, disc_type, NAVIGATION if row.suits(WORLDS[NAVIGATION].spec) else TWO_AGENTS)
            for algo, rows in METHODS.items()
            for disc_type, row in rows.items()
            if row.adversarial and (algo, disc_type) != ("gail", "decentralized")
        ]
        against_gail = [
            line(f"`{algo}`, {kind}, `{world}`", trainer(world, algo, kind), gail[world].work)
            for algo, kind, world in others
        ]
    page = f"""# Speed

Written by `python experiments/benchmark.py --out results/speed.md`, on one core of
{hardware()}.
Each case is timed in {args.turns} turns with its peer, and the tables give medians. Compiling
includes the first call. GPU speed is not measured. [Scores](scores.md) has each run's peak memory.

## GAIL on navigation, against bare stepping of mpe2's `simple_spread_v4`

{table("mpe2", against_mpe2)}
## Each method with its defaults, against decentralized GAIL in the same world

{table("GAIL", against_gail)}"""
    print(page)
    if args.out:
        args.out.write_text(page)


if __name__ == "__main__":
    main()
