"""Choosing the symmetries and the length of behaviour cloning on held-out episodes."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from mairl.algorithms import mixture
from mairl.algorithms.actors import actor_batches
from mairl.algorithms.phases import Data, State, Updater
from mairl.algorithms.transitions import Transitions, pad, real_size, take
from mairl.environments.spec import EnvId, Spec
from mairl.errors import DivergedError
from mairl.networks.network import MIXTURE
from mairl.policies.policy import Policy
from mairl.utils import graph, tf

HELD_OUT_EVERY = 5  # episodes
VALIDATION_BATCHES = 5  # of cloning's size
SYMMETRY_STEPS = 500  # of cloning, to try one symmetry
# Of the least error. A policy's returns go on rising for a while after its error has begun to.
TOLERANCE = 0.02
LUCKY_STEPS = 7  # of few held-out steps, the error of so many is tolerated too: it may be chance
PATIENCE = 100  # steps
# The share of the error that the lasso may leave. It also drops inputs that matter only where the
# demonstrator never goes, so with a smaller gain the clone plays worse for it.
LASSO_ERROR = 0.5
LEAST_GAIN = 0.01  # that counts: in nats, or as a share of the squared error
# In nats, for one transition. Dropping a true symmetry by chance costs most where data are few.
LOSS_NOISE = 0.5
# In nats. A trained team is never quite symmetric, yet its clone plays better for the symmetries.
LEAST_MARGIN = 0.04

Split = tuple[Transitions, Transitions]  # for training, and for validation


class Fit(NamedTuple):
    """How well each agent's policy predicts the expert's actions, in the mean."""

    log_likelihood: tf.Tensor
    accuracy: tf.Tensor
    squared_error: tf.Tensor  # of the mean action vector: for choices, the Brier score


class Trial(NamedTuple):
    loss: float  # the least, in nats
    error: float  # the least
    steps: int  # the last at which the error was near its least
    policy: Any = None  # at the end


def held_out_mask(lengths: np.ndarray) -> np.ndarray:
    """Return a mask over transitions: every fifth episode, or the last fifth of a single one."""
    if len(lengths) == 1:
        return np.arange(lengths[0]) >= lengths[0] - max(lengths[0] // HELD_OUT_EVERY, 1)
    return np.repeat(np.arange(len(lengths)) % HELD_OUT_EVERY == 0, lengths)


def trained_episodes(chosen: np.ndarray, env: EnvId) -> np.ndarray:
    """Return the numbers of the chosen episodes, less any that a run keeps as its test set."""
    numbers = np.flatnonzero(chosen)
    return numbers if env.has_simulator else np.delete(numbers, np.s_[::HELD_OUT_EVERY])


def training_split(expert: Transitions, lengths: np.ndarray) -> tuple[Transitions, np.ndarray]:
    """Return the transitions that are not held out, and their episodes' lengths."""
    held = held_out_mask(lengths)
    kept = np.add.reduceat(~held, np.cumsum(lengths) - lengths, dtype=int)
    return pad(take(expert, np.flatnonzero(~held)), expert.alive.shape[1]), kept[kept > 0]


def validation_split(expert: Transitions, lengths: np.ndarray, most: int) -> Split:
    """Return the training transitions, repeated to their first shape, and `most` held-out ones."""
    held = held_out_mask(lengths)
    kept = np.resize(np.flatnonzero(~held), len(held))
    validating = np.flatnonzero(held)[:most]
    return pad(take(expert, kept), expert.alive.shape[1]), take(expert, validating)


def fit_of(spec: Spec, policy: Policy, expert: Transitions) -> Fit:
    is_plain = not policy.encoders and not policy.is_recurrent  # quick even when not compiled
    return measure_fit(spec, policy, expert) if is_plain else compiled_fit(spec)(policy, expert)


@lru_cache(maxsize=16)
def compiled_fit(spec: Spec) -> Any:
    return graph.compiled(partial(measure_fit, spec))


def measure_fit(spec: Spec, policy: Policy, expert: Transitions) -> Fit:
    found, batches = [], actor_batches(spec, policy, expert, length=expert.alive.shape[1])
    for actor, batch in zip(policy.actors, batches, strict=True):
        pi = batch.distribution(actor)
        error = tf.reduce_sum(tf.square(pi.expected() - batch.action), axis=-1)
        found.append(map(batch.mean, (pi.log_prob(batch.action), pi.accuracy(batch.action), error)))
    return Fit(*(tf.concat(each, 0) for each in zip(*found, strict=True)))


def without_lasso(state: State) -> State:
    return state | {"bc_lasso": tf.zeros_like(state["bc_lasso"])}


@dataclass(frozen=True)
class Selection:
    """Short runs of cloning, of which only the validation loss is kept."""

    algorithm: Any  # a `Cloning`
    data: Data
    lengths: np.ndarray
    say: Callable[[str], None]

    @cached_property
    def split(self) -> Split:
        assert self.data.demos
        most = VALIDATION_BATCHES * self.algorithm.bc_batch
        return validation_split(self.data.demos, self.lengths, most)

    def updater(self, state: State) -> Updater:
        return Updater(self.algorithm, self.algorithm.cloning_phase(state))

    def choose_bc_total(self, state: State) -> State:
        """Return the untrained state, with the steps and the penalty that validate best."""
        algorithm = self.algorithm
        if not algorithm.bc_stop:
            return state
        if len(self.lengths) < 2:
            self.say("no episode can be held out, so cloning is not stopped")
            return state
        plain = without_lasso(state)
        best, note = self.best(plain, algorithm.bc_iters), ""
        tries_lasso = algorithm.bc_lasso and self.overfits(best)
        sparse = self.best(state, algorithm.bc_iters) if tries_lasso else best
        if sparse.error < LASSO_ERROR * best.error:
            plain, best, note = state, sparse, ", with --bc-lasso"
        steps = f"{best.steps:,} of {algorithm.bc_iters:,} steps"
        self.say(f"held-out episodes stop cloning at {steps}{note}")
        return plain | {"bc_total": tf.constant(best.steps)}

    def overfits(self, trial: Trial) -> bool:
        """Return whether a penalty could gain enough: it does not lower the error in training."""
        if trial.policy is None:  # it diverged at once
            return True
        rows = min(int(real_size(self.split[0])), VALIDATION_BATCHES * self.algorithm.bc_batch)
        _, error = self.errors(trial.policy, take(self.split[0], tf.range(rows)))
        return error < LASSO_ERROR * trial.error

    def choose_head(self, plain: State, mixed: State) -> State:
        """Return the state with a mixture, if that clearly lowers the held-out loss."""
        none = {"symmetries": tf.zeros_like(plain["symmetries"])}
        steps = min(self.algorithm.bc_iters, SYMMETRY_STEPS)
        without, found = (self.best(without_lasso(x | none), steps).loss for x in (plain, mixed))
        is_used = found < without - mixture.LEAST_GAIN
        losses = f"held-out loss {found:.3f} with, {without:.3f} without"
        self.say(f"a mixture of normals is {'used' if is_used else 'not used'} ({losses})")
        return mixed if is_used else plain

    def choose_symmetries(self, state: State) -> State:
        """Return the state with each symmetry that does not clearly raise the held-out loss.

        One that was found, and not declared, must lower it.
        """
        names, algorithm = self.algorithm.symmetry_names, self.algorithm
        steps = min(algorithm.bc_iters or SYMMETRY_STEPS, SYMMETRY_STEPS)

        def with_symmetries(chosen: list[str]) -> State:
            return state | {"symmetries": tf.constant([name in chosen for name in names])}

        def loss_with(chosen: list[str]) -> float:
            return self.best(without_lasso(with_symmetries(chosen)), steps).loss

        if not (algorithm.tries_symmetries and names):
            return state
        is_proposed = algorithm.task.geometry.is_proposed
        if len(self.lengths) < 2:
            self.say("no episode can be held out, so no symmetry is tried")
            built_in = algorithm.task.env.geometry.names  # those that the user declares are trusted
            return with_symmetries(
                [name for name in names if name not in built_in and not is_proposed]
            )
        self.say(f"symmetries: cloning with and without {', '.join(names)}")
        margin = max(LOSS_NOISE / math.sqrt(self.split[1].alive.shape[1]), LEAST_MARGIN)
        margin = -LEAST_GAIN if is_proposed else margin
        chosen, least = list[str](), loss_with([])
        for name in names:
            loss = loss_with([*chosen, name])
            is_used = loss < least + margin
            losses = f"held-out loss {loss:.3f} with, {least:.3f} without"
            self.say(f"symmetries: {name} {'used' if is_used else 'not used'} ({losses})")
            if is_used:
                chosen, least = [*chosen, name], loss
        return with_symmetries(chosen)

    def errors(self, policy: Policy, expert: Transitions) -> tuple[float, float]:
        """Return the loss and the squared error.

        A mixture's mean says little of its modes, so its error is the variance of a normal with
        the same likelihood.
        """
        fit = fit_of(spec := self.algorithm.spec, policy, expert)
        loss = -float(np.mean(fit.log_likelihood))
        if any(each.architecture.head == MIXTURE for each in policy.actors):
            return loss, math.exp(min(2 * loss / float(np.mean(spec.action_sizes)), 50))
        return loss, float(np.mean(fit.squared_error))

    def best(self, state: State, steps: int) -> Trial:
        """Return how well cloning does at best, in up to so many steps.

        The squared error stops it. The likelihood would stop a script's clone far too soon, for
        the few mistakes that it is sure of.
        """
        best, patience = Trial(math.inf, math.inf, steps), self.algorithm.bc_patience or steps
        to_beat, improved_at = math.inf, 0
        tolerance = 1 + max(TOLERANCE, LUCKY_STEPS / self.split[1].alive.shape[1])
        for done, policy in self.policies(state, steps):
            loss, error = self.errors(policy, self.split[1])
            last = done if error <= tolerance * best.error else best.steps
            best = Trial(min(best.loss, loss), min(best.error, error), last, policy)
            if error < to_beat:
                to_beat, improved_at = (1 - LEAST_GAIN) * error, done
            if done > 2 * last + PATIENCE or done >= improved_at + patience:
                break
        return best

    def policies(self, state: State, steps: int) -> Iterator[tuple[int, Policy]]:
        """Yield the steps taken so far on the episodes that are not held out, and the policy."""
        state, data = state | {"bc_total": tf.constant(steps)}, self.data
        calls = self.updater(state).run(state, data._replace(demos=self.split[0]), steps, "")
        with suppress(DivergedError):
            for done, cloned, _ in calls:
                yield done, self.algorithm.policy(cloned | {"noise": ()})  # no fit reads that
