"""Demonstrations in memory: whole episodes, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from mairl.environments.spec import EnvId
from mairl.errors import MairlError

MOST_CLIPS = 0.1  # of the episodes. With more, those that are whole may be the shortest


@dataclass(frozen=True, repr=False, eq=False)
class Demos:
    """Recorded episodes. A row is one step of all agents; `lengths` splits rows into episodes."""

    env: EnvId
    obs: tuple[np.ndarray, ...]  # per agent, [steps, features] of `spec.obs_dtypes`
    actions: np.ndarray | None  # [steps, all agents' columns], as the env takes them
    lengths: np.ndarray  # [episodes]
    terminated: np.ndarray  # [episodes]: ended by the env, not by a time limit
    rewards: np.ndarray | None = None  # [steps, agents]
    final_obs: tuple[np.ndarray, ...] | None = None  # per agent, [episodes, features]
    alive: np.ndarray | None = None  # [steps, agents], unless all act in every step
    # For videos of particle envs. "positions" has one more row per episode than it has steps;
    # "landmarks" and "goal" have one per episode. In other envs, "seeds" has each one's `Origin`.
    scene: dict[str, np.ndarray] = field(default_factory=dict)
    timed_out: np.ndarray | None = None  # [episodes]: known to be truncated by the env itself
    end_unknown: np.ndarray | None = None  # [episodes]: it may have terminated, or been cut

    def __repr__(self) -> str:
        return f"Demos({self.env.name}, {self.episodes} episodes, {self.steps} steps)"

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return len(self.obs[0])

    @property
    def obs_sizes(self) -> tuple[int, ...]:
        return tuple(each.shape[1] for each in self.obs)

    @property
    def present(self) -> np.ndarray:
        return np.ones([self.steps, len(self.obs)], bool) if self.alive is None else self.alive

    @property
    def whole(self) -> np.ndarray:
        """Return whether each episode is known to last until the env ended it."""
        ended = self.terminated | (self.lengths >= self.env.spec.horizon)
        return ended if self.timed_out is None else ended | self.timed_out

    @property
    def has_unknown_ends(self) -> bool:
        return self.end_unknown is not None and bool(self.end_unknown.any())

    @property
    def action_vectors(self) -> list[np.ndarray]:
        """Return each agent's actions, choices one-hot, and zeros where there are none."""
        spec = self.env.spec
        if self.actions is None:
            return [np.zeros([self.steps, size], np.float32) for size in spec.action_sizes]
        parts = zip(spec.actions, spec.action_columns, self.present.T, strict=True)
        return [space.encode(self.actions[:, own]) * there[:, None] for space, own, there in parts]

    @property
    def first_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def last_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - 1

    @property
    def episode_rows(self) -> list[slice]:
        return list(map(slice, self.first_rows, self.last_rows + 1))

    @property
    def next_obs(self) -> tuple[np.ndarray, ...]:
        """Return the observations after each action. With no final one, the last repeats."""
        following = tuple(np.roll(each, -1, axis=0) for each in self.obs)
        final = self.final_obs or tuple(each[self.last_rows] for each in self.obs)
        for each, last in zip(following, final, strict=True):
            each[self.last_rows] = last
        return following

    @property
    def returns(self) -> np.ndarray | None:
        """Return each agent's undiscounted return in each episode, as [episodes, agents]."""
        if self.rewards is None:
            return None
        return np.add.reduceat(self.rewards.astype(np.float64), self.first_rows)


def credit_last_moves(demos: Demos) -> Demos:
    """Return the episodes, with each reward that came while its agent waited at its last move.

    One that came before its first move goes to that. If it never moved, the reward stays.
    """
    if not demos.env.turn_based or demos.rewards is None:
        return demos
    rows, moved = np.arange(demos.steps)[:, None], demos.present
    first, end = (np.repeat(x, demos.lengths)[:, None] for x in (demos.first_rows, demos.last_rows))
    last = np.maximum.accumulate(np.where(moved, rows, -1))
    coming = np.minimum.accumulate(np.where(moved, rows, demos.steps)[::-1])[::-1]
    owner = np.where(last >= first, last, np.where(coming <= end, coming, rows))
    rewards = np.zeros_like(demos.rewards)
    np.add.at(rewards, (owner, np.arange(moved.shape[1])), demos.rewards)
    return replace(demos, rewards=rewards)


def concatenate(parts: Sequence[Demos]) -> Demos:
    """Return the parts joined. A field that only some of them have is left out."""
    if len(parts) == 1:
        return parts[0]
    if any(each.alive is not None for each in parts):
        parts = [replace(each, alive=each.present) for each in parts]

    def join(values: list[Any]) -> Any:
        if any(each is None for each in values):
            return None
        if isinstance(values[0], tuple):
            return tuple(map(np.concatenate, zip(*values, strict=True)))
        if isinstance(values[0], dict):
            shared = [key for key in values[0] if all(key in each for each in values)]
            return {key: np.concatenate([each[key] for each in values]) for key in shared}
        return np.concatenate(values)

    names = [each.name for each in fields(Demos) if each.name != "env"]
    return replace(parts[0], **{name: join([getattr(p, name) for p in parts]) for name in names})


def keep_episodes(demos: Demos, kept: np.ndarray) -> Demos:
    """Return the episodes where the mask `kept` is true."""
    if kept.all():
        return demos
    rows, states = np.repeat(kept, demos.lengths), np.repeat(kept, demos.lengths + 1)
    return replace(
        demos,
        obs=tuple(each[rows] for each in demos.obs),
        actions=None if demos.actions is None else demos.actions[rows],
        alive=None if demos.alive is None else demos.alive[rows],
        lengths=demos.lengths[kept],
        terminated=demos.terminated[kept],
        rewards=None if demos.rewards is None else demos.rewards[rows],
        timed_out=None if demos.timed_out is None else demos.timed_out[kept],
        end_unknown=None if demos.end_unknown is None else demos.end_unknown[kept],
        final_obs=demos.final_obs and tuple(each[kept] for each in demos.final_obs),
        scene={k: v[states if k == "positions" else kept] for k, v in demos.scene.items()},
    )


def chosen_episodes(demos: Demos, limit: int, min_return: float | None, seed: int) -> np.ndarray:
    """Return a mask of a random `limit` of the episodes with a mean return from `min_return`."""
    candidates = np.arange(demos.episodes)
    if min_return is not None:
        if demos.returns is None:
            raise MairlError("--ret-threshold needs rewards, and the demonstrations have none.")
        mean_returns = demos.returns.mean(axis=1)
        candidates = candidates[mean_returns >= min_return]
        if not len(candidates):
            raise MairlError(
                f"--ret-threshold {min_return:g} drops every episode: the best has a return of "
                f"{mean_returns.max():.4g} per agent. Lower it."
            )
    chosen = np.random.default_rng(seed).permutation(candidates)[:limit]
    return np.isin(np.arange(demos.episodes), chosen)


def are_clips(lengths: np.ndarray) -> bool:
    """Return whether most are cut to one length, as episodes that end by themselves are not."""
    return int((lengths == lengths.max()).sum()) >= max(2, len(lengths) / 2)


def mismatch_of_ends(demos: Demos) -> str | None:
    """Return how the episodes end unlike their env's, to follow "the demonstrations ..."."""
    env, horizon = demos.env, demos.env.spec.horizon
    if not env.has_simulator:
        return None
    if (longest := demos.lengths.max()) > horizon and not env.continuing:
        return f"last up to {longest} steps, and {env.name} at most {horizon}"
    clips = int((~demos.whole).sum())
    if clips > max(MOST_CLIPS * demos.episodes, demos.episodes > 2):
        short = f"{clips} of {demos.episodes} end before the {horizon} steps of {env.name}"
        if demos.has_unknown_ends:
            remedy = "if the env ended them, pass --ends terminated"
            return f"may be clips: {short}, and nothing shows why ({remedy})"
        remedy = "if the env truncated them, pass --ends timed-out"
        return f"are clips: {short}, unterminated ({remedy})"
    if not env.early_end and demos.terminated.any():
        return "end early, so they do not show what to do after the goal is reached"
    return None


def describe(demos: Demos) -> dict[str, Any]:
    returns, known = demos.returns, demos.env.has_simulator
    return {
        "kind": "demos",
        "env": demos.env.name if known else None,
        "env_args": demos.env.args if known else None,
        "episodes": demos.episodes,
        "steps": demos.steps,
        "agents": len(demos.obs),
        "obs_sizes": list(demos.obs_sizes),
        "action_sizes": None if demos.actions is None else list(demos.env.spec.action_sizes),
        "agent_names": list(demos.env.spec.agents),
        "mean_length": float(demos.lengths.mean()),
        "returns": None if returns is None else returns.mean(axis=0).tolist(),
    }
