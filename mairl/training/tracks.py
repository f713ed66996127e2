"""What a run of tracks has in place of demonstrations, and in place of returns."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mairl.algorithms.train_step import TrainState
from mairl.algorithms.transitions import Transitions, rollout_transitions, take
from mairl.config.training import Config
from mairl.data.tracks.tracks import Tracks
from mairl.data.tracks.world import at_step, split
from mairl.environments.tracks.env import TracksEnv, heading_of, in_frame
from mairl.environments.tracks.spec import MOST_PRESENT, SLOTS, world_of
from mairl.evaluation.report.results import Run
from mairl.evaluation.tracks import errors, windows
from mairl.rollouts.rollout import Carry, playing_back, rollout
from mairl.training.state import progress
from mairl.utils import graph, prng

COPIES = 8 * SLOTS
USES, MOST_NUMBERS = 8, 2**25  # of each point, with its own augmentation, and in all observations
EVALUATED = 5000  # agents in the held-out windows


def replayed(env: TracksEnv, seed: tf.Tensor) -> Transitions:
    """An episode in which all follow the recording, with the actions that would have done so."""
    start = env.reset(seed, COPIES)
    start = start._replace(replayed=tf.ones_like(start.replayed))
    carry, idle = (
        Carry(start, tf.zeros(COPIES, tf.int32)),
        playing_back((tf.zeros([1, COPIES, 2]),)),
    )
    _, steps, states = rollout(env, idle, carry, seed, env.spec.horizon)
    before = tf.concat([start.velocities[None], states.velocities[:-1]], 0)
    change = in_frame(states.velocities[..., -1, :] - before[..., -1, :], heading_of(before))
    action = tf.reshape(change / env.world.acceleration, steps.action[0].shape)
    # A point that fills a gap is no demonstration, and neither is the step after it.
    seen = tf.concat([start.present[..., None], start.seen], -1)
    usable = tf.transpose(seen[..., :-1] & seen[..., 1:] & start.present[..., None], [2, 0, 1])
    alive = tf.reshape(tf.cast(usable, tf.float32), steps.alive.shape)
    return rollout_transitions(steps._replace(action=(action,), alive=alive), env.spec.horizon)


def expert_transitions(config: Config, env: Any) -> Transitions:
    """They follow from the seed, so a resumed run makes them again."""
    settings, episode = config.settings, graph.compiled(partial(replayed, env))
    wanted = min(USES * env.points.starts.shape[0], MOST_NUMBERS // env.spec.obs_sizes[0])
    # With no cloning and no discriminator, they only scale the observations.
    is_needed = settings.bc_iters or config.method.rolls_out
    episodes = -(-wanted // (COPIES * env.spec.horizon)) if is_needed else 4
    parts = []
    for seed in prng.split(prng.root_seed(settings.seed, prng.RECORDING), episodes):
        batch = episode(seed)
        parts.append(take(batch, np.flatnonzero(batch.alive)))
    return tf.nest.map_structure(lambda *each: tf.concat(each, axis=1), *parts)


def on_held_out(path: Path, config: Config, state: TrainState, found: Sequence[Tracks]) -> Run:
    world, held_out = world_of(config.env.args), []
    protocol = windows.protocol_for(world)
    for tracks in (at_step(each, world) for each in found):
        is_small = np.unique(tracks.step, return_counts=True)[1].max(initial=0) <= MOST_PRESENT
        if (first := split(tracks, world)[1]) is not None and is_small:
            held_out.append(windows.windows_of(tracks, protocol, first))
    measured = None
    if any(len(each.steps) for each in held_out):
        predict = errors.predictor(config.env, state.policy, protocol.samples, config.settings.seed)
        pairs = errors.predicted(windows.thinned(held_out, EVALUATED), protocol, predict)
        measured = errors.evaluation(pairs, protocol)
    steps = progress(config, state)["steps"]
    return Run(path, config.env.name, config.algo, steps, {}, [], tracks=measured)
