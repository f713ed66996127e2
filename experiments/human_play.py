"""Partners, cross-play and styles. Writes results/human_play.md.

    python experiments/human_play.py FOLDER [--only STUDY...] [--seeds 1 2 3] [--runs DIR]

FOLDER has Overcooked's clean_train_trials.pickle and clean_test_trials.pickle (docs/libraries.md).
"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from demonstrators import NO_EARLY_END, cover, steer
from other_envs import LAYOUTS
from scipy.optimize import linear_sum_assignment
from steering import record_steering
from studies import (
    BC_START,
    EPISODES,
    Case,
    Figures,
    Rows,
    Study,
    compute_once,
    file_of,
    main,
    mean_return,
    scores,
    train,
)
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
    "three": ([partial(by_number, shift) for shift in range(3)], [120, 60, 20]),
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
        best = returns[truth == script].mean(dtype=float)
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


def imitators(folder: Path, data: Path, layout: str, seed: int) -> tuple[Path, Path]:
    """Return a layout's default runs on the training and the test pairs. All are trained once."""
    keys = list(product(LAYOUTS, ("train", "test")))
    options = (
        {"demos": data / f"clean_{pairs}_trials.pickle", "env": f"overcooked/{name}"}
        for name, pairs in keys
    )
    cases = [Case(str(key), scores, each) for key, each in zip(keys, options, strict=True)]
    # The paths are kept, since a sweep compares its runs anew whenever the seed has changed.
    paths = compute_once(
        file_of(folder, "imitators", seed),
        lambda: [str(path) for path in train(folder, cases, [seed], 1).values()],
    )
    runs = dict(zip(keys, map(Path, paths), strict=True))
    return runs[layout, "train"], runs[layout, "test"]


def with_proxy(policies: Sequence[Path], proxy: Path, seed: int) -> float:
    """Return the mean over the seats of the return with the proxy in the other."""
    pairs = zip(SEATS, policies, strict=True)
    return statistics.mean(mean_return(proxy, seed, agent={k: own}) for k, own in pairs)


def imitator_pair(folder: Path, data: Path, layout: str, seed: int) -> Figures:
    own, proxy = imitators(folder, data, layout, seed)
    return {
        "imitator": with_proxy([own] * 2, proxy, seed),
        "clones": with_proxy([own / BC_START] * 2, proxy / BC_START, seed),
    }


def teammates(folder: Path, data: Path, layout: str, seed: int) -> Figures:
    own, proxy = imitators(folder, data, layout, seed)
    alone = {"env": f"overcooked/{layout}", "init": own}
    options = [alone, *(alone | {"agent": {other: own}} for other in SEATS[::-1])]
    cases = [Case(str(k), scores, each, command="expert") for k, each in enumerate(options)]
    team, *mates = train(folder, cases, [seed], 1).values()
    return {
        "teammate": with_proxy(mates, proxy, seed),
        "self-play": with_proxy([team] * 2, proxy, seed),
        "that team by itself": mean_return(team, seed),
    }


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

    def by_layout(measure: Callable[..., Figures], one_seed: bool = False) -> list[Case]:
        return [
            Case(f"`{x}`", partial(measure, folder, data, x), {}, one_seed, None) for x in LAYOUTS
        ]

    def mix(label: str, name: str) -> Case:
        options = {"demos": partial(mixed_demos, folder, name), "styles": len(MIXES[name][1])}
        return Case(label, partial(found_styles, name), options)

    steering = {"demos": partial(steering_demos, folder), "env": "steering:Steering"}
    return {
        "imitators": Study(
            "Overcooked returns in 400 steps of the default imitator of the training pairs beside "
            "a proxy, that of the test pairs, as a mean over both seats. `clones` is the same for "
            "the two runs' own clones.",
            by_layout(imitator_pair),
            "{:.0f}",
            means,
        ),
        "teammates": Study(
            "The same beside the proxy, for what `mairl expert` trains from the first imitator: a "
            "teammate beside that imitator for each seat, and a team in self-play.",
            by_layout(teammates, one_seed=True),
            "{:.0f}",
            means,
        ),
        "people": Study(
            "`bc` on Overcooked's training pairs, and the test pairs' cross-entropy in nats. The "
            "style is inferred from each game's earlier steps.",
            [
                Case(
                    f"`{name}`, `--styles {k}`",
                    on_test_pairs,
                    people | {"env": f"overcooked/{name}", "styles": k},
                )
                for name in LAYOUTS
                for k in (1, 2)
            ],
        ),
        "scripts": Study(
            "Navigation with no early end, from 200 episodes of several scripts. Each of the "
            "three sends the agents to fixed landmarks, in 60, 30 and 10% of the episodes. The "
            "good script takes the nearest, and the noisy one takes half its moves at random. A "
            "score's 1 is that script's return.",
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
