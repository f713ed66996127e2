"""Thirty agents, trained from the command line on the true reward and on demonstrations."""

import statistics
import tempfile
from pathlib import Path

from commands import run_mairl
from demonstrators import record_navigation
from tables import markdown

from benchmarks.works import NAVIGATION

AGENTS, EPISODES, FILE = 30, 50, "crowd.npz"
COMMANDS = [
    f"expert {NAVIGATION} --env-arg N={AGENTS} --steps 5e5 --seed 1",
    f"imitate {FILE} --algo gail --steps 3e5 --seed 1",
]
ROWS = {"policy": "return", "bc_start": "BC init", "expert": "demonstrator", "random": "random"}


def measure(_seconds: float, _turns: int) -> str:
    lines = [["`mairl`", *ROWS.values(), "seconds", "peak MiB"]]
    with tempfile.TemporaryDirectory() as folder:
        record_navigation(Path(folder, FILE), AGENTS, EPISODES)
        for command in COMMANDS:
            run, seconds, peak = run_mairl(command.split(), folder)
            found = {name: statistics.mean(x["returns"]) for name, x in run["evaluations"].items()}
            cells = (f"{found[name]:,.0f}" if name in found else "" for name in ROWS)
            lines.append([f"`{command}`", *cells, f"{seconds:.0f}", f"{peak:.0f}"])
    return f"""
### Short runs with {AGENTS} agents

`{FILE}` holds {EPISODES} episodes of `cover` in `experiments/demonstrators.py`, with no early end.

{markdown(lines)}"""
