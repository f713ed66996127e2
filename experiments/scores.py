"""Train every case below through the command line, and table the results.

    python experiments/scores.py --scripted DIR

DIR holds the scripted demonstrations that the original simulator recorded; without it, their cases
are skipped. Runs that results/scores.csv lists are not made again, so delete a row to repeat it.
Each run gets one core. Linux only, for that and for the peak memory.
"""

import argparse
import csv
import json
import os
import queue
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tables import hardware, markdown

import mairl
from mairl.spec import WORLDS

RESULTS = Path(__file__).resolve().parent.parent / "results"
COLUMNS = [
    *("command", "seed", "env", "score", "bc_start_score"),
    *("policy", "bc_start", "expert", "random", "against_random", "seconds", "peak_mib"),
]
THREE, ONE = (1, 2, 3), (1,)  # settings are tuned on seeds from 100 up
SIDES = {"simple_push": [[0], [1]], "simple_tag": [[0, 1, 2], [3]]}
COOPERATIVE = [name for name in WORLDS if name not in SIDES]

Row = dict[str, str]


class Case(NamedTuple):
    command: str
    seeds: Sequence[int]


CASES = [
    *(
        Case(f"imitate {world} --algo {algo}", THREE)
        for world in COOPERATIVE
        for algo in ("gail", "constant")
    ),
    Case("imitate DIR/simple_speaker_listener-200tra.pkl --algo gail", THREE),
    Case("imitate DIR/simple_speaker_listener-200tra.pkl --algo constant", ONE),
    Case("imitate DIR/simple_push-200tra.pkl --algo gail --bc-iters 0", THREE),
    Case("imitate DIR/simple_push-200tra.pkl --algo constant --bc-iters 0", ONE),
    *(Case(f"imitate {world} --algo gail", ONE) for world in SIDES),
    Case("imitate DIR/simple_spread-200tra.pkl --algo gail", ONE),
    Case("imitate simple_spread --algo gail --preset paper --steps 1e6", ONE),
    Case("imitate simple_spread --algo gail --steps 2e7", ONE),
    *(Case(f"expert {world}", THREE) for world in WORLDS),
]


def per_side(env: str, returns: Sequence[float]) -> str:
    return " / ".join(f"{returns[side[0]]:.1f}" for side in SIDES.get(env, [[0]]))


def against_random(env: str, policy: Path | str, seed: int) -> str:
    """Each side's return when the other plays at random."""
    found = [
        mairl.evaluate("random", env=env, agent=dict.fromkeys(side, policy), seed=seed).returns[
            side[0]
        ]
        for side in SIDES[env]
    ]
    return " / ".join(f"{value:.1f}" for value in found)


def measure(command: str, seed: int, scripted: Path | None, runs: Path, core: int) -> Row:
    out = runs / "".join(c if c.isalnum() else "_" for c in f"{command} {seed}")
    words = [word.replace("DIR/", f"{scripted}/") for word in command.split()]
    words += ["--seed", str(seed), "--out", str(out), "--force", "--json"]
    started = time.monotonic()
    pinned = ["taskset", "-c", str(core), sys.executable, "-m", "mairl", *words]
    with subprocess.Popen(pinned, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr is not None
        messages = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed on seed {seed}:\n{messages}")
    seconds = time.monotonic() - started

    run: dict[str, Any] = json.loads((out / "evaluation.json").read_text())
    env, scores = run["env"], run["scores"]
    row = {"command": command, "seed": str(seed), "env": env}
    row |= {name: per_side(env, each["returns"]) for name, each in run["evaluations"].items()}
    for column, name in (("score", "policy"), ("bc_start_score", "bc_start")):
        row[column] = f"{scores[name]:.3f}" if name in scores else ""
    if command.startswith("expert") and env in SIDES:
        row["against_random"] = against_random(env, out, seed)
    return row | {"seconds": f"{seconds:.0f}", "peak_mib": f"{usage.ru_maxrss / 1024:.0f}"}


def shipped_experts() -> str:
    rows = [["world", "return", "against random", "random play"]]
    for env in WORLDS:
        expert, random = (
            per_side(env, mairl.evaluate(policy, env=env, seed=1).returns)
            for policy in ("expert", "random")
        )
        rows.append([env, expert, against_random(env, "expert", 1) if env in SIDES else "", random])
    return markdown(rows)


def read_rows() -> list[Row]:
    with (RESULTS / "scores.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def page(rows: Sequence[Row]) -> str:
    def table(verb: str, worlds: Sequence[str], columns: dict[str, str]) -> str:
        lines = [["command", "seeds", *columns.values(), "most seconds", "peak MiB"]]
        for case in CASES:
            found = [r for r in rows if r["command"] == case.command and r["env"] in worlds]
            found.sort(key=lambda row: row["seed"])
            if found and case.command.startswith(verb):
                cells = [
                    "; ".join(r[name] for r in found if r[name]) for name in ("seed", *columns)
                ]
                costs = [str(max(int(r[name]) for r in found)) for name in ("seconds", "peak_mib")]
                lines.append([f"`{case.command}`", *cells, *costs])
        return markdown(lines)

    returns = {"policy": "return", "bc_start": "BC start", "expert": "demonstrator"}
    scores = {"score": "score", "bc_start_score": "BC start's score"}
    sides = {"policy": "self-play", "against_random": "against random", "random": "random play"}
    return f"""# Scores

Written by `python experiments/scores.py --scripted DIR` from [scores.csv](scores.csv). Each run had
one core of {hardware()}, and its time counts from the command to the
closing table. A cell lists every seed. [README.md](README.md) says how to read the figures.

## Imitation in the cooperative worlds

{table("imitate", COOPERATIVE, scores | returns)}
## Imitation in the competitive worlds

Returns are adversary / agent, or each predator / prey.

{table("imitate", list(SIDES), returns)}
## The experts that ship

{shipped_experts()}
## Experts trained with defaults

{table("expert", COOPERATIVE, {"policy": "return", "random": "random play"})}
{table("expert", list(SIDES), sides)}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripted", type=Path, metavar="DIR")
    parser.add_argument("--only", default="", help="run only the commands that contain this text")
    parser.add_argument("--runs", type=Path, default=Path("runs/scores"))
    args = parser.parse_args()

    if not (RESULTS / "scores.csv").exists():
        (RESULTS / "scores.csv").write_text(",".join(COLUMNS) + "\n")
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(command: str, seed: int) -> None:
        if any((row["command"], row["seed"]) == (command, str(seed)) for row in read_rows()):
            return
        core = cores.get()
        try:
            row = measure(command, seed, args.scripted, args.runs, core)
        finally:
            cores.put(core)
        with (RESULTS / "scores.csv").open("a", newline="") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(row)
        print(*row.values(), sep="  ", flush=True)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        jobs = [
            pool.submit(run, command, seed)
            for command, seeds in CASES
            for seed in seeds
            if args.only in command and (args.scripted or "DIR/" not in command)
        ]
    (RESULTS / "scores.md").write_text(page(read_rows()))
    for job in jobs:
        job.result()


if __name__ == "__main__":
    main()
