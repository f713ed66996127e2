"""The scripted and trained demonstrators behind the results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from cue import Remember
from doors import Doors
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from scipy.optimize import linear_sum_assignment

import mairl

NO_EARLY_END = {"early_end": False}
SPEAKER_LISTENER = "mpe2.simple_speaker_listener_v4:parallel_env"
SPREAD, COMPILED_SPREAD = "mpe2.simple_spread_v4:parallel_env", "mpe2/simple_spread_v4"
CUE, DOORS = "cue:Cue", "doors:Doors"
# Evaders that must be surrounded are so rarely caught that the script hardly beats random play.
PURSUIT: dict[str, Any] = {
    "env": "pettingzoo.sisl.pursuit_v6:parallel_env",
    "env_arg": {"max_cycles": 25, "surround": False},
}
MOVES = np.array([[0, -1], [0, 1], [1, 0], [-1, 0], [0, 0]])  # of a pursuer, as (row, column)


def balance(obs: np.ndarray) -> int:
    return int(obs @ [0.1, 0.5, 10, 2] > 0)


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pump energy until the pendulum is nearly upright, and then hold it there."""
    cos, sin, spin = obs
    torque = -10 * np.arctan2(sin, cos) - 2 * spin
    if cos < 0.9:
        torque = -np.copysign(1, spin) * (spin**2 / 2 + 15 * (cos - 1))
    return np.clip([torque], -2, 2)


def listen(obs: np.ndarray) -> int:
    """Head for the named landmark, allowing for the distance that the listener will coast."""
    if not obs[8:].any():
        return 0
    gap = obs[2:8].reshape(3, 2)[obs[8:].argmax()] - 0.4 * obs[:2]
    axis = np.abs(gap).argmax()
    return 0 if abs(gap[axis]) < 0.1 else int(1 + 2 * axis + (gap[axis] > 0))


def steer(gap: np.ndarray, velocity: np.ndarray) -> int:
    """Return the move that best closes a gap, allowing for how far the agent will coast."""
    left = gap - 0.3 * velocity
    axis = np.abs(left).argmax()
    return 0 if abs(left[axis]) < 0.1 else int(1 + 2 * axis + (left[axis] < 0))


def cover(obs: list[np.ndarray]) -> list[int]:
    """Send each agent to its landmark in the assignment whose total distance is least."""
    gaps = np.array([seen[2 : 2 + 2 * len(obs)].reshape(-1, 2) for seen in obs])
    _, marks = linear_sum_assignment(np.linalg.norm(gaps, axis=-1))
    return [steer(gaps[agent, mark], obs[agent][:2]) for agent, mark in enumerate(marks)]


def cover_in_mpe2(obs: list[np.ndarray]) -> list[int]:
    """Return `cover`'s moves in mpe2, which adds a position, reverses moves and coasts longer."""
    as_ours = [np.concatenate([seen[:2] * 4 / 3, seen[4:]]) for seen in obs]
    return [(0, 2, 1, 4, 3)[move] for move in cover(as_ours)]


class Cover:
    def __init__(self, script: Any = cover) -> None:
        self.script = script

    def act(self, obs: dict[str, np.ndarray]) -> dict[str, int]:
        return dict(zip(obs, self.script(list(obs.values())), strict=True))


class Chase:
    """Step towards the nearest evader in sight, or else anywhere that is free."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def act(self, obs: dict[str, np.ndarray]) -> dict[str, int]:
        return {agent: self.move(image) for agent, image in obs.items()}

    def move(self, image: np.ndarray) -> int:
        cells, evaders = len(image) // 2 + MOVES, np.argwhere(image[..., 2])
        free = np.flatnonzero(image[cells[:, 0], cells[:, 1], 0] == 0)
        if not len(evaders):
            return int(self.rng.choice(free))
        return int(free[np.square(cells[free, None] - evaders).sum(-1).min(-1).argmin()])


def record_script(script: Any, episodes: int, out: Path, **where: Any) -> None:
    mairl.record(script, episodes=episodes, out=out, **where)


def record_gym(name: str, act: Callable[[np.ndarray], Any], episodes: int, out: Path) -> None:
    env, transitions, lengths = gymnasium.make(name), list[Any](), []
    for seed in range(episodes):
        (obs, _), done, before = env.reset(seed=seed), False, len(transitions)
        while not done:
            next_obs, reward, terminated, truncated, _ = env.step(action := act(obs))
            transitions.append((obs, action, reward))
            obs, done = next_obs, terminated or truncated
        lengths.append(len(transitions) - before)
    observations, actions, rewards = map(np.array, zip(*transitions, strict=True))
    mairl.make_demos(
        observations, actions, rewards, lengths=lengths, env=f"gym/{name}", out=out, force=True
    )


def record_parallel(
    env: Any, act: Callable[[Any], Any], episodes: int, out: Path, /, **named: Any
) -> None:
    transitions = []
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        while env.agents:
            joint = dict(zip(env.agents, act([obs[agent] for agent in env.agents]), strict=True))
            next_obs, reward, *_ = env.step(joint)
            transitions.append((obs, joint, reward))
            obs = next_obs
    observations, actions, rewards = (
        {agent: [step[agent] for step in field] for agent in env.possible_agents}
        for field in zip(*transitions, strict=True)
    )
    lengths = [len(transitions) // episodes] * episodes
    mairl.make_demos(observations, actions, rewards, lengths=lengths, out=out, force=True, **named)


def record_speaker_listener(episodes: int, out: Path) -> None:
    def act(obs: list[np.ndarray]) -> list[int]:
        return [int(obs[0].argmax()), listen(obs[1])]

    env = simple_speaker_listener_v4.parallel_env()
    record_parallel(env, act, episodes, out, env=SPEAKER_LISTENER)


def record_navigation(out: Path, agents: int = 3, episodes: int = 200) -> None:
    args: dict[str, Any] = NO_EARLY_END | {"N": agents}
    env = mairl.parallel_env("simple_spread", **args)
    record_parallel(env, cover, episodes, out, env="simple_spread", env_arg=args)


def record_doors(out: Path) -> None:
    rng = np.random.default_rng(0)
    record_parallel(Doors(), lambda _: rng.permutation(3), 200, out, env=DOORS)


def record_spread(out: Path) -> None:
    record_parallel(simple_spread_v4.parallel_env(), cover_in_mpe2, 100, out, env=SPREAD)


SCRIPTS: dict[str, Callable[[Path], None]] = {
    "cartpole": partial(record_gym, "CartPole-v1", balance, 5),
    "pendulum": partial(record_gym, "Pendulum-v1", swing_up, 200),
    "navigation": record_navigation,
    "spread": record_spread,
    "doors": record_doors,
    "crowd": partial(record_navigation, agents=30, episodes=50),
    "compiled-spread": partial(record_script, Cover(cover_in_mpe2), 200, env=COMPILED_SPREAD),
    "cue": partial(record_script, Remember(), 200, env=CUE),
    "pursuit": partial(record_script, Chase(), 20, **PURSUIT),
}


def script_demos(folder: Path, name: str) -> Path:
    """Return the file of a script's episodes, which are recorded once."""
    if not (path := folder / f"demos/{name}.npz").exists():
        SCRIPTS[name](path)
    return path


def trained_team(folder: Path, env: str) -> Path:
    """Return a file of 200 episodes with no early end, of an expert whose run lies beside it."""
    if not (path := folder / f"demos/trained-{env}.npz").exists():
        if ((run := path.with_suffix("")) / "run.json").exists():
            mairl.resume(run)
        else:
            mairl.expert(env, env_arg=NO_EARLY_END, out=run, force=True)
        mairl.record(run, out=path)
    return path
