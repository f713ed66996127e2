"""The testers' one loop: observe, preprocess, act."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.errors import MairlError, MairlWarning
from mairl.policies.agent import Agent
from mairl.rollouts.quota import EpisodeQuota

Choose = Callable[[Any, np.ndarray], Any]  # raw observations, and which open an episode, to actions


class Step(NamedTuple):
    obs: Any
    first: np.ndarray  # whether `obs` opens an episode
    action: Any
    reward: np.ndarray  # that followed the action


def on_arrays(function: Callable[..., Any], *values: Any) -> Any:
    """Apply a function to arrays, or key by key to dicts of them."""
    if isinstance(values[0], Mapping):
        return {key: on_arrays(function, *(each[key] for each in values)) for key in values[0]}
    return function(*values)


def observed(env: Any) -> tuple[np.ndarray, Any, np.ndarray]:
    """Copies, since an env may write into the same arrays again."""
    reward, obs, first = env.observe()
    if isinstance(obs, Mapping) and "rgb" in obs:
        obs = obs["rgb"]
    reward, first = np.array(reward), np.array(first, bool)
    if reward.shape[:1] != (env.num,) or first.shape != (env.num,):
        raise MairlError(
            f"observe() must give (reward, obs, first) for {env.num} envs, and gave a reward of "
            f"shape {list(reward.shape)} and a first of shape {list(first.shape)}."
        )
    return reward, on_arrays(np.array, obs), first


def chooser(
    agent: Any, preprocessor: Any, channels_first: bool, keywords: Mapping[str, Any]
) -> Choose:
    if not callable(getattr(agent, "act", None)):
        raise MairlError(
            f"the agent needs a method act, which a {type(agent).__name__} lacks. "
            "mairl.load_policy makes an agent of a run."
        )

    def as_input(obs: np.ndarray) -> np.ndarray:
        batch = obs.astype(np.float32)
        return np.moveaxis(batch, -1, 1) if channels_first and batch.ndim == 4 else batch

    def choose(obs: Any, first: np.ndarray) -> Any:
        if isinstance(agent, Agent):
            agent.reset(first)
        batch = on_arrays(as_input, obs)
        if preprocessor is not None:
            batch = preprocessor.preprocess_obs(batch)
        return agent.act(batch, **keywords)

    return choose


def checked_action(num: int, value: Any) -> np.ndarray:
    action = np.asarray(value).copy()
    if action.shape[:1] != (num,):
        raise MairlError(
            f"the agent's act must give an action for each of {num} envs, and gave shape "
            f"{list(action.shape)}."
        )
    return action


def steps(
    env: Any,
    choose: Choose,
    quota: EpisodeQuota,
    most: int,
    before_step: Callable[[Any], None] = lambda obs: None,
) -> Iterator[Step]:
    """Step until the ledger's quotas are met, or `most` times."""
    _, obs, _ = observed(env)  # what comes before any action says nothing of an episode
    first = np.ones(env.num, bool)
    for _ in range(most):
        if not quota.owing.any():
            return
        action = on_arrays(partial(checked_action, env.num), choose(obs, first))
        before_step(obs)
        env.act(on_arrays(np.copy, action))
        reward, following, ended = observed(env)
        quota.add(reward, ended)
        yield Step(obs, first, action, reward)
        obs, first = following, ended


def returns_of(quota: EpisodeQuota) -> list[Any]:
    return [episode.total.tolist() for episode in quota.in_order]


def warn_if_cut(quota: EpisodeQuota, most: int) -> None:
    if quota.owing.any():
        warnings.warn(
            f"stopped at the cap of {most:,} steps with {len(quota.finished)} of "
            f"{quota.wanted.sum()} episodes finished, and {quota.cut} cut short and left out. "
            "Those that finished may be the shorter ones.",
            MairlWarning,
            stacklevel=4,
        )
