"""Matching a recording to an env: finding the env that it fits, and checking it against one."""

import re
from collections.abc import Sequence

import numpy as np

from mairl.data import checks
from mairl.data.checks import is_choice
from mairl.data.demos import Demos
from mairl.data.recordings import AgentKey, AgentSteps, Recording
from mairl.environments.particles.discs import DT, MOVES, Disc
from mairl.environments.registry import PAPER_ENVS, built_in, without_simulator
from mairl.environments.spaces import Action, Observation, as_dtype, box, discrete
from mairl.environments.spec import EnvId, plain_spec
from mairl.errors import MairlError

MAX_CHOICES = 1000  # larger whole numbers are taken for continuous actions
TOLERANCE = 0.07  # the relative error in motion that still fits an env
MIN_STEPS, MAX_STEPS = 5, 20_000
MIN_SPEED = 0.05


def agents_in_env_order(recording: Recording, env: EnvId) -> list[AgentKey]:
    """Agents are matched by name, or by number if they have no names."""
    names = [str(agent).strip().casefold() for agent in recording.by_agent]
    for suffix in ("$", "_0$"):  # "speaker" matches "speaker_0"
        own = {
            re.sub(suffix, "", n): agent for n, agent in zip(names, recording.by_agent, strict=True)
        }
        wanted = [re.sub(suffix, "", name.casefold()) for name in env.spec.agents]
        if len(own) == len(names) and own.keys() == set(wanted):
            return [own[name] for name in wanted]
    numbered = all(re.fullmatch(r"(agent[ _-]?)?\d+", name) for name in names)
    if numbered or recording.is_ordered or len(names) == 1:
        return recording.agents
    raise MairlError(
        f"{recording.source} has the agents {list(recording.by_agent)}, but {env.mention} has "
        f"{list(env.spec.agents)}. Use those names, or number the agents in that order."
    )


def describe_sizes(recording: Recording, agents: Sequence[AgentKey]) -> str:
    arrays = [recording.by_agent[agent] for agent in agents]
    widths = [each.actions.shape[1] for each in arrays if each.actions is not None]
    actions = f" and action widths {widths}" if widths else ""
    return f"observation sizes {[each.obs.shape[1] for each in arrays]}{actions}"


def has_sizes(recording: Recording, agents: Sequence[AgentKey], env: EnvId) -> bool:
    spec, arrays = env.spec, [recording.by_agent[agent] for agent in agents]
    return len(arrays) == len(spec.agents) and all(
        each.obs.shape[1] in (seen.size, seen.columns)
        and (each.actions is None or each.actions.shape[1] in (action.size, action.columns))
        for each, seen, action in zip(arrays, spec.observations, spec.actions, strict=True)
    )


def step_names(recording: Recording, agent: AgentKey, field: str) -> checks.RowName:
    """For errors about the steps in which the agent is present."""
    steps = np.flatnonzero(recording.by_agent[agent].alive)
    return lambda row: f"{recording.place(steps[row], agent)}: {field!r}"


def agent_obs(
    recording: Recording, agent: AgentKey, space: Observation
) -> tuple[np.ndarray, np.ndarray | None]:
    """An agent's observations and final observations, with their discrete parts one-hot."""
    own, names = recording.by_agent[agent], step_names(recording, agent, recording.keys.obs)
    for part in space.parts:
        checks.check_image(own.obs_shape, part, f"{recording.source}: agent {agent}")
    if own.obs.shape[1] == space.size:
        return own.obs, own.final_obs

    def encoded(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
        found = np.zeros([len(rows), space.size], np.float32)
        found[kept] = checks.encoded_obs(rows[kept], space, names)
        return found

    obs, final = encoded(own.obs, own.alive), own.final_obs
    if final is None:
        return obs, None
    at_end = own.alive[np.cumsum(recording.lengths) - 1]
    return obs, encoded(final, at_end & ~checks.bad_categories(final, space).any(axis=1))


def agent_actions(
    recording: Recording, agent: AgentKey, action: Action, obs: np.ndarray
) -> np.ndarray:
    own, names = recording.by_agent[agent], step_names(recording, agent, recording.keys.actions)
    assert own.actions is not None
    if not action.choices:
        return own.actions
    taken = checks.checked_actions(own.actions[own.alive], action, names)
    if action.masked:
        bad = (action.encode(taken) > (obs[own.alive, -action.size :] > 0)).any(axis=1)
        checks.refuse_rows(bad, names, "is one that the observation's mask forbids")
    columns = np.full([len(obs), action.columns], action.firsts or 0, taken.dtype)
    columns[own.alive] = taken
    return columns


def guess_terminated(lengths: np.ndarray, env: EnvId) -> np.ndarray:
    """For a file with no flags: short episodes terminated, unless all were cut to one length."""
    clipped = len(lengths) >= 5 and lengths.min() == lengths.max()
    can_end = PAPER_ENVS.get(env.name, env).early_end and not clipped
    return lengths < (env.spec.horizon if can_end else 0)


def fit_to_env(recording: Recording, env: EnvId) -> Demos:
    agents = recording.agents
    if len(agents) == len(env.spec.agents):
        agents = agents_in_env_order(recording, env)
    if not has_sizes(recording, agents, env):
        masks = " An action mask counts as the observation's last numbers." * any(
            a.masked for a in env.spec.actions
        )
        raise MairlError(
            f"{recording.source} has {describe_sizes(recording, agents)}, but {env.mention} has "
            f"{env.spec.sizes}.{masks}"
        )
    arrays = [recording.by_agent[agent] for agent in agents]
    if env.simulator not in ("hosted", "none"):
        for agent, each in zip(agents, arrays, strict=True):
            if not each.alive.all():
                raise MairlError(
                    f"{recording.place(int(each.alive.argmin()), agent)}: it has no such step, "
                    f"and in {env.name} every agent acts in every step."
                )
    spaces = zip(agents, env.spec.observations, strict=True)
    obs, finals = zip(*(agent_obs(recording, *each) for each in spaces), strict=True)
    try:
        obs = tuple(map(as_dtype, obs, env.spec.obs_dtypes))
        finals = finals if finals[0] is None else tuple(map(as_dtype, finals, env.spec.obs_dtypes))
    except ValueError as error:
        raise MairlError(
            f"{recording.source} has images that are not in the env's space: {error}."
        ) from None
    actions = rewards = None
    if arrays[0].actions is not None:
        parts = zip(agents, env.spec.actions, obs, strict=True)
        columns = [agent_actions(recording, *each) for each in parts]
        is_discrete = all(action.choices for action in env.spec.actions)
        actions = np.hstack(columns).astype(np.int32 if is_discrete else np.float32)
    if arrays[0].rewards is not None:
        rewards = np.stack([np.asarray(each.rewards) for each in arrays], axis=1)
    alive = np.stack([each.alive for each in arrays], axis=1)
    ends = zip(recording.terminated, guess_terminated(recording.lengths, env), strict=True)
    stored = recording.env
    same_env = stored and (stored.name, stored.spec.obs_sizes) == (env.name, env.spec.obs_sizes)
    return Demos(
        env=env,
        obs=obs,
        actions=actions,
        lengths=recording.lengths,
        terminated=np.array([guess if said is None else said for said, guess in ends]),
        rewards=rewards,
        final_obs=None if finals[0] is None else finals,
        alive=None if alive.all() else alive,
        scene=dict(recording.scene or {}) if same_env else {},
    )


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
    disc: Disc, damping: float, old: np.ndarray, new: np.ndarray, directions: np.ndarray
) -> list[str]:
    free = np.linalg.norm(new, axis=1) < 0.95 * disc.top_speed
    thrust = (new - (1 - damping) * old) / DT * disc.mass / disc.acceleration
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
            disc = particles.agents[agent]
            directions = action_directions(demos, agent, rows) * (-1 if particles.pettingzoo else 1)
            found += thrust_differences(disc, particles.damping, old, new, directions)
    return list(dict.fromkeys(found))
