"""The base class of learners."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from mairl.algorithms.actors import ActorBatch, actor_batches
from mairl.algorithms.learners import gae
from mairl.algorithms.optimizers import choice
from mairl.algorithms.optimizers.adam import Adam
from mairl.algorithms.optimizers.optimizer import Optimizer
from mairl.algorithms.part import TrainingPart
from mairl.algorithms.transitions import rollout_transitions
from mairl.config.parts import Values, option
from mairl.config.task import where
from mairl.environments.base import Steps
from mairl.policies.policy import Memory, Policy, act
from mairl.utils import tf
from mairl.utils.graph import Metrics
from mairl.utils.groups import Grouped, flatten_time
from mairl.utils.parsers import number

GAMMA = 0.9
ExtraLoss = Callable[..., tf.Tensor]  # (actor, batch, seed=None): one number per agent


class Learner(TrainingPart):
    """Reinforcement learning, from whatever reward an algorithm gives it.

    Subclass it, and pass the class or "module:Class" as `learner`.

    Attributes:
        optimizer: Its `Optimizer`, by default Adam. An imitator also clones with it.
        gamma: The discount.

    Example:
        run = mairl.expert("simple_spread", learner=mairl.Ppo(clip=0.1))
    """

    off_policy: ClassVar = False  # whether it replays old steps, and so needs few new ones

    optimizer: Optimizer = choice.optimizer(Adam)
    gamma: float = option(GAMMA, "the discount", number(0, 0.9999))
    ent_coef, warmup = 0.0, 0  # options of some subclasses

    presets: ClassVar = {"paper": {"gamma": 0.99}}

    def task_defaults(self) -> Values:
        return where((self.task.looks_far, {"gamma": 0.97}))

    def init(self, policy: Policy, rng: np.random.Generator) -> Any:
        """Return its first state, a nest of tensors. By default that is the optimizer's.

        Example:
            return self.optimizer.init_actors(policy), tf.zeros([])
        """
        return self.optimizer.init_actors(policy)

    @abstractmethod
    def update(
        self, state: Any, policy: Policy, steps: Steps, extra_loss: ExtraLoss, seed: tf.Tensor
    ) -> tuple[Any, Policy, Metrics]:
        """Return its next state, the policy and a dict of tensors to log. It is compiled.

        `steps.reward` is what to maximise, [time, agents, copies]. An imitator's is not the env's.
        Add `extra_loss(actor, batch)`, which holds an imitator near its clone, to the loss.
        With a seed as a third argument, it draws its demonstrations anew.

        Example:
            state, policy, loss = self.optimizer.minimize(state, policy, batches, objective, seed)
        """

    def act(
        self, policy: Policy, obs: Grouped, memory: Memory, seed: tf.Tensor, alive: tf.Tensor
    ) -> tuple[Grouped, Memory]:
        """Return the actions that it explores with, and the next memory. By default it samples."""
        return act(self.spec, policy, obs, memory, seed, alive)

    def replay(self, state: Any, steps: Steps, seed: tf.Tensor) -> tuple[Any, Steps]:
        """Return its state, and the steps to reward and `update` on. By default, the new ones."""
        return state, steps

    def deliver(self, policy: Policy) -> Policy:
        """Return the policy as it is saved and evaluated. By default that is as it trains."""
        return policy

    @property
    def replay_ratio(self) -> float:
        """Return how many steps `replay` gives for each new one."""
        return 1.0

    @property
    def learns(self) -> np.ndarray:
        """Return [agents, 1, 1]: 0 for those that partners play, and else 1."""
        return 1 - np.array(self.task.frozen, np.float32)[:, None, None]

    def without_partners(self, action: Grouped) -> Grouped:
        """Return the actions with zeros for the partners', whose next ones no critic can know."""
        if not self.task.frozen:
            return action
        return tuple(
            x * self.learns[g.agents] for g, x in zip(self.spec.groups, action, strict=True)
        )

    @property
    def trains_actor(self) -> tf.Tensor:
        """Return 0 during the warm-up, and then 1."""
        return tf.cast(tf.cast(self.done, tf.float32) >= self.warmup, tf.float32)

    def batches(self, policy: Policy, steps: Steps) -> list[ActorBatch]:
        """Return the steps as the actors read them, one batch for each group of like agents.

        Example:
            batches = self.batches(policy, steps)
        """
        played = rollout_transitions(steps, self.spec.horizon)
        return actor_batches(self.spec, policy, played, steps.age.shape[0])

    def returns(self, steps: Steps) -> tf.Tensor:
        """Return the discounted sums of the rewards up to an episode's or the batch's end.

        Example:
            own = self.returns(steps)[batch.agents]  # [agents, rows]
        """
        zeros = tf.zeros_like(steps.reward)
        return flatten_time(gae.advantages(steps, zeros, zeros, self.gamma, 1.0))

    def share_weights(self, state: Any) -> Any:
        """Return an untrained state in which agents that share their weights start equal."""
        return state
