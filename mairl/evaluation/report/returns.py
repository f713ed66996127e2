"""A policy's true returns: their score, their table, and a learned reward's correlation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mairl.data.demos import Demos, keep_episodes
from mairl.environments.spec import EnvId

MAX_AGENT_COLUMNS = 8
LEAST_ERRORS = 3  # standard errors between a score's 0 and its 1


def number_format(values: Iterable[float | None]) -> str:
    """Return a format with one decimal, or more until the largest value shows three digits."""
    largest = max((abs(x) for x in values if x and math.isfinite(x)), default=10)
    decimals = 2 - math.floor(math.log10(largest))
    return f"z.{max(decimals, 1)}f" if decimals <= 6 else "z.2e"


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def agent_columns(agents: Sequence[str]) -> list[str]:
    return [*agents] if len(agents) <= MAX_AGENT_COLUMNS else [f"mean of {len(agents)} agents"]


def by_column(per_agent: Sequence[float | None]) -> list[float | None]:
    """Return each agent's value, or their mean if a column for each would not fit on a screen."""
    if len(per_agent) <= MAX_AGENT_COLUMNS:
        return [*per_agent]
    known = [value for value in per_agent if value is not None]
    return [float(np.mean(known)) if known else None]


# The keys of `reward_correlation` that hold coefficients, and their rows in the printed table.
ROWS = {
    "per_step": "per step",
    "returns": "returns",
    "constant_returns": "returns, constant reward",
}


def discount_rewards(reward: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    """Return R_t = r_t + gamma R_t+1 up to each episode's end, for episodes laid end to end."""
    returns, last_rows = reward.astype(np.float64), np.cumsum(lengths) - 1
    for steps_left in range(1, lengths.max()):
        rows = last_rows[lengths > steps_left] - steps_left
        returns[rows] += gamma * returns[rows + 1]
    return returns


def coefficients(first: np.ndarray, second: np.ndarray) -> dict[str, list[float | None]]:
    """Return each agent's Pearson and Spearman coefficients, or None where a side is constant."""
    from scipy import stats  # slow to import, and --help should not wait for it

    pairs = list(zip(first.T, second.T, strict=True))
    return {
        name: [float(measure(x, y)[0]) if np.ptp(x) and np.ptp(y) else None for x, y in pairs]
        for name, measure in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr))
    }


def reward_correlation(
    rounds: Sequence[tuple[np.ndarray, Any, np.ndarray]], gamma: float
) -> dict[str, Any]:
    """Return the correlations, given each round's learned rewards, true rewards and lengths."""
    learned, true, lengths = map(np.concatenate, zip(*rounds, strict=True))
    true_returns = discount_rewards(true, lengths, gamma)
    constant = -np.ones_like(learned)
    return {
        "episodes": len(lengths),
        "gamma": gamma,
        "per_step": coefficients(learned, true),
        "returns": coefficients(discount_rewards(learned, lengths, gamma), true_returns),
        "constant_returns": coefficients(discount_rewards(constant, lengths, gamma), true_returns),
    }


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
        opposed=env.has_opponents,
    )


def recorded_returns(demos: Demos) -> Evaluation | None:
    """Return the returns of the whole episodes among the demonstrations, if there are any.

    Of a game that runs on past its env's time limit, it takes that share of the return.
    """
    if not demos.whole.any():
        return None
    demos, horizon = keep_episodes(demos, demos.whole), demos.env.spec.horizon
    if not demos.env.continuing or demos.rewards is None:
        return summarize(demos.env, [demos])
    shares = np.repeat(horizon / np.maximum(demos.lengths, horizon), demos.lengths)[:, None]
    scaled = summarize(demos.env, [replace(demos, rewards=demos.rewards * shares)])
    return replace(scaled, mean_length=float(np.minimum(demos.lengths, horizon).mean()))


def spread(evaluation: Evaluation) -> float:
    """Return an upper bound on the standard deviation of an episode's return, or 0 if unknown."""
    return float(np.mean([each or 0.0 for each in evaluation.stderr])) * evaluation.episodes**0.5


def why_no_score(expert: Evaluation, random: Evaluation) -> str | None:
    """Return why these cannot be a score's 1 and 0, as a clause to follow "since", or None."""
    if expert.opposed or random.opposed:
        return "between opponents a higher return may only mean a weaker opponent"
    # A few episodes understate their own spread. Were they random play, they would have its.
    errors = max(spread(expert), spread(random)) / expert.episodes**0.5
    noise = math.hypot(errors, spread(random) / random.episodes**0.5)
    if abs(np.mean(expert.returns) - np.mean(random.returns)) <= LEAST_ERRORS * noise:
        return "the expert's return and random play's differ by no more than noise"
    if not np.greater(expert.returns, random.returns).all():
        return "the expert does not beat random play for every agent"
    return None


def score(played: Evaluation, expert: Evaluation, random: Evaluation) -> float | None:
    """Return (return - random) / (expert - random) of the agents' means, where that is defined."""
    if why_no_score(expert, random):
        return None
    span = np.mean(expert.returns) - np.mean(random.returns)
    return float((np.mean(played.returns) - np.mean(random.returns)) / span)


def returns_table(evaluations: dict[str, Evaluation], scores: dict[str, float]) -> str:
    first = next(iter(evaluations.values()))
    rows = [["", *agent_columns(first.agents), "length", "episodes", "score" if scores else ""]]
    form = number_format(x for each in evaluations.values() for x in by_column(each.returns))
    for name, each in evaluations.items():
        cells = [
            f"{mean:{form}}" + ("" if error is None else f" +- {error:{form}}")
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
    for key, label in ROWS.items():
        pairs = zip(*(by_column(found[key][x]) for x in ("pearson", "spearman")), strict=True)
        rows.append([label, *("-" if p is None else f"{p:.2f} / {s:.2f}" for p, s in pairs)])
    return (
        "\n\ncorrelation of the learned with the true reward: Pearson / Spearman, "
        f"with returns discounted by {found['gamma']:g}\n{table(rows)}"
    )
