"""Judging a cloned policy on held-out episodes, and so choosing how to clone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from mairl.algorithms.train_step import TrainState
from mairl.algorithms.transitions import Transitions, by_group, padded, take
from mairl.config.training import Config
from mairl.policies.policy import Policy
from mairl.training.phases import Phase
from mairl.utils import graph

HELD_OUT_EVERY = 5  # episodes
MOST_HELD_OUT_ROWS = 5000
MOST_STEPS = 1000  # of a symmetry's trial
# In nats. A policy goes on improving for a while after its few mistakes have begun to cost more.
SLACK = 0.1
PATIENCE = 100  # steps
# In nats, for one held-out row. Dropping a true symmetry by chance costs most where rows are few.
DOUBT = 0.5


def held_out(lengths: np.ndarray) -> np.ndarray:
    """Per row: every fifth episode, or the last fifth of a single one."""
    if len(lengths) == 1:
        return np.arange(lengths[0]) >= lengths[0] - max(lengths[0] // HELD_OUT_EVERY, 1)
    return np.repeat(np.arange(len(lengths)) % HELD_OUT_EVERY == 0, lengths)


def split(rows: Transitions, lengths: np.ndarray) -> tuple[Transitions, Transitions]:
    """Rows to train on, repeated to the shape that cloning is compiled for, and held-out rows."""
    held = held_out(lengths)
    kept = np.resize(np.flatnonzero(~held), len(held))
    tested = np.flatnonzero(held)[:MOST_HELD_OUT_ROWS]
    return padded(take(rows, kept), rows.alive.shape[1]), take(rows, tested)


def fit(config: Config, policy: Policy, rows: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
    """Each agent's mean log-likelihood of the rows' actions, and its accuracy on them."""
    likelihoods, accuracies = [], []
    for actor, taken in zip(policy.actors, by_group(config.env.spec, policy, rows), strict=True):
        pi = taken.distribution(actor)
        likelihoods.append(taken.mean(pi.log_prob(taken.action)))
        accuracies.append(taken.mean(pi.agreement(taken.action)))
    return tf.concat(likelihoods, 0), tf.concat(accuracies, 0)


@dataclass(frozen=True)
class Trial:
    """Cloning that is thrown away, once it has shown what suits the held-out episodes."""

    config: Config
    cloning: Phase
    kept: Transitions
    held: Transitions

    def losses(self, state: TrainState, most: int) -> Iterator[tuple[int, float]]:
        """Steps taken, and the held-out loss then."""
        every, total = self.config.settings.inverse_every, min(self.cloning.total, most)
        for done in range(0, total, every):
            count = min(every, total - done)
            state, _ = self.cloning.advance(state, self.kept, tf.constant(count))
            if not graph.all_finite(state):
                return
            state = self.cloning.refresh(state)
            yield done + count, -float(np.mean(fit(self.config, state.policy, self.held)[0]))

    def best(self, state: TrainState, most: int) -> tuple[float, int]:
        """The least held-out loss, and the last step whose loss is near it."""
        least, last = math.inf, min(self.cloning.total, most)
        for done, loss in self.losses(state, most):
            least = min(least, loss)
            if loss <= least + SLACK:
                last = done
            elif done > 2 * last + PATIENCE:
                break
        return least, last

    def with_symmetries(self, state: TrainState, say: Callable[[str], None]) -> TrainState:
        """Add each in turn, and keep it unless the least loss rises by more than chance."""
        names = self.config.symmetries

        def using(chosen: list[str]) -> TrainState:
            return state._replace(symmetries=tf.constant([name in chosen for name in names]))

        say(f"symmetries: cloning with and without {', '.join(names)}")
        margin = DOUBT / math.sqrt(self.held.alive.shape[1])
        chosen, least = list[str](), self.best(using([]), MOST_STEPS)[0]
        for name in names:
            loss = self.best(using([*chosen, name]), MOST_STEPS)[0]
            is_used = loss < least + margin
            verdict = "used" if is_used else "not used"
            say(
                f"symmetries: {name} {verdict} (held-out loss {loss:.3f} with, {least:.3f} without)"
            )
            if is_used:
                chosen, least = [*chosen, name], loss
        return using(chosen)


def select_by_validation(
    config: Config,
    cloning: Phase,
    state: TrainState,
    rows: Transitions,
    lengths: np.ndarray,
    say: Callable[[str], None],
) -> TrainState:
    """The first state, with the symmetries and the length of cloning that trials choose."""
    settings = config.settings
    if not (settings.tries_symmetries or settings.bc_stop):
        return state
    if len(lengths) < 2:
        say("no episode can be held out, so cloning is not stopped, and no symmetry is tried")
        untried = config.env.geometry.names * settings.tries_symmetries  # a user's own are trusted
        flags = [name not in untried for name in config.symmetries]
        return state._replace(symmetries=tf.constant(flags, tf.bool))
    trial = Trial(config, cloning, *split(rows, lengths))
    if settings.tries_symmetries:
        state = trial.with_symmetries(state, say)
    if settings.bc_stop:
        _, steps = trial.best(state, cloning.total)
        say(f"held-out episodes stop cloning at {steps:,} of {cloning.total:,} steps")
        state = state._replace(bc_total=tf.constant(steps))
    return state
