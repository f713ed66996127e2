"""What the end of a run needs of its past. Checkpoints hold it, so that no snapshot is needed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mairl.algorithms.train_step import TrainState
from mairl.config.training import Config
from mairl.policies.policy import Policy, on_device
from mairl.policies.stored import read_snapshots
from mairl.storage import archives, runs
from mairl.training.state import progress
from mairl.utils.graph import restored

EARLIER, DISTANCES = "earlier", "distances"  # in a checkpoint


@dataclass
class History:
    path: Path
    config: Config
    # By update: the BC initialisation as 0, and those that --keep blend may come to average.
    policies: dict[int, Policy] = field(default_factory=dict)
    distances: list[float] | None = field(default_factory=list)  # of --patience; None if not stored

    def add(self, update: int, policy: Policy) -> None:
        blends = self.config.settings.keep == "blend"
        known = sorted((self.policies | {update: policy}).items())
        self.policies = {at: each for at, each in known if not at or (blends and 2 * at > update)}

    def save(self, state: TrainState, snapshot: bool, done: bool = False, **extra: Any) -> Path:
        """Write a checkpoint. With `done`, the run is complete even if it has steps left."""
        header = self.config.to_json() | progress(self.config, state)
        header |= {"complete": True} if done else {}
        if snapshot and self.config.method.interacts:
            self.add(header["updates"], state.policy)
        extra[EARLIER] = {at: (each.actors, each.opponents) for at, each in self.policies.items()}
        if self.distances is not None:
            extra[DISTANCES] = np.array(self.distances)
        arrays = state._asdict() | extra
        return runs.save(self.path, header, arrays, state.policy if snapshot else None)


def stored_history(
    path: Path, config: Config, like: Policy, checkpoint: archives.Archive | None
) -> History:
    if checkpoint is None or not config.method.interacts:
        return History(path, config)
    arrays, policies = checkpoint.arrays, {}
    with archives.fields_of(checkpoint.path):
        if checkpoint.header["version"] < 3:  # then only the snapshots held them
            found = {runs.update_of(file): each for file, each in read_snapshots(path).items()}
            last = checkpoint.header["updates"]
            return History(
                path, config, {k: on_device(v) for k, v in found.items() if k <= last}, None
            )
        updates = {int(name.split("/")[1]) for name in arrays if name.startswith(f"{EARLIER}/")}
        for at in sorted(updates):
            actors, opponents = restored((like.actors, like.opponents), arrays, f"{EARLIER}/{at}/")
            policies[at] = like._replace(actors=actors, opponents=opponents)
        return History(
            path, config, policies, arrays[DISTANCES].tolist() if DISTANCES in arrays else None
        )
