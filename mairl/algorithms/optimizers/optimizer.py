"""The base class of optimizers. Every tensor has a leading axis of agents."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.part import TrainingPart
from mairl.networks.network import Network
from mairl.policies.policy import Policy
from mairl.utils import prng, tf

Loss = Callable[[Network, ActorBatch], tf.Tensor]  # of a group's actors: one number per agent


class Optimized(NamedTuple):
    """A stack of networks with its optimizer's state. Checkpoints store them under these names."""

    network: Network
    optimizer: Any


class Optimizer(TrainingPart):
    """Takes gradient steps. An algorithm or a learner has one, as `self.optimizer`.

    Its state is explicit: `init` makes it, and `step` returns the next.

    Example:
        run = mairl.imitate("simple_spread", algo="bc", optimizer=mairl.Adam(lr=0.001))
    """

    @abstractmethod
    def init(self, network: Network) -> Any:
        """Return the first state for a stack of networks, as a nest of tensors."""

    @abstractmethod
    def step(
        self, optimized: Optimized, gradient: Network, owners: Sequence[int], length: float = 1.0
    ) -> Optimized:
        """Return the networks after a step of that length. Agents of one owner must stay equal."""

    def refresh(self, tree: Any) -> Any:
        """Return a nest of states after the work that is done every `inverse_every` updates."""
        return tree

    def observe(
        self,
        optimized: Optimized,
        x: tf.Tensor,
        score: Callable[[tf.Tensor], tf.Tensor],
        owners: Sequence[int],
    ) -> Optimized:
        """Return it with any curvature updated. score(output) is a sampled log pi's gradient."""
        return optimized

    def observe_actor(
        self, actor: Optimized, batch: ActorBatch, owners: Sequence[int], seed: tf.Tensor
    ) -> Optimized:
        """Return it with any curvature updated, at actions that are sampled from the actor."""
        return actor

    def init_actors(self, policy: Policy) -> tuple[Any, ...]:
        """Return the first state for all of a policy's actors, which `minimize` takes."""
        return tuple(map(self.init, policy.actors))

    def minimize(
        self,
        states: Sequence[Any],
        policy: Policy,
        batches: Sequence[ActorBatch],
        loss: Loss,
        seed: tf.Tensor,
        length: float = 1.0,
    ) -> tuple[tuple[Any, ...], Policy, tf.Tensor]:
        """Return the states and the policy after a step of every actor, and each agent's loss."""
        stepped, losses = [], []
        for batch, owners in zip(batches, self.networks.owners, strict=True):
            actor = Optimized(policy.actors[batch.group], states[batch.group])
            actor = self.observe_actor(actor, batch, owners, prng.fold(seed, batch.group))
            with tf.GradientTape() as tape:
                tape.watch(actor.network)
                losses.append(loss(actor.network, batch))
            if (shape := losses[-1].shape) != [len(owners)]:
                raise ValueError(
                    f"a loss needs a number for each agent, not {shape}: take batch.mean"
                )
            gradient = tape.gradient(losses[-1], actor.network)
            stepped.append(self.step(actor, gradient, owners, length))
        actors, states = zip(*stepped, strict=True)
        return states, policy._replace(actors=actors), tf.concat(losses, 0)
