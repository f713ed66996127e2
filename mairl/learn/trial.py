"""Judging a cloned policy on held-out episodes, and so whether mirrors help it."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mairl.config import Config
from mairl.core.policy import Policy
from mairl.learn.phases import Phase
from mairl.learn.rows import Rows, by_group, padded, take
from mairl.learn.train import TrainState

HELD_OUT_EVERY = 5  # episodes
MOST_HELD_OUT_ROWS = 5000
MOST_STEPS = 1000


def held_out(lengths: np.ndarray) -> np.ndarray:
    """Per row: every fifth episode, or the last fifth of a single one."""
    if len(lengths) == 1:
        return np.arange(lengths[0]) >= lengths[0] - max(lengths[0] // HELD_OUT_EVERY, 1)
    return np.repeat(np.arange(len(lengths)) % HELD_OUT_EVERY == 0, lengths)


def split(rows: Rows, lengths: np.ndarray) -> tuple[Rows, Rows]:
    """Rows to train on, repeated to the shape that cloning is compiled for, and held-out rows."""
    held = held_out(lengths)
    kept = np.resize(np.flatnonzero(~held), len(held))
    return padded(take(rows, kept), rows.alive.shape[1]), take(
        rows, np.flatnonzero(held)[:MOST_HELD_OUT_ROWS]
    )


def fit(config: Config, policy: Policy, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
    """Each agent's mean log-likelihood of the rows' actions, and its accuracy on them."""
    likelihoods, accuracies = [], []
    for actor, taken in zip(policy.actors, by_group(config.env.spec, policy, rows), strict=True):
        pi = taken.distribution(actor)
        likelihoods.append(taken.mean(pi.log_prob(taken.action)))
        accuracies.append(taken.mean(pi.agreement(taken.action)))
    return tf.concat(likelihoods, 0), tf.concat(accuracies, 0)


def least_loss(config: Config, cloning: Phase, state: TrainState, kept: Rows, held: Rows) -> float:
    """The least held-out loss at any time. The last one would punish overfitting too."""
    least, every = math.inf, config.settings.inverse_every
    total = min(cloning.total, MOST_STEPS)
    for done in range(0, total, every):
        state, _, finite = cloning.advance(state, kept, tf.constant(min(every, total - done)))
        if not finite:
            break
        state = cloning.refresh(state)
        least = min(least, -float(tf.reduce_mean(fit(config, state.policy, held)[0])))
    return least


def mirrors_help(
    config: Config,
    cloning: Phase,
    state: TrainState,
    rows: Rows,
    lengths: np.ndarray,
    say: Callable[[str], None],
) -> bool:
    if len(lengths) < 2:
        say("symmetries: none, since no episode can be held out")
        return False
    say("symmetries: cloning with and without mirrors")
    kept, held = split(rows, lengths)
    mirrored, plain = (
        least_loss(config, cloning, state._replace(mirrors=tf.constant(mirrors)), kept, held)
        for mirrors in (True, False)
    )
    chosen = "mirrors" if mirrored < plain else "none"
    say(f"symmetries: {chosen} (held-out loss {mirrored:.3f} with, {plain:.3f} without)")
    return mirrored < plain
