"""Whether training steps an external env in workers, where the user has not said."""

import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import mairl
from mairl.environments.external import workers
from mairl.environments.registry import resolve_env


@pytest.fixture(autouse=True)
def four_cores_and_slow_steps(monkeypatch):
    monkeypatch.setattr(workers, "cores", lambda: 4)
    monkeypatch.setattr(workers, "SLOW_STEP", 0)


def chosen(env, copies=20, steps=10**6):
    return workers.with_best_workers(resolve_env(env, {}), copies, steps).workers


def test_a_slow_env_gets_a_worker_for_each_core(monkeypatch):
    assert chosen("gym/CartPole-v1") == 4
    assert chosen("gym/CartPole-v1", copies=1) == chosen("gym/CartPole-v1", steps=100) == 0
    assert chosen("simple_spread") == 0
    monkeypatch.setattr(workers, "SLOW_STEP", 60)
    assert chosen("gym/CartPole-v1") == 0


def test_an_env_that_would_differ_in_a_worker_stays_here(monkeypatch):
    lock = threading.Lock()
    assert chosen(lambda: lock and gymnasium.make("CartPole-v1")) == 0
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, action: step(env, 1 - action))
    assert chosen("gym/CartPole-v1") == 0


def test_copies_that_share_a_generator_stay_here():
    class Noisy(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            return super().reset(seed=seed)

        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, np.random.rand(), *rest

    assert chosen(lambda: Noisy(gymnasium.make("CartPole-v1"))) == 0


def test_an_out_that_is_taken_is_refused_before_workers_are_tried(monkeypatch):
    monkeypatch.setattr(workers, "trial", lambda *_: pytest.fail("the workers were tried"))
    Path("taken").write_text("mine")
    with pytest.raises(mairl.MairlError, match="not a mairl run"):
        mairl.expert("gym/CartPole-v1", out="taken")
