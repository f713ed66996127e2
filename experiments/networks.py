"""What each network adds. Writes results/networks.md.

python experiments/networks.py [--only STUDY...] [--seeds 1 2 3]
"""

import statistics
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cue import Remember
from demonstrators import NO_EARLY_END, Cover, cover_in_mpe2
from studies import Case, Figures, Study, bc_start, main, scores, train

import mairl

SPREAD, CUE = "mpe2/simple_spread_v4", "cue:Cue"
# Evaders that must be surrounded are so rarely caught that the script hardly beats random play.
PURSUIT: dict[str, Any] = {
    "env": "pettingzoo.sisl.pursuit_v6:parallel_env",
    "env_arg": {"max_cycles": 25, "surround": False},
}
MOVES = np.array([[0, -1], [0, 1], [1, 0], [-1, 0], [0, 0]])  # of a pursuer, as (row, column)


class Chase:
    """Step towards the nearest evader in sight, or else anywhere that is free."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def act(self, obs: dict[str, np.ndarray]) -> dict[str, int]:
        return {agent: self.move(image) for agent, image in obs.items()}

    def move(self, image: np.ndarray) -> int:
        cells, evaders = len(image) // 2 + MOVES, np.argwhere(image[..., 2])
        free = np.flatnonzero(image[cells[:, 0], cells[:, 1], 0] == 0)
        if not len(evaders):
            return int(self.rng.choice(free))
        return int(free[np.square(cells[free, None] - evaders).sum(-1).min(-1).argmin()])


def returns(out: Path, seed: int, demos: Any, **options: Any) -> Figures:
    """From the run's final evaluation."""
    rows = train(out, demos, seed=seed, **options).evaluations
    names = {"policy": "return", "bc_start": "bc", "expert": "script", "random": "random"}
    return {names[row]: statistics.mean(each.returns) for row, each in rows.items()}


def in_larger_team(out: Path, seed: int, demos: Any, **options: Any) -> Figures:
    run = train(out, demos, seed=seed, **options)
    where: dict[str, Any] = {"env": SPREAD, "env_arg": {"N": 6}, "seed": seed, "episodes": 250}
    trained, cloned, best, worst = (
        statistics.mean(mairl.evaluate(each, **where).returns)
        for each in (run, bc_start(run), Cover(cover_in_mpe2), "random")
    )
    assert run.score is not None
    return {
        "score with 3": run.score,
        "score with 6": (trained - worst) / (best - worst),
        "bc with 6": (cloned - worst) / (best - worst),
    }


def recorded(folder: Path, name: str) -> Path:
    scripts: dict[str, tuple[Any, int, dict[str, Any]]] = {
        "navigation": (Cover(), 200, {"env": "simple_spread", "env_arg": NO_EARLY_END}),
        "crowd": (Cover(), 50, {"env": "simple_spread", "env_arg": NO_EARLY_END | {"N": 30}}),
        "spread": (Cover(cover_in_mpe2), 200, {"env": SPREAD}),
        "cue": (Remember(), 200, {"env": CUE}),
        "pursuit": (Chase(), 20, PURSUIT),
    }
    script, episodes, where = scripts[name]
    if not (path := folder / f"networks/{name}.npz").exists():
        mairl.record(script, episodes=episodes, out=path, **where)
    return path


def studies(folder: Path) -> dict[str, Study]:
    def case(measure: Any, name: str, one_seed: bool = False, **options: Any) -> Case:
        shown = (f"{k}={v}" for k, v in options.items() if k not in ("env", "env_arg", "expert"))
        demos = partial(recorded, folder, name)
        return Case(" ".join(shown), measure, {"demos": demos} | options, one_seed)

    attention: dict[str, Any] = {"algo": "gail", "network": "attention"}
    return {
        "few": Study(
            "Navigation with no early end, from ten episodes.",
            [case(scores, "navigation", traj_limitation=10, **attention)],
        ),
        "dagger": Study(
            "The same, with an MLP and the script as `--expert`.",
            [case(scores, "navigation", True, traj_limitation=10, algo="dagger", expert=Cover())],
        ),
        "larger": Study(
            "`mpe2` navigation, trained on 200 episodes with three agents. With six, 0 and 1 are "
            "random play and the script with six, over 250 episodes.",
            [case(in_larger_team, "spread", True, **attention)],
        ),
        "crowd": Study(
            "Navigation with 30 agents and no early end, from 50 episodes.",
            [case(scores, "crowd", True, **attention)],
        ),
        "memory": Study(
            "`experiments/cue.py`: one of four cues is shown once, and each of twelve steps pays 1 "
            "for naming it. From 200 episodes, and evaluated on 100.",
            [
                case(returns, "cue", algo="gail", recurrent=True, env=CUE),
                case(returns, "cue", True, algo="gail", env=CUE),
            ],
        ),
        "images": Study(
            "PettingZoo's `pursuit`, with episodes of 25 steps, in which two pursuers on an evader "
            "catch it. From 20 episodes, and evaluated on 100.",
            [case(returns, "pursuit", algo="bc", network=n, **PURSUIT) for n in ("cnn", "mlp")],
        ),
    }


INTRODUCTION = """# What each network adds

Written by `python experiments/networks.py`. [Networks](../docs/networks.md) says how to use them.

Runs have the defaults but for the options shown. A cell lists each seed, or the first alone. A
score runs from 0 (random play) to 1 (the script that made the demonstrations), over 1,000 fresh
episodes. `bc` is the run's own BC initialisation.
"""

if __name__ == "__main__":
    main(__doc__, "networks", INTRODUCTION, studies)
