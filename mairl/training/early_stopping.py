"""--patience: training stops when it brings the policy no closer to the demonstrations.

It is judged at each snapshot, by the distance that `weight_average` uses. No reward is read.
"""

from collections.abc import Sequence
from typing import Any

from mairl.algorithms.phases import State
from mairl.data.demos import Demos
from mairl.policies.policy import Policy
from mairl.training.history import History
from mairl.training.weight_average import distances

CLOSER = 0.99  # times the least distance so far


def since_improvement(found: Sequence[float]) -> int:
    least, waited = float("inf"), 0
    for distance in found:
        least, waited = (distance, 0) if distance < CLOSER * least else (least, waited + 1)
    return waited


class EarlyStopping:
    """It keeps its distances in the history, so that a resumed run stops where it would have."""

    def __init__(self, history: History, demos: Demos, state: State) -> None:
        self.algorithm: Any = history.algorithm
        self.demos, self.symmetries = demos, state["symmetries"]
        unmeasured = history.policies if history.distances is None else {}
        self.distances = history.distances = history.distances or []
        for updates, policy in unmeasured.items():
            self.add(policy, updates)

    def add(self, policy: Policy, updates: int) -> None:
        if updates > self.algorithm.learner.warmup:  # until then the policy does not change
            self.distances += distances(self.algorithm, self.demos, self.symmetries, [policy])

    @property
    def stops(self) -> bool:
        return since_improvement(self.distances) >= self.algorithm.patience
