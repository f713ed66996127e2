"""Closed-loop cloning of tracks with a variety loss (Gupta et al., 2018).

The policy has no noise. It reads a latent code z, which each agent draws for an episode. From a
recorded moment all agents are simulated together, several times, and with x the recording

    L = min_k d(x_k, x) + d(x_0, x) + collision_coef sum_t relu(clearance - nearest_t)

for each, where d is the mean distance over the episode. Sample 0 has z = 0, and is the one
prediction. The last term is TrafficSim's common-sense loss (Suo et al., 2021). Gradients reach the
actions through the kinematics, and not through what is observed later.
"""

from functools import partial
from typing import Any

import numpy as np

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.bc import Cloning
from mairl.algorithms.optimizers import choice
from mairl.algorithms.optimizers.kfac import Kfac, descend
from mairl.algorithms.optimizers.optimizer import Optimized
from mairl.algorithms.phases import Data, Phase, State
from mairl.algorithms.reinforcement import Online
from mairl.config.parts import Values, option
from mairl.environments.tracks import env as tracks
from mairl.environments.tracks.env import Crowd, length
from mairl.environments.tracks.spec import SLOTS
from mairl.errors import MairlError
from mairl.policies.policy import act, actor_inputs
from mairl.rollouts.rollout import Carry, rollout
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
    steps = paths.shape[0]
    recorded = tf.transpose(tf.reshape(start.future, [-1, steps, 2]), [1, 0, 2])[:, None]
    seen = tf.transpose(tf.reshape(tf.cast(start.seen, tf.float32), [-1, steps]))[:, None]
    errors = seen * length(paths - recorded)
    return tf.reduce_mean(errors, axis=0) + FINAL_WEIGHT * errors[-1]


def nearest_others(states: Crowd) -> tf.Tensor:
    """Return the position of each agent's nearest neighbour, or else one far away."""
    flat = Crowd(*(tf.reshape(x, [-1, *x.shape[2:]]) for x in states))
    squares = tracks.squared_distances(flat, flat.position, flat.position)
    nearness, which = tf.math.top_k(-squares, 1)
    found = tf.gather(flat.position, which[..., 0], batch_dims=1)
    return tf.where(nearness > -tracks.FAR, found, tracks.FAR**0.5)


class Variety(Online, Cloning):
    """Closed-loop cloning with a variety loss. It is the default method for tracks.

    Example:
        run = mairl.imitate("plaza", algo=mairl.Variety(samples=10))
    """

    name, has_latent = "variety", True
    optimizer: Kfac
    steps, bc_iters, lr = 2_500_000, 0, 0.3
    samples: int = option(20, "variety: futures that the best is of", whole(2, 100))
    collision_coef: float = option(
        3.0, "variety: weight of the loss for coming too close", NON_NEGATIVE, tensor=True
    )

    def phases(self, state: State) -> list[Phase]:
        return [self.cloning_phase(state), self.online_phase()]

    def update(self, state: State, data: Data, seed: tf.Tensor) -> tuple[State, Metrics]:
        env: Any = self.simulator
        policy, world, steps = state["policy"], env.world, self.spec.horizon
        agents, count = self.timesteps_per_batch // steps, 1 + self.samples
        seeds = prng.split(seed, 4)
        start = env.reset(seeds[0], agents)
        latent = tracks.latents(seeds[1], self.samples, tuple(start.known.shape))
        crowd = tracks.repeat_scenes(start, tf.concat([tf.zeros_like(latent[:1]), latent], 0))
        carry = Carry(crowd, tf.zeros(count * agents, tf.int32))
        _, played, states = rollout(env, partial(act, env.spec, policy), carry, seeds[2], steps)

        def by_sample(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [steps, count, agents, -1])

        def overlap(paths: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.nn.relu(world.clearance - length(paths - others)), axis=0)

        # Only three of an agent's samples have a gradient: the central, best and most crowded.
        paths, others = by_sample(states.position), by_sample(nearest_others(states))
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
        # An acceleration moves each later position by the number of steps that it has acted for.
        lags = np.tril(1 + np.subtract.outer(range(steps), range(steps))).astype(np.float32)
        effects = np.stack([lags, lags, lags * BLAME_DECAY ** (lags - 1)])
        slope = tf.einsum("kts,tkad->skad", effects, tape.gradient(loss, own))
        before = tf.concat([crowd.velocities[None], states.velocities[:-1]], 0)
        headings = take_samples(by_sample(tracks.heading_of(before)), samples)
        slope = tracks.in_frame(slope, headings) * world.acceleration / agents

        obs = tf.reshape(
            take_samples(by_sample(played.obs[0]), samples), [1, -1, env.spec.obs_sizes[0]]
        )
        state = self.descend(state, obs, tf.reshape(slope, [1, -1, 2]), seeds)
        metrics = {"variety_loss": least, "central_loss": central}
        metrics["overlap"] = tf.reduce_mean(overlaps, axis=0)
        return state, {name: tf.reduce_mean(alive * each)[None] for name, each in metrics.items()}

    def descend(self, state: State, obs: tf.Tensor, slope: tf.Tensor, seeds: Any) -> State:
        """Return the state after a step, where `slope` is the loss's gradient at each action."""
        policy, kfac = state["policy"], self.optimizer
        [inputs], [network] = actor_inputs(policy, (obs,)), policy.actors
        [kept], [owners] = state["cloning"], self.networks.owners
        # Cloning's curvature knows nothing of the central sample.
        curvature = tf.cond(self.done == 0, lambda: kfac.init(network), lambda: kept)
        rows = prng.integers(seeds[3], kfac.fisher_rows, obs.shape[1])
        fisher = (tf.gather(x, rows, axis=1) for x in (inputs, obs, slope, slope[..., 0]))
        batch = ActorBatch(self.spec, 0, *fisher)
        actor = kfac.observe_actor(Optimized(network, curvature), batch, owners, seeds[2])
        with tf.GradientTape() as tape:
            tape.watch(network)
            action = network(inputs)
        limits = kfac.lr * self.remaining, kfac.kl_clip * self.remaining**2, kfac.damping
        [actor] = descend([actor], [tape.gradient(action, network, slope)], owners, *limits)
        policy = policy._replace(actors=(actor.network,))
        return state | {"policy": policy, "cloning": (actor.optimizer,)}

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
