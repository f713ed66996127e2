"""What each network adds: run the studies of results/networks.md, and write it.

    python experiments/networks.py [--only STUDY...] [--seeds 1 2 3]

A second call keeps the runs that have finished.
"""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
from cue import Remember
from demonstrators import cover, cover_in_mpe2
from studies import Case, Figures, bc_start, main, scores, train

import mairl

SPREAD, CUE = "mpe2/simple_spread_v4", "cue:Cue"
# Evaders that must be surrounded are so rarely caught that the script hardly beats random play.
PURSUIT: dict[str, Any] = {
    "env": "pettingzoo.sisl.pursuit_v6:parallel_env",
    "env_arg": {"max_cycles": 25, "surround": False},
}
MOVES = np.array([[0, -1], [0, 1], [1, 0], [-1, 0], [0, 0]])  # of a pursuer, as (row, column)


class Cover:
    def __init__(self, script: Any = cover) -> None:
        self.script = script

    def act(self, obs: dict[str, np.ndarray]) -> dict[str, int]:
        return dict(zip(obs, self.script(list(obs.values())), strict=True))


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


def returns(out: Path, seed: int, demos: Path, **options: Any) -> Figures:
    """From the run's final evaluation."""
    rows = train(out, demos, seed=seed, **options).evaluations
    names = {"policy": "return", "bc_start": "bc", "expert": "script", "random": "random"}
    return {names[row]: statistics.mean(each.returns) for row, each in rows.items()}


def in_larger_team(out: Path, seed: int, demos: Path, **options: Any) -> Figures:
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


def record_demonstrations(folder: Path) -> None:
    endless = {"early_end": False}
    scripts: dict[str, tuple[Any, int, dict[str, Any]]] = {
        "navigation": (Cover(), 200, {"env": "simple_spread", "env_arg": endless}),
        "crowd": (Cover(), 50, {"env": "simple_spread", "env_arg": endless | {"N": 30}}),
        "spread": (Cover(cover_in_mpe2), 200, {"env": SPREAD}),
        "cue": (Remember(), 200, {"env": CUE}),
        "pursuit": (Chase(), 20, PURSUIT),
    }
    for name, (script, episodes, where) in scripts.items():
        if not (path := folder / f"{name}.npz").exists():
            mairl.record(script, episodes=episodes, out=path, **where)


def studies(folder: Path) -> dict[str, list[Case]]:
    def case(measure: Any, name: str, one_seed: bool = False, **options: Any) -> Case:
        shown = (f"{k}={v}" for k, v in options.items() if k not in ("env", "env_arg"))
        return Case(" ".join(shown), measure, {"demos": folder / f"{name}.npz"} | options, one_seed)

    few = {"demos": folder / "navigation.npz", "traj_limitation": 10}
    attention: dict[str, Any] = {"algo": "gail", "network": "attention"}
    return {
        "few": [case(scores, "navigation", traj_limitation=10, **attention)],
        "dagger": [
            Case("algo=dagger", scores, few | {"algo": "dagger", "expert": Cover()}, one_seed=True)
        ],
        "larger": [case(in_larger_team, "spread", True, **attention)],
        "crowd": [case(scores, "crowd", True, **attention)],
        "memory": [
            case(returns, "cue", algo="gail", recurrent=True, env=CUE),
            case(returns, "cue", True, algo="gail", env=CUE),
        ],
        "images": [
            case(returns, "pursuit", algo="bc", network=each, **PURSUIT) for each in ("cnn", "mlp")
        ],
    }


INTRODUCTION = """# What each network adds

Measured on {hardware}, by `python experiments/networks.py`.
[Networks](../docs/networks.md) says how to use them.

Runs have the defaults but for the options shown, and `--keep last`. A cell lists seeds {seeds}, or
the first alone. Settings were tuned on seed 100. A score runs from 0 (random play) to 1 (the script
that made the demonstrations), over 1,000 fresh episodes. `bc` is the run's own BC initialisation.
"""
CAPTIONS = {
    "few": "Navigation with no early end, from ten episodes.",
    "dagger": "The same, with an MLP and the script as `--expert`.",
    "larger": "`mpe2` navigation, trained on 200 episodes with three agents. With six, 0 and 1 are "
    "random play and the script with six, over 250 episodes.",
    "crowd": "Navigation with 30 agents and no early end, from 50 episodes.",
    "memory": "`experiments/cue.py`: one of four cues is shown once, and each of twelve steps pays "
    "1 for naming it. From 200 episodes, and evaluated on 100.",
    "images": "PettingZoo's `pursuit`, with episodes of 25 steps, in which two pursuers on an "
    "evader catch it. From 20 episodes, and evaluated on 100.",
}

if __name__ == "__main__":
    main(__doc__, "networks", INTRODUCTION, CAPTIONS, record_demonstrations, studies)
