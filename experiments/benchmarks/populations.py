"""A population's steps against mpe2's, and MAP-Elites' grid against that of ribs."""

import tempfile
from collections.abc import Callable

import numpy as np
import sphere
from commands import run_mairl
from tables import markdown

import mairl
from benchmarks.timing import Work, compare_rates
from benchmarks.works import NAVIGATION, mpe2_steps

MEMBERS = 1024


def generations() -> Work:
    population = mairl.Population(NAVIGATION, pop_size=MEMBERS, gpu_id=-1)
    members = 0.3 * np.random.default_rng(0).standard_normal([MEMBERS, population.size])

    def work() -> int:
        before = population.steps
        population.evaluate(members)
        return population.steps - before

    work()
    return work


def searching(search: Callable[[int], object]) -> Work:
    def work() -> int:
        search(0)
        return sphere.REDUCED.batch * sphere.REDUCED.iterations

    work()  # ribs compiles its kernels
    return work


def peak_mib(algo: str) -> str:
    words = ["evolve", NAVIGATION, f"--algo={algo}", f"--pop-size={MEMBERS}", "--max-iter=5"]
    with tempfile.TemporaryDirectory() as folder:
        return f"{run_mairl(words, folder).peak_mib:.0f}"


def measure(seconds: float, turns: int) -> str:
    peaks = [[f"`{algo}`", peak_mib(algo)] for algo in ("ga", "gasm", "map-elites")]
    stepping = compare_rates(generations(), mpe2_steps(), seconds, turns)
    ours, theirs = map(searching, (sphere.ours, sphere.theirs))
    rates = ["members per CPU-second", "ribs'", "ratio", "range"]
    return f"""
### Scoring {MEMBERS:,} members on navigation, against bare stepping of mpe2's `simple_spread_v4`

{markdown([["steps per CPU-second", "mpe2's", "ratio", "range"], stepping])}
{markdown([["five generations of", "peak MiB"], *peaks])}
### MAP-Elites on the sphere, against ribs

{markdown([rates, compare_rates(ours, theirs, seconds, turns)])}"""
