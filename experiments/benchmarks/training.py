"""Steps per CPU-second: GAIL against mpe2's bare stepping, and each method against GAIL."""

import importlib
import time
from typing import Any, NamedTuple

import numpy as np
from tables import markdown

from benchmarks.timing import Work, compared
from mairl.catalog import WORLDS
from mairl.config import Config, configure
from mairl.device import load_tensorflow
from mairl.methods import METHODS
from mairl.store.demo_files import read_demos
from mairl.store.demos import Demos
from mairl.store.shipped import shipped_demos

NAVIGATION = "simple_spread"
TWO_AGENTS = "simple_push"  # for the method that navigation's three agents rule out


class Trainer(NamedTuple):
    work: Work
    compiling: float  # CPU-seconds


def peer(name: str = "simple_spread_v4") -> Work:
    """Whole episodes of an mpe2 world, with actions that were drawn beforehand."""
    env, rng = importlib.import_module(f"mpe2.{name}").parallel_env(), np.random.default_rng(0)
    actions = [
        {a: int(rng.integers(env.action_space(a).n)) for a in env.possible_agents}
        for _ in range(25)
    ]

    def episode() -> int:
        env.reset()
        for action in actions:
            env.step(action)
        return len(actions)

    return episode


def trainer(
    world: str, algo: str, disc_type: str | None = None, preset: str | None = None
) -> Trainer:
    from mairl.worlds.scenarios import make_env

    demos = read_demos(shipped_demos(world))
    config = configure(True, algo, disc_type, preset, demos.env, {"steps": 10**8})
    return trainer_of(config, demos, make_env(demos.env))


def trainer_of(config: Config, demos: Demos, env: Any) -> Trainer:
    import tensorflow as tf

    from mairl.learn.phases import rollout_phase
    from mairl.training import prepare

    state, rows = prepare(config, demos, env)
    phase, count = rollout_phase(config, env), config.settings.inverse_every

    def call() -> int:
        nonlocal state
        state, _, finite = phase.advance(state, rows, tf.constant(count))
        phase.check()
        if not finite:
            raise SystemExit(f"{config.algo} diverged")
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
            line("`--algo gail`", gail[NAVIGATION], bare),
            line("`--algo gail --preset paper`", trainer(NAVIGATION, "gail", preset="paper"), bare),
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
