"""The formats that mairl writes demonstrations in: its own .npz, and the original code's pickle."""

import json
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mairl.data.demos import Demos
from mairl.data.recordings import AgentKey, AgentSteps, End, FieldNames, Recording
from mairl.data.scenes import STORED
from mairl.environments.playback import SEEDS, Origin
from mairl.environments.registry import built_in, built_in_equivalent
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.storage import archives
from mairl.utils import files

ENV_KEY = "mairl_env"  # in the first episode of a pickle
# The arrays that have a flag for each episode. All but the first are optional.
FLAGS = {"terminated": End.TERMINATED, "timed_out": End.TIMED_OUT, "end_unknown": End.UNKNOWN}


def stored_scene(archive: archives.Archive, episodes: int, steps: int) -> dict[str, np.ndarray]:
    particles, arrays = archive.env.particles, archive.arrays
    scene = {name: arrays[name] for name in sorted(STORED) if name in arrays}
    if SEEDS in arrays:
        archive.read_array(SEEDS, episodes, len(Origin._fields))
        return {SEEDS: arrays[SEEDS].astype(np.int64, casting="same_kind")}
    if not scene:
        return {}
    marks = len(particles.landmarks) if particles else arrays["landmarks"].shape[1]
    goals = particles.goals if particles else int(arrays["goal"].max() >= 0)
    shapes = {
        "positions": (steps + episodes, len(archive.env.spec.agents), 2),
        "landmarks": (episodes, marks, 2),
        "goal": (episodes, goals) if goals > 1 else (episodes,),
    }
    for name in scene:
        archive.read_array(name, *shapes[name])
    if not np.isin(scene.get("goal", []), allowed := range(marks) if goals else [-1]).all():
        raise ValueError(f"'goal' must hold numbers from {list(allowed)}")
    return scene


def demos_of_archive(archive: archives.Archive) -> Demos:
    """Return the demonstrations with their shapes checked. `fit_to_env` checks their values."""
    arrays, spec = archive.arrays, archive.env.spec
    checked = partial(archive.read_array, keeps_type=True)

    def per_agent(name: str, rows: int) -> tuple[np.ndarray, ...]:
        return tuple(checked(f"{name}{i}", rows, size) for i, size in enumerate(spec.obs_sizes))

    with archives.fields_of(archive.path):
        lengths = arrays["lengths"].astype(np.int64, casting="same_kind")
        if lengths.ndim != 1 or not len(lengths) or lengths.min() < 1:
            raise ValueError("'lengths' must list episodes of at least one step")
        episodes, steps, agents = len(lengths), int(lengths.sum()), len(spec.agents)
        columns, has_actions = spec.action_columns[-1].stop, archive.header.get("has_actions", True)
        flags = {k: archive.read_array(k, episodes).astype(bool) for k in FLAGS if k in arrays}
        return Demos(
            env=archive.env,
            obs=per_agent("obs", steps),
            actions=checked("actions", steps, columns) if has_actions else None,
            lengths=lengths,
            terminated=flags["terminated"],
            timed_out=flags.get("timed_out"),
            end_unknown=flags.get("end_unknown"),
            rewards=archive.read_array("rewards", steps, agents) if "rewards" in arrays else None,
            final_obs=per_agent("final_obs", episodes) if "final_obs0" in arrays else None,
            alive=archive.read_array("alive", steps, agents) != 0 if "alive" in arrays else None,
            scene=stored_scene(archive, episodes, steps),
        )


def flags_of(demos: Demos) -> dict[str, np.ndarray]:
    return {name: flags for name in FLAGS if (flags := getattr(demos, name)) is not None}


def as_recording(demos: Demos, source: str) -> Recording:
    spec, present = demos.env.spec, demos.present
    by_agent: dict[AgentKey, AgentSteps] = {
        name: AgentSteps(
            demos.obs[index],
            None if demos.actions is None else demos.actions[:, spec.action_columns[index]],
            None if demos.rewards is None else demos.rewards[:, index],
            demos.final_obs[index] if demos.final_obs else None,
            present[:, index],
        )
        for index, name in enumerate(spec.agents)
    }
    labels = [f"episode {i}" for i in range(demos.episodes)]
    keys = FieldNames("obs", "actions", "rewards")
    # A file of 0.2.0 with no env holds false where it was given no flags.
    known = demos.env.has_simulator or demos.env.early_end or bool(demos.terminated.any())
    known |= demos.end_unknown is not None
    ends = [End.TRUNCATED if known else End.UNKNOWN] * demos.episodes
    for name, flags in flags_of(demos).items():
        ends = [FLAGS[name] if is_set else end for is_set, end in zip(flags, ends, strict=True)]
    recording = Recording(source, keys, by_agent, labels, demos.lengths, ends)
    return recording._replace(env=demos.env, scene=demos.scene, is_encoded=True)


def arrays_of(demos: Demos) -> dict[str, np.ndarray]:
    optional = {"actions": demos.actions, "rewards": demos.rewards, "alive": demos.alive}
    return {
        "lengths": demos.lengths,
        **flags_of(demos),
        **{name: array for name, array in optional.items() if array is not None},
        **{f"obs{agent}": each for agent, each in enumerate(demos.obs)},
        **{f"final_obs{agent}": each for agent, each in enumerate(demos.final_obs or ())},
        **demos.scene,
    }


def write_npz(path: Path, demos: Demos) -> None:
    header = demos.env.to_json() | {"has_actions": demos.actions is not None}
    archives.write_archive(path, "demos", header, arrays_of(demos))


class PortableArray:
    """Pickles as numpy.array(list), which needs no private module of any NumPy version."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.array.tolist(),)


def check_format(path: Path, env: EnvId) -> None:
    if env.turn_based and path.suffix.lower() == ".pkl":
        raise MairlError(f"cannot write {path}: a pickle cannot say whose turn it is. Use .npz.")


def write_pickle(path: Path, demos: Demos) -> None:
    """Write a file that the original code can read, with its Python 3.6 and NumPy 1."""
    spec, present, episodes = demos.env.spec, demos.present, []
    pairs = zip(spec.actions, spec.action_columns, demos.action_vectors, strict=True)
    taken = [
        vectors if action.choices else demos.actions[:, columns]
        for action, columns, vectors in pairs
        if demos.actions is not None
    ]
    obs = [space.to_flat(each) for space, each in zip(spec.observations, demos.obs, strict=True)]
    env = built_in_equivalent(demos.env)
    # The original's keys alone, where the arrays tell all.
    is_default = any((each.name, each.args) == (env.name, env.args) for each in built_in())
    keeps_env = not (is_default and env.particles) and (env.has_simulator or env.early_end)
    for index, span in enumerate(demos.episode_rows):
        there = present[span]
        if not there[0].all() or (there[1:] > there[:-1]).any():
            raise MairlError(
                f"cannot write {path}: a pickle cannot say that an agent joins late. Use .npz."
            )
        rows = [slice(span.start, span.start + steps) for steps in there.sum(axis=0)]
        episode: dict[str, Any] = {
            "ob": [PortableArray(each[own]) for each, own in zip(obs, rows, strict=True)],
            "all_ob": PortableArray(np.hstack([each[span] for each in obs])),
        }
        if taken:
            episode["ac"] = [
                list(map(PortableArray, each[own])) for each, own in zip(taken, rows, strict=True)
            ]
        if demos.rewards is not None:
            episode["rew"] = [demos.rewards[own, agent].tolist() for agent, own in enumerate(rows)]
            episode["ep_ret"] = [sum(each) for each in episode["rew"]]
        if keeps_env and not (demos.end_unknown is not None and demos.end_unknown[index]):
            episode["terminated"] = bool(demos.terminated[index])
            if demos.timed_out is not None and demos.timed_out[index]:
                episode["timed_out"] = True
        episodes.append(episode)
    if keeps_env:
        episodes[0][ENV_KEY] = json.dumps(archives.stamp("demos") | env.to_json())
    with files.atomic(path) as file:
        pickle.dump(episodes, file, protocol=3)


def pickled_env(path: Path, data: Any) -> EnvId | None:
    if not (isinstance(data, list) and data and isinstance(data[0], dict) and ENV_KEY in data[0]):
        return None
    with archives.fields_of(path):
        header = json.loads(data[0][ENV_KEY])
        return archives.Archive(path, archives.stamped_kind(header, path), header, {}).env


def write_demos(path: Path, demos: Demos) -> None:
    check_format(path, demos.env)
    {".npz": write_npz, ".pkl": write_pickle}[path.suffix.lower()](path, demos)
