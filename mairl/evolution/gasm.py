"""Safe mutation: the largest step along a direction that keeps a child close to its parent."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.data.demos import Demos
from mairl.environments.spec import Spec
from mairl.evolution.problem import SearchProblem
from mairl.policies.genomes import moved
from mairl.policies.policy import (
    Memory,
    Policy,
    blank_memory,
    distributions,
    own_outputs,
    policy_of_fields,
)
from mairl.utils import graph
from mairl.utils.groups import Grouped

DAMPING, TINY = 1e-5, 1e-8
SHRINK, TRIES = 0.8, 15
CHUNK, CHUNK_BYTES = 16, 2**26  # children in one call


class Seen(NamedTuple):
    """Padded episodes, [time, children, agents, rows, ...]. With no memory, time is among rows."""

    obs: Any
    weight: Any  # 0 on padding and for agents that do not evolve, and else 1 / real steps


class Step(NamedTuple):
    magnitude: np.ndarray  # per child; 0 if every try failed
    divergence: np.ndarray


def apart(spec: Spec, policy: Policy, seen: Seen, old: Grouped, new: Grouped) -> tf.Tensor:
    """Per child, one time's part of the divergence between two outputs."""
    before, after = (distributions(spec, policy, seen.obs, each) for each in (old, new))
    by_agent = tf.concat([p.kl(q) for p, q in zip(before, after, strict=True)], axis=1)
    return tf.reduce_sum(tf.where(seen.weight > 0, seen.weight * by_agent, 0.0), [1, 2])


def summed_over_time(policy: Policy, seen: Seen, step: Any) -> tf.Tensor:
    """Of step(one time's rows, two memories) -> (value per child, two memories)."""
    length, children, _, rows = seen.weight.shape

    def body(time: tf.Tensor, carry: Any) -> Any:
        value, *memories = step(tf.nest.map_structure(lambda x: x[time], seen), *carry[1:])
        return carry[0] + value, *memories

    blank = tuple(tf.stack([each] * children) for each in blank_memory(policy, rows))
    return graph.repeat(length, body, (tf.zeros(children), blank, blank))[0]


def divergence(spec: Spec, parent: Policy, child: Policy, seen: Seen) -> tf.Tensor:
    def step(now: Seen, *memories: Memory) -> Any:
        old, kept = own_outputs(parent, now.obs, memories[0])
        new, childs = own_outputs(child, now.obs, memories[1])
        return apart(spec, parent, now, old, new), kept, childs

    return summed_over_time(parent, seen, step)


def curvature(spec: Spec, parent: Policy, direction: Policy, seen: Seen) -> tf.Tensor:
    """D''(0). D and its slope are 0 there, so only the outputs' first-order change counts."""

    def step(now: Seen, memory: Memory, drift: Memory) -> Any:
        # At the start both are one tensor, and a primal needs to be its own.
        memory = tuple(map(tf.identity, memory))
        primals, tangents = (
            tf.nest.flatten((policy.grus, policy.actors, state))
            for policy, state in ((parent, memory), (direction, drift))
        )
        with tf.autodiff.ForwardAccumulator(primals, tangents) as forward:
            outputs, kept = own_outputs(parent, now.obs, memory)
        slopes, drift = forward.jvp((outputs, kept))
        size = tf.zeros(now.weight.shape[0])
        with tf.GradientTape() as second:
            second.watch(size)
            with tf.GradientTape() as first:
                first.watch(size)
                along = [
                    y + size[:, None, None, None] * dy
                    for y, dy in zip(outputs, slopes, strict=True)
                ]
                value = apart(spec, parent, now, outputs, tuple(along))
            slope = first.gradient(value, size)
        return second.gradient(slope, size), kept, drift

    return summed_over_time(parent, seen, step)


@lru_cache(maxsize=4)
def compiled_for(spec: Spec) -> tuple[Any, Any]:
    return graph.compiled(partial(divergence, spec)), graph.compiled(partial(curvature, spec))


class SafeMutation:
    def __init__(self, problem: SearchProblem) -> None:
        self.layout, self.config = problem.layout, problem.config
        self.chunk = int(np.clip(CHUNK_BYTES // problem.episode_bytes, 1, CHUNK))
        self.divergence, self.curvature = compiled_for(self.layout.spec)

    def padded(self, played: Demos) -> Seen:
        """One parent's episodes, without the axis of children."""
        spec = played.env.spec
        episode, time = np.nonzero(np.arange(spec.horizon) < played.lengths[:, None])

        def pad(by_agent: np.ndarray) -> np.ndarray:
            full = np.zeros(
                [spec.horizon, played.episodes, len(by_agent), *by_agent.shape[2:]], np.float32
            )
            full[time, episode] = by_agent.swapaxes(0, 1)
            if not self.config.settings.recurrent:
                full = full.reshape(1, -1, *full.shape[2:])
            return full.swapaxes(1, 2)

        counted = played.present * (self.layout.owners >= 0)
        obs = tuple(pad(np.stack(played.obs[group.agents])) for group in spec.groups)
        return Seen(obs, pad((counted / np.maximum(counted.sum(axis=0), 1)).T))

    def measure(
        self, function: Any, first: np.ndarray, second: np.ndarray, seen: Sequence[Seen]
    ) -> np.ndarray:
        """A compiled function of two members and episodes, for each row."""
        found = []
        for start in range(0, len(seen), self.chunk):
            rows = np.minimum(np.arange(start, start + self.chunk), len(seen) - 1)
            fields = (
                self.layout.fields(each[rows]) | {"substitutes": ()} for each in (first, second)
            )
            batch = tf.nest.map_structure(
                lambda *parts: tf.constant(np.stack(parts, axis=1)), *(seen[row] for row in rows)
            )
            found.append(function(*map(policy_of_fields, fields), batch).numpy())
        return np.concatenate(found)[: len(seen)].astype(float)

    def steps(
        self, parents: np.ndarray, directions: np.ndarray, seen: Sequence[Seen], bound: float
    ) -> Step:
        bent = self.measure(self.curvature, parents, directions, seen)
        with np.errstate(invalid="ignore"):
            tried = np.sqrt(2 * bound / (bent + DAMPING * np.square(directions).sum(axis=1) + TINY))
        tried = np.where(np.isnan(tried), 1.0, tried)
        step, open_ = Step(*np.zeros([2, len(parents)])), np.arange(len(parents))
        for _ in range(TRIES):
            children = np.stack([moved(parents[i], tried[i], directions[i]) for i in open_])
            found = self.measure(
                self.divergence, parents[open_], children, [seen[i] for i in open_.tolist()]
            )
            safe = found <= bound
            step.magnitude[open_[safe]] = tried[open_[safe]]
            step.divergence[open_[safe]] = found[safe]
            if not len(open_ := open_[~safe]):
                break
            tried *= SHRINK
        return step
