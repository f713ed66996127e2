"""From an env's name to the class that steps it."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from mairl.environments.base import Env
from mairl.environments.external.adapter import ExternalEnv
from mairl.environments.particles import mpe2_envs, paper_envs
from mairl.environments.particles.physics import ParticleEnv, Particles
from mairl.environments.scenario import Scenario, State
from mairl.environments.spec import EnvId

BUILT_IN: Mapping[str, type[ParticleEnv]] = {
    "simple_spread": paper_envs.Navigation,
    "simple_speaker_listener": paper_envs.Communication,
    "simple_push": paper_envs.KeepAway,
    "simple_tag": paper_envs.PredatorPrey,
    "mpe2/simple_v3": mpe2_envs.Simple,
    "mpe2/simple_adversary_v3": mpe2_envs.Deception,
    "mpe2/simple_crypto_v3": mpe2_envs.Crypto,
    "mpe2/simple_push_v3": mpe2_envs.Push,
    "mpe2/simple_reference_v3": mpe2_envs.Reference,
    "mpe2/simple_speaker_listener_v4": mpe2_envs.SpeakerListener,
    "mpe2/simple_spread_v4": mpe2_envs.Spread,
    "mpe2/simple_tag_v4": mpe2_envs.Tag,
    "mpe2/simple_world_comm_v3": mpe2_envs.WorldComm,
}


def copies_first(state: Particles) -> State:
    return State(*(tf.experimental.numpy.moveaxis(each, -1, 0) for each in state))


class ScenarioEnv(ParticleEnv):
    def __init__(self, env: EnvId) -> None:
        super().__init__(env)
        assert env.factory is not None
        self.scenario: Scenario = env.factory()

    def sights(self, state: Particles) -> Sequence[tf.Tensor]:
        return [
            tf.cast(obs, tf.float32)[None] for obs in self.scenario.observe(copies_first(state))
        ]

    def reward(self, state: Particles) -> tf.Tensor:
        return tf.stack([tf.cast(r, tf.float32) for r in self.scenario.reward(copies_first(state))])

    def solved(self, state: Particles) -> tf.Tensor:
        done = self.scenario.done(copies_first(state))
        return super().solved(state) if done is None else tf.cast(done, tf.bool)


def make_env(env: EnvId) -> Env:
    """An external one must be closed."""
    if env.external:
        return ExternalEnv(env)
    return ScenarioEnv(env) if env.simulator == "scenario" else BUILT_IN[env.name](env)
