"""What ACKTR and PPO share: a critic for each agent, and generalised advantage estimates."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mairl.algorithms import memory
from mairl.algorithms.actors import ActorBatch, actor_batches
from mairl.algorithms.learners import gae
from mairl.algorithms.learners.learner import Learner
from mairl.algorithms.optimizers.optimizer import Loss, Optimized
from mairl.algorithms.transitions import rollout_transitions, weighted_mean
from mairl.config.parts import Ineffective, Values, option
from mairl.config.task import where
from mairl.environments.base import Steps
from mairl.networks.network import Architecture, Network
from mairl.networks.table import MLP
from mairl.policies.policy import Memory, Policy, clipped_obs, sample_actions
from mairl.utils import prng, tf
from mairl.utils.graph import Metrics
from mairl.utils.groups import (
    Grouped,
    average_shared,
    flatten_time,
    others,
    side_by_side,
    unflatten_time,
)
from mairl.utils.parsers import NON_NEGATIVE, WIDTHS, number, one_of, whole

SCALE_DECAY = 0.9
CRITIC_HIDDEN = option((64, 64), "the critic's hidden widths", WIDTHS)
ANNEAL = option(True, "the entropy bonus, any trust region, or TD3's noise falls to 0")
WARMUP = option(
    40, "updates before the actor's first step; by default at most half", whole(0), tensor=True
)

Pair = tuple[Optimized, Optimized]  # a group's actors and critics


class Critics(NamedTuple):
    """The learner's state. Each field has one entry per group."""

    actor_optimizers: tuple[Any, ...]
    critics: tuple[Optimized, ...]
    # [agents, 1]: the unit of each critic's output, a moving spread of the returns.
    return_scale: tuple[tf.Tensor, ...]


class GroupBatch(NamedTuple):
    """One group's share of an update, [agents, rows, ...]."""

    own: ActorBatch
    advantage: tf.Tensor
    critic_input: tf.Tensor
    target: tf.Tensor


class ActorCritic(Learner):
    reads_actions: ClassVar[bool]  # whether a critic also reads the other agents' actions

    critic_hidden: tuple[int, ...] = CRITIC_HIDDEN
    critic_obs: str = option(
        "all",
        "a critic reads all agents' observations (with ppo, MAPPO), or its own (IPPO)",
        one_of("all", "own"),
    )
    gae_lambda: float = option(0.8, "GAE weight; 1 gives n-step returns", number(0, 1))
    ent_coef: float = option(0.02, "entropy bonus", NON_NEGATIVE, tensor=True)
    anneal: bool = ANNEAL
    normalize_returns: bool = option(
        True, "standardise returns and advantages, and step the critic apart from the actor"
    )
    advantage_floor: float = option(
        0.0, "advantages are standardised by at least this deviation", NON_NEGATIVE, tensor=True
    )
    warmup: int = WARMUP

    presets: ClassVar = {
        "paper": {"critic_hidden": (256, 256), "gae_lambda": 1.0, "ent_coef": 0.0}
        | {"anneal": False, "normalize_returns": False, "warmup": 10}
    }

    def task_defaults(self) -> Values:
        task, external = self.task, self.task.env.external
        entropy = 0.01 if task.looks_far else 0.05
        return where(
            # With less entropy, a speaker often settles for two of its three words.
            (not task.imitates, {"ent_coef": entropy, "gae_lambda": 0.7}),
            (task.uses_true_reward, {"anneal": False}),
            (task.looks_far, {"gae_lambda": 0.9}),
            # With no cloning loss to hold it, a policy must wait for a reward that is not noise.
            (external and (task.clones or not task.imitates), {"warmup": 10}),
            (task.is_opposed or task.env.of_tracks, {"ent_coef": 0.0}),
            # Once it plays like the expert, the reward is noise, which must not be scaled up.
            (task.stays_near_clone, {"ent_coef": 0.0, "advantage_floor": 1.0}),
            # An encoder takes most of an update's time, so a critic runs only its own agent's.
            (task.has_many_agents or task.network != MLP, {"critic_obs": "own"}),
        )

    def ineffective(self) -> Ineffective:
        return {"critic_obs": (len(self.spec.agents) == 1, "with one agent")}

    def memory(self) -> dict[str, int]:
        return {"critic_hidden": memory.factor_bytes(memory.by_group(self.spec, self.critic))}

    @abstractmethod
    def improve(
        self, pair: Pair, batch: GroupBatch, extra_loss: Loss, seed: tf.Tensor
    ) -> tuple[Pair, ActorBatch]:
        """Return a group's actors and critics after their steps, and rows to measure them on."""

    @property
    def annealing(self) -> tf.Tensor:
        # Where a trust region binds, a falling rate alone would leave every step at full size.
        return self.remaining**2 if self.anneal else tf.constant(1.0)

    def actor_loss(
        self, actor: Network, own: ActorBatch, pi: Any, gain: tf.Tensor, extra_loss: Loss
    ) -> tf.Tensor:
        """Return the extra loss less the mean gain and entropy bonus, summed over agents."""
        gain = own.mean(gain + self.ent_coef * self.annealing * pi.entropy())
        return tf.reduce_sum(extra_loss(actor, own) - gain)

    def critic(self, index: int) -> Architecture:
        spec, widths, reads_all = self.spec, self.networks.widths, self.critic_obs == "all"
        inputs = spec.joint_width(widths) if reads_all else widths[index]
        inputs += spec.others_actions(spec.groups[index]) * self.reads_actions
        return Architecture(inputs, self.critic_hidden, 1, self.networks.blocks(index, reads_all))

    def init(self, policy: Policy, rng: np.random.Generator) -> Critics:
        critics = (self.critic(i).init(rng, each) for i, each in enumerate(self.networks.owners))
        return Critics(
            self.optimizer.init_actors(policy),
            tuple(Optimized(each, self.optimizer.init(each)) for each in critics),
            tuple(tf.ones([group.size, 1]) for group in self.spec.groups),
        )

    def share_weights(self, state: Critics) -> Critics:
        pairs = zip(state.critics, self.networks.owners, strict=True)
        return state._replace(
            critics=tuple(Optimized(c.share_weights(o), s) for (c, s), o in pairs)
        )

    def critic_inputs(
        self, policy: Policy, obs: Grouped, action: Grouped, memory: Memory = ()
    ) -> Grouped:
        """Return (o, a_-i), with the own observation first so that a shared critic can tell who."""
        seen = []
        for own in filter(None, (clipped_obs(policy, obs), memory)):
            seen += [own, others(own)] if self.critic_obs == "all" else [own]
        return side_by_side(*seen, *[others(self.without_partners(action))] * self.reads_actions)

    def bootstrap_values(
        self, state: Critics, policy: Policy, steps: Steps, seed: tf.Tensor
    ) -> tf.Tensor:
        """Return V(o', a'_-i) with a' sampled, [time, agents, envs], or 0 where none is needed."""
        is_regular = self.task.known_ends and not self.task.env.may_truncate
        slots = gae.bootstrap_slots(steps, self.spec.horizon if is_regular else 1)
        time, envs = tf.argmax(slots, axis=0, output_type=tf.int32), slots.shape[2]
        picks = tf.reshape(time * envs + tf.range(envs), [-1])
        obs, memory = tf.nest.map_structure(
            lambda x: tf.gather(flatten_time(x), picks, axis=1), (steps.next_obs, steps.next_memory)
        )
        action = sample_actions(self.spec, policy, obs, seed, memory)
        value = values(state, self.critic_inputs(policy, obs, action, memory))
        return tf.reduce_sum(slots[:, :, None] * unflatten_time(value, slots.shape[1]), axis=1)

    def update(
        self, state: Critics, policy: Policy, steps: Steps, extra_loss: Loss, seed: tf.Tensor
    ) -> tuple[Critics, Policy, Metrics]:
        spec, length = self.spec, steps.age.shape[0]
        played = rollout_transitions(steps, spec.horizon)
        own = actor_batches(spec, policy, played, length)
        critic_input = self.critic_inputs(policy, played.obs, played.action, played.memory)
        value = values(state, critic_input)
        bootstrap_seed, *group_seeds = prng.split(seed, 1 + len(spec.groups))
        bootstrap = self.bootstrap_values(state, policy, steps, bootstrap_seed)
        by_time = unflatten_time(value, length), bootstrap, self.gamma, self.gae_lambda
        advantages = flatten_time(gae.advantages(steps, *by_time))
        targets, reward = advantages + value, flatten_time(steps.reward - steps.absorbing)

        def update_group(index: int) -> tuple[Any, ...]:
            agents, owners = spec.groups[index].agents, self.networks.owners[index]
            advantage, target = advantages[agents], targets[agents]
            old_scale = scale = state.return_scale[index]
            if self.normalize_returns:
                advantage = standardize(advantage, own[index].alive, self.advantage_floor)
                spread = return_spread(target, reward[agents], self.gamma)
                scale += (1 - SCALE_DECAY) * (average_shared(spread, owners) - scale)
            batch = GroupBatch(own[index], advantage, critic_input[index], target / old_scale)
            before = Optimized(policy.actors[index], state.actor_optimizers[index])
            pair = before, state.critics[index]
            (actor, critic), rows = self.improve(pair, batch, extra_loss, group_seeds[index])
            old, new = (rows.distribution(each.network) for each in (before, actor))
            critic = rescale(critic, old_scale / scale)
            return *actor, critic, scale, rows.mean(old.entropy()), rows.mean(old.kl(new))

        groups = map(update_group, range(len(spec.groups)))
        actors, optimizers, critics, scales, entropy, kl = zip(*groups, strict=True)
        variance = tf.math.reduce_variance
        metrics = {
            "entropy": tf.concat(entropy, 0),
            "kl": tf.concat(kl, 0),
            "explained_variance": 1 - variance(advantages, 1) / (variance(targets, 1) + 1e-8),
        }
        return Critics(optimizers, critics, scales), policy._replace(actors=actors), metrics


def values(state: Critics, inputs: Grouped) -> tf.Tensor:
    """Return all agents' values, [agents, rows], in the reward's own units."""
    parts = zip(state.critics, state.return_scale, inputs, strict=True)
    return tf.concat([scale * c.network(x)[..., 0] for c, scale, x in parts], axis=0)


def value_loss(critic: Optimized, batch: GroupBatch) -> tf.Tensor:
    """Return the mean squared error, summed over agents, so that each gets its own gradient."""
    error = critic.network(batch.critic_input)[..., 0] - batch.target
    return tf.reduce_sum(tf.reduce_mean(tf.square(error), axis=1))


def standardize(advantage: tf.Tensor, alive: tf.Tensor, floor: float = 0.0) -> tf.Tensor:
    mean = weighted_mean(alive, advantage)[:, None]
    variance = weighted_mean(alive, tf.square(advantage - mean))[:, None]
    return (advantage - mean) * tf.math.rsqrt(tf.maximum(variance, floor**2) + 1e-8)


def return_spread(target: tf.Tensor, reward: tf.Tensor, gamma: float) -> tf.Tensor:
    """Return the targets' spread, up to the most that rewards of this size could add up to.

    Targets contain the critic's own errors. Without the cap, those would raise its unit, and so
    its step size and its errors, without limit.
    """
    most = tf.sqrt(tf.reduce_mean(tf.square(reward), axis=1, keepdims=True)) / (1 - gamma)
    return tf.minimum(tf.math.reduce_std(target, axis=1, keepdims=True), most) + 1e-3


def rescale(critic: Optimized, ratio: tf.Tensor) -> Optimized:
    """Return the critic with its output times `ratio`, so that a new unit keeps its values."""
    *hidden, last = critic.network.layers
    return critic._replace(network=critic.network.with_layers([*hidden, last * ratio[:, :, None]]))
