"""--keep blend: a weighted average of the BC initialisation and the trained policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from mairl.algorithms import augmentation
from mairl.algorithms.transitions import Transitions, demo_transitions, take
from mairl.config.training import Config
from mairl.data.demos import Demos, concatenate
from mairl.errors import MairlError
from mairl.policies.policy import Policy, normalize, on_device
from mairl.policies.stored import read_policy
from mairl.rollouts import runner
from mairl.storage import runs
from mairl.training.logs import RunLog
from mairl.utils import prng
from mairl.utils.groups import joint

EPISODES, ROWS, QUANTILES = 500, 10_000, 200
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of training in the blends that are tried
# A smaller difference may be the luck of a few episodes, which the discriminator has learned too.
AS_CLOSE = 1.05


def held_rows(config: Config, demos: Demos) -> Transitions:
    """`ROWS` evenly spread, where an ended episode stays at its last row until the horizon."""
    rows = demo_transitions(replace(demos, rewards=None), config.env.spec)
    ends = np.cumsum(1 + np.ravel(rows.absorbed))
    return take(rows, np.searchsorted(ends, (np.arange(ROWS) + 0.5) * ends[-1] / ROWS))


def profile(policy: Policy, rows: Transitions) -> tuple[np.ndarray, float]:
    """The quantiles of each input of the networks, and the share of rows that have ended."""
    ranks = ((np.arange(QUANTILES) + 0.5) * ROWS / QUANTILES).astype(int)
    inputs = joint(normalize(policy, rows.obs))[0]
    return np.sort(inputs, axis=0)[ranks], float(np.mean(rows.terminated))


def distances(
    config: Config, demos: Demos, chosen: tf.Tensor, policies: Sequence[Policy]
) -> list[float]:
    """The inputs' mean Wasserstein distance, plus the difference in the share that has ended."""
    env, seed = config.env, config.settings.seed
    draws = prng.root_seed(seed, prng.BLENDING)
    expert = profile(
        policies[0], augmentation.draw(config, held_rows(config, demos), chosen, draws, ROWS)
    )
    episodes, found = runner.EXTERNAL_COPIES if env.external else EPISODES, []
    for policy in policies:
        team = [policy] * len(env.spec.agents)
        played = concatenate(list(runner.play(env, team, episodes, seed, prng.BLENDING)))
        quantiles, ended = profile(policy, held_rows(config, played))
        found.append(float(np.abs(quantiles - expert[0]).mean()) + abs(ended - expert[1]))
    return found


def mixed(policies: Sequence[Policy], shares: Sequence[float]) -> Policy:
    """The weighted mean of their networks, which is a policy only because they are of one run."""
    actors, opponents = tf.nest.map_structure(
        lambda *layers: tf.add_n([x * float(s) for x, s in zip(layers, shares, strict=True)]),
        *((policy.actors, policy.opponents) for policy in policies),
    )
    return policies[0]._replace(actors=actors, opponents=opponents)


def chosen_share(found: Sequence[float]) -> float:
    """The least that comes closer than the BC initialisation, and about as close as any."""
    by_share = zip(SHARES, found, strict=True)
    return next((s for s, far in by_share if far < found[0] and far <= AS_CLOSE * min(found)), 0.0)


def blended(logs: RunLog, config: Config, demos: Demos, chosen: tf.Tensor) -> tuple[float, Policy]:
    """The share of training in the blend, and the blend."""
    paths = {runs.update_of(path): path for path in runs.saved(logs.path / runs.SNAPSHOTS)}
    if not any(paths):
        raise MairlError(f"--keep blend needs the snapshots of {logs.path}. Put them back.")
    late = [path for update, path in paths.items() if 2 * update > max(paths)]
    policies = [on_device(read_policy(path)) for path in late]
    trained = mixed(policies, [1 / len(late)] * len(late))
    if not config.settings.bc_iters:
        return 1.0, trained
    pair = on_device(read_policy(runs.cloned_start(logs.path))), trained
    blends = [mixed(pair, [1 - share, share]) for share in SHARES]
    found = distances(config, demos, chosen, blends)
    listed = ", ".join(f"{far:.4f} at {share:g}" for far, share in zip(found, SHARES, strict=True))
    logs.say(f"distance to the demonstrations by trained share: {listed}")
    share = chosen_share(found)
    return share, blends[SHARES.index(share)]
