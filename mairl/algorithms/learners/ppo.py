"""PPO (Schulman et al., 2017): IPPO (de Witt et al., 2020) or MAPPO (Yu et al., 2022).

Each agent's critic reads its own observation, or those of all. With A the generalised advantage
estimate, R = A + V, and r the ratio of pi to the policy that played, several passes of minibatches
minimise

    L_actor  = -E[min(r A, clip(r, 1 - clip, 1 + clip) A) + ent_coef H(pi_i)] + bc_coef L_BC
    L_critic = E[(V_i - R_i)^2] / 2
"""

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.learners.actor_critic import ActorCritic, GroupBatch, Pair, value_loss
from mairl.algorithms.optimizers.optimizer import Loss
from mairl.config.parts import option
from mairl.utils import graph, prng, tf
from mairl.utils.parsers import FRACTION, whole

LARGEST_LOG_RATIO = 10.0  # a narrow Gaussian's ratio could overflow
MEASURED_ROWS = 200  # for the entropy and KL that are logged


class Ppo(ActorCritic):
    """PPO. With critic_obs="all" it is MAPPO, and with "own" IPPO.

    Example:
        run = mairl.imitate("simple_spread", algo="gail", learner=mairl.Ppo(clip=0.1))
    """

    name, reads_actions = "ppo", False
    clip: float = option(0.2, "PPO: how far the ratio of pi may move", FRACTION, tensor=True)
    epochs: int = option(2, "PPO: passes over each batch", whole(1, 1000))
    minibatches: int = option(
        2, "PPO: steps in each pass, and at most one for each sequence", whole(1, 10**6)
    )

    def objective(self, ratio: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
        """Return what the actor maximises, elementwise."""
        clipped = tf.clip_by_value(ratio, 1 - self.clip, 1 + self.clip)
        return tf.minimum(ratio * advantage, clipped * advantage)

    def improve(
        self, pair: Pair, batch: GroupBatch, extra_loss: Loss, seed: tf.Tensor
    ) -> tuple[Pair, ActorBatch]:
        own, count = batch.own, min(self.minibatches, batch.own.sequences)
        played = own.distribution(pair[0].network).log_prob(own.action)
        # A recurrent actor needs whole sequences. Those left over wait for another pass.
        orders = tf.argsort(prng.uniform(seed, [self.epochs, own.sequences]))
        picks = tf.reshape(orders[:, : own.sequences // count * count], [self.epochs * count, -1])

        def step(index: tf.Tensor, pair: Pair) -> Pair:
            rows = own.rows_of(sequences := graph.unfused(tf.gather(picks, index)))
            *rest, log_pi = (tf.gather(each, rows, axis=1) for each in (*batch[1:], played))
            part = GroupBatch(own.take(sequences), *rest)
            return self.step(pair, part, log_pi, extra_loss, prng.fold(seed, index))

        return graph.repeat(self.epochs * count, step, pair), own.part(MEASURED_ROWS)

    def step(
        self, pair: Pair, batch: GroupBatch, played: tf.Tensor, extra_loss: Loss, seed: tf.Tensor
    ) -> Pair:
        """Return a group's actors and critics after a step. `played` is log pi when they played."""
        own, optimizer, owners = batch.own, self.optimizer, self.networks.owners[batch.own.group]
        actor_seed, critic_seed = prng.split(seed, 2)
        actor = optimizer.observe_actor(pair[0], own, owners, actor_seed)
        critic = optimizer.observe(
            pair[1], batch.critic_input, lambda y: prng.normal(critic_seed, y.shape), owners
        )
        with tf.GradientTape() as tape:
            tape.watch((actor.network, critic.network))
            pi = own.distribution(actor.network)
            ratio = tf.exp(tf.minimum(pi.log_prob(own.action) - played, LARGEST_LOG_RATIO))
            gain = self.objective(ratio, batch.advantage)
            loss = self.actor_loss(actor.network, own, pi, gain, extra_loss)
            loss += value_loss(critic, batch) / 2
        gradients = tape.gradient(loss, (actor.network, critic.network))
        actor = optimizer.step(actor, gradients[0], owners, self.trains_actor)
        return actor, optimizer.step(critic, gradients[1], owners)
