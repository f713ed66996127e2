"""--styles: a latent code that a team keeps for an episode, found by EM on the likelihood.

The M-step clones the episodes, each with its style as an input. The E-step gives each episode the
style under which its actions are likeliest. That is judged by a clone of the other half of the
episodes, since a clone learns its own by heart under any label. Styles are added one at a time,
each starting from the episodes that the others explain worst, so that a rare one is found too.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mairl.algorithms.phases import Data, State, Updater
from mairl.algorithms.transitions import Transitions, pad, take
from mairl.environments.spec import Spec
from mairl.policies.likelihood import by_style, episode_sums
from mairl.utils import tf

ROUNDS = 8  # of EM for each new style, at most
STEPS = 160  # of cloning on each half, in a round


def labelled(
    spec: Spec, demos: Transitions, styles: Any, lengths: np.ndarray, count: int
) -> Transitions:
    """Return the transitions with their episodes' styles, which the networks read as a memory."""
    rows = np.resize(np.repeat(styles, lengths), demos.alive.shape[1])
    memory = tuple(tf.one_hot(np.tile(rows, [group.size, 1]), count) for group in spec.groups)
    return demos._replace(memory=memory, next_memory=memory)


def halves(styles: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield masks of the episodes to clone and to score. A style's only one is always cloned."""
    odd = np.argsort(np.argsort(styles, kind="stable")) % 2 == 1
    is_alone = np.bincount(styles)[styles] == 1
    yield from ((~held | is_alone, held) for held in (odd, ~odd))


def find_styles(
    algorithm: Any, state: State, data: Data, lengths: np.ndarray, say: Callable[[str], None]
) -> np.ndarray:
    """Return the style of each episode. The commonest is 0, and none is left without an episode."""
    spec, count, demos = algorithm.spec, algorithm.styles, data.demos
    assert demos
    # A symmetry might turn one style into another, so they are chosen afterwards.
    state = state | {
        "symmetries": tf.zeros_like(state["symmetries"]),
        "bc_total": tf.constant(STEPS),
    }
    state |= {"bc_lasso": tf.zeros_like(state["bc_lasso"])}
    updater = Updater(algorithm, algorithm.cloning_phase(state))

    def likelihoods(styles: np.ndarray) -> np.ndarray:
        """Return each episode's held-out log-likelihood under each style, [styles, episodes]."""
        rows, found = labelled(spec, demos, styles, lengths, count), np.zeros([count, len(styles)])
        for training, held in halves(styles):
            kept = pad(
                take(rows, np.flatnonzero(np.repeat(training, lengths))), rows.alive.shape[1]
            )
            calls = updater.run(state, data._replace(demos=kept), STEPS, "the search for styles")
            [(_, cloned, _)] = deque(calls, maxlen=1)
            by_step = by_style(spec, cloned["policy"], demos).log_likelihood.sum(axis=1)
            found[:, held] = episode_sums(by_step, lengths)[:, held]
        return found[: styles.max() + 1]

    styles = np.zeros(len(lengths), int)
    found = likelihoods(styles)
    for new in range(1, count):
        worst = np.argsort(found[styles, range(len(styles))] / lengths, kind="stable")
        stays = worst[::-1][np.unique(styles[worst[::-1]], return_index=True)[1]]  # each one's best
        styles[worst[~np.isin(worst, stays)][: math.ceil(len(styles) / (2 * new + 2))]] = new
        for _ in range(ROUNDS):
            found = likelihoods(styles)
            likeliest = np.argmax(found + np.log(np.bincount(styles))[:, None], axis=0)
            if (likeliest == styles).all() or len(set(likeliest)) <= new:
                break
            styles = likeliest
        counts = ", ".join(map(str, sorted(np.bincount(styles), reverse=True)))
        say(f"styles: {new + 1} have {counts} episodes")
    return np.argsort(np.argsort(-np.bincount(styles), kind="stable"))[styles]
