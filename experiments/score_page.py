"""results/scores.md, from the rows of results/scores.csv."""

from collections.abc import Sequence

from cases import CASES, COMPETITIVE, COOPERATIVE
from tables import markdown

Row = dict[str, str]

RETURNS = {"policy": "return", "bc_start": "BC start", "expert": "demonstrator"}
SCORES = {"score": "score", "bc_start_score": "BC start's score"}
GAPS = {"gap": "gap", "bc_start_gap": "BC start's gap", "expert": "demonstrators' return"}
CORRELATIONS = {
    "returns": "on returns",
    "constant_returns": "a constant's, on returns",
    "per_step": "per step",
}
SIDES = {"policy": "self-play", "against_random": "against random", "random": "random play"}


def gap(returns: str, demonstrators: str) -> str:
    if not returns:
        return ""
    pairs = zip(returns.split(" / "), demonstrators.split(" / "), strict=True)
    return " / ".join(f"{float(ours) - float(theirs):+.1f}" for ours, theirs in pairs)


def table(rows: Sequence[Row], columns: dict[str, str], costs: bool = True) -> str:
    """A line for each case that has rows, with every seed in each cell."""
    most = {"seconds": "most seconds", "peak_mib": "peak MiB"} if costs else {}
    lines = [["command", "seeds", *columns.values(), *most.values()]]
    for case in CASES:
        found = sorted((r for r in rows if r["command"] == case.command), key=lambda r: r["seed"])
        if found:
            cells = ["; ".join(r[name] for r in found if r[name]) for name in ("seed", *columns)]
            cells += [str(max(int(r[name]) for r in found)) for name in most]
            lines.append([f"`{case.command}`", *cells])
    return markdown(lines)


def page(rows: Sequence[Row], shipped_experts: str) -> str:
    def of(verb: str, worlds: Sequence[str]) -> list[Row]:
        return [r for r in rows if r["command"].startswith(verb) and r["env"] in worlds]

    gaps = [
        r | {"gap": gap(r["policy"], r["expert"]), "bc_start_gap": gap(r["bc_start"], r["expert"])}
        for r in of("imitate", COMPETITIVE)
    ]
    airl = [r for r in of("imitate", COOPERATIVE) if "--algo airl" in r["command"]]
    machines = " or ".join(sorted({r["hardware"] for r in rows}))
    return f"""# Scores

Written by `python experiments/scores.py --scripted DIR` from [scores.csv](scores.csv). Each run had
one core of {machines}, as its row there says.
Its time counts from the command to the closing table. A cell lists every seed.
[README.md](README.md) says how to read the figures.

## Imitation in the cooperative worlds

{table(of("imitate", COOPERATIVE), SCORES | RETURNS)}
## Imitation in the competitive worlds

A gap is the imitator's return minus the demonstrators', so 0 is best. Figures are
adversary / agent, or each predator / prey.

{table(gaps, GAPS | {"symmetries": "symmetries"})}
## Imitation through the adapter

`OWN` holds episodes of the scripts in `experiments/demonstrators.py`: five of CartPole,
and 200 of the others.

{table([r for r in rows if "OWN/" in r["command"]], SCORES | RETURNS | {"random": "random play"})}
## AIRL's reward against the true one

Pearson / Spearman, as means over the agents. [scores.csv](scores.csv) has the other methods'.

{table(airl, CORRELATIONS, costs=False)}
## The experts that ship

{shipped_experts}
## Experts trained with defaults

{table(of("expert", COOPERATIVE), {"policy": "return", "random": "random play"})}
{table(of("expert", COMPETITIVE), SIDES)}"""
