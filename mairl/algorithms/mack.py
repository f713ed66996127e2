"""Experts, as in MA-GAIL's MACK (Song et al., 2018): on an env's own reward, or a learned one."""

from typing import ClassVar

import numpy as np

from mairl.algorithms.actors import add_memory
from mairl.algorithms.opponent_model import OpponentModels
from mairl.algorithms.phases import Data, State
from mairl.algorithms.reinforcement import REPLAYED_STEPS, Reinforcement, Seeds
from mairl.algorithms.transitions import Transitions
from mairl.config.parts import Values
from mairl.config.task import Task, where
from mairl.environments.base import Steps
from mairl.utils import tf
from mairl.utils.graph import Metrics
from mairl.utils.groups import unflatten_time


class Mack(Reinforcement):
    """The algorithm of `mairl.expert`: its learner maximises the env's reward, or a learned one.

    Example:
        run = mairl.expert("simple_spread", algo=mairl.Mack(learner="ppo"))
    """

    name, imitates = "mack", False
    without = ("optimizer", "traj_limitation", "ret_threshold")
    steps = 6_000_000
    presets: ClassVar = {"paper": {"gamma": 0.95, "warmup": 0}}

    def init(self, state: State, data: Data, rng: np.random.Generator) -> State:
        source = self.task.reward  # whose recurrent policy has a memory of its own in each env
        groups = self.spec.groups if source and source.recurrent else ()
        blank = tuple(tf.zeros([g.size, self.num_envs, source.hidden[0]]) for g in groups)
        return super().init(state, data, rng) | {"reward_memory": blank}

    def rewards(
        self, state: State, steps: Steps, batch: Transitions, data: Data, seeds: Seeds
    ) -> tuple[State, tf.Tensor, tf.Tensor, Metrics]:
        if not (source := self.task.reward):
            return super().rewards(state, steps, batch, data, seeds)
        weights, policy = data.reward
        batch = batch._replace(memory=state["reward_memory"])
        batch = add_memory(self.spec, policy, batch, self.rollout_length)
        last = tuple(each[:, -self.num_envs :] for each in batch.next_memory)
        learned = source.learned_rewards(weights, policy, batch)
        found = unflatten_time(learned, steps.age.shape[0]), source.absorbing_reward(weights)
        metrics = {"learned_reward": tf.reduce_mean(learned, axis=1)}
        return state | {"reward_memory": last}, *found, metrics

    def parts_for(self, task: Task) -> list[Values]:
        if self.has_own_learner or not task.is_long_horizon_expert:
            return []
        return [{"learner": name} for name in ("ppo", "acktr")]

    def task_defaults(self) -> Values:
        task = self.task
        return where(
            # Only a learned reward has an arbitrary offset.
            (task.uses_true_reward, {"centre_reward": False}),
            # A reward has learned no value for an end that it never saw.
            (task.reward and not task.reward.known_ends, {"known_ends": False}),
            (task.is_slow, {"steps": 1_000_000}),
            (self.learner.off_policy, REPLAYED_STEPS),
            (task.is_crowd, {"steps": 50_000}),
        )

    def warning(self) -> str | None:
        if not (self.task.reward and self.sees_ends) or self.task.reward.absorbs:
            return None
        return (
            f"termination bias: episodes of {self.task.env.name} end early, and --reward has "
            "learned no value for an ended episode. It is taken as 0, so the reward's sign decides "
            "whether ending pays."
        )


class MackOm(OpponentModels, Mack):
    name = "mack_om"
