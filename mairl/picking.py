"""Choosing among a run's snapshots by how near their episodes come to the demonstrations."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from mairl import playing
from mairl.config import Config
from mairl.core import graph
from mairl.core.groups import joint
from mairl.core.policy import Policy, normalize
from mairl.learn import symmetry
from mairl.learn.rows import Rows, rows_of_demos, take
from mairl.logs import RunLog
from mairl.store import runs
from mairl.store.demos import Demos, concatenate
from mairl.store.policies import read_policy

EPISODES, ROWS, QUANTILES = 500, 10_000, 200
HOSTED_STRIDE = 4  # such envs are too slow to play every snapshot in
TOLERANCE = 1.05  # distances closer than this to the least are within its noise


def held_rows(config: Config, demos: Demos) -> Rows:
    """`ROWS` evenly spread, where an ended episode stays at its last row until the horizon."""
    rows = rows_of_demos(replace(demos, rewards=None), config.env.spec)
    ends = np.cumsum(1 + np.ravel(rows.absorbed))
    return take(rows, np.searchsorted(ends, (np.arange(ROWS) + 0.5) * ends[-1] / ROWS))


def profile(policy: Policy, rows: Rows) -> tuple[np.ndarray, float]:
    """The quantiles of each input of the networks, and the share of rows that have ended."""
    ranks = ((np.arange(QUANTILES) + 0.5) * ROWS / QUANTILES).astype(int)
    inputs = joint(normalize(policy, rows.obs))[0]
    return np.sort(inputs, axis=0)[ranks], float(np.mean(rows.terminated))


def distances(
    config: Config, demos: Demos, chosen: tf.Tensor, policies: Sequence[Policy]
) -> list[float]:
    """The inputs' mean Wasserstein distance, plus the difference in the share that has ended."""
    env, seed = config.env, config.settings.seed
    draws = graph.root_seed(seed, playing.PICKING)
    expert = profile(
        policies[0], symmetry.draw(config, held_rows(config, demos), chosen, draws, ROWS)
    )
    episodes, found = playing.HOSTED_COPIES if env.hosted else EPISODES, []
    for policy in policies:
        team = [policy] * len(env.spec.agents)
        played = concatenate(list(playing.play(env, team, episodes, seed, playing.PICKING)))
        quantiles, ended = profile(policy, held_rows(config, played))
        found.append(float(np.abs(quantiles - expert[0]).mean()) + abs(ended - expert[1]))
    return found


def choice(found: Sequence[float], has_start: bool) -> int:
    """The cloned start unless another is clearly closer, and then the latest of the closest."""
    close = np.flatnonzero(np.less_equal(found, TOLERANCE * min(found)))
    return 0 if has_start and close[0] == 0 else int(close[-1])


def closest(logs: RunLog, config: Config, demos: Demos, chosen: tf.Tensor) -> tuple[int, Policy]:
    """A snapshot's update and policy."""
    paths: list[Path] = runs.saved(logs.path / runs.SNAPSHOTS)
    if config.env.hosted:
        paths = list(dict.fromkeys([*paths[::HOSTED_STRIDE], paths[-1]]))
    logs.say(f"playing {len(paths)} snapshots, to keep the closest to the demonstrations")
    updates = list(map(runs.update_of, paths))
    policies = [playing.on_device(read_policy(path)) for path in paths]
    found = distances(config, demos, chosen, policies)
    logs.note(", ".join(f"update {n} at {x:.4f}" for n, x in zip(updates, found, strict=True)))
    index = choice(found, has_start=updates[0] == 0)
    return updates[index], policies[index]
