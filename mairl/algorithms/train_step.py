"""The training state, and the two steps that advance it for every method."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import (
    acktr,
    adversarial,
    augmentation,
    bc,
    discriminator,
    episode_stats,
    kfac,
    opponent_model,
)
from mairl.algorithms.acktr import Metrics
from mairl.algorithms.transitions import Transitions, rollout_transitions
from mairl.config.training import Config
from mairl.environments.base import Env, Steps
from mairl.policies.policy import Policy, act, init_policy
from mairl.rollouts.rollout import Carry, rollout, start
from mairl.utils import graph, prng
from mairl.utils.groups import unflatten_time

ANCHOR_ROWS = 256  # demonstration rows in the cloning term of a policy step


class TrainState(NamedTuple):
    """Everything that training changes. A part that the method lacks is ()."""

    policy: Policy
    seed: tf.Tensor
    cloned: tf.Tensor  # cloning steps taken
    updates: tf.Tensor
    bc_kfac: Any
    acktr: Any
    adversary: Any
    envs: Any
    tally: Any
    opponent_kfac: Any
    symmetries: tf.Tensor  # for each of the config's, whether demonstrations go through it
    bc_total: tf.Tensor  # cloning steps to take, which a trial may lower


def init_state(
    config: Config,
    env: Env | None,
    demos: Transitions | None,
    obs_sample: Sequence[np.ndarray] | None,
    given: Policy | None = None,
) -> TrainState:
    settings, method, spec = config.settings, config.method, config.env.spec
    rng = np.random.default_rng(settings.seed)
    policy = given or init_policy(
        rng,
        spec,
        settings.hidden,
        settings.init_gain,
        config.owners,
        obs_sample,
        method.opponent_model,
        config.spans,
    )
    opponent_kfac = tuple(map(kfac.init_kfac, policy.opponents))
    seed, env_seed = prng.split(prng.root_seed(settings.seed, prng.TRAINING), 2)
    zero, chosen = tf.constant(0), tf.ones(len(config.symmetries), tf.bool)
    total = tf.constant(settings.bc_iters if method.imitates else 0)
    state = TrainState(policy, seed, zero, zero, (), (), (), (), (), opponent_kfac, chosen, total)
    if method.imitates:
        state = state._replace(bc_kfac=tuple(map(kfac.init_kfac, policy.actors)))
    if method.rolls_out and env:
        copies = settings.num_envs
        # Staggered clocks, so that every batch holds early and late parts of episodes.
        ages = tf.constant(np.arange(copies) * spec.horizon // copies, tf.int32)
        state = state._replace(
            acktr=acktr.init_acktr(rng, config, policy),
            envs=Carry(start(env, env_seed, copies).state, ages),
            tally=episode_stats.init_episode_stats(len(spec.agents), copies),
        )
    if method.adversarial and demos:
        state = state._replace(adversary=adversarial.init_adversary(rng, config, demos))
    return state


def share_left(done: tf.Tensor, total: int | tf.Tensor) -> tf.Tensor:
    return tf.cast(total - done, tf.float32) / tf.cast(total, tf.float32)


def model_opponents(
    config: Config, state: TrainState, rows: Transitions, remaining: tf.Tensor, seed: tf.Tensor
) -> tuple[TrainState, Metrics]:
    if not config.method.opponent_model:
        return state, {}
    policy, optimizers, metrics = opponent_model.update(
        config, state.policy, state.opponent_kfac, rows, remaining, seed
    )
    return state._replace(policy=policy, opponent_kfac=optimizers), metrics


def clone_step(config: Config, state: TrainState, demos: Transitions) -> tuple[TrainState, Metrics]:
    settings = config.settings
    seeds = prng.split(prng.fold(prng.fold(state.seed, 0), state.cloned), 3)
    rows = augmentation.draw(config, demos, state.symmetries, seeds[0], settings.bc_batch)
    remaining = share_left(state.cloned, state.bc_total)
    state, opponent_metrics = model_opponents(config, state, rows, remaining, seeds[2])
    policy, optimizers, metrics = bc.clone(
        config, state.policy, state.bc_kfac, rows, remaining, seeds[1]
    )
    state = state._replace(policy=policy, bc_kfac=optimizers, cloned=state.cloned + 1)
    return state, metrics | opponent_metrics


def update_step(
    config: Config, env: Env, state: TrainState, demos: Transitions | None
) -> tuple[TrainState, Metrics]:
    """Collect a batch and learn from it. Around an external env, only the learning is compiled."""
    settings = config.settings
    seeds = prng.split(prng.fold(prng.fold(state.seed, 1), state.updates), 6)
    length = settings.timesteps_per_batch // settings.num_envs
    envs, steps, _ = rollout(
        env, partial(act, env.spec, state.policy), state.envs, seeds[0], length
    )
    learning = partial(learn, config)
    state, metrics = (learning if env.compiles else graph.compiled(learning))(
        state, steps, demos, seeds
    )
    return state._replace(envs=envs), metrics


def learn(
    config: Config,
    state: TrainState,
    steps: Steps,
    demos: Transitions | None,
    seeds: Sequence[tf.Tensor],
) -> tuple[TrainState, Metrics]:
    """Reward a batch, then step the discriminators, opponent models and policy."""
    settings, method, spec = config.settings, config.method, config.env.spec
    remaining, length = share_left(state.updates, settings.updates), steps.age.shape[0]
    counts, metrics = episode_stats.count(state.tally, steps)
    rows = rollout_transitions(steps, spec.horizon)

    reward, reward_at_end = steps.reward, tf.constant(0.0)
    anchor = None
    if method.imitates and demos:
        reward = -steps.alive
        steps = steps._replace(reward=None)  # from here on an imitator cannot read the true one
        draw = partial(augmentation.draw, config, demos, state.symmetries)
        if settings.bc_coef:
            anchor = draw(seeds[1], ANCHOR_ROWS)
        if method.adversarial:
            guessed = None
            if method.opponent_model:
                guessed = opponent_model.guess(spec, state.policy, rows, seeds[4])
            weights = state.adversary.weights
            reward = discriminator.rewards(config, weights, state.policy, rows, guessed)
            reward_at_end = discriminator.reward_at_end(config, weights)
            metrics["learned_reward"] = tf.reduce_mean(reward, axis=1)
            reward = unflatten_time(reward, length)
            trained, disc_metrics = adversarial.update(
                config, state.adversary, state.policy, draw, rows, remaining, seeds[2]
            )
            state, metrics = state._replace(adversary=trained), metrics | disc_metrics

    state, opponent_metrics = model_opponents(config, state, rows, remaining, seeds[5])
    policy, learners, policy_metrics = acktr.update(
        config,
        state.policy,
        state.acktr,
        steps,
        reward,
        reward_at_end / (1 - settings.gamma),
        anchor,
        remaining,
        tf.cast(state.updates >= settings.warmup, tf.float32),
        seeds[3],
    )
    state = state._replace(policy=policy, acktr=learners, tally=counts, updates=state.updates + 1)
    return state, metrics | opponent_metrics | policy_metrics
