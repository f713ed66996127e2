"""An env that mairl knows by name, under the gym3 protocol."""

from typing import Any

import numpy as np

from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.env_frames import RenderedStepper

DEFAULT_NUM = 16


class NamedEnvCopies:
    """Observations and actions are all agents' side by side. Rewards are [num, agents]."""

    def __init__(
        self, env_id: EnvId, seed: list[int], num: int = DEFAULT_NUM, **offered: Any
    ) -> None:
        self.stepper, self.num = RenderedStepper(env_id, num, **offered), num
        self.stepper.reset(seed)
        self.reward = np.zeros([num, len(env_id.spec.agents)], np.float32)

    def observe(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.reward, np.hstack(self.stepper.obs), self.stepper.carry.age.numpy() == 0

    def act(self, actions: Any) -> None:
        env = self.stepper.env_id
        shape = [self.num, env.spec.action_columns[-1].stop]
        try:
            steps = self.stepper.step(np.asarray(actions, float).reshape(shape))
        except (TypeError, ValueError) as error:
            raise MairlError(
                f"{env.name} takes actions {shape} of its agents' spaces: {error}."
            ) from None
        self.reward = steps.reward.numpy().T
        if steps.terminated[0] or steps.truncated[0]:
            self.stepper.open_episode()

    def get_info(self) -> list[dict[str, Any]]:
        """A picture of the first copy only, since only that is ever shown."""
        return [{"rgb": self.stepper.picture()}]

    def close(self) -> None:
        self.stepper.env.close()
