"""Closed-loop cloning of tracks with a variety loss (Gupta et al., 2018).

The policy has no noise. It reads a latent code z, which is drawn for an episode. All agents share
it, so groups stay together, and each knows what the others will do. From a recorded moment they are
simulated together, several times, and with x the recording

    L = min_k d(x_k, x) + d(x_0, x) + collision_coef sum_t relu(clearance - nearest_t)

for each, where d is the mean distance over the episode. Sample 0 has z = 0, and is the one
prediction. The last term is TrafficSim's common-sense loss (Suo et al., 2021). Gradients reach the
actions through the kinematics, and not through what is observed later.
"""

from typing import Any

import numpy as np

from mairl.algorithms.closed_loop import effects, recording_of
from mairl.algorithms.long_run import LongRun
from mairl.algorithms.optimizers import choice
from mairl.algorithms.phases import Data, Phase, State
from mairl.config.parts import Values, option
from mairl.environments.tracks.crowd import (
    FAR,
    Crowd,
    latents,
    length,
    repeat_scenes,
    squared_distances,
)
from mairl.environments.tracks.spec import SLOTS
from mairl.errors import MairlError
from mairl.utils import prng, tf
from mairl.utils.graph import Metrics
from mairl.utils.parsers import NON_NEGATIVE, whole

FINAL_WEIGHT = 0.5  # of the last step's distance, beside the mean over all
CENTRAL_WEIGHT = 0.5
# The share of a run over which the collision loss rises. At full weight from the start, it would
# keep the samples from ever spreading out.
RAMP = 0.4
# A collision is mostly blamed on the last few actions: the earlier ones could not foresee it.
BLAME_DECAY = 0.3


def take_samples(values: tf.Tensor, samples: tf.Tensor) -> tf.Tensor:
    """Return each agent's own `samples`, [count, agents], of [time, samples, agents, ...]."""
    agents = values.shape[2]
    rows = tf.reshape(values, [values.shape[0], -1, *values.shape[3:]])
    return tf.gather(rows, samples * agents + tf.range(agents), axis=1)


def distance(start: Crowd, paths: tf.Tensor) -> tf.Tensor:
    """Return the distance from paths [time, samples, agents, 2] to the recorded points."""
    recorded, seen = (each[:, None] for each in recording_of(start))
    errors = seen * length(paths - recorded)
    return tf.reduce_mean(errors, axis=0) + FINAL_WEIGHT * errors[-1]


def nearest_others(states: Crowd) -> tf.Tensor:
    """Return the position of each agent's nearest neighbour, or else one far away."""
    nearness, which = tf.math.top_k(-squared_distances(states), 1)
    found = tf.gather(states.position, which[..., 0], batch_dims=2)
    return tf.where(nearness > -FAR, found, FAR**0.5)


class Variety(LongRun):
    """Closed-loop cloning with a variety loss. It is the default method for tracks.

    Example:
        run = mairl.imitate("plaza", algo=mairl.Variety(samples=10))
    """

    name = "variety"
    steps, bc_iters, lr = 4_000_000, 0, 0.3
    samples: int = option(20, "variety: futures that the best is of", whole(2, 100))
    collision_coef: float = option(
        3.0, "variety: weight of the loss for coming too close", NON_NEGATIVE, tensor=True
    )

    def phases(self, state: State) -> list[Phase]:
        return [
            self.cloning_phase(state),
            *self.long_run_phases(),
            self.online_phase(optimizers=("cloning",)),
        ]

    def update(self, state: State, data: Data, seed: tf.Tensor) -> tuple[State, Metrics]:
        env: Any = self.simulator
        policy, world, steps = state["policy"], env.world, self.spec.horizon
        agents, count = self.timesteps_per_batch // steps, 1 + self.samples
        seeds = prng.split(seed, 4)
        start = env.reset(seeds[0], agents)
        scenes, slots = start.known.shape
        latent = latents(seeds[1], self.samples, (scenes, 1 if world.shares_latent else slots))
        crowd = repeat_scenes(start, tf.concat([tf.zeros_like(latent[:1]), latent], 0))
        played = self.play(policy, crowd, seeds[2])

        def by_sample(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [steps, count, agents, -1])

        def overlap(paths: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.nn.relu(world.clearance - length(paths - others)), axis=0)

        # Only three of an agent's samples have a gradient: the central, best and most crowded.
        paths, others = by_sample(played.position), by_sample(nearest_others(played.states))
        overlaps = overlap(paths, others)
        best = 1 + tf.argmin(distance(start, paths)[1:], output_type=tf.int32)
        samples = tf.stack([0 * best, best, 1 + tf.argmax(overlaps[1:], output_type=tf.int32)])
        collision_coef = self.collision_coef * tf.minimum((1 - self.remaining) / RAMP, 1) ** 2
        alive, own = env.acting(start)[0], take_samples(paths, samples)
        with tf.GradientTape() as tape:
            tape.watch(own)
            central, least = tf.unstack(distance(start, own[:, :2]))
            crowding = overlap(own[:, 2], take_samples(others, samples)[:, 2])
            loss = alive * (least + CENTRAL_WEIGHT * central + collision_coef * crowding)
        moves = np.stack([effects(steps, decay)[0] for decay in (1, 1, BLAME_DECAY)])
        slope = tf.einsum("kts,tkad->skad", moves, tape.gradient(loss, own)) / agents
        obs, heading = (take_samples(by_sample(each), samples) for each in played[:2])
        actor = self.descend(policy, state["cloning"][0], [(obs, heading, slope)], seed)
        state = state | {"policy": policy._replace(actors=(actor.network,))}
        state["cloning"] = (actor.optimizer,)
        metrics = {"variety_loss": least, "central_loss": central}
        metrics["overlap"] = tf.reduce_mean(overlaps, axis=0)
        return state, {name: tf.reduce_mean(alive * each)[None] for name, each in metrics.items()}

    def task_defaults(self) -> Values:
        return {"timesteps_per_batch": SLOTS * self.spec.horizon, "bc_iters": type(self).bc_iters}

    def check(self) -> None:
        if not self.task.env.of_tracks:
            raise MairlError(f"{self.name} is for tracks, and these are demonstrations.")
        choice.require_kfac(self.name, self.optimizer)
        agents, rest = divmod(self.timesteps_per_batch, steps := self.spec.horizon)
        if rest or agents % min(max(agents, 1), SLOTS):
            raise MairlError(
                f"--timesteps-per-batch must be a multiple of the {steps} steps of an episode, and "
                f"above {SLOTS * steps} a multiple of that."
            )
