"""Demonstrations in a dataset's folder: Minari's, or the Arrow files of the imitation library."""

import importlib.util
from pathlib import Path
from typing import Any

from mairl.data.contents import Content
from mairl.errors import MairlError, reported_as
from mairl.storage import archives, runs

# The file that stands for each kind of folder.
MAIN_FILES = "data/main_data.hdf5", "main_data.hdf5", "data/metadata.json", "data-00000-of-*.arrow"
FIELDS = "observations", "actions", "rewards", "terminations", "truncations"


def main_file(folder: Path) -> Path | None:
    return next((path for pattern in MAIN_FILES for path in folder.glob(pattern)), None)


def recognises(content: Content) -> bool:
    return any(content.path.match(pattern) for pattern in MAIN_FILES)


def read(content: Content) -> list[Any]:
    folder = content.path.parent
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    archives.check_size(folder, size, size)
    with reported_as(f"cannot read the dataset in {folder}", MairlError):
        return of_imitation(folder) if content.path.suffix == ".arrow" else of_minari(folder, size)


def of_imitation(folder: Path) -> list[Any]:
    import pyarrow.ipc

    tables = (
        pyarrow.ipc.open_stream(path).read_all() for path in sorted(folder.glob("data-*.arrow"))
    )
    return [episode for table in tables for episode in table.to_pylist()]


def of_minari(folder: Path, packed: int) -> list[Any]:
    if importlib.util.find_spec("minari") is None:
        raise MairlError(
            f'{folder} is a Minari dataset. Add its reader: pip install "mairl[minari]".'
        )
    import minari
    from gymnasium.spaces import flatdim

    if not {"observation_space", "action_space"} <= runs.read_json(folder / "metadata.json").keys():
        raise MairlError(f"{folder} does not state its spaces, so Minari would run its env's code.")
    dataset = minari.MinariDataset(folder.absolute())
    archives.check_size(folder, dataset.total_steps * flatdim(dataset.observation_space), packed)

    def plain(value: Any) -> Any:
        return {f"agent_{i}": x for i, x in enumerate(value)} if isinstance(value, tuple) else value

    return [{name: plain(getattr(each, name)) for name in FIELDS} for each in dataset]
