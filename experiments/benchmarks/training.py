"""Steps per CPU-second: GAIL against mpe2's bare stepping, and each method against GAIL."""

from itertools import product

from tables import markdown

from benchmarks.timing import Work, compare_rates
from benchmarks.works import NAVIGATION, Trainer, mpe2_steps, trainer

TWO_AGENTS = "simple_push"  # for the method that navigation's three agents rule out
OTHERS = [
    *(("gail", each, NAVIGATION) for each in ("decentralized-all", "centralized", "single")),
    ("gail", "zero-sum", TWO_AGENTS),
    *product(("airl", "ncdail", "codail"), ("decentralized", "decentralized-all"), [NAVIGATION]),
]


def measure(seconds: float, turns: int) -> str:
    def line(label: str, ours: Trainer, other: Work) -> list[str]:
        cells = compare_rates(ours.work, other, seconds, turns)
        return [label, *cells, f"{ours.compiling:.0f}"]

    def table(peer_name: str, lines: list[list[str]]) -> str:
        rates = ["steps per CPU-second", f"{peer_name}'s"]
        return markdown([["case", *rates, "ratio", "range", "compiling, CPU-seconds"], *lines])

    bare = mpe2_steps()
    gail = {world: trainer("gail", world) for world in (NAVIGATION, TWO_AGENTS)}
    against_mpe2 = [
        line("no `--algo`", trainer(None), bare),
        line("`--algo gail`", gail[NAVIGATION], bare),
        line("`--algo gail --preset paper`", trainer("gail", preset="paper"), bare),
    ]
    against_gail = [
        line(f"`{algo}`, {kind}, `{world}`", trainer(algo, world, disc_type=kind), gail[world].work)
        for algo, kind, world in OTHERS
    ]
    return f"""
### GAIL on navigation, against bare stepping of mpe2's `simple_spread_v4`

{table("mpe2", against_mpe2)}
### Each method with its defaults, against decentralized GAIL in the same env

{table("GAIL", against_gail)}"""
