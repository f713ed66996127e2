"""The default method in other people's envs, from other people's data. Writes results/suite.md.

    python experiments/suite.py FOLDER [--only STUDY...] [--seeds 1 2 3] [--workers 2] [--runs DIR]

FOLDER has Overcooked's clean_train_trials.pickle and clean_test_trials.pickle (docs/libraries.md),
and Hopper-v4.pkl, Walker2d-v4.pkl and HalfCheetah-v4.pkl: the expert_data of hw1 in
berkeleydeeprlcourse/homework_fall2023. The study "team" needs gymnasium-robotics, and
"peer" the environment that imitation_peer.py describes.
"""

import json
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from demonstrators import DOORS, SPREAD, Cover, cover_in_mpe2, script_demos
from imitation import PREDATOR_PREY, gaps
from other_envs import LAYOUTS, SMAX, play_back
from players import smax_team
from studies import EPISODES, Case, Figures, Rows, Study, bc_start, compute_once, main, mean_return

import mairl

BODIES, FALLING = ("Hopper", "Walker2d", "HalfCheetah"), ("Hopper", "Walker2d")
PEER = Path(__file__).with_name("imitation_peer.py")
TEAM: dict[str, Any] = {
    "env": "gymnasium_robotics.envs.multiagent_mujoco.mamujoco_v1:parallel_env",
    "env_arg": {"scenario": "HalfCheetah", "agent_conf": "2x3"},
}


def about(run: mairl.Run) -> Figures:
    """Return the trained share of a run's blend, and the minutes from its start to its end."""
    times = re.findall(r"^[\d-]{10} [\d:]{8}", (run.path / "log.txt").read_text(), re.MULTILINE)
    first, last = map(datetime.fromisoformat, (times[0], times[-1]))
    share = {} if run.trained_share is None else {"trained share": run.trained_share}
    return share | {"minutes": (last - first).total_seconds() / 60}


def returns_of(run: mairl.Run) -> Figures:
    """Return the team's mean return in each row of the final evaluation."""
    return {name: statistics.mean(each.returns) for name, each in run.evaluations.items()}


def scored(found: Figures, worst: float, best: float) -> Figures:
    rows = {"score": "policy", "bc": "bc_start"}
    return {k: (found[row] - worst) / (best - worst) for k, row in rows.items() if row in found}


def against_file(run: mairl.Run, _seed: int, **_: Any) -> Figures:
    found = returns_of(run)
    return scored(found, found["random"], found["expert"]) | about(run)


def beside_imitation(run: mairl.Run, seed: int, demos: Path, **_: Any) -> Figures:
    """Return the run's score, and those of the library `imitation` after as many CPU-seconds."""
    found, minutes, episodes = returns_of(run), about(run)["minutes"], pd.read_pickle(demos)
    obs = [np.vstack([each["observation"], each["next_observation"][-1:]]) for each in episodes]
    with tempfile.TemporaryDirectory() as folder:
        actions = np.clip([each["action"] for each in episodes], -1, 1)
        np.savez(path := Path(folder, "episodes.npz"), obs=obs, actions=actions)
        words = [PEER, path, demos.stem.removesuffix("-v4"), round(60 * minutes), seed]
        command = [os.environ["IMITATION_PYTHON"], "-P", *map(str, words)]
        theirs = json.loads(subprocess.check_output(command).splitlines()[-1])
    rows = {"mairl": found["policy"]} | {f"their {name}": each for name, each in theirs.items()}
    span = found["expert"] - found["random"]
    return {name: (x - found["random"]) / span for name, x in rows.items()} | {"minutes": minutes}


def against_script(
    script: Callable[[], Any], run: mairl.Run, seed: int, demos: Any, **options: Any
) -> Figures:
    """Return scores against the script itself, since the mean of a few episodes is noisy."""
    where = {name: options[name] for name in options.keys() & {"env", "env_arg"}}

    def ends() -> list[float]:
        return [mean_return(each, seed, **where) for each in ("random", script())]

    found = returns_of(run)
    if run.evaluations["policy"].episodes < EPISODES:
        policies = {"policy": run, "bc_start": bc_start(run)}
        found = {row: mean_return(policy, seed, **where) for row, policy in policies.items()}
    worst, best = compute_once(demos().with_suffix(f".seed{seed}.json"), ends)
    return scored(found, worst, best) | about(run)


def cross_entropy(policy: Any, games: Path) -> float:
    agent = mairl.load_policy(policy)
    with np.load(games) as played:
        laws = agent.distribution({f"player_{k}": played[f"obs{k}"] for k in (0, 1)}).values()
        pairs = zip(laws, played["actions"].T, strict=True)
        return -float(np.mean([pi.log_prob(taken) for pi, taken in pairs]))


def against_people(run: mairl.Run, _seed: int, demos: Path, env: str, **_: Any) -> Figures:
    table, layout = pd.read_pickle(demos.with_name("clean_test_trials.pickle")), Path(env).name
    with tempfile.TemporaryDirectory() as folder:
        test = play_back(table[table.layout_name == LAYOUTS[layout]], layout, Path(folder, "a.npz"))
        own, clone = (cross_entropy(each, test) for each in (run, bc_start(run)))
    found, losses = returns_of(run), {"cross-entropy": own, "less bc's": own - clone}
    return scored(found, 0, found["expert"]) | losses | about(run)


def mean_over_layouts(rows: Rows) -> str:
    by_seed = zip(*(each for label, each in rows.items() if "constant" not in label), strict=True)
    means = (statistics.mean(each["score"] for each in row) for row in by_seed)
    return f"The mean score over the layouts is {'; '.join(f'{each:.2f}' for each in means)}."


def both_sides(run: mairl.Run, seed: int, **options: Any) -> Figures:
    found = gaps(run, seed, **options)
    sides = (name for name in found if name.endswith(("attackers", "defender")))
    return {name: found[name] for name in sides} | about(run)


def doors(run: mairl.Run, seed: int, env: str, **_: Any) -> Figures:
    taken = mairl.load_policy(run, seed=seed).act(np.zeros([10 * EPISODES, 3]))
    shares = [np.bincount(each, minlength=3) / len(taken) for each in taken.T]
    return {
        "success": mean_return(run, seed, env=env),
        "bc": mean_return(bc_start(run), seed, env=env),
        "largest share of a door": float(np.max(shares)),
    } | about(run)


def converted(folder: Path, data: Path, body: str, is_team: bool) -> Path:
    """Return a file of a body's episodes for a team, or else of their observations alone."""
    if (path := folder / f"demos/{body}-{'team' if is_team else 'observed'}.npz").exists():
        return path
    episodes = pd.read_pickle(data / f"{body}-v4.pkl")
    obs, actions, rewards = (
        np.concatenate([each[name] for each in episodes])
        for name in ("observation", "action", "reward")
    )
    how: dict[str, Any] = {"lengths": [len(each["reward"]) for each in episodes], "out": path}
    if not is_team:
        return mairl.make_demos(obs, None, rewards, env=f"gym/{body}-v4", **how)
    from gymnasium_robotics import mamujoco_v1

    env = mamujoco_v1.parallel_env(**TEAM["env_arg"])
    seen = {agent: obs[:, columns] for agent, columns in env.observation_factorization.items()}
    taken = dict(zip(seen, np.split(actions.clip(-1, 1), 2, axis=1), strict=True))
    return mairl.make_demos(seen, taken, dict.fromkeys(seen, rewards), **TEAM, **how)


def smax_games(folder: Path, name: str) -> Path:
    if not (path := folder / f"demos/smax-{name}.npz").exists():
        where: dict[str, Any] = {"env": SMAX["env"], "env_arg": {"map_name": name}}
        mairl.record(smax_team(name), episodes=20, out=path, **where)
    return path


def with_control(
    label: str, measure: Callable[..., Figures], may_fall: bool = False, **options: Any
) -> list[Case]:
    control = {"algo": "constant", "preset": "aided"} | ({"step_reward": 1} if may_fall else {})
    return [
        Case(label, measure, options),
        Case(f"{label}, `constant`", measure, options | control, one_seed=True),
    ]


def studies(folder: Path, data: Path) -> dict[str, Study]:
    people, script = data / "clean_train_trials.pickle", partial(partial, script_demos, folder)

    def body(name: str, demos: Any) -> list[Case]:
        env = f"gym/{name}-v4"
        return with_control(name, against_file, name in FALLING, demos=demos, env=env)

    def layout(name: str) -> list[Case]:
        return with_control(f"`{name}`", against_people, demos=people, env=f"overcooked/{name}")

    def smax(name: str) -> list[Case]:
        measure = partial(against_script, partial(smax_team, name))
        where = {"env": SMAX["env"], "env_arg": {"map_name": name}}
        return with_control(f"`{name}`", measure, demos=partial(smax_games, folder, name), **where)

    def study(caption: str, *cases: list[Case], **more: Any) -> Study:
        return Study(caption, [case for each in cases for case in each], "{:.2f}", **more)

    observed = ("Hopper", "HalfCheetah")
    team = partial(converted, folder, data, "HalfCheetah", True)
    cover = partial(against_script, partial(Cover, cover_in_mpe2))
    on_doors = {"demos": script("doors"), "env": DOORS, "algo": "codail"}
    return {
        "overcooked": study(
            "From the training pairs' games (Carroll et al., 2019). A score is the return in 400 "
            "steps over theirs. The cross-entropy is of the test pairs' actions, in nats. Those "
            "were also used to choose the defaults.",
            *map(layout, LAYOUTS),
            summary=mean_over_layouts,
        ),
        "mujoco": study(
            "From two episodes of each of the experts of Berkeley's CS 285 (2023).",
            *(body(name, data / f"{name}-v4.pkl") for name in BODIES),
        ),
        "peer": study(
            "Scores beside [`imitation`](https://github.com/HumanCompatibleAI/imitation) 1.0.1, on "
            "the same two episodes. Its BC and its GAIL each train on one core for as long as our "
            "whole run took, with the settings that it ships for that body, which were tuned on "
            "more episodes and, for GAIL, for far more steps. Its scores are over 24 episodes.",
            [
                Case(x, beside_imitation, {"demos": data / f"{x}-v4.pkl", "env": f"gym/{x}-v4"})
                for x in BODIES
            ],
        ),
        "observations": study(
            "The same without the actions, so that there is no clone.",
            *(body(name, partial(converted, folder, data, name, False)) for name in observed),
        ),
        "team": study(
            "The same HalfCheetah, split between two agents who each see 12 of its 17 numbers.",
            with_control("MaMuJoCo's `2x3`", against_file, demos=team, **TEAM),
        ),
        "navigation": study(
            "The package `mpe2`'s own navigation as a `module:factory`, from 100 episodes of a "
            "script. 1 is the script's return from the same 1,000 starts.",
            with_control("`simple_spread_v4`", cover, demos=script("spread"), env=SPREAD),
        ),
        "smax": study(
            "From 20 games of its scripted team. 1 is that team's return in 1,000 games.",
            *map(smax, ("3m", "2s3z")),
        ),
        "gymnasium": study(
            "From scripts: 200 episodes of Pendulum, and 5 of CartPole with `--bc-iters 0`.",
            with_control("Pendulum", against_file, demos=script("pendulum")),
            with_control("CartPole", against_file, True, demos=script("cartpole"), bc_iters=0),
        ),
        "competitive": study(
            "From ten of the shipped episodes. A figure is the predators' return less the "
            "expert's against itself, so 0 is best: with imitated attackers against the expert "
            "defender, and with expert attackers against the imitated defender.",
            with_control("predator-prey", both_sides, demos=PREDATOR_PREY, traj_limitation=10),
        ),
        "doors": study(
            "Three agents see nothing, and succeed if they take three different doors. The "
            "demonstrations are random permutations. Chance is 0.22, and an even share 0.33.",
            [
                Case("`codail`", doors, on_doors),
                Case("`codail`, 50,000 steps", doors, on_doors | {"steps": 50_000}),
                Case("`ncdail`", doors, on_doors | {"algo": "ncdail"}, one_seed=True),
                Case("`constant`", doors, on_doors | {"algo": "constant"}, one_seed=True),
            ],
        ),
    }


INTRODUCTION = """# Other people's envs and data

Written by `python experiments/suite.py FOLDER`. [Results](README.md) says what the figures show.

A run is `mairl imitate DEMOS --env ENV`, with no other option unless one is shown, and its actions
are sampled. A score runs from 0 (random play) to 1 (the demonstrator), over 1,000 fresh episodes,
or 100 in MuJoCo. A cell lists each seed, or the first alone. `bc` is the run's own clone, and a
trained share of 0 means that the run kept that clone. `constant` has all the same help and no
discriminator; its reward is 1 where falling ends an episode, and otherwise -1.
Choosing the share takes up to 150,000 env steps beyond those of training. Minutes are of a whole
run on one core, beside other work.
"""

if __name__ == "__main__":
    main(__doc__, "suite", INTRODUCTION, studies, reads_data=True)
