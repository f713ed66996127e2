"""Measure speed and memory, each beside a peer in the same run.

    python experiments/benchmark.py --out results/speed.md

The peers are mpe2 and ribs: pip install ".[dev]". With --only, the page's other sections stay.
"""

import argparse
import os
from pathlib import Path

from benchmarks import outside, populations, reports, sweeps, training
from tables import hardware, write_section

PARTS = {
    "training": training.measure,
    "reports": reports.measure,
    "outside": outside.measure,
    "populations": populations.measure,
    "sweeps": sweeps.measure,
}
INTRODUCTION = """# Speed

Written by `python experiments/benchmark.py --out results/speed.md`. GPU speed is not measured.
[Scores](scores.md) has each run's peak memory.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="per turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    for name in args.only:
        measured = PARTS[name](args.seconds, args.turns)
        cores = "two cores" if name == "sweeps" else "one core"
        print(text := f"On {cores} of {hardware()}.\n{measured}")
        if args.out:
            write_section(args.out, INTRODUCTION, PARTS, name, text)


if __name__ == "__main__":
    main()
