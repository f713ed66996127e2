"""Our worlds under the gym3 protocol, stepped by the one rollout."""

from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
import tensorflow as tf

from mairl.core import graph
from mairl.core.groups import joint
from mairl.errors import MairlError
from mairl.playing import TESTING
from mairl.rollout import Carry, rollout, start
from mairl.spec import EnvId
from mairl.store.scenes import Scene
from mairl.worlds.scenarios import make_env

DEFAULT_NUM = 16
FRAME_SIZE = 700


@cache
def compiled_step(env_id: EnvId) -> Any:
    env = make_env(env_id)

    def step(carry: Carry, actions: tf.Tensor, seed: tf.Tensor) -> Any:
        one_hots = tuple(tf.one_hot(actions[g.agents], g.action_size) for g in env.spec.groups)
        seed, following = graph.split(seed, 2)
        carry, steps, _ = rollout(env, lambda *_: one_hots, carry, seed, 1)
        return carry, following, tf.transpose(steps.reward[0]), joint(env.observe(carry.state))[0]

    return graph.compiled(step)


class WorldCopies:
    """Observations are all agents' side by side. Actions and rewards are [num, agents]."""

    def __init__(self, env_id: EnvId, num: int | None, seed: list[int]) -> None:
        self.env_id, self.num, env = env_id, num or DEFAULT_NUM, make_env(env_id)
        root = reduce(graph.fold, seed[1:], graph.root_seed(seed[0], TESTING))
        reset_seed, self.seed = graph.split(root, 2)
        self.carry = start(env, reset_seed, self.num)
        self.obs = joint(env.observe(self.carry.state))[0]
        self.reward = tf.zeros([self.num, len(env.spec.agents)])
        # The first copy's episode so far, for pictures: per state, positions, actions and rewards.
        self.episode, self.history = 1, [(self.carry.state.pos, self.reward, self.reward)]

    def observe(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.reward.numpy(), self.obs.numpy(), self.carry.age.numpy() == 0

    def act(self, actions: np.ndarray) -> None:
        sizes, actions = self.env_id.spec.action_sizes, np.asarray(actions)
        fits = actions.shape == (self.num, len(sizes)) and actions.dtype.kind in "iuf"
        if not fits or ((actions < 0) | (actions >= sizes) | (actions % 1 != 0)).any():
            raise MairlError(
                f"{self.env_id.name} takes actions [{self.num}, {len(sizes)}] of whole numbers "
                f"below {list(sizes)}, and the agent gave others, of shape {list(actions.shape)}."
            )
        self.carry, self.seed, self.reward, self.obs = compiled_step(self.env_id)(
            self.carry, tf.constant(actions.T.astype(np.int32)), self.seed
        )
        if not self.carry.age.numpy()[0]:
            self.episode, self.history = self.episode + 1, []
        self.history.append((self.carry.state.pos, actions, self.reward))

    @cached_property
    def canvas(self) -> Any:
        from mairl.report.frames import Canvas

        return Canvas(self.env_id, [self.env_id.name], FRAME_SIZE)

    def get_info(self) -> list[dict[str, Any]]:
        """A picture of the first copy only, since only that is ever shown."""
        positions, actions, rewards = map(np.array, zip(*self.history, strict=True))
        goal = self.carry.state.goal.numpy()[:, 0]
        scene = Scene(
            positions[..., 0],
            self.carry.state.landmarks.numpy()[..., 0],
            int(goal.argmax()) if len(goal) else None,
            actions[1:, 0].astype(int),
            rewards[1:, 0],
            absolute=True,
        )
        return [{"rgb": self.canvas.draw([scene], self.episode, len(positions) - 1)}]
