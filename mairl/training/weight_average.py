"""--keep blend: a weighted average of the BC initialisation and the trained policy.

Of a few weightings, it keeps the one whose visited states are closest to the demonstrations'.
No reward is read.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from mairl.algorithms import transitions
from mairl.algorithms.train_step import TrainState
from mairl.algorithms.transitions import Transitions, demo_transitions, take
from mairl.config.training import Config
from mairl.data.demos import Demos, concatenate
from mairl.policies.policy import Policy, normalize
from mairl.policies.stored import UNBLENDED
from mairl.rollouts import runner
from mairl.training.history import History
from mairl.training.logs import RunLog
from mairl.utils import prng
from mairl.utils.groups import joint

EPISODES, STATES, QUANTILES = 500, 10_000, 200
MOST_NUMBERS = 2**22  # in the states that are compared
SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)  # of the trained policy, in the averages that are tried
# A smaller difference may be the luck of a few episodes, which the discriminator has learned too.
AS_CLOSE = 1.05
NOISE = 0.02  # in standard deviations: about what the luck of the episodes makes of a distance


def save_blend(
    logs: RunLog, history: History, demos: Demos, state: TrainState
) -> tuple[TrainState, float]:
    """Make the best average the run's policy. Also gives the trained policy's share in it."""
    history.add(int(state.updates), state.policy)
    config, late = history.config, [each for at, each in history.policies.items() if at]
    policy, share = averaged(late, [1 / len(late)] * len(late)), 1.0
    if 0 in history.policies:
        pair = history.policies[0], policy
        blends = [averaged(pair, [1 - each, each]) for each in SHARES]
        found = distances(config, demos, state.symmetries, blends)
        listed = ", ".join(f"{far:.4f} at {at:g}" for far, at in zip(found, SHARES, strict=True))
        logs.say(f"distance to the demonstrations by trained share: {listed}")
        share = chosen_share(found, config.settings.team_reward and len(config.env.allies) == 1)
        policy = blends[SHARES.index(share)]
    blend = state._replace(policy=policy)
    history.save(blend, snapshot=False, done=True, **{UNBLENDED: state.policy})
    return blend, share


def averaged(policies: Sequence[Policy], shares: Sequence[float]) -> Policy:
    """The weighted mean of their weights, which is meaningful only for policies of one run."""
    actors, opponents = tf.nest.map_structure(
        lambda *layers: tf.add_n([x * float(s) for x, s in zip(layers, shares, strict=True)]),
        *((policy.actors, policy.opponents) for policy in policies),
    )
    return policies[0]._replace(actors=actors, opponents=opponents)


def chosen_share(found: Sequence[float], cooperates: bool) -> float:
    """The smallest that is closer than the BC initialisation, and about as close as any.

    That is for sides, which can come close by playing badly. One team takes the largest share
    that is not plainly farther, since near the demonstrations the distance is mostly noise.
    """
    by_share = zip(SHARES, found, strict=True)
    if cooperates:
        return max(share for share, far in by_share if far <= min(found) + NOISE)
    return next((s for s, far in by_share if far < found[0] and far <= AS_CLOSE * min(found)), 0.0)


def distances(
    config: Config, demos: Demos, symmetries: tf.Tensor, policies: Sequence[Policy]
) -> list[float]:
    """The features' mean Wasserstein distance, plus the gap in the share of absorbing steps."""
    env, seed = config.env, config.settings.seed
    demos = replace(demos, terminated=demos.terminated & (not demos.has_unknown_ends))
    draws = prng.root_seed(seed, prng.BLENDING)
    unordered = replace(config, sequence_length=1)
    demonstrated = transitions.draw(
        unordered, visited(config, demos), symmetries, draws, states(config)
    )
    expert_quantiles, expert_ended = marginals(policies[0], demonstrated)
    episodes = runner.EXTERNAL_COPIES if env.external else EPISODES * states(config) // STATES
    found = []
    for policy in policies:
        team = [policy] * len(env.spec.agents)
        played = concatenate(list(runner.play(env, team, episodes, seed, prng.BLENDING)))
        played = replace(played, terminated=played.terminated & (not demos.has_unknown_ends))
        quantiles, ended = marginals(policy, visited(config, played))
        found.append(float(np.abs(quantiles - expert_quantiles).mean()) + abs(ended - expert_ended))
    return found


def states(config: Config) -> int:
    """Fewer where they are large, as images are."""
    return int(np.clip(MOST_NUMBERS // sum(config.env.spec.obs_sizes), 5 * QUANTILES, STATES))


def visited(config: Config, demos: Demos) -> Transitions:
    """Evenly spaced transitions, where a terminal one repeats until the time limit."""
    batch = demo_transitions(demos, config.env.spec)
    ends = np.cumsum(1 + np.ravel(batch.absorbed))
    count = states(config)
    return take(batch, np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count))


def marginals(policy: Policy, batch: Transitions) -> tuple[np.ndarray, float]:
    """The quantiles of each input of the networks, and the share of terminal transitions."""
    inputs = joint(normalize(policy, batch.obs))[0]
    ranks = ((np.arange(QUANTILES) + 0.5) * len(inputs) / QUANTILES).astype(int)
    return np.sort(inputs, axis=0)[ranks], float(np.mean(batch.terminated))
