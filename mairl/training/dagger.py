"""DAgger (Ross et al., 2011): the learner plays, an expert labels, and all labels are cloned.

The demonstrations are the first iteration's data, so from then on only the learner acts.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from mairl.algorithms.train_step import TrainState
from mairl.algorithms.transitions import Transitions, demo_transitions, padded, real_size, take
from mairl.data.demos import Demos, concatenate, keep_episodes
from mairl.evaluation.report.returns import by_column
from mairl.policies.agent import compiled_act
from mairl.policies.external import ExternalPolicy
from mairl.policies.lookup import AnyPolicy
from mairl.policies.policy import blank_memory, on_device
from mairl.policies.stored import StoredPolicy
from mairl.rollouts import runner
from mairl.storage import archives
from mairl.training.history import History
from mairl.training.job import SNAPSHOTS, TrainingJob
from mairl.training.logs import RunLog, brief, json_mean
from mairl.training.state import progress
from mairl.training.steps import CompiledStep
from mairl.utils import graph, prng

LABELLED = "labelled"  # in a checkpoint
EPISODES_AT_ONCE = 32


def external_labels(expert: ExternalPolicy, played: Demos) -> list[np.ndarray]:
    """Per agent, [steps, size]. The expert sees each episode in order."""
    rows, alive, firsts = [], played.present, set(played.first_rows.tolist())
    for row in range(played.steps):
        if row in firsts:
            expert.reset()
        obs = [each[row] for each in played.obs]
        rows.append(expert.act(played.env.spec, obs, alive[row], alive[row]))
    return [np.stack(each) for each in zip(*rows, strict=True)]


def sampled_labels(expert: StoredPolicy, played: Demos, seed: tf.Tensor) -> list[np.ndarray]:
    """The same from a policy, which steps through several episodes side by side."""
    spec, policy, present = played.env.spec, on_device(expert), played.present
    labels = [np.zeros([played.steps, size], np.float32) for size in spec.action_sizes]
    for first in range(0, played.episodes, EPISODES_AT_ONCE):
        episodes = np.resize(np.arange(played.episodes)[first:], EPISODES_AT_ONCE)
        lengths, memory = played.lengths[episodes], blank_memory(policy, EPISODES_AT_ONCE)
        for age in range(lengths.max()):
            rows = played.first_rows[episodes] + np.minimum(age, lengths - 1)
            obs = tuple(np.stack([x[rows] for x in played.obs[g.agents]]) for g in spec.groups)
            alive, clock = np.float32(present[rows].T[..., None]), tf.constant(age)
            action, memory = compiled_act(spec)(
                policy, obs, memory, prng.fold(seed, first), clock, alive, False
            )
            for own, vectors in zip(labels, (x for g in action for x in g.numpy()), strict=True):
                own[rows[age < lengths]] = vectors[age < lengths]
    return labels


def joined(first: Transitions, second: Transitions) -> Transitions:
    return tf.nest.map_structure(lambda *pair: tf.concat(pair, axis=1), first, second)


def kept_rows(played: Demos, count: int, length: int, seed: int) -> np.ndarray:
    """So many rows, in random sequences of `length`. The first alone would miss every late step."""
    ages = np.arange(played.steps) - np.repeat(played.first_rows, played.lengths)
    sequence = np.cumsum(ages % length == 0) - 1
    ranks = np.random.default_rng(seed).permutation(sequence[-1] + 1)
    return np.sort(np.argsort(ranks[sequence], kind="stable")[:count])


class Dagger(TrainingJob):
    """An update is one iteration. `step` is cloning's."""

    unit, snapshots = "steps", SNAPSHOTS

    def __init__(
        self,
        logs: RunLog,
        history: History,
        step: CompiledStep,
        state: TrainState,
        demos: Transitions,
        expert: AnyPolicy,
        checkpoint: archives.Archive | None,
    ) -> None:
        self.logs, self.history, self.step = logs, history, step
        self.config = config = history.config
        self.state, self.expert = state, expert
        self.name, self.done, self.total = config.algo, int(state.updates), config.settings.updates
        self.unit_size = config.settings.timesteps_per_batch
        self.capacity = demos.alive.shape[1] + self.total * self.unit_size
        self.demos = take(demos, tf.range(real_size(demos)))
        self.labelled = take(demos, tf.zeros(self.done * self.unit_size, tf.int32))
        if checkpoint and self.done:
            with archives.fields_of(checkpoint.path):
                self.labelled = graph.restored(self.labelled, checkpoint.arrays, f"{LABELLED}/")

    def played(self, seed: int) -> Demos:
        """Whole episodes of the learner, with at least a batch of steps."""
        env, found = self.config.env, list[Demos]()
        team = [self.state.policy] * len(env.spec.agents)
        while (missing := self.unit_size - sum(each.steps for each in found)) > 0:
            length = int(found[-1].lengths.mean()) if found else env.spec.horizon
            own = int(np.random.default_rng([seed, len(found)]).integers(2**31))
            found += runner.play(env, team, -(-missing // length), own, prng.DAGGER)
        return concatenate(found)

    def with_labels(self, played: Demos, seed: int) -> Transitions:
        spec = self.config.env.spec
        if isinstance(self.expert, ExternalPolicy):
            labels = external_labels(self.expert, played)
        else:
            labels = sampled_labels(self.expert, played, prng.root_seed(seed, prng.ACTING))
        columns = np.hstack([a.decode(x) for a, x in zip(spec.actions, labels, strict=True)])
        return demo_transitions(replace(played, actions=columns), spec)

    def cloned(self, data: Transitions) -> tuple[TrainState, np.ndarray]:
        """These steps count on from cloning's, so its rate falls to 0 over all iterations."""
        settings, before, losses = self.config.settings, self.state, []
        first = before._replace(
            cloned=before.cloned + self.done * settings.g_iters,
            bc_total=before.cloned + self.total * settings.g_iters,
        )
        where = f"{self.name}'s update {self.done + 1}"
        for _, state, metrics in self.step.run(first, data, settings.g_iters, where):  # noqa: B007
            losses.append(metrics["bc_loss"])
        counts = {"cloned": before.cloned, "bc_total": before.bc_total}
        return state._replace(updates=before.updates + 1, **counts), np.concatenate(losses)

    def advance(self, seconds: Callable[[], float], check_stop: Callable[[], None]) -> str:
        seed = int(np.random.default_rng([self.config.settings.seed, self.done]).integers(2**31))
        played = self.played(seed)
        needed = keep_episodes(played, played.first_rows < self.unit_size)
        rows = kept_rows(needed, self.unit_size, self.config.sequence_length, seed)
        labelled = joined(self.labelled, take(self.with_labels(needed, seed), rows))
        state, losses = self.cloned(padded(joined(self.demos, labelled), self.capacity))
        self.state, self.labelled, self.done = state, labelled, self.done + 1

        assert played.returns is not None
        steps = progress(self.config, state)["steps"]
        self.logs.episodes(np.full(played.episodes, steps), played.lengths, played.returns)
        row = {"updates": self.done, "steps": steps, "bc_iters": int(state.cloned)}
        means = {"returns": played.returns, "mean_length": played.lengths, "bc_loss": losses}
        row |= {"episodes": played.episodes} | {k: json_mean(v) for k, v in means.items()}
        self.logs.metrics(row | {"seconds": round(seconds(), 2)}, cloning=False)
        return f"returns {brief(by_column(row['returns']))}"

    def save(self, snapshot: bool) -> Path:
        return self.history.save(self.state, snapshot, False, **{LABELLED: self.labelled})
