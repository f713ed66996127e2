"""What a run learns from, and is judged on at its end. `tracks.Recording` is another source."""

from dataclasses import dataclass
from typing import Protocol

from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.phases import State
from mairl.algorithms.transitions import Transitions, padded_demos
from mairl.data.demos import Demos
from mairl.evaluation.report.returns import Evaluation
from mairl.policies.stored import StoredPolicy
from mairl.training import summary, weight_average
from mairl.training.history import History
from mairl.training.logs import RunLog
from mairl.training.result import Run

EVALUATING = "trained and saved; evaluating"


class Source(Protocol):
    @property
    def demos(self) -> Demos | None:
        """Return its episodes, if it has any, of which some can be held out."""

    def transitions(self, algorithm: Algorithm) -> Transitions | None:
        """Return the expert's transitions, if there are any."""

    def evaluate(self, logs: RunLog, history: History, state: State) -> Run:
        """Return the results of the trained state."""


@dataclass(frozen=True)
class Episodes:
    """An env's episodes: any demonstrations, and with a simulator the policy's own."""

    demos: Demos | None
    demonstrator: StoredPolicy | Evaluation | None

    def transitions(self, algorithm: Algorithm) -> Transitions | None:
        return padded_demos(self.demos) if self.demos else None

    def evaluate(self, logs: RunLog, history: History, state: State) -> Run:
        demos, trained_share = self.demos, None
        if demos and not demos.env.has_simulator:
            return summary.on_test_set(history, state, demos)
        if demos and history.algorithm.keep == "blend":
            trained_share = weight_average.save_blend(logs, history, demos, state)
        logs.say(EVALUATING)
        return summary.in_env(history, state, self.demonstrator, trained_share)
