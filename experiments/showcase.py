"""Train three methods on navigation, and write the README's table and GIF.

    python experiments/showcase.py

Runs that are complete under --runs are not made again.
"""

import argparse
from pathlib import Path

from tables import hardware

import mairl

RESULTS = Path(__file__).resolve().parent.parent / "results"
WORLD, ALGOS, SEEDS = "simple_spread", ("bc", "gail", "constant"), (1, 2, 3)
EVALUATION_SEED = 7  # no run was tuned on its episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/showcase"))
    folder = parser.parse_args().runs

    runs = {(algo, seed): folder / f"{algo}-{seed}" for algo in ALGOS for seed in SEEDS}
    for (algo, seed), out in runs.items():
        if not out.exists() or not mairl.inspect(out)["complete"]:
            mairl.imitate(WORLD, algo=algo, seed=seed, out=out, force=True)
    report = mairl.compare(
        runs.values(),
        demos=WORLD,
        held_out=True,
        seed=EVALUATION_SEED,
        out=folder / "report",
        force=True,
    )
    tables = [next(report.path.glob(f"{stem}_*.md")).read_text() for stem in ("all_result", "kl")]
    (RESULTS / "comparison.md").write_text(
        "# A comparison\n\n"
        "The tables of `mairl compare --held-out` for unaided runs on navigation, written by\n"
        f"`python experiments/showcase.py` on {hardware()}.\n\n" + "\n".join(tables)
    )
    panels = ("expert", runs["gail", 1], runs["bc", 1])
    gif = RESULTS / "navigation.gif"
    mairl.render(panels, episodes=4, size=280, seed=EVALUATION_SEED, out=gif, force=True)


if __name__ == "__main__":
    main()
