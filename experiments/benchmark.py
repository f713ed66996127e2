"""Measure speed and memory on one core, each beside a peer in the same run.

    python experiments/benchmark.py --out results/speed.md

The peer is mpe2: pip install ".[all]". With --only, the page's other sections stay.
"""

import argparse
import os
import re
from pathlib import Path

from benchmarks import outside, reports, training
from tables import hardware

PARTS = {"training": training.measure, "reports": reports.measure, "outside": outside.measure}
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
        section = f"\n## {name.title()}\n\nOn one core of {hardware()}.\n{measured}"
        print(section)
        if args.out:
            page = args.out.read_text() if args.out.exists() else ""
            old = re.split(r"(?=\n## )", page)[1:]
            sections = {each.split()[1].lower(): each for each in old} | {name: section}
            args.out.write_text(INTRODUCTION + "".join(sections.get(part, "") for part in PARTS))


if __name__ == "__main__":
    main()
