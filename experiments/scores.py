"""Train every case below through the command line, and table the results.

    python experiments/scores.py --scripted DIR

DIR holds the scripted demonstrations that the original simulator recorded; without it, their cases
are skipped. Runs that results/scores.csv lists are not made again, so delete a row to repeat it.
Each run gets one core. Linux only, for that and for the peak memory.
"""

import argparse
import os
import queue
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases import CASES, COMPETITIVE
from commands import run_mairl
from demonstrators import record_all
from score_page import CORRELATIONS, Row, page
from tables import RESULTS, EpisodeQuota, hardware, markdown

import mairl
from mairl.environments.registry import PAPER_ENVS

COLUMNS = [
    *("command", "seed", "env", "score", "bc_start_score"),
    *("policy", "bc_start", "expert", "random", "against_random"),
    *(*CORRELATIONS, "symmetries", "seconds", "peak_mib", "hardware"),
]
SHIPPED_EPISODES = 10_000


def per_side(env: str, returns: Sequence[float]) -> str:
    sides = PAPER_ENVS[env].sides if env in PAPER_ENVS else ()
    return " / ".join(f"{returns[side[0]]:.1f}" for side in sides or [[0]])


def mean_coefficients(found: dict[str, list[float | None]]) -> str:
    """Pearson / Spearman, over the agents for which they are defined."""
    defined = [[x for x in found[name] if x is not None] for name in ("pearson", "spearman")]
    return " / ".join(f"{statistics.mean(values):.2f}" for values in defined if values)


def against_random(env: str, policy: Path | str, seed: int) -> str:
    """Each side's return when the other plays at random."""
    found = [
        mairl.evaluate("random", env=env, agent=dict.fromkeys(side, policy), seed=seed).returns[
            side[0]
        ]
        for side in PAPER_ENVS[env].sides
    ]
    return " / ".join(f"{value:.1f}" for value in found)


def evaluated_at_length(run: dict[str, Any], seed: int) -> dict[str, float]:
    """Replace a hosted env's closing table, of 100 episodes, and give the new scores."""
    rows, start = run["evaluations"], f"{run['path']}/snapshots/update-0000000.npz"
    for name, policy in {"policy": run["path"], "bc_start": start, "random": "random"}.items():
        if name in rows:
            rows[name] = mairl.evaluate(policy, env=run["env"], episodes=1000, seed=seed).to_json()
    found = {name: statistics.mean(each["returns"]) for name, each in rows.items()}
    span = found["expert"] - found["random"]
    return {name: (value - found["random"]) / span for name, value in found.items()}


def measure(command: str, seed: int, scripted: Path | None, runs: Path, core: int) -> Row:
    out = runs / "".join(c if c.isalnum() else "_" for c in f"{command} {seed}")
    words = [word.replace("DIR/", f"{scripted}/") for word in command.split()]
    words = [word.replace("OWN/", f"{runs}/") for word in words]
    words = [*words, f"--seed={seed}", f"--out={out}", "--force"]
    run, seconds, peak = run_mairl(words, cores=[core])
    env, scores = run["env"], run["scores"]
    if env not in PAPER_ENVS:
        scores = evaluated_at_length(run, seed)
    row = {"command": command, "seed": str(seed), "env": env}
    row["symmetries"] = " ".join(run["symmetries"])
    row |= {name: per_side(env, each["returns"]) for name, each in run["evaluations"].items()}
    for column, name in (("score", "policy"), ("bc_start_score", "bc_start")):
        row[column] = f"{scores[name]:.3f}" if name in scores else ""
    if correlation := run["evaluations"]["policy"]["reward_correlation"]:
        row |= {name: mean_coefficients(correlation[name]) for name in CORRELATIONS}
    if command.startswith("expert") and env in COMPETITIVE:
        row["against_random"] = against_random(env, out, seed)
    row |= {"seconds": f"{seconds:.0f}", "peak_mib": f"{peak:.0f}"}
    return row | {"hardware": hardware()}


def shipped_experts() -> str:
    rows = [["world", "return", "against random", "random play"]]
    for env in PAPER_ENVS:
        expert, random = (
            per_side(
                env, mairl.evaluate(policy, env=env, episodes=SHIPPED_EPISODES, seed=1).returns
            )
            for policy in ("expert", "random")
        )
        against = against_random(env, "expert", 1) if env in COMPETITIVE else ""
        rows.append([env, expert, against, random])
    return f"Over {SHIPPED_EPISODES:,} episodes, and 1,000 against random.\n\n{markdown(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripted", type=Path, metavar="DIR")
    parser.add_argument("--only", nargs="+", default=[""], help="run commands with any such text")
    parser.add_argument("--runs", type=Path, default=Path("runs/scores"))
    args, ledger = parser.parse_args(), EpisodeQuota(RESULTS / "scores.csv", COLUMNS)

    record_all(args.runs)
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def run(command: str, seed: int) -> None:
        if ledger.has(command=command, seed=seed):
            return
        core = cores.get()
        try:
            ledger.add(measure(command, seed, args.scripted, args.runs, core))
        finally:
            cores.put(core)

    with ThreadPoolExecutor(cores.qsize()) as pool:
        jobs = [
            pool.submit(run, command, seed)
            for command, seeds in CASES
            for seed in seeds
            if any(text in command for text in args.only)
            and (args.scripted or "DIR/" not in command)
        ]
    (RESULTS / "scores.md").write_text(page(ledger.rows(), shipped_experts()))
    for job in jobs:
        job.result()


if __name__ == "__main__":
    main()
