"""The one policy type."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mairl.environments.spec import Spec
from mairl.policies import networks
from mairl.policies.distributions import Uniform, distribution
from mairl.policies.fields import DETERMINISTIC, TANH, scaling_of
from mairl.policies.stored import StoredPolicy
from mairl.utils import graph, prng
from mairl.utils.graph import to_tensors
from mairl.utils.groups import Grouped, joint, side_by_side

NEAR = 0.1  # keeps the logarithm of a length finite

Memory = tuple[tf.Tensor, ...]  # [agents, batch, units] for each GRU; () if there is none


class Policy(NamedTuple):
    """The networks and scalings have one entry per group of like agents."""

    actors: tuple[networks.Mlp, ...]  # one with no layers plays continuous actions at random
    obs_mean: tuple[tf.Tensor, ...]
    obs_std: tuple[tf.Tensor, ...]
    # Opponent models, if the method has them: o_i to each other agent's distribution.
    opponents: tuple[networks.Mlp, ...] = ()
    # With --distances: linear maps from o_i to vectors, whose lengths the networks read too.
    spans: tuple[tf.Tensor, ...] = ()
    # If agents act in turn: [agents, 1, joint action], 1 for the actions that each actor reads.
    predecessors: tuple[tf.Tensor, ...] = ()
    # The rest are used by evolved policies and mixed teams only.
    grus: tuple[networks.Gru, ...] = ()  # recurrent layers, before the actors
    traits: tuple[str, ...] = ()  # "tanh" in place of ReLU, and "deterministic"
    # Other policies that act for some of the agents, each with a mask over the agents.
    substitutes: tuple[tuple[tf.Tensor, "Policy"], ...] = ()


def init_policy(
    rng: np.random.Generator,
    spec: Spec,
    hidden: Sequence[int],
    output_gain: float,
    owners: Sequence[Sequence[int]],
    sample: Sequence[np.ndarray] | None,
    models_opponents: bool = False,
    spans: Sequence[np.ndarray] = (),
) -> Policy:
    """An untrained policy that standardises by `sample`: [agents, batch, features] per group."""
    actors, means, stds, opponents = [], [], [], []
    for index, group in enumerate(spec.groups):
        obs = np.zeros((1, 1, group.obs_size), np.float32) if sample is None else sample[index]
        mean, std = scaling_of(with_lengths(obs, spans[index]).numpy() if spans else obs)
        predicted = spec.others_outputs(group) * models_opponents
        sizes = (len(mean) + predicted, *hidden, group.action.outputs)
        actors.append(networks.init_mlp(rng, owners[index], sizes, output_gain))
        if models_opponents:
            sizes = (len(mean), *hidden, predicted)
            opponents.append(networks.init_mlp(rng, owners[index], sizes, output_gain))
        means.append(tf.constant(mean))
        stds.append(tf.constant(std))
    return Policy(
        tuple(actors), tuple(means), tuple(stds), tuple(opponents), tuple(map(tf.constant, spans))
    )


def in_turn(spec: Spec, teams: Sequence[Sequence[int]], policy: Policy) -> Policy:
    """The policy with actors that also read the actions of the teammates before them.

    That factors a team's joint policy by the chain rule, pi(a | o) = prod_i pi_i(a_i | o_i, a_<i).
    The new weights are 0, so at first it acts as before.
    """
    if policy.predecessors:
        return policy
    reads = np.zeros([len(spec.agents)] * 2, np.float32)
    for team in teams:
        reads[np.ix_(team, team)] = np.tri(len(team), k=-1)
    masks = np.repeat(reads, spec.action_sizes, axis=1)[:, None]

    def widened(layer: tf.Tensor) -> tf.Tensor:
        weights = tf.pad(layer[:, :-1], [(0, 0), (0, masks.shape[-1]), (0, 0)])
        return tf.concat([weights, layer[:, -1:]], axis=1)

    return policy._replace(
        actors=tuple((widened(first), *rest) for first, *rest in policy.actors),
        predecessors=tuple(tf.constant(masks[group.agents]) for group in spec.groups),
    )


def takes_turns(policy: Policy) -> bool:
    return bool(policy.predecessors) or any(takes_turns(each) for _, each in policy.substitutes)


def on_device(policy: Policy | StoredPolicy) -> Policy:
    """The policy as tensors."""
    return policy if isinstance(policy, Policy) else policy_of_fields(policy.fields)


def policy_of_fields(fields: Mapping[str, Any]) -> Policy:
    own = dict(fields)
    traits, substitutes = own.pop("traits", ()), own.pop("substitutes", ())
    others = tuple((tf.constant(a, tf.float32), policy_of_fields(f)) for a, f in substitutes)
    return Policy(**to_tensors(own), traits=traits, substitutes=others)


def with_lengths(obs: tf.Tensor, spans: tf.Tensor) -> tf.Tensor:
    """The logarithm tells small distances apart, such as that to a goal."""
    x, y = tf.split(tf.matmul(obs, spans), 2, axis=-1)
    return tf.concat([obs, tf.math.log(tf.sqrt(x * x + y * y) + NEAR)], axis=-1)


def normalize(policy: Policy, obs: Grouped) -> Grouped:
    obs = tuple(map(with_lengths, obs, policy.spans)) or obs
    parts = zip(obs, policy.obs_mean, policy.obs_std, strict=True)
    return tuple((value - mean) / std for value, mean, std in parts)


def actor_inputs(policy: Policy, obs: Grouped, action: Grouped = ()) -> Grouped:
    """The standardised observations, any opponent model's logits, and predecessors' actions."""
    parts = [obs := normalize(policy, obs)]
    if policy.opponents:
        parts.append(tuple(map(networks.forward, policy.opponents, obs)))
    if policy.predecessors:
        parts.append(tuple(mask * joint(action) for mask in policy.predecessors))
    return side_by_side(*parts)


def own_outputs(
    policy: Policy, obs: Grouped, memory: Memory, action: Grouped = ()
) -> tuple[Grouped, Memory]:
    """The actors' outputs and their new memory, without the substitutes'."""
    inputs = actor_inputs(policy, obs, action)
    if policy.grus:
        inputs = memory = tuple(map(networks.gru_step, policy.grus, memory, inputs))
    activation = tf.tanh if TANH in policy.traits else tf.nn.relu
    pairs = zip(policy.actors, inputs, strict=True)
    return tuple(
        networks.forward(actor, x, activation) if actor else x for actor, x in pairs
    ), memory


def distributions(
    spec: Spec, policy: Policy, obs: Grouped, outputs: Grouped | None = None
) -> list[Any]:
    outputs = outputs or own_outputs(policy, obs, ())[0]
    return [
        distribution(group.action, output, seen)
        if actor
        else Uniform(group.action, seen.shape[:-1])
        for group, actor, output, seen in zip(spec.groups, policy.actors, outputs, obs, strict=True)
    ]


def log_probs(spec: Spec, policy: Policy, obs: Grouped, action: Grouped) -> tf.Tensor:
    """log pi_i(a_i | o_i), or log pi_i(a_i | o_i, a_<i) in turn: [agents, batch]."""
    outputs, _ = own_outputs(policy, obs, (), action)
    pairs = zip(distributions(spec, policy, obs, outputs), action, strict=True)
    return tf.concat([pi.log_prob(taken) for pi, taken in pairs], axis=0)


def blank_memory(policy: Policy, copies: int) -> Memory:
    """At an episode's start: the policy's own, and then each substitute's."""
    own = (tf.zeros([gru[1].shape[-3], copies, gru[1].shape[-1] // 3]) for gru in policy.grus)
    others = (each for _, other in policy.substitutes for each in blank_memory(other, copies))
    return (*own, *others)


def act(
    spec: Spec,
    policy: Policy,
    obs: Grouped,
    memory: Memory,
    seed: tf.Tensor,
    alive: tf.Tensor | None = None,
    det: bool = False,
) -> tuple[Grouped, Memory]:
    """A sample of each agent's action, or with `det` the likeliest, and the memory after it.

    `alive` is [agents, batch, 1]. To those who act after it, an absent agent's action is 0.
    """
    if not takes_turns(policy):
        return act_given(spec, policy, obs, (), memory, seed, det)

    # Every pass draws the same noise, so the k-th pass settles the k-th agent's action for good.
    def turn(_: tf.Tensor, last: tuple[Grouped, Memory]) -> tuple[Grouped, Memory]:
        pairs = zip(spec.groups, last[0], strict=True)
        seen = tuple(a if alive is None else a * alive[..., g.agents, :, :] for g, a in pairs)
        return act_given(spec, policy, obs, seen, memory, seed, det)

    pairs = zip(spec.groups, obs, strict=True)
    zeros = tuple(tf.zeros([*each.shape[:-1], group.action_size]) for group, each in pairs)
    return graph.repeat(len(spec.agents), turn, (zeros, memory))


def act_given(
    spec: Spec,
    policy: Policy,
    obs: Grouped,
    earlier: Grouped,
    memory: Memory,
    seed: tf.Tensor,
    det: bool,
) -> tuple[Grouped, Memory]:
    """All agents at once. Those that act in turn read their predecessors' actions in `earlier`."""
    outputs, kept = own_outputs(policy, obs, memory[: len(policy.grus)], earlier)
    action = tuple(
        pi.mode() if det or DETERMINISTIC in policy.traits else pi.sample(prng.fold(seed, index))
        for index, pi in enumerate(distributions(spec, policy, obs, outputs))
    )
    for agents, other in policy.substitutes:
        theirs, remembered = act_given(spec, other, obs, earlier, memory[len(kept) :], seed, det)
        parts = zip(spec.groups, theirs, action, strict=True)
        action = tuple(tf.where(agents[g.agents, None, None] > 0, a, b) for g, a, b in parts)
        kept += remembered
    return action, kept


def sampled(spec: Spec, policy: Policy, obs: Grouped, seed: tf.Tensor) -> Grouped:
    """The actions of a policy that has no memory."""
    return act(spec, policy, obs, (), seed)[0]


def act_as_members(
    spec: Spec,
    members: int,
    policy: Policy,
    obs: Grouped,
    memory: Memory,
    seed: tf.Tensor,
    alive: tf.Tensor,
) -> tuple[Grouped, Memory]:
    """`act` for a population, whose weights have a leading axis. Each has a slice of the batch."""

    def apart(x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.reshape(x, [x.shape[0], members, -1, x.shape[2]]), [1, 0, 2, 3])

    def together(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(x, [1, 0, 2, 3]), [x.shape[1], -1, x.shape[3]])

    obs, memory, alive = tf.nest.map_structure(apart, (obs, memory, alive))
    return tf.nest.map_structure(together, act(spec, policy, obs, memory, seed, alive))
