"""How true the learned rewards are, and whether AIRL's transfers. Writes results/reward.md.

python experiments/reward.py [--only STUDY...] [--seeds 1 2 3]
"""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
from demonstrators import NO_EARLY_END, trained_team
from imitation import METHODS, NAVIGATION, run_of
from studies import Case, Figures, Study, main, mean_return

import mairl
from mairl.data.demo_files import read_demos


def correlation(out: Path, seed: int, folder: Path, algo: str) -> Figures:
    """Pearson's, per step, over 100 episodes of the run's policy and 100 of random play."""
    run = run_of(folder, "navigation", f"`{algo}`", seed)
    reward, learned, true = mairl.load_reward(run), [], []
    for policy in (run, "random"):
        where: dict[str, Any] = {"env": reward.env, "env_arg": NO_EARLY_END, "seed": seed}
        file = mairl.record(policy, episodes=100, out=out / "played.npz", force=True, **where)
        played = read_demos(file)
        assert played.actions is not None and played.rewards is not None
        learned.append(reward(played.obs, list(played.actions.T)).mean(axis=1))
        true.append(played.rewards.mean(axis=1))
    return {"Pearson": float(np.corrcoef(np.concatenate(learned), np.concatenate(true))[0, 1])}


def on_own_episodes(run: mairl.Run) -> Figures:
    """The coefficients of a run's final evaluation, as means over the agents."""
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


def airl_in(_: Path, seed: int, folder: Path, study: str, env: str) -> Figures:
    return on_own_episodes(run_of(folder, study, f"{env} `airl`", seed))


def transfer(out: Path, seed: int, folder: Path, env_arg: dict[str, Any]) -> Figures:
    """A new team on AIRL's reward, with the demonstrator at 1 in the same dynamics."""
    airl, args = run_of(folder, "navigation", "`airl`", seed).path, NO_EARLY_END | env_arg
    demonstrator = trained_team(folder, NAVIGATION).with_suffix("")
    run = mairl.expert(NAVIGATION, reward=airl, env_arg=args, seed=seed, out=out, force=True)
    new, worst = (statistics.mean(run.evaluations[row].returns) for row in ("policy", "random"))
    old, best = (mean_return(each, seed, env_arg=args) for each in (airl, demonstrator))
    return {
        "new team": (new - worst) / (best - worst),
        "AIRL's policy": (old - worst) / (best - worst),
    }


def studies(folder: Path) -> dict[str, Study]:
    runs = {"folder": folder}
    envs = dict.fromkeys(["navigation", "communication"], "terminating")
    envs |= dict.fromkeys(["keep-away", "predator-prey"], "competitive")
    return {
        "correlation": Study(
            "In [navigation with no early end](imitation.md#navigation), between the learned and "
            "the true reward of a step, over 100 episodes of the run's policy and 100 of random "
            "play.",
            [Case(f"`{algo}`", correlation, runs | {"algo": algo}) for algo in METHODS],
        ),
        "transfer": Study(
            "Scores of `mairl expert simple_spread --reward RUN`, on the rewards of those `airl` "
            "runs. Here 1 is the demonstrator's policy, played in the row's dynamics.",
            [
                Case("same dynamics", transfer, runs | {"env_arg": {}}),
                Case("twice the damping", transfer, runs | {"env_arg": {"damping": 0.5}}),
            ],
        ),
        "returns": Study(
            "AIRL's reward in the papers' four envs, from the shipped demonstrations, as [the "
            "final evaluation](../docs/reward.md#its-correlation-with-the-true-reward) reports it: "
            "on the policy's own episodes, and here as a mean over the agents.",
            [Case(e, airl_in, runs | {"study": s, "env": e}, True) for e, s in envs.items()],
            "{:.2f}",
        ),
    }


INTRODUCTION = """# The learned reward

Written by `python experiments/reward.py`, from the runs of [Imitation](imitation.md).
A cell lists each seed. [Results](README.md) says what the figures show.
"""

if __name__ == "__main__":
    main(__doc__, "reward", INTRODUCTION, studies)
