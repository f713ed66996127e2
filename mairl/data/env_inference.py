"""Finding the env that recordings are from, by their sizes and by how their particles move."""

from collections.abc import Sequence

import numpy as np

from mairl.data.checks import is_choice
from mairl.data.demos import Demos
from mairl.data.env_fit import fit_to_env, has_sizes
from mairl.data.recordings import AgentSteps, Recording
from mairl.environments.particles.discs import DT, MOVES, VELOCITY_KEPT, Disc
from mairl.environments.registry import PAPER_ENVS, built_in, without_simulator
from mairl.environments.spaces import Action, box, discrete
from mairl.environments.spec import EnvId, plain_spec
from mairl.errors import MairlError

MAX_CHOICES = 1000  # larger whole numbers are taken for continuous actions
TOLERANCE = 0.07  # the relative error in motion that still fits an env
MIN_STEPS, MAX_STEPS = 5, 20_000
MIN_SPEED = 0.05


def infer_env(recordings: Sequence[Recording]) -> EnvId:
    longest = max(recordings, key=lambda each: each.lengths.sum())
    return built_in_env(longest) or env_without_simulator(recordings)


def built_in_env(recording: Recording) -> EnvId | None:
    """The built-in env whose sizes and dynamics fit, or else one of the papers' whose sizes do."""
    by_size, agents = [], recording.agents
    for env in built_in(len(agents)):
        try:
            demos = fit_to_env(recording, env)
        except MairlError:
            continue
        if not dynamics_differences(demos):
            return env
        if env in PAPER_ENVS.values():
            by_size.append(env)
    if all(isinstance(agent, int) for agent in agents):  # so that a faulty step gets reported
        by_size += [env for env in PAPER_ENVS.values() if has_sizes(recording, agents, env)]
    return next(iter(by_size), None)


def action_space(files: Sequence[AgentSteps]) -> Action:
    """The space that one agent's actions in these files suggest."""
    taken = [each.actions[each.alive] for each in files if each.actions is not None]
    if not taken:
        return discrete(1)
    widest = max(taken, key=lambda rows: rows.shape[1])
    if widest.shape[1] > 1 and is_choice(widest, 0, 2).all() and (widest.sum(axis=1) == 1).all():
        return discrete(widest.shape[1])
    rows = np.concatenate([each for each in taken if each.shape[1] == widest.shape[1]])
    if is_choice(rows, 0, MAX_CHOICES).all():
        counts = tuple(np.maximum(rows.max(axis=0).astype(int) + 1, 2).tolist())
        return Action(counts, shape=(len(counts),) * (len(counts) > 1))
    return box(rows.min(axis=0), rows.max(axis=0))


def env_without_simulator(recordings: Sequence[Recording]) -> EnvId:
    first, agents = recordings[0], recordings[0].agents
    alike = [each for each in recordings if len(each.by_agent) == len(agents)]
    steps = zip(*([each.by_agent[agent] for agent in each.agents] for each in alike), strict=True)
    names = [f"agent_{agent}" if str(agent).isdigit() else str(agent) for agent in agents]
    sizes = [first.by_agent[agent].obs.shape[1] for agent in agents]
    horizon = max(int(each.lengths.max()) for each in recordings)
    return without_simulator(plain_spec(names, sizes, list(map(action_space, steps)), horizon))


def fit_scale(found: np.ndarray, expected: np.ndarray) -> tuple[float, float] | None:
    """The factor that best takes `expected` to `found`, and the relative error that remains."""
    sizes = np.linalg.norm(expected, axis=1)
    found, expected, sizes = (each[sizes > MIN_SPEED] for each in (found, expected, sizes))
    if len(sizes) < MIN_STEPS:
        return None
    scale = float(np.median((found * expected).sum(axis=1) / sizes**2))
    errors = np.linalg.norm(found - scale * expected, axis=1)
    return scale, float(np.median(errors / (np.linalg.norm(found, axis=1) + 1e-9)))


def motion_differences(
    moved: np.ndarray, old: np.ndarray, new: np.ndarray, moves_first: bool
) -> list[str]:
    """`moves_first`: whether the env updates positions before velocities, as mpe2 does."""
    fits = {True: fit_scale(moved / DT, old), False: fit_scale(moved / DT, new)}
    own, other = fits[moves_first], fits[not moves_first]
    if own is None or other is None:
        return []
    found = []
    if min(own[1], other[1]) > TOLERANCE:
        return ["positions do not follow from the velocities"]
    if own[1] > 2 * other[1] + 1e-3:
        when, whose = ("after", "the papers' envs") if moves_first else ("before", "mpe2")
        own, found = other, [f"positions move by the velocity {when} the step, as in {whose}"]
    if abs(own[0] - 1) > TOLERANCE:
        found.append(f"agents move {own[0]:.2g} times as far per step")
    return found


def thrust_differences(
    disc: Disc, old: np.ndarray, new: np.ndarray, directions: np.ndarray
) -> list[str]:
    free = np.linalg.norm(new, axis=1) < 0.95 * disc.top_speed
    thrust = (new - VELOCITY_KEPT * old) / DT * disc.mass / disc.acceleration
    if (fit := fit_scale(thrust[free], directions[free])) is None:
        return []
    if abs(fit[0]) < TOLERANCE:
        return ["velocities do not follow from the actions"]
    found = ["the actions are mirrored"] * (fit[0] < 0)
    if abs(abs(fit[0]) - 1) > TOLERANCE:
        found.append(f"agents accelerate {abs(fit[0]):.2g} times as hard")
    return found


def action_directions(demos: Demos, agent: int, rows: np.ndarray) -> np.ndarray:
    """The direction in which each action would push the agent in the papers' envs."""
    assert demos.actions is not None
    spec = demos.env.spec
    moves = demos.actions[rows, spec.action_columns[agent]]
    if spec.actions[agent].choices:
        moves = np.eye(MOVES)[moves[:, 0].astype(int) % MOVES]
    moves = moves.clip(0, 1)
    return moves[:, [1, 3]] - moves[:, [2, 4]]


def dynamics_differences(demos: Demos) -> list[str]:
    """How the recorded motion differs from that in `demos.env`. Empty if it cannot be judged.

    Every measure is a median, so that the few steps with a collision do not affect it.
    """
    particles, found = demos.env.particles, []
    if particles is None or particles.obs_layout is None:
        return []
    has_next = np.ones(demos.steps + 1, bool)
    has_next[demos.last_rows], layout = False, particles.obs_layout
    for agent in particles.movable:
        obs, start = demos.obs[agent], layout.landmarks[agent] or 0
        pos = -obs[:, start : start + 2]
        if layout.position is not None:
            pos = obs[:, layout.position : layout.position + 2]
        if layout.velocity is None:  # it shows in the next step's displacement
            rows = np.flatnonzero(has_next[:-1] & has_next[1:])[:MAX_STEPS]
            old, new = ((pos[at + 1] - pos[at]) / DT for at in (rows, rows + 1))
        else:
            rows = np.flatnonzero(has_next[:-1])[:MAX_STEPS]
            old, new = (obs[at, layout.velocity : layout.velocity + 2] for at in (rows, rows + 1))
            found += motion_differences(pos[rows + 1] - pos[rows], old, new, particles.pettingzoo)
        if demos.actions is not None:
            directions = action_directions(demos, agent, rows) * (-1 if particles.pettingzoo else 1)
            found += thrust_differences(particles.agents[agent], old, new, directions)
    return list(dict.fromkeys(found))
