"""Small envs that the tests reach as envs:NAME."""

import os
import signal
import threading
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import mairl


class Relay(ParallelEnv):
    """Every kind of space. The chooser has a mask and leaves after two steps, and the pusher joins
    at the second. Each is rewarded for matching the light. An action outside its space raises."""

    metadata: ClassVar = {"name": "relay"}
    possible_agents = ("chooser", "setter", "pusher")
    SPACES: ClassVar = {
        "chooser": (
            spaces.Dict(observation=spaces.Discrete(2), action_mask=spaces.MultiBinary(3)),
            spaces.Discrete(3, start=5),
        ),
        "setter": (
            spaces.Dict(time=spaces.Box(0, 9, (1,)), light=spaces.Discrete(2, start=1)),
            spaces.MultiDiscrete([2, 3]),
        ),
        "pusher": (spaces.Box(0, 1, (1, 2)), spaces.Box(np.float32([0, -3]), np.float32([4, 3]))),
    }

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def observation_space(self, agent):
        return self.SPACES[agent][0]

    def action_space(self, agent):
        return self.SPACES[agent][1]

    def seen(self, agents):
        found = {
            "chooser": {"observation": self.light, "action_mask": np.int8([1, 1, self.light])},
            "setter": {"time": np.float32([self.time]), "light": self.light + 1},
            "pusher": np.float32([[self.light, 1]]),
        }
        return {agent: found[agent] for agent in agents}

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["chooser", "setter"], 0
        self.light = int(np.random.default_rng(seed).integers(2))
        return self.seen(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        assert all(self.action_space(agent).contains(each) for agent, each in actions.items())
        assert self.light or actions.get("chooser") != 7, "masked"
        pay = {
            "chooser": lambda a: float(a == 5 + 2 * self.light),
            "setter": lambda a: float(a[0] == self.light) + float(a[1] == 2),
            "pusher": lambda a: 1 - abs(float(a[0]) - 1 - 2 * self.light),
        }
        rewards = {agent: pay[agent](each) for agent, each in actions.items()}
        self.time += 1
        shown = self.agents + ["pusher"] * (self.time == 1)
        terminated = {agent: agent == "chooser" and self.time == 2 for agent in shown}
        truncated = dict.fromkeys(shown, self.time == 4)
        self.agents = [a for a in shown if not (terminated[a] or truncated[a])]
        return self.seen(shown), rewards, terminated, truncated, {agent: {} for agent in shown}

    def render(self):
        return np.full((30, 50, 3), 50 * self.time, np.uint8) if self.render_mode else None


class Walk(gymnasium.Env):
    """Ends when action 1 is taken. It can be told to fail after some steps."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

    def __init__(self, fails=None, after=0, masks=False):
        self.fails, self.left, self.info = fails, after, {"action_mask": [1, 0]} if masks else {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 1, 2)
        return self.obs, self.info

    def step(self, action):
        self.left -= 1
        if self.fails and self.left < 0:
            if self.fails == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fails == "raises":
                raise RuntimeError("the motor burnt out")
            return self.obs, np.nan, False, False, {}
        print("a chatty env", end="")
        self.obs += 0.01  # in place
        return self.obs, 1.0, action == 1, False, self.info


class Drift(mairl.Scenario):
    """A compiled env with continuous actions, which rewards moving right."""

    continuous_actions, horizon = True, 5

    def __init__(self):
        self.agents = {"drifter": mairl.Disc()}

    def observe(self, state):
        return [state.pos[:, 0]]

    def reward(self, state):
        return [state.vel[:, 0, 0]]


class Old:
    """The list-style protocol, with one-hot actions and a time limit that it does not declare."""

    discrete_action_input = False
    observation_space, action_space = [spaces.Box(0, 1, (1,))] * 2, [spaces.Discrete(2)] * 2

    def reset(self):
        self.time = 0
        return list(np.random.rand(2, 1))

    def step(self, actions):
        self.time += 1
        return (
            list(np.random.rand(2, 1)),
            [a[1] for a in actions],
            [self.time >= 3, self.time == 6],
            {},
        )


def last_obs(episode):
    return episode.obs[0][-1, 0]


def with_spaces(**replaced):
    return lambda: type("Odd", (Walk,), replaced)()


class Doors(mairl.Scenario):
    """Three agents that see nothing each say one of three words."""

    horizon = 5

    def __init__(self):
        self.agents = {name: mairl.Disc(moves=False, words=3) for name in "abc"}

    def observe(self, state):
        return [0 * state.pos[:, 0, :1]] * 3

    def reward(self, state):
        return [0 * state.pos[:, 0, 0]] * 3


class Glimpse(gymnasium.Env):
    """An image with one bright column, which the action must name, beside some numbers."""

    action_space = spaces.Discrete(5)
    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (6, 5, 2), np.uint8), time=spaces.Discrete(5)
    )

    def seen(self):
        picture, self.column = np.zeros((6, 5, 2), np.uint8), int(self.np_random.integers(5))
        picture[:, self.column] = 200
        return {"picture": picture, "time": self.time}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.time, reward = self.time + 1, float(action == self.column)
        return self.seen(), reward, False, self.time == 4, {}


class Crowd(gymnasium.Env):
    """One to four points. The action must tell whether the highest is on the right."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Sequence(spaces.Box(-1, 1, (2,)), stack=True)

    def seen(self):
        self.points = np.float32(self.np_random.uniform(-1, 1, [self.np_random.integers(1, 5), 2]))
        return self.points

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.seen(), {}

    def step(self, action):
        self.time, reward = self.time + 1, float(action == side_of_highest(self.points))
        return self.seen(), reward, False, self.time == 4, {}


def side_of_highest(points):
    return int(points[points[:, 1].argmax(), 0] > 0)


class Script:
    """A policy of the user's own, from a function of one agent's observation."""

    def __init__(self, choose=lambda _: 0):
        self.choose = choose

    def act(self, obs):
        return {agent: self.choose(seen) for agent, seen in obs.items()}


def encoder(activation="tanh"):
    import keras

    layers = keras.layers
    return keras.Sequential([layers.Dense(7, activation), layers.LayerNormalization()])


def other_encoder():
    return encoder("relu")


class Pair(ParallelEnv):
    """Agents on a line, paid as `pay` says. It declares no time limit."""

    metadata: ClassVar = {}
    PAY: ClassVar = {
        "team": lambda x: [-np.abs(x).sum()] * 2,
        "team with own costs": lambda x: -np.abs(x).sum() - 0.1 * (np.abs(x) < 0.05),
        "apart": lambda x: -np.abs(x),
        "chase": lambda x: np.abs(x[0] - x[1]) * np.array([-1, 1]),
        "two on one": lambda x: np.abs(x[0] - x[2]) * np.array([-1, -1, 2]),
        "lopsided chase": lambda x: np.abs(x[0] - x[1]) * np.array([-10, 1]),
        "nothing": lambda x: [0, 0],
    }

    def __init__(self, pay="team", length=10, ends=False, names=str):
        self.pay, self.length, self.ends, self.names = self.PAY[pay], length, ends, names
        self.possible_agents = list("abc" if pay == "two on one" else "ab")

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def by_agent(self, values):
        return dict(zip(self.possible_agents, values, strict=False))

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.x = np.random.default_rng(seed).uniform(-1, 1, len(self.agents))
        return self.by_agent(np.float32(self.x[:, None])), {}

    def step(self, actions):
        self.x, self.time = self.x + 0.1 * (np.array([*actions.values()]) - 1), self.time + 1
        rewards = {self.names(k): float(v) for k, v in self.by_agent(self.pay(self.x)).items()}
        is_over = self.time == self.length
        self.agents = self.agents * (not is_over)
        flags = (self.by_agent([is_over and each] * 3) for each in (self.ends, not self.ends))
        return self.by_agent(np.float32(self.x[:, None])), rewards, *flags, {}


class Blocking(gymnasium.Env):
    """Its fifth step sends a signal to a process, and then waits."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    max_cycles, released = 9, threading.Event()

    def __init__(self, number=0, pid=0):
        self.number, self.pid, self.steps = number, pid, 0

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == 5 and not Path("blocked").exists():
            Path("blocked").write_text(str(os.getpid()))
            os.kill(self.pid, self.number)
            self.released.wait(60)
        return np.zeros(1, np.float32), 0.0, False, False, {}
