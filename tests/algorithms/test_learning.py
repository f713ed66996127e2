"""Each type of discriminator learns a toy task from its discriminator alone, with no cloning."""

from functools import cache, partial

import numpy as np
import pytest
import tensorflow as tf
from tiny import ADVERSARIAL

from mairl.algorithms.train_step import TrainingData, refresh_inverses, update_step
from mairl.config.methods import METHODS
from mairl.config.options import OPTIONS
from mairl.config.validation import configure
from mairl.data.demos import Demos
from mairl.environments.base import Env
from mairl.environments.spec import EnvId, plain_spec
from mairl.training.state import prepare
from mairl.utils import graph, prng

HORIZON, STRIDE = 10, 0.25
LEDGE = EnvId("ledge", plain_spec("ab", [1, 1], [3, 3], HORIZON), "scenario", early_end=True)
SMALL = {"steps": 30_000, "timesteps_per_batch": 200, "bc_iters": 0}
SMALL |= {"hidden": 16, "critic_hidden": 16, "disc_hidden": 16, "disc_batch": 64}
SMALL |= {"dis_lr": 0.01}  # the default suits thousands of updates, and these are 150


class Ledge(Env):
    """Two agents step left, stay or step right. The episode terminates when one falls off.

    Ending is failure, so a negative reward with an ended episode worth 0 teaches them to jump.
    """

    spec = LEDGE.spec

    def reset(self, seed, copies):
        return 1.6 * prng.uniform(seed, [2, copies]) - 0.8

    def observe(self, state):
        return (state[..., None],)

    def step(self, state, action):
        state += STRIDE * (action[0][..., 2] - action[0][..., 0])
        return state, 1 - tf.abs(state), tf.reduce_any(tf.abs(state) > 1, axis=0)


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
    return Demos(LEDGE, by_agent, actions.astype(np.int32), lengths, terminated)


@cache
def final_return(algo, disc_type=None):
    row = METHODS[algo][disc_type]
    options = {name: value for name, value in SMALL.items() if OPTIONS[name].scope.covers(row)}
    config, env = configure(True, algo, disc_type, None, LEDGE, options), Ledge()
    state, expert = prepare(config, expert_demos(), env)
    # A plain graph, since compiling would take longer than this training.
    advance = graph.many_steps(partial(update_step, config, env), 10, xla=False)
    while state.updates < config.settings.updates:
        state, metrics = advance(state, TrainingData(expert), tf.constant(10))
        state = refresh_inverses("acktr", state)
    return np.mean(metrics["returns"], axis=2)[metrics["lengths"] > 0].mean()


def test_the_constant_control_learns_to_end_the_episode():
    assert final_return("constant") < 2


@pytest.mark.parametrize(("algo", "disc_type"), ADVERSARIAL)
def test_a_discriminator_alone_teaches_the_task(algo, disc_type):
    # Untrained play earns 4. The zero-sum discriminator never sees where the learner goes.
    least = 5 if METHODS[algo][disc_type].zero_sum else 6.5
    assert final_return(algo, disc_type) > least > final_return("constant")
