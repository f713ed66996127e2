"""The source of a run of tracks: what it has in place of demonstrations, and of returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.phases import State
from mairl.algorithms.transitions import Transitions, join_batches, rollout_transitions, take
from mairl.data.tracks.tracks import Tracks
from mairl.data.tracks.world import at_step, split
from mairl.environments.tracks import starts
from mairl.environments.tracks.crowd import heading_of, in_frame
from mairl.environments.tracks.env import TracksEnv
from mairl.environments.tracks.spec import MOST_PRESENT, SLOTS, world_of
from mairl.evaluation.tracks import errors, windows
from mairl.rollouts.rollout import Carry, playing_back, rollout
from mairl.training.history import History
from mairl.training.logs import RunLog
from mairl.training.result import Run
from mairl.training.sources import EVALUATING
from mairl.training.summary import finished_run
from mairl.utils import graph, prng, tf

COPIES = 8 * SLOTS
USES, MOST_NUMBERS = 8, 2**25  # of each point, with its own augmentation, and in all observations
EVALUATED = 5000  # agents in the held-out windows


def replay_episode(env: TracksEnv, seed: tf.Tensor) -> Transitions:
    """Return an episode that follows the recording, with the actions that would produce it."""
    shape, simulated = (COPIES // SLOTS, SLOTS), 0.5 * env.world.navigates
    start = env.face_exits(starts.any_agents(env.world, env.points, seed, shape, simulated))
    start = start._replace(replayed=tf.ones_like(start.replayed))
    carry = Carry(start, tf.zeros(COPIES, tf.int32))
    idle = playing_back((tf.zeros([1, COPIES, 2]),))
    _, steps, states = rollout(env, idle, carry, seed, env.spec.horizon)
    before = tf.concat([start.velocities[None], states.velocities[:-1]], 0)
    change = in_frame(states.velocities[..., -1, :] - before[..., -1, :], heading_of(before))
    action = tf.reshape(change / env.world.acceleration, steps.action[0].shape)
    # A point that fills a gap is no demonstration, and neither is the step after it.
    seen = tf.concat([start.present[..., None], start.seen], -1)
    usable = tf.transpose(seen[..., :-1] & seen[..., 1:] & start.present[..., None], [2, 0, 1])
    alive = tf.reshape(tf.cast(usable, tf.float32), steps.alive.shape)
    return rollout_transitions(steps._replace(action=(action,), alive=alive), env.spec.horizon)


@dataclass(frozen=True)
class Recording:
    files: Sequence[Tracks]
    demos = None

    def transitions(self, algorithm: Algorithm) -> Transitions:
        """Return the demonstrations. They follow from the seed, so resuming makes them again."""
        env: Any = algorithm.simulator
        episode = graph.compiled(partial(replay_episode, env))
        wanted = min(USES * env.points.starts.shape[0], MOST_NUMBERS // env.spec.obs_sizes[0])
        # Where no update draws from them, they only scale the observations.
        episodes = -(-wanted // (COPIES * env.spec.horizon)) if algorithm.draws_demos else 4
        parts = []
        for seed in prng.split(prng.root_seed(algorithm.seed, prng.RECORDING), episodes):
            batch = episode(seed)
            parts.append(take(batch, np.flatnonzero(batch.alive)))
        return join_batches(*parts)

    def evaluate(self, logs: RunLog, history: History, state: State) -> Run:
        """Return the errors on the held-out ends of the files."""
        logs.say(EVALUATING)
        env, seed = history.algorithm.task.env, history.algorithm.seed
        world, held_out = world_of(env.args), []
        protocol = windows.protocol_for(world)
        for tracks in (at_step(each, world) for each in self.files):
            is_small = np.unique(tracks.step, return_counts=True)[1].max(initial=0) <= MOST_PRESENT
            if (first := split(tracks, world)[1]) is not None and is_small:
                held_out.append(windows.windows_of(tracks, protocol, first))
        measured = None
        if any(len(each.steps) for each in held_out):
            predict = errors.make_predictor(env, history.policy(state), protocol.samples, seed)
            pairs = errors.predict_batches(
                windows.thin_windows(held_out, EVALUATED), protocol, predict
            )
            measured = errors.measure_errors(pairs, protocol)
        return finished_run(history, state, {}, tracks=measured)
