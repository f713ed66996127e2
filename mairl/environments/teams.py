"""Who is a team in a user's env, and who competes, as the rewards of random play show."""

from typing import NamedTuple

import numpy as np

# Of two teammates' rewards: the least share of steps in which they are equal, and the most that
# their difference may vary, beside their own variances. That leaves room for a cost of one's own.
EQUAL, APART = 0.5, 0.2
CANCELLED = 0.4  # the most that the sum of rivals' rewards may vary, beside their own variances


class Teams(NamedTuple):
    members: tuple[tuple[int, ...], ...] = ()  # empty if no reward varies, so that nothing shows
    compete: bool = False


def are_teammates(first: np.ndarray, second: np.ndarray) -> bool:
    both = np.isfinite(first) & np.isfinite(second)
    first, second = first[both], second[both]
    return bool(
        both.any()
        and np.ptp(first)
        and np.isclose(first, second, rtol=0, atol=0.02 * first.std()).mean() >= EQUAL
        and np.var(first - second) <= APART * (first.var() + second.var())
    )


def teams_shown(rewards: np.ndarray) -> Teams:
    """Return the teams that rewards [steps, agents] show. An absent agent's are NaN."""
    # Changes from step to step, since two rewards that drift slowly may correlate by chance.
    changes = np.nan_to_num(np.diff(rewards, axis=0), posinf=0, neginf=0)
    if rewards.shape[1] < 2 or not changes.any():
        return Teams()
    teams: list[list[int]] = []
    for agent, own in enumerate(rewards.T):
        if team := next((t for t in teams if are_teammates(rewards[:, t[0]], own)), None):
            team.append(agent)
        else:
            teams.append([agent])
    by_team = changes[:, [team[0] for team in teams]]
    by_team = by_team[:, by_team.any(axis=0)]
    by_team /= np.abs(by_team).mean(axis=0)  # each side may have its own unit
    compete = by_team.sum(axis=1).var() < CANCELLED * by_team.var(axis=0).sum()
    return Teams(tuple(map(tuple, teams)), bool(compete))
