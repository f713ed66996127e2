"""Partners, cross-play and styles. Writes results/human_play.md.

    python experiments/human_play.py FOLDER [--only STUDY...] [--seeds 1 2 3] [--runs DIR]

FOLDER has Overcooked's clean_train_trials.pickle and clean_test_trials.pickle (docs/libraries.md).
"""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from demonstrators import NO_EARLY_END, cover, steer
from other_envs import LAYOUTS
from scipy.optimize import linear_sum_assignment
from steering import record_steering
from studies import EPISODES, Case, Figures, Rows, Study, main, mean_return, scores, train
from suite import about

import mairl

NAVIGATION: dict[str, Any] = {"env": "simple_spread", "env_arg": NO_EARLY_END}
SEATS = "player_0", "player_1"
Script = Callable[[list[np.ndarray]], list[int]]


def by_number(shift: int, obs: list[np.ndarray]) -> list[int]:
    """Send agent i to landmark i + shift, however far that is."""
    marks = ((agent + shift) % len(obs) for agent in range(len(obs)))
    return [
        steer(seen[2 + 2 * k : 4 + 2 * k], seen[:2]) for seen, k in zip(obs, marks, strict=True)
    ]


def noisy(rng: np.random.Generator, obs: list[np.ndarray]) -> list[int]:
    return [int(rng.integers(5)) if rng.random() < 0.5 else move for move in cover(obs)]


class Team:
    """A team that plays each episode by the next of its scripts."""

    def __init__(self, *scripts: Script) -> None:
        self.scripts, self.episode = scripts, -1

    def reset(self) -> None:
        self.episode += 1

    def act(self, obs: dict[str, np.ndarray]) -> dict[str, int]:
        script = self.scripts[self.episode % len(self.scripts)]
        return dict(zip(obs, script(list(obs.values())), strict=True))


MIXES: dict[str, tuple[list[Script], list[int]]] = {
    "three": ([cover, partial(by_number, 0), partial(by_number, 1)], [120, 60, 20]),
    "noisy": ([cover, partial(noisy, np.random.default_rng(0))], [100, 100]),
}


def labels_of(mix: str) -> np.ndarray:
    counts = MIXES[mix][1]
    return np.random.default_rng(0).permutation(np.repeat(range(len(counts)), counts))


def mixed_demos(folder: Path, mix: str) -> Path:
    if not (path := folder / f"demos/styles-{mix}.npz").exists():
        team = Team(*(MIXES[mix][0][label] for label in labels_of(mix)))
        mairl.record(team, episodes=len(team.scripts), out=path, **NAVIGATION)
    return path


def found_styles(mix: str, run: mairl.Run, seed: int, demos: Any, **_: Any) -> Figures:
    """Return each script's score in the style that matches it, against its episodes in the file."""
    truth, styles = labels_of(mix), mairl.inspect(run)["styles"]
    shared = np.array([np.bincount(truth[x["episodes"]], minlength=len(styles)) for x in styles]).T
    scripts, matches = linear_sum_assignment(shared, maximize=True)
    with np.load(demos()) as played:
        returns = played["rewards"].mean(axis=1).reshape(len(truth), -1).sum(axis=1)
    rows = {name: statistics.mean(each.returns) for name, each in run.evaluations.items()}
    found, worst = {}, rows["random"]
    for script, style in zip(scripts, matches, strict=True):
        best = returns[truth == script].mean()
        found[f"score {script + 1}"] = (rows[f"style {style}"] - worst) / (best - worst)
    errors = [
        abs(styles[k]["share"] - np.mean(truth == s)) for s, k in zip(scripts, matches, strict=True)
    ]
    right = shared[scripts, matches].sum() / len(truth)
    return found | {"assigned rightly": right, "largest error of a share": max(errors)} | about(run)


def steering_demos(folder: Path) -> Path:
    if not (path := folder / "demos/steering.npz").exists():
        record_steering(path)
    return path


def imitator(folder: Path, data: Path, layout: str, pairs: str, seed: int) -> Path:
    """Return the default run on the training or the test pairs, which is trained once."""
    options = {"demos": data / f"clean_{pairs}_trials.pickle", "env": f"overcooked/{layout}"}
    return train(folder, [Case(pairs, scores, options)], [seed], 1)[pairs, seed]


def with_proxy(policies: dict[str, Any], proxy: Path, seed: int) -> float:
    """Return the mean over the seats of the return with the proxy in the other."""
    return statistics.mean(mean_return(proxy, seed, agent={k: policies[k]}) for k in SEATS)


def partners(folder: Path, data: Path, layout: str, seed: int) -> Figures:
    own, proxy = (imitator(folder, data, layout, pairs, seed) for pairs in ("train", "test"))

    def expert(**options: Any) -> Path:
        case = Case(
            "expert",
            scores,
            {"env": f"overcooked/{layout}", "init": own} | options,
            command="expert",
        )
        return train(folder, [case], [seed], 1)["expert", seed]

    teams = {
        "imitator": dict.fromkeys(SEATS, own),
        "teammate": {
            k: expert(agent={other: own}) for k, other in zip(SEATS, SEATS[::-1], strict=True)
        },
        "self-play": dict.fromkeys(SEATS, expert()),
    }
    return {name: with_proxy(team, proxy, seed) for name, team in teams.items()}


def means(rows: Rows) -> str:
    names = next(iter(rows.values()))[0]
    found = {k: statistics.mean(x[k] for row in rows.values() for x in row) for k in names}
    return f"The means are {', '.join(f'{x:.0f} ({name})' for name, x in found.items())}."


def on_test_pairs(run: mairl.Run, _seed: int, demos: Path, **_: Any) -> Figures:
    found = mairl.evaluate(run, demos=demos.with_name("clean_test_trials.pickle"))
    rows = {
        "cross-entropy": found.log_likelihood,
        "of the frequencies": found.frequencies["log_likelihood"],
    }
    return {name: -statistics.mean(each) for name, each in rows.items()}


def studies(folder: Path, data: Path) -> dict[str, Study]:
    people = {"demos": data / "clean_train_trials.pickle", "algo": "bc"}

    def mix(label: str, name: str) -> Case:
        options = {"demos": partial(mixed_demos, folder, name), "styles": len(MIXES[name][1])}
        return Case(label, partial(found_styles, name), options)

    steering = {"demos": partial(steering_demos, folder), "env": "steering:Steering"}
    return {
        "partners": Study(
            "Overcooked returns in 400 steps beside a proxy, the default imitator of the test "
            "pairs, as a mean over both seats. The imitator is of the training pairs. From it, "
            "`mairl expert` trains a teammate beside it for each seat, and a team in self-play.",
            [Case(f"`{x}`", partial(partners, folder, data, x), {}, command=None) for x in LAYOUTS],
            "{:.0f}",
            means,
        ),
        "people": Study(
            "`bc` on Overcooked's training pairs, and the test pairs' cross-entropy in nats. The "
            "style is inferred from each game's earlier steps.",
            [
                Case(
                    f"`{name}`, {label}",
                    on_test_pairs,
                    people | {"env": f"overcooked/{name}", "styles": k},
                )
                for name in LAYOUTS
                for label, k in {"one style": 1, "two": 2}.items()
            ],
        ),
        "scripts": Study(
            "Navigation with no early end, from 200 episodes of several scripts. Script 1 takes "
            "the nearest landmarks. Of the three, the others take fixed ones, in 30 and 10%. The "
            "noisy script takes half its moves at random. A score's 1 is that script's return.",
            [mix("three scripts", "three"), mix("half good, half noisy", "noisy")],
        ),
        "steering": Study(
            "From 30 episodes of a demonstrator who steers left or right at random.",
            [
                Case("default", scores, steering),
                Case("`--mixture false`", scores, steering | {"mixture": False}, one_seed=True),
            ],
        ),
    }


INTRODUCTION = f"""# Partners and styles

Written by `python experiments/human_play.py FOLDER`. Runs have the defaults, but for the options
that are named. A cell lists each seed, over {EPISODES:,} fresh episodes.
"""

if __name__ == "__main__":
    main(__doc__, "human_play", INTRODUCTION, studies, reads_data=True)
