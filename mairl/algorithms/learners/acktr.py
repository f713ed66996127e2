"""ACKTR (Wu et al., 2017), for several agents as in MA-GAIL's MACK (Song et al., 2018).

Each agent has an actor pi_i(a_i | o_i) and a centralized critic V_i(o, a_-i). With A the
generalised advantage estimate and R = A + V, they take K-FAC steps, inside a trust region, on

    L_actor  = -E[A_i log pi_i(a_i | o_i) + ent_coef H(pi_i)] + bc_coef L_BC
    L_critic = E[(V_i - R_i)^2] / 4
"""

from collections.abc import Sequence

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.learners.actor_critic import ActorCritic, GroupBatch, Pair, value_loss
from mairl.algorithms.optimizers import choice
from mairl.algorithms.optimizers.kfac import Kfac, descend
from mairl.algorithms.optimizers.optimizer import Loss, Optimized
from mairl.config.parts import option
from mairl.errors import MairlError
from mairl.utils import graph, prng, tf
from mairl.utils.groups import average_shared
from mairl.utils.parsers import whole

VALUE_WEIGHT = 0.25
# With normalize_returns the critic works in units of the returns' spread, so one setting suits all.
CRITIC_RATE, CRITIC_KL_CLIP, CRITIC_DAMPING = 0.5, 0.05, 0.1
MOST_FACTOR_BYTES = 2**31  # of one copy of the curvature of all critics' inputs


class Acktr(ActorCritic):
    """ACKTR, with a critic for each agent that also reads the others' actions.

    Example:
        run = mairl.expert("simple_spread", learner=mairl.Acktr(kl_clip=0.001))
    """

    name, reads_actions = "acktr", True
    optimizer: Kfac = choice.optimizer(Kfac)
    g_iters: int = option(1, "policy steps per update; for dagger, BC steps", whole(1, 1000))

    def check(self) -> None:
        choice.require_kfac(self.name, self.optimizer)
        agents, groups = len(self.spec.agents), range(len(self.spec.groups))
        size = 4 * self.spec.joint_width([self.critic(index).encoded ** 2 for index in groups])
        if self.critic_obs == "all" and agents > 1 and size > MOST_FACTOR_BYTES:
            raise MairlError(
                f"critics that read the observations of all {agents} agents need several "
                f"times {size / 2**30:.0f} GiB for K-FAC. Pass --critic-obs own."
            )

    def improve(
        self, pair: Pair, batch: GroupBatch, extra_loss: Loss, seed: tf.Tensor
    ) -> tuple[Pair, ActorBatch]:
        kfac, owners = self.optimizer, self.networks.owners[batch.own.group]
        actor_seed, critic_seed = prng.split(seed, 2)

        def score(output: tf.Tensor) -> tf.Tensor:  # the gradient of 2 e V, with e ~ Normal(0, 1)
            return 2 * prng.normal(critic_seed, output.shape)

        # The last transitions are one step of many envs, so they are the least alike.
        last = batch.own.part(kfac.fisher_rows, from_end=True)
        actor = kfac.observe_actor(pair[0], last, owners, actor_seed)
        pair = actor, kfac.observe(pair[1], batch.critic_input, score, owners)
        return graph.repeat(self.g_iters, lambda _, x: self.step(x, batch, extra_loss), pair), last

    def step(self, pair: Pair, batch: GroupBatch, extra_loss: Loss) -> Pair:
        """Return a group's actors and critics after one K-FAC step."""
        (actor, critic), own, kfac, env = pair, batch.own, self.optimizer, self.task.env
        owners = self.networks.owners[own.group]
        with tf.GradientTape() as tape:
            tape.watch((actor.network, critic.network))
            pi = own.distribution(actor.network)
            gain = batch.advantage * pi.log_prob(own.action)
            loss = self.actor_loss(actor.network, own, pi, gain, extra_loss)
            loss = self.trains_actor * loss + VALUE_WEIGHT * value_loss(critic, batch)
        gradients = tape.gradient(loss, (actor.network, critic.network))

        limits = kfac.lr * self.remaining, kfac.kl_clip * self.annealing, kfac.damping
        if self.normalize_returns:
            critic_limits = CRITIC_RATE * self.remaining, CRITIC_KL_CLIP, CRITIC_DAMPING
            [actor] = descend([actor], gradients[:1], owners, *limits)
            [critic] = descend([critic], gradients[1:], owners, *critic_limits)
        else:
            actor, critic = descend(pair, gradients, owners, *limits)
        # Annealed steps start large, so they are measured in a compiled env of the user's too.
        is_users = env.external or (self.anneal and env.is_users)
        if is_users or actor.optimizer.adam or not self.spec.groups[own.group].action.choices:
            actor = limit_kl(kfac.kl_clip * self.remaining, pair[0], actor, own, owners)
        return actor, critic


def limit_kl(
    kl_clip: tf.Tensor, before: Optimized, after: Optimized, own: ActorBatch, owners: Sequence[int]
) -> Optimized:
    """Return the actor with its step shortened until the real KL is about `kl_clip`.

    A Gaussian's curvature grows as 1 / std^2, faster than K-FAC's averages follow. And in a user's
    env, choices can become so certain that the sampled curvature misses the few that are not.
    Adam's steps have no trust region of their own.
    """
    old, new = before.network, after.network
    kl = average_shared(own.mean(own.distribution(old).kl(own.distribution(new))), owners)
    share = tf.sqrt(kl_clip / tf.maximum(kl, kl_clip))[:, None, None]
    network = tf.nest.map_structure(lambda a, b: a + share * (b - a), old, new)
    velocity = tuple(share * m for m in after.optimizer.velocity)
    return Optimized(network, after.optimizer._replace(velocity=velocity))
