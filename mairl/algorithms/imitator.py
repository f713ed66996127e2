"""Imitation in an env: cloning, and then a learner that a cloning loss holds near the clone."""

from typing import Any, ClassVar

import numpy as np

from mairl.algorithms.actors import ActorBatch
from mairl.algorithms.bc import Cloning
from mairl.algorithms.learners.learner import ExtraLoss
from mairl.algorithms.learners.td3 import Td3
from mairl.algorithms.optimizers.kfac import Kfac
from mairl.algorithms.optimizers.optimizer import Optimizer
from mairl.algorithms.phases import CLONED, Data, Phase, State
from mairl.algorithms.reinforcement import REPLAYED_STEPS, Reinforcement
from mairl.algorithms.transitions import real_size
from mairl.config.parts import Ineffective, Values, option
from mairl.config.task import Task, where
from mairl.environments.symmetries import AUTO
from mairl.errors import MairlError
from mairl.networks.network import Network
from mairl.networks.table import MLP
from mairl.utils import tf
from mairl.utils.graph import Metrics
from mairl.utils.parsers import NON_NEGATIVE, ROWS, flag, one_of, whole

FULL_WEIGHT, FULL_WEIGHT_AT = 0.2, 2500  # transitions
# From this many episodes, cloning does most of the work, and more steps add about 1% to the score.
MANY_EPISODES = 100
# Where the policy stays near its clone, cloning's last gains count, so no plateau stops it.
OPPOSED: Values = {"bc_coef": 20.0, "bc_patience": 0, "keep": "blend", "steps": 1_000_000}
# Its cloning loss is small, since over so many updates it would learn people's games by heart.
NEAR_CLONE: Values = {"kl_coef": 0.2, "bc_coef": 0.05, "bc_patience": 0, "keep": "blend"}
# Its buffer holds states where the clone is of no use, so only the demonstrations hold it.
OFF_POLICY: Values = {"kl_coef": 0.0, "bc_coef": AUTO, "bc_loss_batch": 128, "keep": "blend"}
OFF_POLICY |= REPLAYED_STEPS


def weight_or_auto(name: str, value: Any) -> float | str:
    if isinstance(value, str) and value.isalpha():
        return one_of(AUTO)(name, value.lower())
    return NON_NEGATIVE(name, value)


class Imitator(Reinforcement, Cloning):  # type: ignore[override]
    needs_actions = False
    bc_patience: int = option(
        500, "steps with no lower held-out error, after which cloning stops", whole(0), tensor=True
    )
    bc_coef: float | str = option(
        AUTO,
        "weight of a cloning loss in policy steps: a number that falls to 0, or auto, which "
        "lasts and grows with the demonstrations",
        weight_or_auto,
    )
    kl_coef: float = option(
        0.0, "weight of KL(clone, policy) in policy steps, in the policy's own states", NON_NEGATIVE
    )
    bc_loss_batch: int = option(256, "expert transitions in that loss", ROWS)
    keep: str = option(
        "last",
        "the last policy, or a blend with the BC initialisation that is near the demonstrations",
        one_of("last", "blend"),
    )
    patience: int = option(
        0,
        "stop after so many twentieths of --steps that come no closer to the demonstrations; 0 "
        "never stops early",
        whole(0, 18),
        tensor=True,
    )

    presets: ClassVar = {
        "paper": {"bc_patience": 0, "bc_coef": 0.0, "bc_loss_batch": 256, "keep": "last"},
        "aided": {"keep": "blend", "patience": 5},
    }

    @property
    def bc_optimizer(self) -> Optimizer:
        """Return K-FAC, the learner's if it has one, so that every learner starts from `bc`."""
        if isinstance(self.optimizer, Kfac):
            return self.optimizer
        shared = {k: getattr(self, k, None) for k in ("task", "networks", "done", "remaining")}
        kfac = Kfac().bind(shared)
        return kfac.bind(**kfac.task_defaults())

    def refresh(self, tree: Any) -> Any:
        is_own = self.bc_optimizer is self.optimizer
        return super().refresh(tree if is_own else self.bc_optimizer.refresh(tree))

    def init(self, state: State, data: Data, rng: np.random.Generator) -> State:
        return self.keep_clone(super().init(state, data, rng))

    def share_weights(self, state: State) -> State:
        return self.keep_clone(super().share_weights(state))

    def clone(self, state: State, data: Data, seed: tf.Tensor) -> tuple[State, Metrics]:
        state, metrics = super().clone(state, data, seed)
        return self.keep_clone(state), metrics

    def keep_clone(self, state: State) -> State:
        return state | {"clone": state["policy"].actors if self.kl_coef else ()}

    def phases(self, state: State) -> list[Phase]:
        return [self.cloning_phase(state), *super().phases(state)]

    def extra_loss(self, state: State, data: Data, seed: tf.Tensor) -> ExtraLoss:
        if not (self.bc_coef or self.kl_coef):
            return super().extra_loss(state, data, seed)
        has_cloned = tf.cast(state[CLONED] >= state["bc_total"], tf.float32)  # not in pretraining
        weight = has_cloned * self.bc_weight(data)

        def draw(seed: tf.Tensor) -> list[ActorBatch]:
            return self.batches(state["policy"], self.sample(state, data, seed, self.bc_loss_batch))

        first = draw(seed)

        def loss(actor: Network, batch: ActorBatch, seed: tf.Tensor | None = None) -> tf.Tensor:
            demos = first if seed is None else draw(seed)
            total = weight * self.bc_loss(actor, demos[batch.group])
            if self.kl_coef:  # in this direction it keeps every action that the clone takes
                pi, clone = (batch.distribution(x) for x in (actor, state["clone"][batch.group]))
                total += has_cloned * self.kl_coef * batch.mean(clone.kl(pi))
            return total

        return loss

    def bc_weight(self, data: Data) -> tf.Tensor:
        """Return the weight of the cloning loss in a policy step.

        Like a log-likelihood, `auto` grows with the data: a few episodes would hold the policy at
        a poor fit, and many keep it from drifting where the reward says little.
        """
        if self.bc_coef != AUTO:
            return self.bc_coef * self.remaining
        assert data.demos
        size = tf.cast(real_size(data.demos), tf.float32)
        return FULL_WEIGHT * tf.minimum(size / FULL_WEIGHT_AT, 1.0)

    @property
    def draws_demos(self) -> bool:
        return bool(self.bc_iters or self.bc_coef)

    @property
    def kept_episodes(self) -> int:
        """Return how many episodes --traj-limitation leaves."""
        return min(self.task.episodes, self.traj_limitation or self.task.episodes)

    @property
    def is_well_cloned(self) -> bool:
        """Return whether many episodes are augmented, and cloned at least as by default."""
        task = self.task
        episodes = self.kept_episodes * (self.ret_threshold is None)
        is_augmented = task.env.geometry.generators and self.symmetries == AUTO
        has_distances = self.distances or task.has_many_agents or task.init  # or cannot have them
        is_usual = self.bc_iters >= Cloning.bc_iters and has_distances
        return bool(is_augmented and is_usual and episodes >= MANY_EPISODES)

    def parts_for(self, task: Task) -> list[Values]:
        if self.has_own_learner or not task.is_beyond_particles:
            return []
        replays = task.env.external and task.network == MLP and Td3.suits(task)
        return [{"learner": name} for name in ["td3"] * replays + ["ppo", "acktr"]]

    def task_defaults(self) -> Values:
        task = self.task
        return where(
            (task.preset == "aided" and self.is_well_cloned, {"steps": 1_000_000}),
            (task.has_attention, {"steps": 1_000_000}),  # each takes longer, and teaches more
            (not task.clones or task.is_beyond_particles, {"steps": 4_000_000}),
            (task.stays_near_clone, NEAR_CLONE),
            (task.is_slow, {"steps": 500_000}),
            (task.is_opposed, OPPOSED),
            (task.has_many_agents, {"bc_loss_batch": task.team_batch(Imitator.bc_loss_batch)}),
            (task.is_crowd, {"steps": 50_000, "bc_loss_batch": 20}),
            (task.has_images, {"bc_loss_batch": 128}),
            (task.env.of_tracks, {"steps": 1_500_000, "bc_coef": 1.0}),
            (self.learner.off_policy, OFF_POLICY),
        )

    def implied_defaults(self, usual: Values) -> Values:
        # Against the latest discriminator a policy circles, and settles only as the rates fall.
        takes_all_steps = self.steps != usual["steps"] or self.task.is_beyond_particles
        # `--bc-iters 0` also turns off the cloning loss.
        return where((takes_all_steps, {"patience": 0}), (not self.task.clones, {"bc_coef": 0.0}))

    def ineffective(self) -> Ineffective:
        return {"kl_coef": (not (self.task.clones or self.task.init), "with no clone or --init")}

    def check(self) -> None:
        for name in () if self.task.has_actions else ("bc_iters", "bc_coef"):
            if value := getattr(self, name):
                raise MairlError(
                    f"{flag(name)} {value} needs actions, and the demonstrations have none."
                )
