"""Imitate scripted demonstrators, beside the controls, and write results/hard.md.

    python experiments/hard.py --scripted DIR

DIR is that of scores.py; without it, only navigation with no early end is run. Runs that
results/hard.csv lists are not made again. One process makes them all, so seeds share compiling.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from demonstrators import record_navigation
from tables import RESULTS, EpisodeQuota, hardware, markdown

import mairl
from mairl.data.demo_files import read_demos
from mairl.evaluation.comparison.views import KlReference, choose_view
from mairl.evaluation.report.returns import score, summarize
from mairl.policies.stored import read_policy
from mairl.storage.runs import bc_snapshot

SEEDS, EPISODES = (1, 2, 3), 1000
COLUMNS = ["case", "variant", "seed", "policy", "bc", "floor", "symmetries", "share"]
COLUMNS += ["seconds", "hardware"]

Row = dict[str, str]


class Case(NamedTuple):
    file: str
    episodes: int


NAVIGATION, NO_END = "simple_spread-200tra.pkl", "navigation.npz"
COOPERATIVE = {
    "navigation, 200": Case(NAVIGATION, 200),
    "navigation, 10": Case(NAVIGATION, 10),
    "communication, 10": Case("simple_speaker_listener-200tra.pkl", 10),
    "no early end, 200": Case(NO_END, 200),
    "no early end, 10": Case(NO_END, 10),
}
COMPETITIVE = {
    "keep-away, 10": Case("simple_push-200tra.pkl", 10),
    "predator-prey, 10": Case("simple_tag-100tra.pkl", 10),
}
CASES = COOPERATIVE | COMPETITIVE
ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "--symmetries mirrors": ("no early end, 10", {"symmetries": "mirrors"}),
    "--distances false": ("no early end, 10", {"distances": False}),
    "--hold-ends false": ("navigation, 10", {"hold_ends": False}),
    "--keep last": ("no early end, 200", {"keep": "last"}),
    "--bc-coef 2": ("navigation, 10", {"bc_coef": 2}),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "constant": {"algo": "constant", "preset": "aided"},
}
VARIANTS |= {name: options for name, (_, options) in ABLATIONS.items()}


def measure(case: str, variant: str, seed: int, file: Path, runs: Path) -> Row:
    options: dict[str, Any] = VARIANTS[variant] | {"seed": seed, "force": True}
    started = time.monotonic()
    out = runs / "".join(c if c.isalnum() else "_" for c in f"{case} {variant} {seed}")
    run = mairl.imitate(file, traj_limitation=CASES[case].episodes, out=out, **options)
    row = {"case": case, "variant": variant, "seed": str(seed)}
    row["share"] = "" if run.trained_share is None else f"{run.trained_share:.2f}"
    row |= {"seconds": f"{time.monotonic() - started:.0f}", "symmetries": " ".join(run.symmetries)}

    from mairl.rollouts import runner  # only now, so that the run loads TensorFlow quietly
    from mairl.utils import prng

    demos = read_demos(file)  # all of them, and not only those trained on
    env, view = demos.env, choose_view(demos, None, False)
    expert = summarize(env, [demos])
    yardstick = KlReference(view, view.clouds(demos), EPISODES, "normalized", seed)
    policies = {"policy": ("policy", out), "bc": ("bc_start", bc_snapshot(out))}
    for column, (name, path) in policies.items():
        found = run.evaluations[name]
        if not env.sides:
            row[column] = f"{score(found, expert, run.evaluations['random']):.3f}"
            continue
        team = [read_policy(path)] * len(env.spec.agents)
        played = runner.play(env, team, EPISODES, seed, prng.EVALUATION)
        kl = yardstick.measure([cloud for each in played for cloud in view.clouds(each)])
        assert kl is not None and yardstick.floor is not None
        gaps = [found.returns[side[0]] - expert.returns[side[0]] for side in env.sides]
        errors = [expert.stderr[side[0]] for side in env.sides]
        row[column] = "{:.3f} {:+.1f} {:+.1f}".format(kl.values[0], *gaps)
        row["floor"] = " ".join([f"{yardstick.floor.values[0]:.3f}", *(f"{e:.1f}" for e in errors)])
    return row | {"hardware": hardware()}


def cell(rows: Sequence[Row], column: str, part: int = 0, form: str = ".3f") -> str:
    """Each seed's figure, after their mean size if there are several: gaps must not cancel."""
    values = [row[column].split()[part] for row in rows]
    if len(values) < 2:
        return "".join(values) or "not run"
    return (
        f"**{statistics.mean(abs(float(each)) for each in values):{form}}** ({'; '.join(values)})"
    )


def page(rows: Sequence[Row]) -> str:
    def of(case: str, variant: str = "default") -> list[Row]:
        found = [row for row in rows if (row["case"], row["variant"]) == (case, variant)]
        return sorted(found, key=lambda row: row["seed"])

    def listed(case: str, column: str) -> str:
        return "; ".join(row[column] for row in of(case))

    scores = [["demonstrations, episodes", "default", "`bc`", "`constant`"]]
    gaps = [["demonstrations, episodes", "measure", "default", "`bc`", "`constant`", "noise"]]
    measures = {"KL": ".3f", "attackers' gap": ".1f", "the other side's gap": ".1f"}
    for case in filter(of, CASES):
        columns = (of(case), "policy"), (of(case), "bc"), (of(case, "constant"), "policy")
        if case in COOPERATIVE:
            scores.append([case, *(cell(*each) for each in columns)])
        for part, (name, form) in enumerate(measures.items() if case in COMPETITIVE else ()):
            cells = (cell(*each, part, form) for each in (*columns, (of(case)[:1], "floor")))
            gaps.append([case, name, *cells])
    choices = [["demonstrations, episodes", "symmetries used", "trained share", "seconds"]]
    choices += [[c, *(listed(c, x) for x in ("symmetries", "share", "seconds"))] for c in CASES]
    ablation = [["demonstrations, episodes", "option", "score", "default's", "`bc`", "default's"]]
    for name, (case, _) in ABLATIONS.items():
        pairs = [(own, key) for key in ("policy", "bc") for own in (of(case, name), of(case)[:1])]
        ablation.append([case, f"`{name}`", *(cell(*each) for each in pairs)])
    return f"""# Hard demonstrators

Written by `python experiments/hard.py --scripted DIR` from [hard.csv](hard.csv), on one core of
{" or ".join(sorted({row["hardware"] for row in rows}))}.
[Few demonstrations](../docs/few-demos.md#what-the-figures-show) says what they show.

"Default" is `mairl imitate FILE --traj-limitation EPISODES`, with seeds 1 to 3: their mean,
and then each. `bc` is that run's cloned start, which is what `--algo bc --preset aided` trains.
`constant` is `--algo constant --preset aided`, with seed 1. Each figure is over {EPISODES:,} fresh
episodes, against the whole file. With no early end, the demonstrator is `cover` in
`experiments/demonstrators.py`.

## Scores

{markdown(scores)}
## Competitive worlds

The KL is that of `mairl compare`, and its noise is the floor between two halves of the file.
A gap is the imitator's return minus the file's, and its noise is the file's standard error.
The mean of gaps is of their sizes.

{markdown(gaps)}
## What the runs chose

At a trained share of 0, the policy is the cloned start. The first seed's seconds include compiling.

{markdown(choices)}
## One aid changed

With seed 1.

{markdown(ablation)}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripted", type=Path, metavar="DIR")
    parser.add_argument("--only", nargs="+", default=[""], help="'case/variant' with any such text")
    parser.add_argument("--runs", type=Path, default=Path("runs/hard"))
    args, ledger = parser.parse_args(), EpisodeQuota(RESULTS / "hard.csv", COLUMNS)

    if not (args.runs / NO_END).exists():
        record_navigation(args.runs / NO_END)
    plan = [(case, "default", seed) for case in CASES for seed in SEEDS]
    plan += [(case, "constant", SEEDS[0]) for case in CASES]
    plan += [(case, name, SEEDS[0]) for name, (case, _) in ABLATIONS.items()]
    for case, variant, seed in plan:
        folder = args.runs if CASES[case].file == NO_END else args.scripted
        is_wanted = any(text in f"{case}/{variant}" for text in args.only)
        if folder and is_wanted and not ledger.has(case=case, variant=variant, seed=seed):
            ledger.add(measure(case, variant, seed, folder / CASES[case].file, args.runs))
    (RESULTS / "hard.md").write_text(page(ledger.rows()))


if __name__ == "__main__":
    main()
