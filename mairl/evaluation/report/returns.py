"""A policy's true returns, their score, and their table."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mairl.data.demos import Demos
from mairl.environments.spec import EnvId
from mairl.evaluation.report import correlation
from mairl.evaluation.report.columns import agent_columns, by_column, table


@dataclass(frozen=True)
class Evaluation:
    """A policy's mean undiscounted returns under the env's own reward, from `mairl.evaluate`.

    Attributes:
        env, env_args: The env's name and options.
        agents: The agents' names, in the order of the lists below.
        episodes: How many whole episodes were played.
        returns: Each agent's mean return.
        stderr: Each mean's standard error, or None after a single episode.
        mean_length: The mean number of steps in an episode.
        reward_correlation: How the policy's learned reward correlates with the env's, or None.
        opposed: Whether the agents are known to form opposing sides.

    Example:
        >>> result = mairl.evaluate("expert", env="simple_spread", episodes=100)
        >>> print(result.returns, result.stderr)
    """

    env: str
    env_args: dict[str, Any]
    agents: list[str]
    episodes: int
    returns: list[float]
    stderr: list[float | None]
    mean_length: float
    reward_correlation: dict[str, Any] | None = None
    opposed: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the dict that `--json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        return returns_table({"policy": self}, {}) + correlation_table(self)


def summarize(env: EnvId, rounds: Iterable[Demos]) -> Evaluation:
    parts: list[Any] = [(each.returns, each.lengths) for each in rounds]
    returns, lengths = map(np.concatenate, zip(*parts, strict=True))
    episodes, agents = returns.shape
    stderr: list[float | None] = [None] * agents
    if episodes > 1:
        stderr = (returns.std(axis=0, ddof=1) / np.sqrt(episodes)).tolist()
    return Evaluation(
        env.name,
        env.args,
        list(env.spec.agents),
        episodes,
        returns.mean(axis=0).tolist(),
        stderr,
        float(lengths.mean()),
        opposed=bool(env.sides),
    )


def score(played: Evaluation, expert: Evaluation, random: Evaluation) -> float | None:
    """(return - random) / (expert - random), on means over the agents.

    Among opponents a higher return may only mean a weaker opponent, so there is no score.
    Nor is there where the expert leaves any agent no better off than random play does.
    """
    span = np.mean(expert.returns) - np.mean(random.returns)
    if played.opposed or not np.greater(expert.returns, random.returns).all():
        return None
    return float((np.mean(played.returns) - np.mean(random.returns)) / span)


def returns_table(evaluations: dict[str, Evaluation], scores: dict[str, float]) -> str:
    first = next(iter(evaluations.values()))
    rows = [["", *agent_columns(first.agents), "length", "episodes", "score" if scores else ""]]
    for name, each in evaluations.items():
        cells = [
            f"{mean:.1f}" + ("" if error is None else f" +- {error:.1f}")
            for mean, error in zip(by_column(each.returns), by_column(each.stderr), strict=True)
        ]
        shown_score = f"{scores[name]:.3f}" if name in scores else ""
        rows.append([name, *cells, f"{each.mean_length:.1f}", str(each.episodes), shown_score])
    return f"{first.env}: return per agent, mean +- standard error\n{table(rows)}"


def correlation_table(evaluation: Evaluation) -> str:
    found = evaluation.reward_correlation
    if found is None:
        return ""
    rows = [["", *agent_columns(evaluation.agents)]]
    for key, label in correlation.ROWS.items():
        pairs = zip(*(by_column(found[key][x]) for x in ("pearson", "spearman")), strict=True)
        rows.append([label, *("-" if p is None else f"{p:.2f} / {s:.2f}" for p, s in pairs)])
    return (
        "\n\ncorrelation of the learned with the true reward: Pearson / Spearman, "
        f"with returns discounted by {found['gamma']:g}\n{table(rows)}"
    )
