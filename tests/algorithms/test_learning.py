"""Each type of discriminator learns a toy task from its discriminator alone, with no cloning."""

from functools import cache, partial

import numpy as np
import pytest
import tensorflow as tf
from tiny import ADVERSARIAL, applicable, configured, start

import mairl
from mairl.algorithms.phases import update_once
from mairl.data.demos import Demos
from mairl.environments.registry import resolve_env
from mairl.utils import graph, prng

HORIZON, STRIDE = 10, 0.25
SMALL = {"steps": 30_000, "timesteps_per_batch": 200, "bc_iters": 0}
SMALL |= {"hidden": 16, "critic_hidden": 16, "disc_hidden": 16, "disc_batch": 64}
SMALL |= {"dis_lr": 0.01}  # the default suits thousands of updates, and these are 150


class Ledge(mairl.Env):
    """Two agents step left, stay or step right. The episode terminates when one falls off.

    Ending is failure, so a negative reward with an ended episode worth 0 teaches them to jump.
    """

    spec = mairl.env_spec(["a", "b"], observations=1, actions=3, horizon=HORIZON)

    def reset(self, seed, copies):
        return 1.6 * tf.transpose(prng.uniform(seed, [2, copies])) - 0.8

    def observe(self, state):
        return tf.transpose(state)[..., None]

    def step(self, state, action, seed):
        state += STRIDE * tf.transpose(action[0][..., 2] - action[0][..., 0])
        return state, 1 - tf.abs(tf.transpose(state)), tf.reduce_any(tf.abs(state) > 1, axis=1)


@cache
def expert_demos(episodes=50):
    """Both walk to the middle and stay, for a return of about 9."""
    x, obs, actions = np.random.default_rng(0).uniform(-0.8, 0.8, [episodes, 2]), [], []
    for _ in range(HORIZON):
        move = -np.sign(x) * (np.abs(x) > STRIDE / 2)
        obs.append(x)
        actions.append(move + 1)
        x = x + STRIDE * move
    obs, actions = (np.stack(each, axis=1).reshape(-1, 2) for each in (obs, actions))
    by_agent = tuple(np.float32(obs.T[..., None]))
    lengths, terminated = np.full(episodes, HORIZON), np.zeros(episodes, bool)
    return Demos(resolve_env(Ledge, {}), by_agent, actions.astype(np.int32), lengths, terminated)


@cache
def final_return(algo, disc_type=None, learner=None):
    options, demos = applicable(SMALL, algo, disc_type=disc_type), expert_demos()
    algorithm = configured(algo, disc_type, demos.env, learner=learner, **options)
    state, data = start(algorithm, demos)
    # A plain graph, since compiling would take longer than this training.
    update = partial(update_once, algorithm, algorithm.phases(state)[-1])
    advance = graph.many_steps(update, 10, xla=False)
    while state["updates"] < algorithm.updates:
        state, metrics = advance(state, data._replace(random_play=None), tf.constant(10))
        state = algorithm.refresh(state)
    return np.mean(metrics["returns"], axis=2)[metrics["lengths"] > 0].mean()


def test_the_constant_control_learns_to_end_the_episode():
    assert final_return("constant") < 2


@pytest.mark.parametrize(("algo", "disc_type"), ADVERSARIAL)
def test_a_discriminator_alone_teaches_the_task(algo, disc_type):
    # Untrained play earns 4. The zero-sum discriminator never sees where the learner goes.
    least = 5 if disc_type == "zero-sum" else 6.5
    assert final_return(algo, disc_type) > least > final_return("constant")


def test_ppo_learns_the_task_from_gails_discriminator():
    assert final_return("gail", learner="ppo") > 6.5
