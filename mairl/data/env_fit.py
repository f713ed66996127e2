"""From a Recording to Demos: match its agents to an env's, and check it against their spaces."""

import re
from collections.abc import Sequence

import numpy as np

from mairl.data import checks
from mairl.data.demos import Demos
from mairl.data.recordings import Agent, Recording
from mairl.environments.registry import PAPER_ENVS
from mairl.environments.spaces import Action, Observation
from mairl.environments.spec import EnvId
from mairl.errors import MairlError


def agents_in_env_order(recording: Recording, env: EnvId) -> list[Agent]:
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


def describe_sizes(recording: Recording, agents: Sequence[Agent]) -> str:
    arrays = [recording.by_agent[agent] for agent in agents]
    widths = [each.actions.shape[1] for each in arrays if each.actions is not None]
    actions = f" and action widths {widths}" if widths else ""
    return f"observation sizes {[each.obs.shape[1] for each in arrays]}{actions}"


def has_sizes(recording: Recording, agents: Sequence[Agent], env: EnvId) -> bool:
    spec, arrays = env.spec, [recording.by_agent[agent] for agent in agents]
    return len(arrays) == len(spec.agents) and all(
        each.obs.shape[1] in (seen.size, seen.columns)
        and (each.actions is None or each.actions.shape[1] in (action.size, action.columns))
        for each, seen, action in zip(arrays, spec.observations, spec.actions, strict=True)
    )


def step_names(recording: Recording, agent: Agent, field: str) -> checks.RowName:
    """For errors about the steps in which the agent is present."""
    steps = np.flatnonzero(recording.by_agent[agent].alive)
    return lambda row: f"{recording.place(steps[row], agent)}: {field!r}"


def agent_obs(
    recording: Recording, agent: Agent, space: Observation
) -> tuple[np.ndarray, np.ndarray | None]:
    """An agent's observations and final observations, with their discrete parts one-hot."""
    own, names = recording.by_agent[agent], step_names(recording, agent, recording.keys.obs)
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
    recording: Recording, agent: Agent, action: Action, obs: np.ndarray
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
