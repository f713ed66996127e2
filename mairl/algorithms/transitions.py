"""Batches of transitions, from rollouts or demonstrations, and their augmentation by symmetries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mairl.config.task import Task
from mairl.data.demos import Demos
from mairl.environments.base import Steps
from mairl.environments.spec import Spec
from mairl.environments.symmetries import compose, elements
from mairl.policies.heads import gumbel_max
from mairl.utils import prng, tf
from mairl.utils.graph import unfused
from mairl.utils.groups import Grouped, flatten_time, joint

MOST_PRODUCTS = 2**15  # numbers in a table of the products of two groups of symmetries
MOST_PADDING = 2**24  # bytes
CANDIDATES = 16  # drawn for each transition that is chosen by its style


class Transitions(NamedTuple):
    """Joint steps of all agents. Grouped values are [agents, batch, features]."""

    obs: Grouped
    action: Grouped
    next_obs: Grouped  # never from another episode. In a turn-based env, at the agent's next turn
    # These three are [1, batch, 1].
    terminated: tf.Tensor
    absorbed: tf.Tensor  # at termination, the steps left until the horizon; elsewhere 0
    has_next: tf.Tensor  # 0 where a recording lacks the next observation
    alive: tf.Tensor  # [agents, batch, 1]: 1 for those that acted
    age: Any = ()  # [1, batch, 1]: the steps before it in its episode
    # Of recurrent actors, before the step and after it. Critics and discriminators read it too.
    memory: Grouped = ()
    next_memory: Grouped = ()


def weighted_mean(weight: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(weight * value, axis=1) / tf.maximum(tf.reduce_mean(weight, axis=1), 1e-6)


def column(values: tf.Tensor | np.ndarray) -> tf.Tensor:
    if isinstance(values, np.ndarray):  # an eager op takes ten times as long
        return tf.constant(values.astype(np.float32).reshape(1, -1, 1))
    return tf.reshape(tf.cast(values, tf.float32), [1, -1, 1])


def by_turns(batch: Transitions, ended: tf.Tensor) -> Transitions:
    """Return the moves of a turn-based env, each leading to its agent's next turn.

    `ended` is [time, copies], in the order of the batch's rows.
    """
    (length, copies), agents = ended.shape, batch.alive.shape[0]

    def next_row(flags: tf.Tensor, exclusive: bool) -> tf.Tensor:
        """Return the first row of each copy from now on that has a flag, or else one past all."""
        flags = tf.cast(tf.transpose(flags, [0, 2, 1]), tf.int32)
        times = tf.sort(tf.where(flags > 0, tf.range(length), length))
        rank = tf.cumsum(flags, -1, exclusive)
        found = tf.gather(
            tf.pad(times, [(0, 0), (0, 0), (0, 1)], "CONSTANT", length), rank, batch_dims=2
        )
        return tf.reshape(
            tf.transpose(found, [0, 2, 1]) * copies + tf.range(copies), [flags.shape[0], -1]
        )

    turn = next_row(tf.reshape(batch.alive, [agents, length, copies]), exclusive=False)
    end, last = next_row(ended[None], exclusive=True), length * copies - 1
    goes_on = (turn <= tf.minimum(end, last))[..., None]
    terminates = (
        tf.gather(batch.terminated[0], tf.minimum(end, last))
        * tf.cast(end <= last, tf.float32)[..., None]
    )
    terminated = tf.where(goes_on, 0.0, terminates)
    sizes = [each.shape[0] for each in batch.obs]

    def at_turn(values: Grouped) -> Grouped:
        parts = zip(
            values, tf.split(tf.minimum(turn, last), sizes), tf.split(goes_on, sizes), strict=True
        )
        return tuple(tf.gather(x, at, batch_dims=1) * tf.cast(on, x.dtype) for x, at, on in parts)

    is_known = tf.maximum(tf.cast(goes_on, tf.float32), terminated)
    return batch._replace(
        next_obs=at_turn(batch.obs),
        terminated=tf.reduce_max(batch.alive * terminated, 0, keepdims=True),
        has_next=1 - tf.reduce_max(batch.alive * (1 - is_known), 0, keepdims=True),
    )


def rollout_transitions(steps: Steps, horizon: int) -> Transitions:
    batch = Transitions(
        tuple(map(flatten_time, steps.obs)),
        tuple(map(flatten_time, steps.action)),
        tuple(map(flatten_time, steps.next_obs)),
        column(steps.terminated),
        column(tf.where(steps.terminated, horizon - steps.age, 0)),
        column(tf.ones_like(steps.age)),
        flatten_time(steps.alive)[..., None],
        column(steps.age - 1),
        tuple(map(flatten_time, steps.memory)),
        tuple(map(flatten_time, steps.next_memory)),
    )
    is_turn_based = tf.is_tensor(steps.waits)
    return by_turns(batch, steps.terminated | steps.truncated) if is_turn_based else batch


def episode_ages(demos: Demos) -> np.ndarray:
    """Return, for each step, the number of steps before it in its episode."""
    return np.arange(demos.steps) - np.repeat(demos.first_rows, demos.lengths)


def demo_transitions(demos: Demos, spec: Spec, are_whole: bool = True) -> Transitions:
    """Return the transitions. Unless the episodes `are_whole`, no next turn is sought in them."""

    def by_group(per_agent: Sequence[np.ndarray]) -> Grouped:
        return tuple(tf.constant(np.stack(per_agent[g.agents])) for g in spec.groups)

    def at_episode_ends(values: np.ndarray | int, elsewhere: float = 0) -> tf.Tensor:
        per_step = np.full(demos.steps, elsewhere, float)
        per_step[demos.last_rows] = values
        return column(per_step)

    terminated = demos.terminated & demos.env.early_end
    batch = Transitions(
        by_group(demos.obs),
        by_group(demos.action_vectors),
        by_group(demos.next_obs),
        at_episode_ends(terminated),
        at_episode_ends(terminated * np.maximum(spec.horizon - demos.lengths, 0)),
        at_episode_ends(terminated | (demos.final_obs is not None), elsewhere=1),
        tf.constant(demos.present.T[..., None].astype(np.float32)),
        column(episode_ages(demos)),
    )
    seeks_turns = demos.env.turn_based and are_whole
    return by_turns(batch, at_episode_ends(1)[0] > 0) if seeks_turns else batch


def labelled(
    spec: Spec, demos: Transitions, styles: Any, lengths: np.ndarray, count: int
) -> Transitions:
    """Return the transitions with their episodes' styles, which the networks read as a memory."""
    rows = np.resize(np.repeat(styles, lengths), demos.alive.shape[1])
    memory = tuple(tf.one_hot(np.tile(rows, [group.size, 1]), count) for group in spec.groups)
    return demos._replace(memory=memory, next_memory=memory)


def take(batch: Transitions, picks: tf.Tensor) -> Transitions:
    picks = unfused(picks)
    return tf.nest.map_structure(lambda x: tf.gather(x, picks, axis=1), batch)


def pad(batch: Transitions, size: int) -> Transitions:
    """Return the batch padded with steps in which no agent acts, so that sizes share a graph."""
    return tf.nest.map_structure(
        lambda x: tf.pad(x, [[0, 0], [0, size - x.shape[1]], [0, 0]]), batch
    )


def rounded_size(spec: Spec, steps: int) -> int:
    unit = max(MOST_PADDING // spec.step_bytes, 1)
    return -(-steps // unit) * unit


def padded_demos(demos: Demos) -> Transitions:
    """Return transitions whose size hardly depends on a seed's episodes, so seeds share graphs."""
    spec = demos.env.spec
    full = demos.episodes * max(spec.horizon, int(demos.lengths.max()))
    return pad(demo_transitions(demos, spec), min(full, rounded_size(spec, demos.steps)))


def join_batches(*batches: Transitions) -> Transitions:
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=1), *batches)


def real_size(batch: Transitions) -> tf.Tensor:
    """Return the number of transitions, without the padding."""
    return tf.reduce_sum(tf.cast(tf.reduce_any(batch.alive > 0, axis=0), tf.int32))


def sample(batch: Transitions, seed: tf.Tensor, count: int) -> Transitions:
    """Return `count` transitions, drawn with replacement, and none from the padding."""
    return take(batch, prng.integers(seed, count, real_size(batch)))


def sample_by_style(
    batch: Transitions, seed: tf.Tensor, count: int, weights: tf.Tensor
) -> Transitions:
    """Return `count` transitions, each chosen by its style's weight among a few that are drawn."""
    row_seed, choice_seed = prng.split(seed, 2)
    rows = tf.reshape(prng.integers(row_seed, count * CANDIDATES, real_size(batch)), [count, -1])
    rates = tf.linalg.matvec(tf.gather(batch.memory[0][0], unfused(rows)), weights)
    chosen = tf.cast(gumbel_max(tf.math.log(rates), choice_seed), tf.int32)
    return take(batch, tf.reduce_sum(rows * chosen, 1))


def sample_sequences(batch: Transitions, seed: tf.Tensor, count: int, length: int) -> Transitions:
    """Return `count` sequences of `length` steps: all first steps, then all second, and so on.

    Each starts where an episode does, or a multiple of `length` into a longer one, and runs on
    through the episodes that follow.
    """
    starts = prng.integers(seed, count, size := real_size(batch))
    starts -= tf.cast(tf.gather(batch.age[0, :, 0], starts), tf.int32) % length
    return take(batch, tf.reshape(tf.range(length)[:, None] + starts, [-1]) % size)


def split_agents(values: tf.Tensor, like: Grouped) -> Grouped:
    """Return joint values [batch, features] split into groups, with the shapes of `like`."""
    parts = tf.split(values, [each.shape[0] * each.shape[2] for each in like], axis=1)
    return tuple(
        tf.transpose(tf.reshape(part, [-1, each.shape[0], each.shape[2]]), [1, 0, 2])
        for part, each in zip(parts, like, strict=True)
    )


def transform(batch: Transitions, sources: tf.Tensor) -> Transitions:
    """Return each transition under its own symmetry: a row of `symmetries.sources`."""

    def permute(values: Grouped, start: int) -> tuple[Grouped, int]:
        dtype = np.result_type(np.float32, *(each.dtype.as_numpy_dtype for each in values))
        flat = unfused(joint(tuple(tf.cast(each, dtype) for each in values))[0])
        own = sources[:, start : start + flat.shape[1]]
        moved = tf.gather(flat, tf.abs(own) - 1 - start, batch_dims=1)
        return split_agents(tf.where(own < 0, -moved, moved), values), start + flat.shape[1]

    obs, start = permute(batch.obs, 0)
    action, start = permute(batch.action, start)
    [alive], _ = permute((batch.alive,), start)
    return batch._replace(
        obs=obs, action=action, next_obs=permute(batch.next_obs, 0)[0], alive=alive
    )


def draw(
    task: Task,
    names: Sequence[str],
    demos: Transitions,
    chosen: tf.Tensor,
    seed: tf.Tensor,
    count: int,
    style_weights: tuple[tf.Tensor, ...] = (),
) -> Transitions:
    """Return at least `count` transitions in whole sequences, each under a random symmetry."""
    length = task.sequence_length
    batch_seed, *seeds = prng.split(seed, 1 + len(names)) if names else [seed]
    if style_weights:
        batch = sample_by_style(demos, batch_seed, count, *style_weights)
    elif length == 1:
        batch = sample(demos, batch_seed, count)
    else:
        batch = sample_sequences(demos, batch_seed, -(-count // length), length)
    return augment(task, names, batch, chosen, seeds, length)


def augment(
    task: Task,
    names: Sequence[str],
    batch: Transitions,
    chosen: tf.Tensor,
    seeds: Sequence[tf.Tensor],
    length: int,
) -> Transitions:
    """Return sequences of `length` steps, each under a random product of the named symmetries.

    `chosen` has a flag for each, so that all choices share one graph.
    """
    spec, count = task.env.spec, batch.alive.shape[1] // length
    stages: list[tuple[np.ndarray, tf.Tensor]] = []
    for index, name in enumerate(names):
        table = elements(task.geometry.generators, name, spec.obs_sizes, spec.action_sizes)
        picks = prng.integers(seeds[index], count, len(table)) * tf.cast(chosen[index], tf.int32)
        if stages and len(stages[-1][0]) * table.size <= MOST_PRODUCTS:  # one gather serves both
            earlier, picked = stages.pop()
            picks += picked * len(table)
            table = np.array([compose(first, then) for first in earlier for then in table])
        stages.append((table, picks))
    for table, picks in stages:
        rows = tf.gather(table.astype(np.int32), unfused(tf.tile(picks, [length])))
        batch = transform(batch, rows)
    return batch


def augment_played(
    task: Task, names: Sequence[str], batch: Transitions, chosen: tf.Tensor, seed: tf.Tensor
) -> Transitions:
    """Return a learner's transitions, augmented like the expert's unless by built-in symmetries.

    Others may lead to states that never occur, by which the expert's would be told apart
    (Karras et al., 2020). An actor's memory cannot be transformed.
    """
    if task.recurrent or not names or task.geometry.generators == task.env.geometry.generators:
        return batch
    return augment(task, names, batch, chosen, prng.split(seed, len(names)), 1)
