"""--patience: training stops when it brings the policy no closer to the demonstrations.

It is judged at each snapshot, by the distance that `weight_average` uses. No reward is read.
"""

from collections.abc import Sequence
from pathlib import Path

from mairl.algorithms.train_step import TrainState
from mairl.config.training import Config
from mairl.data.demos import Demos
from mairl.policies.policy import Policy, on_device
from mairl.policies.stored import read_policy
from mairl.storage import runs
from mairl.training.weight_average import distances

CLOSER = 0.99  # times the least distance so far


def since_improvement(found: Sequence[float]) -> int:
    least, waited = float("inf"), 0
    for distance in found:
        least, waited = (distance, 0) if distance < CLOSER * least else (least, waited + 1)
    return waited


class EarlyStopping:
    """A resumed run measures its snapshots again, and so stops where it would have."""

    def __init__(self, path: Path, config: Config, demos: Demos, state: TrainState) -> None:
        self.config, self.demos, self.symmetries = config, demos, state.symmetries
        self.distances: list[float] = []
        for snapshot in runs.saved(path / runs.SNAPSHOTS):
            if (updates := runs.update_of(snapshot)) <= state.updates:
                self.add(on_device(read_policy(snapshot)), updates)

    def add(self, policy: Policy, updates: int) -> None:
        if updates > self.config.settings.warmup:  # until then the policy does not change
            self.distances += distances(self.config, self.demos, self.symmetries, [policy])

    @property
    def stops(self) -> bool:
        return since_improvement(self.distances) >= self.config.settings.patience
