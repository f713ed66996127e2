"""Training on tracks through the kinematics: a loss on simulated paths gives each action a slope.

Gradients do not pass through what is observed later, nor through walls.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.bc import Cloning
from mairl.algorithms.optimizers.kfac import Kfac, descend
from mairl.algorithms.optimizers.optimizer import Optimized
from mairl.algorithms.reinforcement import Online
from mairl.environments.tracks.crowd import Crowd, heading_of, in_frame
from mairl.policies.policy import Policy, act, actor_inputs
from mairl.rollouts.rollout import Carry, rollout
from mairl.utils import prng, tf


class Played(NamedTuple):
    """An episode of every agent. The leading axes are [time, agents]."""

    obs: tf.Tensor
    heading: tf.Tensor  # in whose frame it acted
    position: tf.Tensor  # after each step
    states: Crowd  # likewise, as [time, scenes, slots]
    last: Crowd


def effects(steps: int, decay: float = 1.0) -> np.ndarray:
    """Return [2, later step, action's step]: how far an acceleration moves a position and velocity.

    With `decay`, it fades, as it does for an agent that reacts.
    """
    lags = np.tril(1 + np.subtract.outer(range(steps), range(steps)))
    return (np.stack([lags, lags > 0]) * decay ** np.maximum(lags - 1, 0)).astype(np.float32)


def recording_of(start: Crowd) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the recorded positions [time, agents, 2], and [time, agents] 1 where they count."""
    steps, counts = start.seen.shape[-1], start.seen & (start.present & ~start.replayed)[..., None]
    future = tf.transpose(tf.reshape(start.future, [-1, steps, 2]), [1, 0, 2])
    return future, tf.transpose(tf.reshape(tf.cast(counts, tf.float32), [-1, steps]))


class ClosedLoop(Online, Cloning):
    has_latent = True
    optimizer: Kfac

    def play(self, policy: Policy, start: Crowd, seed: tf.Tensor) -> Played:
        env: Any = self.simulator
        steps, agents = self.spec.horizon, np.prod(start.known.shape)
        carry = Carry(start := env.begin(start), tf.zeros(agents, tf.int32))
        carry, played, states = rollout(env, partial(act, env.spec, policy), carry, seed, steps)
        before = tf.concat([start.velocities[None], states.velocities[:-1]], 0)
        heading, position = (
            tf.reshape(x, [steps, agents, 2]) for x in (heading_of(before), states.position)
        )
        return Played(played.obs[0][:, 0], heading, position, states, carry.state)

    def descend(
        self, policy: Policy, curvature: Any, parts: list[tuple[Any, Any, Any]], seed: tf.Tensor
    ) -> Optimized:
        """Return the actor after a step, from observations, headings and the actions' slopes."""
        obs, heading, slope = (
            tf.concat([tf.reshape(x, [1, -1, x.shape[-1]]) for x in each], 1)
            for each in zip(*parts, strict=True)
        )
        env: Any = self.simulator
        slope, kfac = in_frame(slope, heading) * env.world.acceleration, self.optimizer
        [inputs], [network] = actor_inputs(policy, (obs,)), policy.actors
        [owners] = self.networks.owners
        # Cloning's curvature knows nothing of the latent code.
        curvature = tf.cond(self.done == 0, lambda: kfac.init(network), lambda: curvature)
        rows = prng.integers(prng.fold(seed, 3), kfac.fisher_rows, obs.shape[1])
        fisher = (tf.gather(x, rows, axis=1) for x in (inputs, obs, slope, slope[..., 0]))
        batch, actor = ActorBatch(self.spec, 0, *fisher), Optimized(network, curvature)
        actor = kfac.observe_actor(actor, batch, owners, prng.fold(seed, 2))
        with tf.GradientTape() as tape:
            tape.watch(network)
            action = network(inputs)
        limits = kfac.lr * self.remaining, kfac.kl_clip * self.remaining**2, kfac.damping
        return descend([actor], [tape.gradient(action, network, slope)], owners, *limits)[0]
