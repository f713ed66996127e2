"""Closed-loop cloning of tracks with a variety loss (Gupta et al., 2018).

The policy has no noise. It reads a latent code z, which each agent draws for an episode. From a
recorded moment all agents are simulated together, several times, and with x the recording

    L = min_k d(x_k, x) + d(x_0, x) + collision_coef sum_t relu(clearance - nearest_t)

for each, where d is the mean distance over the episode. Sample 0 has z = 0, and is the one
prediction. The last term is TrafficSim's common-sense loss (Suo et al., 2021). Gradients reach the
actions through the kinematics, and not through what is observed later.
"""

from functools import partial

import numpy as np
import tensorflow as tf

from mairl.algorithms import kfac
from mairl.algorithms.actors import ActorBatch, observe_actor
from mairl.algorithms.kfac import KfacNetwork
from mairl.algorithms.train_step import UPDATING, TrainingData, TrainState, share_left
from mairl.config.training import Config
from mairl.environments.tracks import env as tracks
from mairl.environments.tracks.env import Crowd, TracksEnv, length
from mairl.policies.policy import act, actor_inputs
from mairl.rollouts.rollout import Carry, rollout
from mairl.utils import prng
from mairl.utils.graph import Metrics

FINAL_WEIGHT = 0.5  # of the last step's distance, beside the mean over all
CENTRAL_WEIGHT = 0.5
# The share of a run over which the collision loss rises. At full weight from the start, it would
# keep the samples from ever spreading out.
RAMP = 0.4
# A collision is mostly blamed on the last few actions: the earlier ones could not foresee it.
BLAME_DECAY = 0.3


def chosen(values: tf.Tensor, samples: tf.Tensor) -> tf.Tensor:
    """Of [time, samples, agents, ...], each agent's own `samples`, [count, agents]."""
    agents = values.shape[2]
    rows = tf.reshape(values, [values.shape[0], -1, *values.shape[3:]])
    return tf.gather(rows, samples * agents + tf.range(agents), axis=1)


def distance(start: Crowd, paths: tf.Tensor) -> tf.Tensor:
    """From paths [time, samples, agents, 2] to the recording, where that was seen."""
    steps = paths.shape[0]
    recorded = tf.transpose(tf.reshape(start.future, [-1, steps, 2]), [1, 0, 2])[:, None]
    seen = tf.transpose(tf.reshape(tf.cast(start.seen, tf.float32), [-1, steps]))[:, None]
    errors = seen * length(paths - recorded)
    return tf.reduce_mean(errors, axis=0) + FINAL_WEIGHT * errors[-1]


def nearest_others(states: Crowd) -> tf.Tensor:
    """[time, copies, 2]: where each agent's nearest neighbour is, or else a place far away."""
    flat = Crowd(*(tf.reshape(x, [-1, *x.shape[2:]]) for x in states))
    squares = tracks.squared_distances(flat, flat.position, flat.position)
    nearness, which = tf.math.top_k(-squares, 1)
    found = tf.gather(flat.position, which[..., 0], batch_dims=1)
    return tf.where(nearness > -tracks.FAR, found, tracks.FAR**0.5)


def update_step(
    config: Config, env: TracksEnv, state: TrainState, _data: TrainingData
) -> tuple[TrainState, Metrics]:
    settings, world, steps = config.settings, env.world, env.spec.horizon
    agents, count = settings.timesteps_per_batch // steps, 1 + settings.samples
    seeds = prng.split(prng.fold(prng.fold(state.seed, UPDATING), state.updates), 4)
    start = env.reset(seeds[0], agents)
    latent = tracks.latents(seeds[1], settings.samples, tuple(start.known.shape))
    crowd = tracks.repeated(start, tf.concat([tf.zeros_like(latent[:1]), latent], 0))
    carry = Carry(crowd, tf.zeros(count * agents, tf.int32))
    _, played, states = rollout(env, partial(act, env.spec, state.policy), carry, seeds[2], steps)

    def by_sample(values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [steps, count, agents, -1])

    def overlap(paths: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.relu(world.clearance - length(paths - others)), axis=0)

    # Only three of an agent's samples have a gradient: the central, the best and the most crowded.
    paths, others = by_sample(states.position), by_sample(nearest_others(states))
    overlaps = overlap(paths, others)
    best = 1 + tf.argmin(distance(start, paths)[1:], output_type=tf.int32)
    samples = tf.stack([0 * best, best, 1 + tf.argmax(overlaps[1:], output_type=tf.int32)])
    remaining = share_left(state.updates, settings.updates)
    collision_coef = settings.collision_coef * tf.minimum((1 - remaining) / RAMP, 1) ** 2
    alive, own = env.alive(start)[0], chosen(paths, samples)
    with tf.GradientTape() as tape:
        tape.watch(own)
        central, least = tf.unstack(distance(start, own[:, :2]))
        crowding = overlap(own[:, 2], chosen(others, samples)[:, 2])
        loss = alive * (least + CENTRAL_WEIGHT * central + collision_coef * crowding)
    # An acceleration moves each later position by the number of steps that it has acted for.
    lags = np.tril(1 + np.subtract.outer(range(steps), range(steps))).astype(np.float32)
    effects = np.stack([lags, lags, lags * BLAME_DECAY ** (lags - 1)])
    slope = tf.einsum("kts,tkad->skad", effects, tape.gradient(loss, own))
    before = tf.concat([crowd.velocities[None], states.velocities[:-1]], 0)
    headings = chosen(by_sample(tracks.heading_of(before)), samples)
    slope = tracks.in_frame(slope, headings) * world.acceleration / agents

    obs = tf.reshape(chosen(by_sample(played.obs[0]), samples), [1, -1, env.spec.obs_sizes[0]])
    [inputs], slope = actor_inputs(state.policy, (obs,)), tf.reshape(slope, [1, -1, 2])
    [network], [optimizer], [owners] = state.policy.actors, state.bc_kfac, config.owners
    if settings.bc_iters:  # cloning's curvature knows nothing of the central sample
        optimizer = tf.cond(state.updates == 0, lambda: kfac.init_kfac(network), lambda: optimizer)
    actor = KfacNetwork(network, optimizer)
    rows = prng.integers(seeds[3], settings.fisher_rows, obs.shape[1])
    fisher = (tf.gather(x, rows, axis=1) for x in (inputs, obs, slope, slope[..., 0]))
    actor = observe_actor(actor, ActorBatch(env.spec.actions[0], *fisher), owners, seeds[2])
    with tf.GradientTape() as tape:
        tape.watch(actor.mlp)
        action = actor.mlp(inputs)
    limits = settings.lr * remaining, settings.kl_clip * remaining**2, settings.damping
    [actor] = kfac.descend([actor], [tape.gradient(action, actor.mlp, slope)], owners, *limits)

    policy = state.policy._replace(actors=(actor.mlp,))
    state = state._replace(policy=policy, bc_kfac=(actor.kfac,), updates=state.updates + 1)
    metrics = {"variety_loss": least, "central_loss": central}
    metrics["overlap"] = tf.reduce_mean(overlaps, axis=0)
    return state, {name: tf.reduce_mean(alive * each)[None] for name, each in metrics.items()}
