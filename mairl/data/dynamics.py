"""Whether recorded particles move as their env's do, judged from the observations alone.

Every measure is a median, which the few steps with a collision do not move.
"""

import numpy as np

from mairl.data.demos import Demos
from mairl.environments.particles.discs import DT, MOVES, VELOCITY_KEPT, Disc

TOLERANCE = 0.07
LEAST_ROWS, MOST_ROWS = 5, 20_000
LEAST_SPEED = 0.05


def ratio(found: np.ndarray, expected: np.ndarray) -> tuple[float, float] | None:
    """How many times `expected` the vectors are, and the share of them that this leaves over."""
    sizes = np.linalg.norm(expected, axis=1)
    found, expected, sizes = (each[sizes > LEAST_SPEED] for each in (found, expected, sizes))
    if len(sizes) < LEAST_ROWS:
        return None
    times = float(np.median((found * expected).sum(axis=1) / sizes**2))
    left = np.linalg.norm(found - times * expected, axis=1) / (np.linalg.norm(found, axis=1) + 1e-9)
    return times, float(np.median(left))


def motion_differences(
    moved: np.ndarray, old: np.ndarray, new: np.ndarray, by_old: bool
) -> list[str]:
    fits = {True: ratio(moved / DT, old), False: ratio(moved / DT, new)}
    own, other = fits[by_old], fits[not by_old]
    if own is None or other is None:
        return []
    found = []
    if min(own[1], other[1]) > TOLERANCE:
        return ["positions do not follow from the velocities"]
    if own[1] > 2 * other[1] + 1e-3:
        when, whose = ("after", "the papers' envs") if by_old else ("before", "mpe2")
        own, found = other, [f"positions move by the velocity {when} the step, as in {whose}"]
    if abs(own[0] - 1) > TOLERANCE:
        found.append(f"agents move {own[0]:.2g} times as far per step")
    return found


def thrust_differences(
    disc: Disc, old: np.ndarray, new: np.ndarray, pushed: np.ndarray
) -> list[str]:
    free = np.linalg.norm(new, axis=1) < 0.95 * disc.top_speed
    thrust = (new - VELOCITY_KEPT * old) / DT * disc.mass / disc.acceleration
    if (fit := ratio(thrust[free], pushed[free])) is None:
        return []
    if abs(fit[0]) < TOLERANCE:
        return ["velocities do not follow from the actions"]
    found = ["the actions are mirrored"] * (fit[0] < 0)
    if abs(abs(fit[0]) - 1) > TOLERANCE:
        found.append(f"agents accelerate {abs(fit[0]):.2g} times as hard")
    return found


def pushes(demos: Demos, agent: int, rows: np.ndarray) -> np.ndarray:
    """Where the agent's actions point, by the papers' rule."""
    assert demos.actions is not None
    spec = demos.env.spec
    moves = demos.actions[rows, spec.action_columns[agent]]
    if spec.actions[agent].choices:
        moves = np.eye(MOVES)[moves[:, 0].astype(int) % MOVES]
    moves = moves.clip(0, 1)
    return moves[:, [1, 3]] - moves[:, [2, 4]]


def differences(demos: Demos) -> list[str]:
    """How the recorded motion differs from that in `demos.env`. Empty where it cannot be told."""
    particles, found = demos.env.particles, []
    if particles is None or particles.obs_layout is None:
        return []
    goes_on = np.ones(demos.steps + 1, bool)
    goes_on[demos.last_rows], obs_layout = False, particles.obs_layout
    for agent in particles.movable:
        obs, start = demos.obs[agent], obs_layout.landmarks[agent] or 0
        pos = -obs[:, start : start + 2]
        if obs_layout.position is not None:
            pos = obs[:, obs_layout.position : obs_layout.position + 2]
        if obs_layout.velocity is None:  # it shows in the next step's displacement
            rows = np.flatnonzero(goes_on[:-1] & goes_on[1:])[:MOST_ROWS]
            old, new = ((pos[at + 1] - pos[at]) / DT for at in (rows, rows + 1))
        else:
            rows = np.flatnonzero(goes_on[:-1])[:MOST_ROWS]
            old, new = (
                obs[at, obs_layout.velocity : obs_layout.velocity + 2] for at in (rows, rows + 1)
            )
            found += motion_differences(pos[rows + 1] - pos[rows], old, new, particles.pettingzoo)
        if demos.actions is not None:
            pushed = pushes(demos, agent, rows) * (-1 if particles.pettingzoo else 1)
            found += thrust_differences(particles.agents[agent], old, new, pushed)
    return list(dict.fromkeys(found))
