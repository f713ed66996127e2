"""Steps per CPU-second: GAIL against mpe2's bare stepping, and each method against GAIL."""

import time
from typing import NamedTuple

import numpy as np
from tables import markdown

from benchmarks.timing import Work, compared
from mairl.config import configure
from mairl.device import load_tensorflow
from mairl.methods import METHODS
from mairl.spec import WORLDS
from mairl.store.demo_files import read_demos
from mairl.store.shipped import shipped_demos

NAVIGATION = "simple_spread"
TWO_AGENTS = "simple_push"  # for the method that navigation's three agents rule out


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


def measure(seconds: float, turns: int) -> str:
    def line(label: str, ours: Trainer, other: Work) -> list[str]:
        cells = compared(ours.work, other, seconds, turns)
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
    return f"""Each case is timed in {turns} turns with its peer, and the tables give medians.
Compiling includes the first call, and K-FAC's refreshes are counted.

### GAIL on navigation, against bare stepping of mpe2's `simple_spread_v4`

{table("mpe2", against_mpe2)}
### Each method with its defaults, against decentralized GAIL in the same world

{table("GAIL", against_gail)}"""
