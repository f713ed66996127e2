"""The training state, and the two steps that advance it: one of cloning, and one update."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import acktr, adversarial, bc, kfac, opponent_model, transitions
from mairl.algorithms.actors import remembered
from mairl.algorithms.transitions import Transitions, rollout_transitions
from mairl.config.training import Config
from mairl.environments.base import Env, Steps
from mairl.policies.policy import Memory, Policy, act, blank_memory, in_turn, init_policy
from mairl.rollouts.rollout import Carry, rollout
from mairl.utils import graph, prng
from mairl.utils.graph import Metrics
from mairl.utils.groups import unflatten_time

CLONING, UPDATING = 0, 1  # each phase has seeds of its own
RANDOM_PLAY = 6  # a seed that the discriminator's own step does not take


class TrainState(NamedTuple):
    """Everything that training changes. A part that the method lacks is ().

    Checkpoints store it under these names, and those of the tuples inside it.
    """

    policy: Policy
    seed: tf.Tensor
    cloned: tf.Tensor  # BC steps taken
    updates: tf.Tensor
    symmetries: tf.Tensor  # for each of the config's, whether it augments the demonstrations
    bc_total: tf.Tensor  # BC steps to take, which early stopping may lower
    opponent_kfac: Any
    bc_kfac: Any = ()
    acktr: Any = ()
    adversary: Any = ()
    envs: Any = ()
    tally: Any = ()  # `EpisodeStats`
    reward_memory: Memory = ()  # in each env, of the recurrent policy that a frozen reward reads


class TrainingData(NamedTuple):
    """What updates read and never change. A part that the method lacks is None."""

    expert: Transitions | None = None
    random_play: Transitions | None = None
    reward: adversarial.FrozenReward | None = None


def init_state(
    config: Config,
    env: Env | None,
    demos: Transitions | None,
    obs_sample: Sequence[np.ndarray] | None,
    given: Policy | None = None,
) -> TrainState:
    settings, method, spec = config.settings, config.method, config.env.spec
    rng = np.random.default_rng(settings.seed)
    policy = given or init_policy(rng, config, obs_sample)
    if settings.in_turn:
        policy = in_turn(spec, config.env.allies, policy)
    opponent_kfac = tuple(map(kfac.init_kfac, policy.opponents))
    seed, env_seed = prng.split(prng.root_seed(settings.seed, prng.TRAINING), 2)
    zero, chosen = tf.constant(0), tf.ones(len(config.symmetries), tf.bool)
    total = tf.constant(settings.bc_iters if method.imitates else 0)
    state = TrainState(policy, seed, zero, zero, chosen, total, opponent_kfac)
    if method.imitates:
        state = state._replace(bc_kfac=tuple(map(kfac.init_kfac, policy.actors)))
    if method.rolls_out and env:
        copies = settings.num_envs
        # Staggered, so that every batch holds early and late parts of episodes.
        ages = tf.constant(np.arange(copies) * spec.horizon // copies * (not env.in_step), tf.int32)
        state = state._replace(
            acktr=acktr.init_acktr(rng, config, policy),
            envs=Carry(env.run(env.reset, env_seed, copies), ages, blank_memory(policy, copies)),
            tally=init_episode_stats(len(spec.agents), copies),
        )
    if config.reward and config.reward.settings.recurrent:
        shape = settings.num_envs, config.reward.settings.hidden[0]
        state = state._replace(reward_memory=tuple(tf.zeros([g.size, *shape]) for g in spec.groups))
    if method.adversarial and demos:
        state = state._replace(adversary=adversarial.init_adversary(rng, config, policy, demos))
    return state


def share_left(done: tf.Tensor, total: int | tf.Tensor) -> tf.Tensor:
    """From 1 to 0 over a phase. The learning rates are multiplied by it."""
    return tf.cast(total - done, tf.float32) / tf.cast(total, tf.float32)


def clone_step(config: Config, state: TrainState, demos: Transitions) -> tuple[TrainState, Metrics]:
    seeds = prng.split(prng.fold(prng.fold(state.seed, CLONING), state.cloned), 3)
    expert = transitions.draw(config, demos, state.symmetries, seeds[0], config.settings.bc_batch)
    remaining = share_left(state.cloned, state.bc_total)
    state, opponent_metrics = model_opponents(config, state, expert, remaining, seeds[2])
    policy, optimizers, metrics = bc.update(
        config, state.policy, state.bc_kfac, expert, remaining, seeds[1]
    )
    state = state._replace(policy=policy, bc_kfac=optimizers, cloned=state.cloned + 1)
    return state, metrics | opponent_metrics


def update_step(
    config: Config, env: Env, state: TrainState, data: TrainingData
) -> tuple[TrainState, Metrics]:
    """Collect a batch and learn from it. With an external env, only the learning is compiled."""
    seeds = prng.split(prng.fold(prng.fold(state.seed, UPDATING), state.updates), 6)
    length = config.settings.timesteps_per_batch // config.settings.num_envs
    acting = partial(act, env.spec, state.policy)
    envs, steps, _ = rollout(env, acting, state.envs, seeds[0], length)
    learning = partial(learn, config) if env.compiles else graph.compiled(partial(learn, config))
    state, metrics = learning(state, steps, data, seeds)
    return state._replace(envs=envs), metrics


def learn(
    config: Config,
    state: TrainState,
    steps: Steps,
    data: TrainingData,
    seeds: Sequence[tf.Tensor],
) -> tuple[TrainState, Metrics]:
    """Reward a batch, then train the discriminators, the opponent models and the policy on it."""
    settings, method, spec = config.settings, config.method, config.env.spec
    _, bc_seed, disc_seed, policy_seed, reward_seed, opponent_seed = seeds
    remaining = share_left(state.updates, settings.updates)
    stats, metrics = count(state.tally, steps)
    if not settings.known_ends:  # then ending must neither pay nor cost
        ended = steps.terminated | steps.truncated
        steps = steps._replace(terminated=tf.zeros_like(ended), truncated=ended)
    batch, length = rollout_transitions(steps, spec.horizon), steps.age.shape[0]

    # An imitator's reward is -1 a step (--algo constant), unless a discriminator gives one.
    reward, absorbing_reward = -steps.alive if method.imitates else steps.reward, tf.constant(0.0)
    steps = steps._replace(reward=None)  # so that nothing below can read the true reward
    expert, bc_weight = None, tf.constant(0.0)
    if data.expert:
        sample_expert = partial(transitions.draw, config, data.expert, state.symmetries)
    if data.expert and settings.bc_coef:
        expert = sample_expert(bc_seed, settings.bc_loss_batch)
        has_cloned = tf.cast(state.cloned >= state.bc_total, tf.float32)  # not in pretraining
        bc_weight = has_cloned * bc.weight(config, data.expert, remaining)
    if method.adversarial or data.reward:
        source = config.reward or config
        weights, scaling = data.reward or (state.adversary.reward_weights, state.policy)
        scored = batch
        if data.reward:
            scored = remembered(spec, scaling, batch._replace(memory=state.reward_memory), length)
            last = tuple(each[:, -settings.num_envs :] for each in scored.next_memory)
            state = state._replace(reward_memory=last)
        learned = adversarial.rewards(
            source, weights, scaling, scored, None if data.reward else reward_seed
        )
        reward = unflatten_time(learned, length)
        absorbing_reward = adversarial.absorbing_reward(source, weights)
        metrics["learned_reward"] = tf.reduce_mean(learned, axis=1)
    if settings.centre_reward:  # the absorbing state's too, so that no policy gains by it
        mean = tf.reduce_mean(reward, axis=[0, 2])[:, None]
        reward, absorbing_reward = reward - mean, absorbing_reward - mean
    if method.adversarial:
        recall = partial(remembered, spec, state.policy, length=config.sequence_length)
        random_play = data.random_play
        if random_play and settings.recurrent:
            sizes = -(-settings.disc_batch // config.sequence_length), config.sequence_length
            seed = prng.fold(disc_seed, RANDOM_PLAY)
            random_play = recall(transitions.sample_sequences(random_play, seed, *sizes))
        adversary, disc_metrics = adversarial.update(
            config,
            state.adversary,
            state.policy,
            lambda seed, count: recall(sample_expert(seed, count)),
            batch,
            random_play,
            remaining,
            disc_seed,
        )
        state, metrics = state._replace(adversary=adversary), metrics | disc_metrics

    state, opponent_metrics = model_opponents(config, state, batch, remaining, opponent_seed)
    policy, learner, policy_metrics = acktr.update(
        config,
        state.policy,
        state.acktr,
        steps,
        reward,
        absorbing_reward / (1 - settings.gamma),
        expert,
        bc_weight,
        remaining,
        tf.cast(state.updates >= settings.warmup, tf.float32),
        policy_seed,
    )
    state = state._replace(policy=policy, acktr=learner, tally=stats, updates=state.updates + 1)
    return state, metrics | opponent_metrics | policy_metrics


def model_opponents(
    config: Config, state: TrainState, batch: Transitions, remaining: tf.Tensor, seed: tf.Tensor
) -> tuple[TrainState, Metrics]:
    if not config.method.opponent_model:
        return state, {}
    policy, optimizers, metrics = opponent_model.update(
        config, state.policy, state.opponent_kfac, batch, remaining, seed
    )
    return state._replace(policy=policy, opponent_kfac=optimizers), metrics


def refresh_inverses(optimizer: str, state: TrainState) -> TrainState:
    """New K-FAC inverses for one field of the state, and for the opponent models."""
    names = optimizer, "opponent_kfac"
    return state._replace(**{name: kfac.refresh_all(getattr(state, name)) for name in names})


class EpisodeStats(NamedTuple):
    running: tf.Tensor  # [agents, envs]: the return so far of each env's episode
    length: tf.Tensor  # [envs]: the steps counted of it


def init_episode_stats(agents: int, envs: int) -> EpisodeStats:
    return EpisodeStats(tf.zeros([agents, envs]), tf.zeros(envs, tf.int32))


def count(stats: EpisodeStats, steps: Steps) -> tuple[EpisodeStats, dict[str, tf.Tensor]]:
    """Per step and env, the length of any whole episode that ended, and the returns so far."""
    ended = steps.terminated | steps.truncated

    def step(time: tf.Tensor, stats: EpisodeStats) -> tuple[EpisodeStats, EpisodeStats]:
        stats = EpisodeStats(stats.running + tf.gather(steps.reward, time), stats.length + 1)
        now = tf.gather(ended, time)
        return EpisodeStats(
            tf.where(now, 0.0, stats.running), tf.where(now, 0, stats.length)
        ), stats

    stats, so_far = graph.scan(ended.shape[0], step, stats, stats)
    # An env's first episode starts part of the way to the horizon, so it is not a whole one.
    whole = ended & (so_far.length == steps.age)
    return stats, {"lengths": tf.where(whole, steps.age, 0), "returns": so_far.running}
