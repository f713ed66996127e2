"""Finding, reading and writing demonstration files, and our own .npz layout for them."""

from pathlib import Path

import numpy as np

from mairl.errors import MairlError
from mairl.spec import WORLDS
from mairl.stages import STAGES
from mairl.store import files
from mairl.store.demos import Demos, sizes_text
from mairl.store.pickles import read_pickle, write_pickle
from mairl.store.runs import MANIFEST
from mairl.store.shipped import shipped_demos

SCENE = ("positions", "landmarks", "goal")


def find_demos(demos: object) -> Path:
    """A file, or a world's name for the demonstrations that ship."""
    path = files.as_path(demos, "DEMOS")
    if isinstance(demos, str) and demos in WORLDS and not path.is_file():
        return shipped_demos(demos)
    if not path.exists():
        raise MairlError(
            f"{path} does not exist. Give a .pkl or .npz file, or a world: {', '.join(WORLDS)}."
        )
    return path


def read_demos(path: Path) -> Demos:
    """The content decides how a file is read, not its name."""
    if path.is_dir():
        raise MairlError(f"{path} is a folder. Give a .pkl or .npz file; mairl record makes one.")
    return (
        demos_of_archive(files.read_archive(path)) if files.is_archive(path) else read_pickle(path)
    )


def read_world_demos(path: Path) -> Demos:
    """Demonstrations that settle their world."""
    demos = read_demos(path)
    if demos.env is None:
        raise MairlError(
            f"{path} has {sizes_text(demos.obs_sizes, demos.action_sizes)}, which fit no world. "
            "mairl envs lists their sizes."
        )
    return demos


def holds_demos(name: object) -> bool:
    """Whether a name stands for demonstrations, and not for a policy."""
    path = files.as_path(name, "POLICY")
    if not path.is_file():
        return isinstance(name, str) and name in WORLDS and not (path / MANIFEST).exists()
    return not files.is_archive(path) or files.read_archive(path).kind == "demos"


def demos_of_archive(archive: files.Archive) -> Demos:
    path, arrays = archive.path, archive.arrays
    if archive.kind != "demos":
        raise MairlError(f"{path} holds a policy, not demonstrations. Make some with mairl record.")
    env = archive.env
    spec = env.spec

    def per_agent(name: str, rows: int) -> tuple[np.ndarray, ...]:
        return tuple(
            archive.checked(f"{name}{i}", rows, size) for i, size in enumerate(spec.obs_sizes)
        )

    with files.fields_of(path):
        lengths = arrays["lengths"].astype(np.int64, casting="same_kind")
        if lengths.ndim != 1 or not len(lengths) or lengths.min() < 1:
            raise ValueError("'lengths' must list episodes of at least one step")
        episodes, steps, agents = len(lengths), int(lengths.sum()), len(spec.agents)
        actions = archive.checked("actions", steps, agents)
        if ((actions < 0) | (actions >= spec.action_sizes) | (actions % 1 != 0)).any():
            raise ValueError(f"'actions' must be whole numbers below {list(spec.action_sizes)}")
        scene = {name: arrays[name] for name in SCENE if name in arrays}
        landmarks = len(STAGES[env.name].landmarks)
        shapes = {"positions": (steps + episodes, agents, 2), "landmarks": (episodes, landmarks, 2)}
        for name in scene:
            archive.checked(name, *shapes.get(name, (episodes,)))
        goals = range(landmarks) if STAGES[env.name].has_goal else [-1]
        if not np.isin(scene.get("goal", []), goals).all():
            raise ValueError(f"'goal' must hold numbers from {list(goals)}")
        return Demos(
            obs=per_agent("obs", steps),
            actions=actions.astype(np.int32),
            action_sizes=spec.action_sizes,
            lengths=lengths,
            terminated=archive.checked("terminated", episodes).astype(bool),
            rewards=archive.checked("rewards", steps, agents) if "rewards" in arrays else None,
            final_obs=per_agent("final_obs", episodes) if "final_obs0" in arrays else None,
            env=env,
            scene=scene,
        )


def write_npz(path: Path, demos: Demos) -> None:
    assert demos.env is not None
    arrays = {
        "lengths": demos.lengths,
        "terminated": demos.terminated,
        "actions": demos.actions,
        **{f"obs{agent}": each for agent, each in enumerate(demos.obs)},
        **{f"final_obs{agent}": each for agent, each in enumerate(demos.final_obs or ())},
        **({} if demos.rewards is None else {"rewards": demos.rewards}),
        **demos.scene,
    }
    files.write_archive(path, "demos", demos.env.to_json(), arrays)


WRITERS = {".npz": write_npz, ".pkl": write_pickle}


def write_demos(path: Path, demos: Demos) -> None:
    WRITERS[path.suffix.lower()](path, demos)
