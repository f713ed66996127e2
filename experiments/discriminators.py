"""What the discriminators teach: run the studies of results/discriminators.md, and write it.

    python experiments/discriminators.py [--only STUDY...] [--seeds 1 2 3]

All of it takes about two hours on one core. A second call keeps the runs that have finished.
"""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from demonstrators import SPREAD, record_all
from studies import EPISODES, Case, Figures, bc_start, main, mean_return, scores, train

import mairl
from mairl.data.demo_files import read_demos

METHODS = "gail", "airl", "ncdail", "codail"
NO_EARLY_END = {"early_end": False}


def correlation(run: Path, seed: int) -> float:
    """Pearson's, per step, over 100 episodes of the run's policy and 100 of random play."""
    reward, learned, true = mairl.load_reward(run), [], []
    for policy in (run, "random"):
        where: dict[str, Any] = {"env": reward.env, "env_arg": NO_EARLY_END, "seed": seed}
        file = mairl.record(policy, episodes=100, out=run / "played.npz", force=True, **where)
        played = read_demos(file)
        assert played.actions is not None and played.rewards is not None
        learned.append(reward(played.obs, list(played.actions.T)).mean(axis=1))
        true.append(played.rewards.mean(axis=1))
    return float(np.corrcoef(np.concatenate(learned), np.concatenate(true))[0, 1])


def scores_and_correlation(out: Path, seed: int, **options: Any) -> Figures:
    return scores(out, seed, **options) | {"correlation": correlation(out, seed)}


def transfer(out: Path, seed: int, demonstrator: Path, env_arg: dict[str, Any]) -> Figures:
    """A new team on AIRL's reward, with the demonstrator at 1 in the same dynamics."""
    airl, args = out.parent.parent / f"navigation/airl-seed{seed}", NO_EARLY_END | env_arg
    run = mairl.expert("simple_spread", reward=airl, env_arg=args, seed=seed, out=out, force=True)
    new, worst = (statistics.mean(run.evaluations[row].returns) for row in ("policy", "random"))
    old, best = (mean_return(each, seed, env_arg=args) for each in (airl, demonstrator))
    return {
        "new team": (new - worst) / (best - worst),
        "AIRL's policy": (old - worst) / (best - worst),
    }


def gaps(out: Path, seed: int, demos: str, **options: Any) -> Figures:
    """The attackers' return less the expert's. In self-play, the two sides' errors can cancel."""
    run, found = train(out, demos, seed=seed, **options), {}
    expert = run.evaluations["expert"]
    prey = len(expert.agents) - 1
    for prefix, policy in {"": run.path, "bc, ": bc_start(run)}.items():
        pairs = {"together": (policy, policy), "attackers": (policy, "expert")}
        for name, (attackers, other) in (pairs | {"defender": ("expert", policy)}).items():
            where: dict[str, Any] = {"env": demos, "episodes": EPISODES, "seed": seed}
            played = mairl.evaluate(attackers, agent={prey: other}, **where)
            found[prefix + name] = played.returns[0] - expert.returns[0]
    return found


def doors(out: Path, seed: int, demos: Path, **options: Any) -> Figures:
    env = "doors:Doors"
    run = train(out, demos, env=env, seed=seed, **options)
    taken = mairl.load_policy(run, seed=seed).act(np.zeros([10 * EPISODES, 3]))
    shares = [np.bincount(each, minlength=3) / len(taken) for each in taken.T]
    return {
        "success": mean_return(run, seed, env=env),
        "bc": mean_return(bc_start(run), seed, env=env),
        "largest share of a door": float(np.max(shares)),
    }


def studies(folder: Path) -> dict[str, list[Case]]:
    def cases(
        measure: Callable[..., Figures],
        demos: Any,
        *algos: str,
        one_seed: bool = False,
        **rest: Any,
    ) -> list[Case]:
        """Each of `algos` is a row, and "" has no --algo."""
        where = demos.stem if isinstance(demos, Path) else demos
        notes = [f"{name}={value}" for name, value in rest.items() if name != "env"]
        found, form = [], "{:+.1f}" if measure is gaps else "{:.3f}"
        for each in algos:
            method = {"algo": each or None}
            label = " ".join([where, each or "default", *notes])
            found.append(Case(label, measure, {"demos": demos} | method | rest, one_seed, form))
        return found

    trained, scripted = folder / "trained.npz", folder / "demos/navigation.npz"
    spread, shuffled = folder / "demos/spread.npz", folder / "demos/doors.npz"
    demonstrator = {"demonstrator": folder / "expert"}
    return {
        "navigation": [
            *(Case(a, scores_and_correlation, {"demos": trained, "algo": a}) for a in METHODS),
            Case("constant", scores, {"demos": trained, "algo": "constant"}),
        ],
        "uncloned": [
            *cases(scores, trained, "gail", bc_iters=0),
            *cases(scores, trained, "constant", bc_iters=0, one_seed=True),
        ],
        "transfer": [
            Case("same dynamics", transfer, demonstrator | {"env_arg": {}}),
            Case("twice the damping", transfer, demonstrator | {"env_arg": {"damping": 0.5}}),
        ],
        "few": cases(scores, scripted, "", "constant", traj_limitation=10),
        "competitive": [
            *cases(gaps, "simple_tag", "airl", "codail"),
            *cases(gaps, "simple_tag", "constant", one_seed=True),
        ],
        "external": [
            *cases(scores, spread, "gail", env=SPREAD),
            *cases(scores, spread, "constant", env=SPREAD, one_seed=True),
            *cases(scores, folder / "demos/cartpole.npz", "gail", bc_iters=0, one_seed=True),
            *cases(scores, folder / "demos/pendulum.npz", "gail", one_seed=True),
        ],
        "doors": [
            *cases(doors, shuffled, "codail"),
            *cases(doors, shuffled, "ncdail", "constant", one_seed=True),
        ],
        "terminating": [
            *cases(scores, "simple_spread", "gail"),
            *cases(scores, "simple_spread", *METHODS[1:], "constant", one_seed=True),
            *cases(
                scores,
                "simple_speaker_listener",
                "gail",
                "airl",
                "codail",
                "constant",
                one_seed=True,
            ),
        ],
    }


def record_demonstrations(folder: Path) -> None:
    if not (folder / "demos").exists():
        record_all(folder / "demos")
    if not (folder / "trained.npz").exists():
        expert = mairl.expert("simple_spread", env_arg=NO_EARLY_END, out=folder / "expert")
        mairl.record(expert, out=folder / "trained.npz")


INTRODUCTION = """# What the discriminators teach

Measured on {hardware}, by `python experiments/discriminators.py`.
[Methods](../docs/methods.md#what-the-figures-show) says what the figures show.

Runs have the defaults and `--keep last`, and "default" has no `--algo`. A cell lists seeds {seeds},
or the first alone, each over 1,000 fresh episodes. Settings were tuned on seed 100. A score runs
from 0 (random play) to 1 (the demonstrator). `bc` is the run's own BC initialisation, with the same
symmetries and features. `constant` has those too, and no discriminator.
"""
CAPTIONS = {
    "navigation": "No early end, from 200 episodes of a trained team, whose mean return is 1. The "
    "correlation is Pearson's, per step, between the learned and the true reward, over 100 "
    "episodes of the run's policy and 100 of random play.",
    "uncloned": "The same, with no cloning.",
    "transfer": "`mairl expert simple_spread --reward RUN` on the rewards of the `airl` runs "
    "above. Here 1 is the demonstrator's policy, played in the row's dynamics.",
    "few": "No early end, from ten episodes of a scripted team.",
    "competitive": "The predators' return, less the expert's against itself, so "
    "0 is best: with imitators together, with imitated attackers against the expert defender, and "
    "with expert attackers against the imitated defender.",
    "external": "Envs that declare no geometry, from scripts: 100 episodes of `mpe2`'s own "
    "navigation as a `module:factory`, 5 of CartPole and 200 of Pendulum.",
    "doors": "Three agents see nothing, and succeed if they take three different doors. The "
    "demonstrations are random permutations. Chance is 0.222, and an even share 0.333.",
    "terminating": "Episodes end on success, so `constant` learns the task too. From the shipped "
    "demonstrations.",
}


if __name__ == "__main__":
    main(__doc__, "discriminators", INTRODUCTION, CAPTIONS, record_demonstrations, studies)
