"""Building the `Env` that steps a built-in env, a user's own, or an external env."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mairl.environments.base import Env
from mairl.environments.external.adapter import ExternalEnv
from mairl.environments.overcooked import layouts
from mairl.environments.overcooked.env import Overcooked
from mairl.environments.own import OwnEnv
from mairl.environments.particles import mpe2_envs, paper_envs
from mairl.environments.particles.physics import ParticleEnv, Particles
from mairl.environments.scenario import Scenario, State
from mairl.environments.spec import EnvId
from mairl.environments.tracks.env import TracksEnv
from mairl.utils import tf
from mairl.utils.imports import importing_from

BUILT_IN: Mapping[str, Callable[[EnvId], Env]] = {
    "simple_spread": paper_envs.Navigation,
    "simple_speaker_listener": paper_envs.Communication,
    "simple_push": paper_envs.KeepAway,
    "simple_tag": paper_envs.PredatorPrey,
    "mpe2/simple_v3": mpe2_envs.Simple,
    "mpe2/simple_adversary_v3": mpe2_envs.SimpleAdversary,
    "mpe2/simple_crypto_v3": mpe2_envs.SimpleCrypto,
    "mpe2/simple_push_v3": mpe2_envs.SimplePush,
    "mpe2/simple_reference_v3": mpe2_envs.SimpleReference,
    "mpe2/simple_speaker_listener_v4": mpe2_envs.SimpleSpeakerListener,
    "mpe2/simple_spread_v4": mpe2_envs.SimpleSpread,
    "mpe2/simple_tag_v4": paper_envs.PredatorPrey,
    "mpe2/simple_world_comm_v3": mpe2_envs.SimpleWorldComm,
    **dict.fromkeys(layouts.NAMES, Overcooked),
}


class ScenarioEnv(ParticleEnv):
    def __init__(self, env: EnvId) -> None:
        super().__init__(env)
        assert env.factory is not None
        self.folder = env.folder
        with importing_from(self.folder):
            self.scenario: Scenario = env.factory()

    def call(self, method: Callable[[State], Any], state: Particles) -> Any:
        copies_first = State(*(tf.transpose(x, np.roll(range(x.shape.rank), 1)) for x in state))
        with importing_from(self.folder):
            return method(copies_first)

    def observations(self, state: Particles) -> Sequence[tf.Tensor]:
        return [tf.cast(obs, tf.float32)[None] for obs in self.call(self.scenario.observe, state)]

    def reward(self, state: Particles) -> tf.Tensor:
        return tf.stack([tf.cast(r, tf.float32) for r in self.call(self.scenario.reward, state)])

    def is_solved(self, state: Particles) -> tf.Tensor:
        done = self.call(self.scenario.done, state)
        return super().is_solved(state) if done is None else tf.cast(done, tf.bool)


def own_env(env: EnvId) -> Env:
    assert env.factory is not None
    with importing_from(env.folder):
        return OwnEnv(env.factory(), env.spec, env.folder)


SIMULATORS: dict[str, Callable[[EnvId], Env]] = {"tracks": TracksEnv, "scenario": ScenarioEnv}
SIMULATORS |= {"compiled": own_env}


def make_env(env: EnvId, **offered: Any) -> Env:
    """Return the `Env`. The caller must close an external one, whose factory gets `offered`."""
    if env.external:
        return ExternalEnv(env, **offered)
    return (SIMULATORS.get(env.simulator) or BUILT_IN[env.name])(env)
