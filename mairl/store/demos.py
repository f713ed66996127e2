"""Demonstrations in memory: whole episodes, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mairl.errors import MairlError
from mairl.spec import EnvId


@dataclass(frozen=True, repr=False, eq=False)
class Demos:
    """Recorded episodes. Rows are joint steps, and `lengths` says where each episode ends."""

    obs: tuple[np.ndarray, ...]  # per agent, float32 [steps, features], before each action
    actions: np.ndarray  # int32 [steps, agents]
    action_sizes: tuple[int, ...]
    lengths: np.ndarray  # [episodes]
    terminated: np.ndarray  # [episodes]: ended by the world, not by a time limit
    rewards: np.ndarray | None = None  # [steps, agents]
    final_obs: tuple[np.ndarray, ...] | None = None  # per agent, [episodes, features]
    env: EnvId | None = None
    # For replay. "positions" has one more row per episode than it has steps;
    # "landmarks" and "goal" have one per episode.
    scene: dict[str, np.ndarray] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Demos({self.env and self.env.name}, {self.episodes} episodes, {self.steps} steps)"

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return len(self.actions)

    @property
    def obs_sizes(self) -> tuple[int, ...]:
        return tuple(each.shape[1] for each in self.obs)

    @property
    def last_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - 1

    @property
    def next_obs(self) -> tuple[np.ndarray, ...]:
        """After each action. Where no final observation was recorded, the last one repeats."""
        following = tuple(np.roll(each, -1, axis=0) for each in self.obs)
        final = self.final_obs or tuple(each[self.last_rows] for each in self.obs)
        for each, last in zip(following, final, strict=True):
            each[self.last_rows] = last
        return following

    @property
    def returns(self) -> np.ndarray | None:
        """Undiscounted, [episodes, agents]."""
        if self.rewards is None:
            return None
        return np.add.reduceat(self.rewards.astype(np.float64), self.last_rows + 1 - self.lengths)


def concatenate(parts: Sequence[Demos]) -> Demos:
    """Recordings of one world as one."""

    def join(values: list[Any]) -> Any:
        if isinstance(values[0], tuple):
            return tuple(map(np.concatenate, zip(*values, strict=True)))
        if isinstance(values[0], dict):
            return {key: np.concatenate([each[key] for each in values]) for key in values[0]}
        return None if values[0] is None else np.concatenate(values)

    names = ("obs", "actions", "lengths", "terminated", "rewards", "final_obs", "scene")
    return replace(parts[0], **{name: join([getattr(p, name) for p in parts]) for name in names})


def keep_episodes(demos: Demos, kept: np.ndarray) -> Demos:
    """The episodes where the mask `kept` is true."""
    rows, states = np.repeat(kept, demos.lengths), np.repeat(kept, demos.lengths + 1)
    return replace(
        demos,
        obs=tuple(each[rows] for each in demos.obs),
        actions=demos.actions[rows],
        lengths=demos.lengths[kept],
        terminated=demos.terminated[kept],
        rewards=None if demos.rewards is None else demos.rewards[rows],
        final_obs=demos.final_obs and tuple(each[kept] for each in demos.final_obs),
        scene={k: v[states if k == "positions" else kept] for k, v in demos.scene.items()},
    )


def choose_episodes(demos: Demos, most: int, least_return: float | None, seed: int) -> Demos:
    """Drop the episodes below `least_return`, then keep a random `most` of the rest."""
    candidates = np.arange(demos.episodes)
    if least_return is not None:
        if demos.returns is None:
            raise MairlError("--ret-threshold needs rewards, and the demonstrations have none.")
        mean_returns = demos.returns.mean(axis=1)
        candidates = candidates[mean_returns >= least_return]
        if not len(candidates):
            raise MairlError(
                f"--ret-threshold {least_return:g} drops every episode: the best has a return of "
                f"{mean_returns.max():.4g} per agent. Lower it."
            )
    chosen = np.random.default_rng(seed).permutation(candidates)[:most]
    return keep_episodes(demos, np.isin(np.arange(demos.episodes), chosen))


def sizes_text(obs_sizes: Sequence[int], action_sizes: Sequence[int]) -> str:
    return f"observation sizes {list(obs_sizes)} and action counts {list(action_sizes)}"


def in_env(demos: Demos, env: EnvId, source: str) -> Demos:
    """The demonstrations as episodes of `env`, whose sizes they must have."""
    spec = env.spec
    if (demos.obs_sizes, demos.action_sizes) != (spec.obs_sizes, spec.action_sizes):
        hint = f" They fit {demos.env.name}." if demos.env else ""
        raise MairlError(
            f"{source} has {sizes_text(demos.obs_sizes, demos.action_sizes)}, but {env.name} has "
            f"{sizes_text(spec.obs_sizes, spec.action_sizes)}.{hint}"
        )
    return replace(demos, env=env, terminated=demos.terminated & env.early_end)


def mismatch_of_ends(demos: Demos, env: EnvId) -> str | None:
    """How the demonstrations' episodes end by other rules than those of `env`, if they do."""
    horizon = env.spec.horizon
    if (demos.lengths[~demos.terminated] != horizon).any() or demos.lengths.max() > horizon:
        return (
            f"are not cut at the {horizon} steps of {env.name}, so they may come from another "
            "simulator, such as mpe2"
        )
    if env.early_end and not demos.terminated.any():
        return "never end early. If they were recorded so, pass --env-arg early_end=false"
    if not env.early_end and demos.terminated.any():
        return "end early, so they do not show what to do after the goal is reached"
    return None


def describe(demos: Demos) -> dict[str, Any]:
    returns = demos.returns
    return {
        "kind": "demos",
        "env": demos.env and demos.env.name,
        "env_args": demos.env and demos.env.args,
        "episodes": demos.episodes,
        "steps": demos.steps,
        "agents": len(demos.obs),
        "obs_sizes": list(demos.obs_sizes),
        "action_sizes": list(demos.action_sizes),
        "mean_length": float(demos.lengths.mean()),
        "returns": None if returns is None else returns.mean(axis=0).tolist(),
    }
