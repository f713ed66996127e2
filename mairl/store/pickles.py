"""Demonstrations in the original code's layout: a pickled list with one dict per episode."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mairl.errors import MairlError
from mairl.spec import WORLDS, EnvId, resolve_env
from mairl.store.demos import Demos, sizes_text
from mairl.store.files import atomic, finite
from mairl.store.unpickle import NUMERIC_KINDS, load_data

LAYOUT = "a list with one dict per episode, each with 'ob' and 'ac'"


class Episode(NamedTuple):
    obs: list[np.ndarray]
    one_hots: list[np.ndarray]
    rewards: list[np.ndarray] | None

    @property
    def sizes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(o.shape[1] for o in self.obs), tuple(a.shape[1] for a in self.one_hots)


def numbers_per_agent(entries: object, where: str) -> list[np.ndarray]:
    if isinstance(entries, np.ndarray) and entries.ndim:
        entries = list(entries)
    if not isinstance(entries, list | tuple) or not entries:
        raise MairlError(f"{where} must be a list with one entry per agent.")
    arrays = []
    for agent, entry in enumerate(entries):
        name = f"{where}, agent {agent}"
        try:
            array = np.asarray(entry)
        except ValueError:
            raise MairlError(f"{name} has steps of unequal sizes.") from None
        if array.dtype.kind not in NUMERIC_KINDS:
            raise MairlError(f"{name} holds something other than numbers.")
        if not array.size:
            raise MairlError(f"{name} is empty. It needs at least one step.")
        arrays.append(finite(array, name))
    return arrays


def per_agent(episode: dict[Any, Any], key: str, where: str) -> list[np.ndarray]:
    if key not in episode:
        raise MairlError(f"{where} has no {key!r}. Expected {LAYOUT}.")
    return numbers_per_agent(episode[key], f"{where}: {key!r}")


def one_hot_rows(array: np.ndarray) -> bool:
    return array.ndim == 2 and np.array_equal(
        array, array.argmax(axis=1)[:, None] == np.arange(array.shape[1])
    )


def parse_episode(episode: object, where: str) -> Episode:
    if not isinstance(episode, dict):
        raise MairlError(f"{where} is a {type(episode).__name__}. Expected {LAYOUT}.")
    fields = {key: per_agent(episode, key, where) for key in ("ac", "ob")}
    if episode.get("rew") is not None:
        fields["rew"] = per_agent(episode, "rew", where)

    for agent, one_hot in enumerate(fields["ac"]):
        if not one_hot_rows(one_hot):
            raise MairlError(f"{where}, agent {agent}: 'ac' must hold a one-hot vector per step.")
    agents, steps = len(fields["ac"]), len(fields["ac"][0])
    if steps == 1:  # the original squeezed the time axis away
        fields["ob"] = [np.atleast_2d(each) for each in fields["ob"]]

    for key, arrays in fields.items():
        if len(arrays) != agents:
            raise MairlError(f"{where}: {key!r} has {len(arrays)} agents, but 'ac' has {agents}.")
        expected = f"[{steps}]" if key == "rew" else f"[{steps}, size]"
        for agent, array in enumerate(arrays):
            if array.ndim != (1 if key == "rew" else 2) or len(array) != steps:
                raise MairlError(
                    f"{where}, agent {agent}: {key!r} has shape {list(array.shape)}, but the "
                    f"episode's {steps} actions call for {expected}."
                )
    return Episode(fields["ob"], fields["ac"], fields.get("rew"))


def reached_goal(lengths: np.ndarray, env: EnvId | None) -> np.ndarray:
    """The layout stores no ends. A short episode met the goal, unless many stop at one length."""
    clipped = len(lengths) >= 5 and lengths.min() == lengths.max()
    return lengths < (env.spec.horizon if env and env.early_end and not clipped else 0)


def read_pickle(path: Path) -> Demos:
    data = load_data(path)
    if not isinstance(data, list):
        raise MairlError(f"{path} holds a {type(data).__name__}. Expected {LAYOUT}.")
    if not data:
        raise MairlError(f"{path} holds no episodes.")
    episodes = [parse_episode(each, f"{path}: episode {index}") for index, each in enumerate(data)]
    sizes = episodes[0].sizes
    for index, episode in enumerate(episodes):
        if episode.sizes != sizes:
            raise MairlError(
                f"{path}: episode {index} has {sizes_text(*episode.sizes)}, but episode 0 has "
                f"{sizes_text(*sizes)}. A file must hold one world's episodes."
            )
        if (episode.rewards is None) != (episodes[0].rewards is None):
            raise MairlError(
                f"{path}: only one of episodes 0 and {index} has 'rew'. All or none can."
            )

    def joined(field: str) -> list[np.ndarray]:
        by_agent = zip(*(getattr(episode, field) for episode in episodes), strict=True)
        return [np.concatenate(parts) for parts in by_agent]

    fitting = [n for n, w in WORLDS.items() if (w.spec.obs_sizes, w.spec.action_sizes) == sizes]
    env = resolve_env(fitting[0], {}) if fitting else None
    lengths = np.array([len(episode.obs[0]) for episode in episodes])
    return Demos(
        obs=tuple(joined("obs")),
        actions=np.stack([each.argmax(axis=1) for each in joined("one_hots")], 1).astype(np.int32),
        action_sizes=sizes[1],
        lengths=lengths,
        terminated=reached_goal(lengths, env),
        rewards=None if episodes[0].rewards is None else np.stack(joined("rewards"), axis=1),
        env=env,
    )


class PortableArray:
    """Pickles as numpy.array(list), which needs no private module of any NumPy version."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.array.tolist(),)


def write_pickle(path: Path, demos: Demos) -> None:
    """Write a file that NumPy 1 under Python 3.6, which the original needs, can read too."""
    episodes = []
    for last, length in zip(demos.last_rows, demos.lengths, strict=True):
        rows = slice(last + 1 - length, last + 1)
        obs = [each[rows] for each in demos.obs]
        one_hots = [
            np.eye(size)[actions]
            for size, actions in zip(demos.action_sizes, demos.actions[rows].T, strict=True)
        ]
        episode: dict[str, Any] = {
            "ob": [PortableArray(each) for each in obs],
            "ac": [[PortableArray(step) for step in each] for each in one_hots],
            "all_ob": PortableArray(np.concatenate(obs, axis=1)),
        }
        if demos.rewards is not None:
            episode["rew"] = demos.rewards[rows].T.tolist()
            episode["ep_ret"] = [sum(each) for each in episode["rew"]]
        episodes.append(episode)
    with atomic(path) as file:
        pickle.dump(episodes, file, protocol=3)
