"""Calls from a user's own loop, and a short command, each beside the least that it could take."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tables import markdown

import mairl
from benchmarks.timing import Work, rate, ratio_cells
from benchmarks.works import NAVIGATION, mpe2_steps

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"  # small runs, whose speed is any run's
CALLS = 25


class Still:
    def act(self, obs: dict[str, Any]) -> dict[str, int]:
        return dict.fromkeys(obs, 0)


def repeated(call: Callable[[], object]) -> Work:
    return lambda: len([call() for _ in range(CALLS)])


def episode(env: Any) -> Work:
    def work() -> int:
        actions, steps = Still().act(env.reset()[0]), 0
        while env.agents and steps < CALLS:
            steps += bool(env.step(actions))
        return steps

    return work


def works() -> dict[str, Work]:
    env, crowd = (mairl.parallel_env(NAVIGATION, N=n) for n in (3, 30))
    agent, obs = mairl.load_policy("expert", env=NAVIGATION), env.reset(seed=0)[0]
    batch = {name: np.tile(each, [1000, 1]) for name, each in obs.items()}
    reward = mairl.load_reward(FIXTURES / "v1/airl")
    seen = {k: x[None] for k, x in mairl.parallel_env(reward.env).reset(seed=0)[0].items()}
    predictor = mairl.load_policy(FIXTURES / "v2/tracks")
    history = np.random.default_rng(0).random([8, 10, 2]).cumsum(axis=0)
    own: dict[str, Any] = {"env": "mpe2/simple_spread_v4", "episodes": 20}
    return {
        "`act`, three agents": repeated(lambda: agent.act(obs)),
        "`act`, a batch of 1,000": repeated(lambda: agent.act(batch)),
        "`distribution`": repeated(lambda: agent.distribution(obs)),
        "a step of `parallel_env`, with resets": episode(env),
        "the same, 30 agents": episode(crowd),
        "a learned reward of one step": repeated(lambda: reward(seen)),
        "`predict`, 20 samples for 10 people": repeated(lambda: predictor.predict(history, 12, 20)),
        "a step of `evaluate`, with your own policy": lambda: (
            bool(mairl.evaluate(Still(), **own)) * own["episodes"] * CALLS
        ),
    }


def wall_seconds(*words: str) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, *words], check=True, capture_output=True)
    return time.monotonic() - started


def measure(seconds: float, turns: int) -> str:
    bare, rows = mpe2_steps(), []
    for name, work in works().items():
        work()
        pairs = [(1e6 / rate(work, seconds), 1e6 / rate(bare, seconds)) for _ in range(turns)]
        rows.append([name, *ratio_cells(pairs)])
    command = f"evaluate expert --env {NAVIGATION} --episodes 10"
    starts = [
        (wall_seconds("-m", "mairl", *command.split()), wall_seconds("-c", "import tensorflow"))
        for _ in range(turns)
    ]
    head = ["`mairl`", "seconds", "`import tensorflow`", "ratio", "range"]
    return f"""
### One call, against a step of mpe2's `simple_spread_v4`

{markdown([["call", "microseconds", "mpe2's", "ratio", "range"], *rows])}
### A short command, with nothing compiled

{markdown([head, [f"`{command}`", *ratio_cells(starts, ".1f")]])}"""
