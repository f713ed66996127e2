"""How well a policy predicts a file's actions, beside those actions' own frequencies."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mairl.algorithms.transitions import demo_transitions
from mairl.data.demos import Demos
from mairl.environments.spaces import Action
from mairl.evaluation.report.returns import agent_columns, by_column, table
from mairl.policies import likelihood
from mairl.policies.heads import AT_BOUND, MASKED_LOGIT, ClippedNormal, MultiCategorical
from mairl.policies.policy import Policy
from mairl.utils import tf

LEAST_STD = 1e-6


@dataclass(frozen=True)
class Prediction:
    """How well a policy predicts recorded actions, from `mairl.evaluate(policy, demos=...)`.

    Attributes:
        agents: The agents' names, in the order of the lists below.
        steps: How many joint steps were predicted.
        log_likelihood: Each agent's mean, in nats. None if it never acts, or if the policy gives an
            action no chance, as a deterministic one does.
        accuracy: Each agent's share of choices that were its likeliest, or of numbers that its
            likeliest are within a twentieth of their range of.
        frequencies: Those two, of a policy that draws from each agent's own actions in the file.
        styles: For a policy with styles, each episode's likeliest one. Otherwise None.

    Example:
        >>> found = mairl.evaluate("expert", demos="simple_spread")
        >>> print(found.log_likelihood, found.frequencies["log_likelihood"])
    """

    agents: list[str]
    steps: int
    log_likelihood: list[float | None]
    accuracy: list[float | None]
    frequencies: dict[str, list[float | None]]
    styles: list[int] | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the dict that `--json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        rows = [["", "", *agent_columns(self.agents)]]
        for name, baseline in self.frequencies.items():
            for who, values in {"policy": getattr(self, name), "frequencies": baseline}.items():
                cells = ("-" if x is None else f"{x:.3f}" for x in by_column(values))
                rows.append([name.replace("_", "-") * (who == "policy"), who, *cells])
        note = "\nthe style is inferred from each episode's earlier steps" * bool(self.styles)
        return f"prediction of the actions in {self.steps:,} steps\n{table(rows, 2)}{note}"


def frequency_head(action: Action, taken: np.ndarray, obs: np.ndarray) -> Any:
    """Return each choice's frequency, within any mask, or the normal that fits the numbers."""
    if action.choices:
        with np.errstate(divide="ignore"):
            logits = np.log(taken.mean(axis=0, keepdims=True)).clip(MASKED_LOGIT)
        return MultiCategorical(action, tf.constant(logits), obs)
    head = ClippedNormal(action, tf.zeros([1, 2 * action.size]))
    head.mean, head.std = taken.mean(axis=0), np.maximum(taken.std(axis=0), LEAST_STD)
    return head


def change_of_units(action: Action, taken: np.ndarray) -> float:
    """Return what a mean log-likelihood gains in the env's own units. A bound's is a mass."""
    if action.choices:
        return 0.0
    _, unit, (low, high) = action.scaling
    inside = (taken > low + AT_BOUND) & (taken < high - AT_BOUND)
    return -float(inside.mean(axis=0) @ np.log(unit))


def predict_actions(policy: Policy, demos: Demos, counted: Any = True) -> Prediction:
    """Return the policy's predictions of the steps that are `counted`, by default all."""
    spec, lengths, counted = demos.env.spec, demos.lengths, np.broadcast_to(counted, demos.steps)
    policy = policy._replace(noise=())  # as trained, the spread includes the policy's own error
    by_style = likelihood.by_style(spec, policy, demo_transitions(demos, spec, False), lengths)
    found = likelihood.from_the_past(policy, by_style, lengths)
    figures = np.full([4, len(spec.agents)], np.nan)
    for agent, action in enumerate(spec.actions):
        if (rows := demos.present[:, agent] & counted).any():
            taken = demos.action_vectors[agent][rows]
            baseline = frequency_head(action, taken, demos.obs[agent][rows])
            own = (
                *(each[agent, rows] for each in found),
                baseline.log_prob(taken),
                baseline.accuracy(taken),
            )
            figures[:, agent] = [np.mean(each, dtype=float) for each in own]
            figures[::2, agent] += change_of_units(action, taken)
    if any(each.is_deterministic for each in policy.teams):
        figures[0] = np.nan
    listed = [[float(x) if np.isfinite(x) else None for x in row] for row in figures]
    frequencies = dict(zip(found._fields, listed[2:], strict=True))
    styles = (
        likelihood.likeliest_styles(policy, by_style, lengths).tolist() if policy.styles else None
    )
    return Prediction(
        list(spec.agents), int(counted.sum()), listed[0], listed[1], frequencies, styles
    )
