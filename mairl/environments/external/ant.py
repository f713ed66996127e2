"""Gymnasium's Ant-v5, with a faster step.

It takes about 1.4 times as many steps per CPU-second as Gymnasium's own (experiments/benchmark.py
--only ant). `mujoco.rollout` is no faster, gives no contact forces, and drifts from `env.step`.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

SUPPORTED_KEYWORDS = {"render_mode", "width", "height", "max_episode_steps"}
HEALTHY_HEIGHTS = 0.2, 1.0
CONTROL_COST, CONTACT_COST = 0.5, 5e-4


def is_default_ant(gymnasium_id: str, keywords: Iterable[str]) -> bool:
    return gymnasium_id == "Ant-v5" and set(keywords) <= SUPPORTED_KEYWORDS


class LeanAnt:
    """Gives the same observations, rewards and episode ends as the wrapped env, but no infos."""

    def __init__(self, env: Any) -> None:
        import mujoco

        self.env, self.mujoco, self.ant = env, mujoco, env.unwrapped
        self.model, self.data, self.dt = self.ant.model, self.ant.data, self.ant.dt
        self.torso = self.data.xpos[1]
        # Without a GPU, shadows, reflections and fine meshes make a frame ten times as slow.
        self.model.light_castshadow[:], self.model.mat_reflectance[:] = 0, 0
        quality = self.model.vis.quality
        quality.numslices, quality.numstacks, quality.numquads = 12, 6, 1
        # The floor is endless, but is drawn for only 40 m, which a walker passes.
        self.model.geom("floor").size[:2] = 0
        self.model.material("MatPlane").texrepeat[:] = 1  # now counted per metre

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **keywords: Any) -> Any:
        self.steps_left = self.env.spec.max_episode_steps
        return self.env.reset(**keywords)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        data, before = self.data, self.torso[0]
        data.ctrl[:] = action
        self.mujoco.mj_step(self.model, data, self.ant.frame_skip)
        self.mujoco.mj_rnePostConstraint(self.model, data)
        forces = np.minimum(np.maximum(data.cfrc_ext[1:].ravel(), -1.0), 1.0)
        obs = np.concatenate([data.qpos[2:], data.qvel, forces])
        healthy = HEALTHY_HEIGHTS[0] <= obs[0] <= HEALTHY_HEIGHTS[1]
        costs = CONTROL_COST * float(action @ action) + CONTACT_COST * (forces @ forces)
        self.steps_left -= 1
        reward = (self.torso[0] - before) / self.dt + healthy - costs
        return obs, reward, not healthy, self.steps_left <= 0, {}
