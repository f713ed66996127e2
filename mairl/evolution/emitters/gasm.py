"""GASM: the genetic algorithm with the safe mutations of Lehman et al. (2018), "Safe Mutations for
Deep and Recurrent Neural Networks through Output Gradients".

Selection is as in ga.py, but each child's magnitude m is searched for:

    child = parent + m * d,  d ~ N(0, I),  such that  D(m) <= step_size

D is the divergence between the parent's and the child's outputs on the parent's latest episodes.
The search starts at m = sqrt(2 * step_size / D''(0)), and shrinks m until the bound holds.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from mairl.data.demos import keep_episodes
from mairl.environments.spec import Spec
from mairl.evolution.emitters.emitter import Wave, max_mean_min
from mairl.evolution.emitters.ga import GeneticAlgorithm
from mairl.policies.genomes import mutate_member
from mairl.policies.policy import Memory, Policy, blank_memory, distributions, own_outputs
from mairl.policies.stored import on_device
from mairl.utils import graph, tf
from mairl.utils.groups import Grouped

DAMPING, TINY = 1e-5, 1e-8
SHRINK, TRIES = 0.8, 15
CHUNK, CHUNK_BYTES = 16, 2**26  # the most children, and bytes of episodes, in one call


class PaddedEpisodes(NamedTuple):
    """[time, children, agents, batch, ...]. Without a GRU, time is folded into the batch."""

    obs: Any
    weight: Any  # 0 on padding and for agents that do not evolve, otherwise 1 / real steps
    action: Any = ()  # for agents that act in turn


def step_divergence(
    spec: Spec, policy: Policy, episodes: PaddedEpisodes, old: Grouped, new: Grouped
) -> tf.Tensor:
    """Return what one time step adds to each child's divergence between two outputs."""
    before, after = (distributions(spec, policy, episodes.obs, each) for each in (old, new))
    by_agent = tf.concat([p.kl(q) for p, q in zip(before, after, strict=True)], axis=1)
    return tf.reduce_sum(tf.where(episodes.weight > 0, episodes.weight * by_agent, 0.0), [1, 2])


def summed_over_time(policy: Policy, episodes: PaddedEpisodes, step: Any) -> tf.Tensor:
    """Sum the values of step(one time step, two GRU states) -> (value per child, two states)."""
    length, children, _, rows = episodes.weight.shape

    def body(time: tf.Tensor, carry: Any) -> Any:
        value, *memories = step(tf.nest.map_structure(lambda x: x[time], episodes), *carry[1:])
        return carry[0] + value, *memories

    blank = tuple(tf.stack([each] * children) for each in blank_memory(policy, rows))
    return graph.repeat(length, body, (tf.zeros(children), blank, blank))[0]


def divergence(spec: Spec, parent: Policy, child: Policy, episodes: PaddedEpisodes) -> tf.Tensor:
    def step(now: PaddedEpisodes, *memories: Memory) -> Any:
        old, next_memory = own_outputs(parent, now.obs, memories[0], now.action)
        new, child_memory = own_outputs(child, now.obs, memories[1], now.action)
        return step_divergence(spec, parent, now, old, new), next_memory, child_memory

    return summed_over_time(parent, episodes, step)


def curvature(spec: Spec, parent: Policy, direction: Policy, episodes: PaddedEpisodes) -> tf.Tensor:
    """Return D''(0). D and its slope are 0 there, so only first-order changes of outputs count."""

    def step(now: PaddedEpisodes, memory: Memory, tangent: Memory) -> Any:
        # At first the state and its tangent are one tensor, and autodiff must tell them apart.
        memory = tuple(map(tf.identity, memory))
        primals, tangents = (
            tf.nest.flatten((policy.actors, state))
            for policy, state in ((parent, memory), (direction, tangent))
        )
        with tf.autodiff.ForwardAccumulator(primals, tangents) as forward:
            outputs, next_memory = own_outputs(parent, now.obs, memory, now.action)
        slopes, tangent = forward.jvp((outputs, next_memory))
        size = tf.zeros(now.weight.shape[0])
        with tf.GradientTape() as second:
            second.watch(size)
            with tf.GradientTape() as first:
                first.watch(size)
                along = [
                    y + size[:, None, None, None] * dy
                    for y, dy in zip(outputs, slopes, strict=True)
                ]
                value = step_divergence(spec, parent, now, outputs, tuple(along))
            slope = first.gradient(value, size)
        return second.gradient(slope, size), next_memory, tangent

    return summed_over_time(parent, episodes, step)


@lru_cache(maxsize=4)
def compiled_for(spec: Spec) -> tuple[Any, Any]:
    return graph.compiled(partial(divergence, spec)), graph.compiled(partial(curvature, spec))


class SafeGeneticAlgorithm(GeneticAlgorithm):
    name, keeps_episodes, step_size = "gasm", True, 0.1

    def begin(self) -> None:
        super().begin()
        self.chunk = int(np.clip(CHUNK_BYTES // self.episode_bytes, 1, CHUNK))
        self.divergence, self.curvature = compiled_for(self.layout.spec)
        self.waves: list[Wave] = []  # this generation's

    def ask(self, generation: int) -> np.ndarray:
        self.waves = []
        return super().ask(generation)

    def observe(self, wave: Wave) -> None:
        self.waves.append(wave)

    def magnitudes(
        self, parents: np.ndarray, directions: np.ndarray, step_size: float
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the safe sizes, and metrics. A child for which every try fails gets size 0."""
        if not len(parents):
            return super().magnitudes(parents, directions, step_size)
        by_parent = {slot: self.latest_episodes(slot) for slot in set(parents)}
        weights, episodes = self.members[parents], [by_parent[slot] for slot in parents]
        second = self.measure(self.curvature, weights, directions, episodes)
        with np.errstate(invalid="ignore"):
            damped = second + DAMPING * np.square(directions).sum(axis=1) + TINY
            tried = np.sqrt(2 * step_size / damped)
        tried = np.where(np.isnan(tried), 1.0, tried)
        (sizes, divergences), pending = np.zeros([2, len(parents)]), np.arange(len(parents))
        for _ in range(TRIES):
            children = np.stack(
                [mutate_member(weights[i], tried[i], directions[i]) for i in pending]
            )
            found = self.measure(
                self.divergence, weights[pending], children, [episodes[i] for i in pending.tolist()]
            )
            safe = found <= step_size
            sizes[pending[safe]], divergences[pending[safe]] = tried[pending[safe]], found[safe]
            if not len(pending := pending[~safe]):
                break
            tried *= SHRINK
        rejections = {"rejections": int((sizes == 0).sum())}
        return sizes, max_mean_min("divergence", divergences) | rejections

    def latest_episodes(self, slot: int) -> PaddedEpisodes:
        """Return one member's last round of episodes, without the axis of children."""
        wave = next((each for each in reversed(self.waves) if slot in each.members), self.waves[0])
        own = np.arange(len(wave.members)) == np.argmax(wave.members == slot)
        assert wave.played is not None
        played = keep_episodes(wave.played, np.repeat(own, self.n_repeats))
        spec = played.env.spec
        episode, time = np.nonzero(np.arange(spec.horizon) < played.lengths[:, None])

        def pad(by_agent: np.ndarray) -> np.ndarray:
            full = np.zeros(
                [spec.horizon, played.episodes, len(by_agent), *by_agent.shape[2:]], np.float32
            )
            full[time, episode] = by_agent.swapaxes(0, 1)
            if not self.recurrent:
                full = full.reshape(1, -1, *full.shape[2:])
            return full.swapaxes(1, 2)

        counted = played.present * (self.layout.owners >= 0)
        obs, action = (
            tuple(pad(np.stack(by_agent[group.agents])) for group in spec.groups)
            for by_agent in (played.obs, played.action_vectors)
        )
        return PaddedEpisodes(obs, pad((counted / np.maximum(counted.sum(axis=0), 1)).T), action)

    def measure(
        self,
        function: Any,
        first: np.ndarray,
        second: np.ndarray,
        episodes: Sequence[PaddedEpisodes],
    ) -> np.ndarray:
        """Return function(first[i], second[i], episodes[i]) for each i, in chunks of one size."""
        found = []
        for start in range(0, len(episodes), self.chunk):
            rows = np.minimum(np.arange(start, start + self.chunk), len(episodes) - 1)
            pair = (self.layout.policy(x[rows])._replace(substitutes=()) for x in (first, second))
            batch = tf.nest.map_structure(
                lambda *parts: tf.constant(np.stack(parts, axis=1)),
                *(episodes[row] for row in rows),
            )
            found.append(function(*map(on_device, pair), batch).numpy())
        return np.concatenate(found)[: len(episodes)].astype(float)
