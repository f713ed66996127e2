"""How true the learned rewards are, and whether AIRL's transfers. Writes results/reward.md.

python experiments/reward.py [--only STUDY...] [--seeds 1 2 3] [--workers 2] [--runs FOLDER]
"""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from demonstrators import NO_EARLY_END, trained_team
from imitation import METHODS, NAVIGATION, case_of
from studies import Case, Figures, Study, file_of, main, mean_return

import mairl


def correlation(run: mairl.Run, seed: int, **_: Any) -> Figures:
    """Return Pearson's, per step, over 100 episodes of the run's policy and 100 of random play."""
    reward, learned, true = mairl.load_reward(run), [], []
    where: dict[str, Any] = {"env": reward.env, "env_arg": NO_EARLY_END, "seed": seed}
    for policy in (run, "random"):
        with tempfile.TemporaryDirectory() as folder:
            file = mairl.record(policy, episodes=100, out=Path(folder, "played.npz"), **where)
            played = dict(np.load(file))
        actions = list(played["actions"].T)
        obs = [played[f"obs{agent}"] for agent in range(len(actions))]
        learned.append(reward(obs, actions).mean(axis=1))
        true.append(played["rewards"].mean(axis=1))
    return {"Pearson": float(np.corrcoef(np.concatenate(learned), np.concatenate(true))[0, 1])}


def on_own_episodes(run: mairl.Run, _seed: int, **_: Any) -> Figures:
    """Return the coefficients of a run's final evaluation, as means over the agents."""
    found = run.evaluations["policy"].reward_correlation
    assert found
    columns = {
        "returns, Pearson": found["returns"]["pearson"],
        "Spearman": found["returns"]["spearman"],
        "a constant's Pearson": found["constant_returns"]["pearson"],
        "its Spearman": found["constant_returns"]["spearman"],
        "per step, Pearson": found["per_step"]["pearson"],
    }
    return {name: statistics.mean(each) for name, each in columns.items() if None not in each}


def transfer(
    folder: Path, dynamics: dict[str, Any], airl: mairl.Run, seed: int, **_: Any
) -> Figures:
    """Return the scores of a new team on AIRL's reward and of AIRL's policy, in other dynamics."""
    args, demonstrator = NO_EARLY_END | dynamics, trained_team(folder, NAVIGATION).with_suffix("")
    out = file_of(folder / "transfer", str(args), seed).with_suffix("")
    run = mairl.expert(NAVIGATION, reward=airl, env_arg=args, seed=seed, out=out, force=True)
    new, worst = (statistics.mean(run.evaluations[row].returns) for row in ("policy", "random"))
    old, best = (mean_return(each, seed, env_arg=args) for each in (airl, demonstrator))
    return {
        "new team": (new - worst) / (best - worst),
        "AIRL's policy": (old - worst) / (best - worst),
    }


def studies(folder: Path) -> dict[str, Study]:
    def row(label: str, measure: Callable[..., Figures], study: str, source: str) -> Case:
        """Return a row that measures the runs of the row `source` of imitation.py's `study`."""
        return case_of(folder, study, source)._replace(label=label, measure=measure)

    dynamics = {"same dynamics": {}, "twice the damping": {"damping": 0.5}}
    envs = dict.fromkeys(["navigation", "communication"], "terminating")
    envs |= dict.fromkeys(["keep-away", "predator-prey"], "competitive")
    return {
        "correlation": Study(
            "In [navigation with no early end](imitation.md#navigation), between the learned and "
            "the true reward of a step, over 100 episodes of the run's policy and 100 of random "
            "play.",
            [row(f"`{algo}`", correlation, "navigation", f"`{algo}`") for algo in METHODS],
        ),
        "transfer": Study(
            "Scores of `mairl expert simple_spread --reward RUN`, on the rewards of those `airl` "
            "runs. Here 1 is the demonstrator's policy, played in the row's dynamics.",
            [
                row(label, partial(transfer, folder, each), "navigation", "`airl`")
                for label, each in dynamics.items()
            ],
        ),
        "returns": Study(
            "AIRL's reward in the papers' four envs, from the shipped demonstrations, as [the "
            "final evaluation](../docs/reward.md#its-correlation-with-the-true-reward) reports it: "
            "on the policy's own episodes, and here as a mean over the agents.",
            [row(env, on_own_episodes, study, f"{env} `airl`") for env, study in envs.items()],
            "{:.2f}",
        ),
    }


INTRODUCTION = """# The learned reward

Written by `python experiments/reward.py`, from the runs of [Imitation](imitation.md).
A cell lists each seed. [Results](README.md) says what the figures show.
"""

if __name__ == "__main__":
    main(__doc__, "reward", INTRODUCTION, studies)
