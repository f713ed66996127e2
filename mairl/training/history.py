"""What the end of a run needs of its past. Checkpoints hold it, so that no snapshot is needed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.phases import State
from mairl.policies.partners import without_code
from mairl.policies.policy import Policy
from mairl.policies.stored import UNBLENDED, on_device, read_snapshots
from mairl.storage import archives, migrations, runs
from mairl.training.state import progress
from mairl.utils.graph import restore

EARLIER, DISTANCES = "earlier", "distances"  # in a checkpoint


@dataclass
class History:
    path: Path
    algorithm: Algorithm
    # By update: the BC initialisation as 0, and those that --keep blend may come to average.
    policies: dict[int, Policy] = field(default_factory=dict)
    distances: list[float] | None = field(default_factory=list)  # of --patience; None if not stored
    blend: Policy | None = None  # once --keep blend has chosen it

    def policy(self, state: State) -> Policy:
        return self.blend or self.algorithm.policy(state)

    def add(self, update: int, policy: Policy) -> None:
        blends = self.algorithm.keep == "blend"
        known = sorted((self.policies | {update: policy}).items())
        self.policies = {at: each for at, each in known if not at or (blends and 2 * at > update)}

    def save(self, state: State, snapshot: bool, done: bool = False) -> Path:
        """Write a checkpoint. With `done`, the run is complete even if it has steps left."""
        header = self.algorithm.to_json() | progress(self.algorithm, state)
        header |= {"complete": True} if done else {}
        policy = self.policy(state)
        if snapshot:
            self.add(header["updates"], policy)
        policy = without_code(policy)
        arrays: dict[str, Any] = state | {"policy": policy}
        arrays |= {} if policy is state["policy"] else {UNBLENDED: state["policy"]}
        arrays[EARLIER] = {at: each.trained for at, each in self.policies.items()}
        if self.distances is not None:
            arrays[DISTANCES] = np.array(self.distances)
        return runs.save(self.path, header, arrays, policy if snapshot else None)


def stored_history(
    path: Path, algorithm: Algorithm, like: Policy, checkpoint: archives.Archive | None
) -> History:
    history = History(path, algorithm)
    if checkpoint is None:
        return history
    arrays, last = checkpoint.arrays, checkpoint.header["updates"]
    history.distances = arrays[DISTANCES].tolist() if DISTANCES in arrays else None
    for file, each in read_snapshots(path).items() if migrations.is_old(checkpoint.header) else ():
        if runs.update_of(file) <= last:  # then only the snapshots held them
            history.policies[runs.update_of(file)] = on_device(each)
    with archives.fields_of(checkpoint.path):
        updates = {int(name.split("/")[1]) for name in arrays if name.startswith(f"{EARLIER}/")}
        for at in sorted(updates):
            trained = restore(like.trained, arrays, f"{EARLIER}/{at}/")
            history.policies[at] = like.with_trained(trained)
    return history
