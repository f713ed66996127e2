"""PPO beside ACKTR, on the true reward and under GAIL. Writes results/ppo.md.

python experiments/ppo.py [--only STUDY...] [--seeds 1 2 3] [--workers 2] [--runs FOLDER]
"""

import statistics
from functools import partial
from pathlib import Path
from typing import Any

from demonstrators import trained_team
from imitation import NAVIGATION
from studies import Case, Figures, Rows, Study, main, scores

import mairl

LEARNERS, RETURN = ("acktr", "ppo"), "mean return per agent"


def agent_return(run: mairl.Run, _seed: int, **_: Any) -> Figures:
    return {RETURN: statistics.mean(run.evaluations["policy"].returns)}


def ratio_of_means(rows: Rows) -> str:
    acktr, ppo = (statistics.mean(each[RETURN] for each in row) for row in rows.values())
    return (
        f"Over the seeds, PPO's mean is {ppo:.2f} and ACKTR's {acktr:.2f}, a ratio of "
        f"{ppo / acktr:.3f}. Returns are negative, so a ratio below 1 favours PPO."
    )


def studies(folder: Path) -> dict[str, Study]:
    experts = [
        Case(f"`{each}`", agent_return, {"env": NAVIGATION, "learner": each}, command="expert")
        for each in LEARNERS
    ]
    gail = {"demos": partial(trained_team, folder, NAVIGATION), "algo": "gail", "learner": "ppo"}
    return {
        "expert": Study(
            f"`mairl expert {NAVIGATION} --learner LEARNER`, which trains on the true reward.",
            experts,
            "{:.2f}",
            ratio_of_means,
        ),
        "imitation": Study(
            "`mairl imitate DEMOS --algo gail --learner ppo` in navigation with no early end, from "
            "200 episodes of a trained team. [ACKTR's scores](imitation.md#navigation) are from a "
            "team trained by the same command.",
            [Case("`gail`, `ppo`", scores, gail)],
        ),
    }


INTRODUCTION = """# PPO

Written by `python experiments/ppo.py`.

Runs have the defaults but for the options shown. A cell lists each seed, over 1,000 fresh episodes.
A score runs from 0 (random play) to 1 (the demonstrator). `bc` is the run's own BC initialisation.
"""

if __name__ == "__main__":
    main(__doc__, "ppo", INTRODUCTION, studies)
