"""Steps per CPU-second: GAIL against mpe2's bare stepping, and each method against GAIL."""

from tables import markdown

from benchmarks.timing import Work, compared
from benchmarks.works import NAVIGATION, Trainer, mpe2_steps, trainer
from mairl.config.methods import METHODS
from mairl.environments.registry import PAPER_ENVS

TWO_AGENTS = "simple_push"  # for the method that navigation's three agents rule out


def measure(seconds: float, turns: int) -> str:
    def line(label: str, ours: Trainer, other: Work) -> list[str]:
        cells = compared(ours.work, other, seconds, turns)
        return [label, *cells, f"{ours.compiling:.0f}"]

    def table(peer_name: str, lines: list[list[str]]) -> str:
        rates = ["steps per CPU-second", f"{peer_name}'s"]
        return markdown([["case", *rates, "ratio", "range", "compiling, CPU-seconds"], *lines])

    bare = mpe2_steps()
    gail = {world: trainer("gail", PAPER_ENVS[world]) for world in (NAVIGATION, TWO_AGENTS)}
    against_mpe2 = [
        line("no `--algo`", trainer(None), bare),
        line("`--algo gail`", gail[NAVIGATION], bare),
        line("`--algo gail --preset paper`", trainer("gail", preset="paper"), bare),
    ]
    others = [
        (algo, disc_type, NAVIGATION if row.suits(PAPER_ENVS[NAVIGATION].spec) else TWO_AGENTS)
        for algo, rows in METHODS.items()
        for disc_type, row in rows.items()
        if row.adversarial and (algo, disc_type) != ("gail", "decentralized")
    ]
    against_gail = [
        line(
            f"`{algo}`, {kind}, `{world}`", trainer(algo, PAPER_ENVS[world], kind), gail[world].work
        )
        for algo, kind, world in others
    ]
    return f"""
### GAIL on navigation, against bare stepping of mpe2's `simple_spread_v4`

{table("mpe2", against_mpe2)}
### Each method with its defaults, against decentralized GAIL in the same env

{table("GAIL", against_gail)}"""
