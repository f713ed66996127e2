"""A user's own Python policy, which a graph asks for the actions in many copies of an env."""

import copy
from collections import defaultdict
from typing import Any

import numpy as np

from mairl.environments.spec import Spec
from mairl.errors import MairlError, reported_as
from mairl.policies.external import ExternalPolicy
from mairl.utils import tf
from mairl.utils.groups import Grouped


class PythonFunction:
    """The policy, for the agents that it `plays`. Its memory says whether an episode has begun."""

    compiles, likes = False, ()

    def __init__(self, policy: ExternalPolicy, spec: Spec, plays: list[bool]) -> None:
        self.policy, self.spec, self.plays = policy, spec, plays
        self.players: dict[int, ExternalPolicy] = defaultdict(self.new_player)  # by copy
        self.error: BaseException | None = None

    def new_player(self) -> ExternalPolicy:
        """Return the policy for one copy. If it has `reset` it keeps state, so it is copied."""
        if not hasattr(self.policy.policy, "reset"):
            return self.policy
        with reported_as(f"{self.policy.name} cannot be copied for each env", MairlError):
            player = copy.deepcopy(self.policy)
        player.reset()
        return player

    def blank_memory(self, copies: int) -> Grouped:
        return (tf.zeros([1, copies, 1], tf.bool),)

    def ask(self, has_begun: np.ndarray, alive: np.ndarray, *obs: np.ndarray) -> list[np.ndarray]:
        spec, seen = self.spec, [agent for group in obs for agent in group]
        chosen = [np.zeros([len(has_begun), size], np.float32) for size in spec.action_sizes]
        try:
            for row in range(0 if self.error else len(has_begun)):
                if not has_begun[row]:
                    self.players[row].reset()
                if (alive[:, row] & self.plays).any():
                    own = self.players[row].act(
                        spec, [x[row] for x in seen], alive[:, row].tolist(), self.plays
                    )
                    for vectors, vector in zip(chosen, own, strict=True):
                        vectors[row] = vector
        except BaseException as error:  # TensorFlow would bury it in one of its own
            self.error = error
        return [np.stack(chosen[group.agents]) for group in spec.groups]

    def act(self, obs: Grouped, memory: Grouped, _seed: Any, alive: Any) -> tuple[Grouped, Grouped]:
        shapes = [[g.size, memory[0].shape[1], g.action_size] for g in self.spec.groups]
        inputs = memory[0][0, :, 0], alive[..., 0] > 0, *obs
        found = tf.nest.flatten(tf.numpy_function(self.ask, inputs, [tf.float32] * len(shapes)))
        return tuple(map(tf.ensure_shape, found, shapes)), (tf.ones_like(memory[0]),)

    def check(self, _vectors: object) -> None:
        """Raise the error of the user's code, if there was one."""
        if self.error:
            raise self.error
