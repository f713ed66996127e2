"""The papers' own setting, at its full 55M steps. Writes results/papers.md.

python experiments/paper_preset.py [--only METHOD...] [--runs FOLDER]
"""

from pathlib import Path
from typing import Any

from reward import on_own_episodes
from studies import Case, Figures, Study, main

import mairl

# MA-AIRL's (Yu, Song and Ermon, 2019) expert, random play and methods, in navigation.
EXPERT, RANDOM, PUBLISHED = -43.195, -391.3, {"gail": -52.81, "airl": -47.515}
PUBLISHED_CORRELATION = {"airl": {"returns, Pearson": 0.882, "Spearman": 0.934}}


def ours(run: mairl.Run, seed: int, **_: Any) -> Figures:
    assert run.score is not None
    figures = {"return": run.evaluations["policy"].returns[0], "score": run.score}
    return figures | {"bc": run.scores["bc_start"]} | on_own_episodes(run, seed)


def published(_seed: int, algo: str) -> Figures:
    score = (PUBLISHED[algo] - RANDOM) / (EXPERT - RANDOM)
    return {"return": PUBLISHED[algo], "score": score} | PUBLISHED_CORRELATION.get(algo, {})


def study_of(algo: str) -> Study:
    options = {"demos": "simple_spread", "algo": algo, "preset": "paper"}
    cases = [Case("here", ours, options, one_seed=True)]
    if algo in PUBLISHED:
        cases.append(Case("published", published, {"algo": algo}, one_seed=True, command=None))
    return Study(f"`mairl imitate simple_spread --algo {algo} --preset paper`", cases)


def studies(_: Path) -> dict[str, Study]:
    return {algo: study_of(algo) for algo in ("gail", "airl", "codail")}


INTRODUCTION = """# The papers' setting

Written by `python experiments/paper_preset.py`. [Results](README.md#the-papers-setting) says what
differs from the papers.

Each run has 55M steps of navigation, from the 200 shipped demonstrations, and is measured on 1,000
fresh episodes. `bc` is the score of its BC initialisation. The last five columns are [the
correlations](../docs/reward.md#its-correlation-with-the-true-reward) of its reward with the true
one, and a constant reward has none per step.
The published figures are MA-AIRL's (Yu, Song and Ermon, 2019), taken second-hand and not
checked against the paper. Their expert is another, so compare scores. We have none for CoDAIL.
"""

if __name__ == "__main__":
    main(__doc__, "papers", INTRODUCTION, studies)
