"""ACKTR (Wu et al., 2017), for several agents as in MA-GAIL's MACK (Song et al., 2018).

Each agent has an actor pi_i(a_i | o_i) and a centralized critic V_i(o, a_-i). With A the
generalised advantage estimate and R = A + V, they take K-FAC steps, inside a trust region, on

    L_actor  = -E[A_i log pi_i(a_i | o_i) + ent_coef H(pi_i)] + bc_coef L_BC
    L_critic = E[(V_i - R_i)^2] / 4

It is the one learner: experts and every imitator differ only in the reward that they give it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mairl.algorithms import bc, gae, kfac
from mairl.algorithms.actors import ActorBatch, actor_batches, observe_actor
from mairl.algorithms.kfac import Kfac, KfacNetwork
from mairl.algorithms.transitions import Transitions, rollout_transitions, weighted_mean
from mairl.config.training import Config
from mairl.environments.base import Steps
from mairl.networks.network import Network
from mairl.policies.policy import Memory, Policy, normalize, sampled
from mairl.utils import graph, prng
from mairl.utils.graph import Metrics
from mairl.utils.groups import (
    Grouped,
    average_shared,
    flatten_time,
    others,
    side_by_side,
    unflatten_time,
)

VALUE_WEIGHT = 0.25
# With normalize_returns the critic works in units of the returns' spread, so one setting suits all.
CRITIC_RATE, CRITIC_KL_CLIP, CRITIC_DAMPING = 0.5, 0.05, 0.1
SCALE_DECAY = 0.9
# Agents that flee the square would otherwise take the critic's values arbitrarily far.
CRITIC_INPUT_LIMIT = 5.0


class Acktr(NamedTuple):
    """The critics, and the optimizers' state. Each field has one entry per group."""

    actor_kfac: tuple[Kfac, ...]
    critics: tuple[KfacNetwork, ...]
    # [agents, 1]: the unit of each critic's output, a moving spread of the returns.
    return_scale: tuple[tf.Tensor, ...]


class GroupBatch(NamedTuple):
    """One group's share of an update, [agents, batch, ...]."""

    own: ActorBatch
    advantage: tf.Tensor
    critic_input: tf.Tensor
    target: tf.Tensor


def init_acktr(rng: np.random.Generator, config: Config, policy: Policy) -> Acktr:
    spec, critics = config.env.spec, []
    for index, owners in enumerate(config.owners):
        critic = config.critic(index).init(rng, owners)
        critics.append(KfacNetwork(critic, kfac.init_kfac(critic)))
    return Acktr(
        tuple(map(kfac.init_kfac, policy.actors)),
        tuple(critics),
        tuple(tf.ones([group.size, 1]) for group in spec.groups),
    )


def critic_inputs(
    config: Config, policy: Policy, obs: Grouped, action: Grouped, memory: Memory = ()
) -> Grouped:
    """(o, a_-i), with the agent's own observation first so that a shared critic can tell who."""
    limit = CRITIC_INPUT_LIMIT
    obs = tuple(tf.clip_by_value(x, -limit, limit) for x in normalize(policy, obs))
    seen = []
    for own in filter(None, (obs, memory)):
        seen += [own, others(own)] if config.settings.critic_obs == "all" else [own]
    return side_by_side(*seen, others(action))


def values(acktr: Acktr, inputs: Grouped) -> tf.Tensor:
    """[agents, batch] for all agents, in the reward's own units."""
    parts = zip(acktr.critics, acktr.return_scale, inputs, strict=True)
    return tf.concat([scale * c.mlp(x)[..., 0] for c, scale, x in parts], axis=0)


def bootstrap_values(
    config: Config, policy: Policy, acktr: Acktr, steps: Steps, seed: tf.Tensor
) -> tf.Tensor:
    """V(o', a'_-i) with a' freshly sampled, [time, agents, envs]; 0 where no return bootstraps."""
    env = config.env
    # An external env may truncate an episode at any step.
    slots = gae.bootstrap_slots(
        steps, 1 if env.external or not config.settings.known_ends else env.spec.horizon
    )
    time, envs = tf.argmax(slots, axis=0, output_type=tf.int32), slots.shape[2]
    picks = tf.reshape(time * envs + tf.range(envs), [-1])
    obs, memory = tf.nest.map_structure(
        lambda x: tf.gather(flatten_time(x), picks, axis=1), (steps.next_obs, steps.next_memory)
    )
    action = sampled(env.spec, policy, obs, seed, memory)
    value = values(acktr, critic_inputs(config, policy, obs, action, memory))
    return tf.reduce_sum(slots[:, :, None] * unflatten_time(value, slots.shape[1]), axis=1)


def actor_loss(actor: Network, batch: GroupBatch, ent_coef: tf.Tensor) -> tf.Tensor:
    """Summed over agents, whose weights are apart, so that each gets its own gradient."""
    pi = batch.own.distribution(actor)
    gain = batch.advantage * pi.log_prob(batch.own.action)
    return -tf.reduce_sum(batch.own.mean(gain + ent_coef * pi.entropy()))


def observe_critic(
    critic: KfacNetwork, x: tf.Tensor, owners: Sequence[int], seed: tf.Tensor
) -> KfacNetwork:
    """Update K-FAC's statistics with the gradient of 2 e V, with e ~ Normal(0, 1)."""
    return kfac.observe(critic, x, lambda output: 2 * prng.normal(seed, output.shape), owners)


def step_group(
    config: Config,
    owners: Sequence[int],
    pair: tuple[KfacNetwork, KfacNetwork],
    batch: GroupBatch,
    expert: ActorBatch | None,
    bc_weight: tf.Tensor,
    remaining: tf.Tensor,
    trains_actor: tf.Tensor,
) -> tuple[KfacNetwork, KfacNetwork]:
    """One K-FAC step of a group's actors and critics."""
    settings, (actor, critic) = config.settings, pair
    # Where the trust region binds, a falling rate alone would leave every step at full size.
    annealed = remaining**2 if settings.anneal else tf.constant(1.0)
    with tf.GradientTape() as tape:
        tape.watch((actor.mlp, critic.mlp))
        loss = actor_loss(actor.mlp, batch, settings.ent_coef * annealed)
        if expert is not None:
            loss += bc_weight * tf.reduce_sum(bc.loss(actor.mlp, expert))
        error = critic.mlp(batch.critic_input)[..., 0] - batch.target
        value_loss = tf.reduce_sum(tf.reduce_mean(tf.square(error), axis=1))
        loss = trains_actor * loss + VALUE_WEIGHT * value_loss
    gradients = tape.gradient(loss, (actor.mlp, critic.mlp))

    limits = settings.lr * remaining, settings.kl_clip * annealed, settings.damping
    if settings.normalize_returns:
        critic_limits = CRITIC_RATE * remaining, CRITIC_KL_CLIP, CRITIC_DAMPING
        [actor] = kfac.descend([actor], gradients[:1], owners, *limits)
        [critic] = kfac.descend([critic], gradients[1:], owners, *critic_limits)
    else:
        actor, critic = kfac.descend(pair, gradients, owners, *limits)
    # Annealed steps start large, so they are measured in a compiled env of the user's too.
    is_users = config.env.external or (settings.anneal and config.env.simulator == "scenario")
    if is_users or actor.kfac.adam or not batch.own.action_space.choices:
        actor = limit_kl(settings.kl_clip * remaining, pair[0], actor, batch.own, owners)
    return actor, critic


def limit_kl(
    kl_clip: tf.Tensor,
    before: KfacNetwork,
    after: KfacNetwork,
    own: ActorBatch,
    owners: Sequence[int],
) -> KfacNetwork:
    """The actor's step, shortened until its real KL is about `kl_clip`.

    A Gaussian's curvature grows as 1 / std^2, faster than K-FAC's averages follow. And in a user's
    env, choices can become so certain that the sampled curvature misses the few that are not.
    Adam's steps have no trust region of their own.
    """
    kl = average_shared(
        own.mean(own.distribution(before.mlp).kl(own.distribution(after.mlp))), owners
    )
    share = tf.sqrt(kl_clip / tf.maximum(kl, kl_clip))[:, None, None]
    mlp = tf.nest.map_structure(lambda old, new: old + share * (new - old), before.mlp, after.mlp)
    return KfacNetwork(
        mlp, after.kfac._replace(velocity=tuple(share * m for m in after.kfac.velocity))
    )


def standardized(advantage: tf.Tensor, alive: tf.Tensor) -> tf.Tensor:
    mean = weighted_mean(alive, advantage)[:, None]
    variance = weighted_mean(alive, tf.square(advantage - mean))[:, None]
    return (advantage - mean) * tf.math.rsqrt(variance + 1e-8)


def return_spread(target: tf.Tensor, reward: tf.Tensor, gamma: float) -> tf.Tensor:
    """The targets' spread, up to the most that rewards of this size could add up to.

    Targets contain the critic's own errors. Without the cap, those would raise its unit, and so
    its step size and its errors, without limit.
    """
    most = tf.sqrt(tf.reduce_mean(tf.square(reward), axis=1, keepdims=True)) / (1 - gamma)
    return tf.minimum(tf.math.reduce_std(target, axis=1, keepdims=True), most) + 1e-3


def rescaled(critic: KfacNetwork, ratio: tf.Tensor) -> KfacNetwork:
    """The critic with its output multiplied by `ratio`, so that a new unit keeps its values."""
    *hidden, last = critic.mlp.layers
    return critic._replace(mlp=critic.mlp.with_layers([*hidden, last * ratio[:, :, None]]))


def update(
    config: Config,
    policy: Policy,
    acktr: Acktr,
    steps: Steps,
    reward: tf.Tensor,
    absorbing_value: tf.Tensor,
    expert: Transitions | None,
    bc_weight: tf.Tensor,
    remaining: tf.Tensor,
    trains_actor: tf.Tensor,
    seed: tf.Tensor,
) -> tuple[Policy, Acktr, Metrics]:
    """Learn from a batch. `reward` is the only reward read; `remaining` falls from 1 to 0."""
    settings, spec = config.settings, config.env.spec
    transitions = rollout_transitions(steps, spec.horizon)
    own = actor_batches(spec, policy, transitions, reward.shape[0])
    critic_input = critic_inputs(
        config, policy, transitions.obs, transitions.action, transitions.memory
    )
    value = values(acktr, critic_input)
    bootstrap_seed, *group_seeds = prng.split(seed, 1 + len(spec.groups))
    advantages = flatten_time(
        gae.advantages(
            steps,
            reward,
            unflatten_time(value, reward.shape[0]),
            bootstrap_values(config, policy, acktr, steps, bootstrap_seed),
            absorbing_value,
            settings.gamma,
            settings.gae_lambda,
        )
    )
    targets = advantages + value
    expert_batches = expert and actor_batches(spec, policy, expert, config.sequence_length)

    def update_group(
        index: int,
    ) -> tuple[KfacNetwork, KfacNetwork, tf.Tensor, tf.Tensor, tf.Tensor]:
        agents, owners = spec.groups[index].agents, config.owners[index]
        advantage, target = advantages[agents], targets[agents]
        old_scale = scale = acktr.return_scale[index]
        if settings.normalize_returns:
            advantage = standardized(advantage, own[index].alive)
            spread = return_spread(target, flatten_time(reward)[agents], settings.gamma)
            scale += (1 - SCALE_DECAY) * (average_shared(spread, owners) - scale)
        batch = GroupBatch(own[index], advantage, critic_input[index], target / old_scale)
        expert_batch = expert_batches[index] if expert_batches else None

        # The last transitions are one step of many envs, so they are the least alike.
        last = batch.own.part(settings.fisher_rows, from_end=True)
        critic_x = batch.critic_input[:, -settings.fisher_rows :]
        actor_seed, critic_seed = prng.split(group_seeds[index], 2)
        before = KfacNetwork(policy.actors[index], acktr.actor_kfac[index])
        actor, critic = graph.repeat(
            settings.g_iters,
            lambda _, pair: step_group(
                config, owners, pair, batch, expert_batch, bc_weight, remaining, trains_actor
            ),
            (
                observe_actor(before, last, owners, actor_seed),
                observe_critic(acktr.critics[index], critic_x, owners, critic_seed),
            ),
        )
        old, new = (last.distribution(each.mlp) for each in (before, actor))
        critic = rescaled(critic, old_scale / scale)
        return actor, critic, scale, last.mean(old.entropy()), last.mean(old.kl(new))

    actors, critics, scales, entropy, kl = zip(
        *map(update_group, range(len(spec.groups))), strict=True
    )
    variance = tf.math.reduce_variance
    metrics = {
        "entropy": tf.concat(entropy, 0),
        "kl": tf.concat(kl, 0),
        "explained_variance": 1 - variance(advantages, 1) / (variance(targets, 1) + 1e-8),
    }
    policy = policy._replace(actors=tuple(actor.mlp for actor in actors))
    return policy, Acktr(tuple(actor.kfac for actor in actors), critics, scales), metrics
