"""Making a recording into the episodes of an env."""

import re
from collections.abc import Sequence

import numpy as np

from mairl.data.demos import Demos
from mairl.data.recordings import Agent, Recording
from mairl.environments.registry import PAPER_ENVS
from mairl.environments.spaces import Action
from mairl.environments.spec import EnvId
from mairl.errors import MairlError


def matched(recording: Recording, env: EnvId) -> list[Agent]:
    """The recording's agents in the env's order: by name, or by number if that is all they have."""
    names = [str(agent).strip().casefold() for agent in recording.tracks]
    for unsaid in ("$", "_0$"):  # "speaker" serves for "speaker_0"
        own = {
            re.sub(unsaid, "", n): agent for n, agent in zip(names, recording.tracks, strict=True)
        }
        wanted = [re.sub(unsaid, "", name.casefold()) for name in env.spec.agents]
        if len(own) == len(names) and own.keys() == set(wanted):
            return [own[name] for name in wanted]
    numbered = all(re.fullmatch(r"(agent[ _-]?)?\d+", name) for name in names)
    if numbered or recording.ordered or len(names) == 1:
        return recording.agents
    raise MairlError(
        f"{recording.source} has the agents {list(recording.tracks)}, but {env.mention} has "
        f"{list(env.spec.agents)}. Use those names, or number the agents in that order."
    )


def sizes_of(recording: Recording, agents: Sequence[Agent]) -> str:
    tracks = [recording.tracks[agent] for agent in agents]
    widths = [track.actions.shape[1] for track in tracks if track.actions is not None]
    actions = f" and action widths {widths}" if widths else ""
    return f"observation sizes {[track.obs.shape[1] for track in tracks]}{actions}"


def has_sizes(recording: Recording, agents: Sequence[Agent], env: EnvId) -> bool:
    spec, tracks = env.spec, [recording.tracks[agent] for agent in agents]
    return len(tracks) == len(spec.agents) and all(
        track.obs.shape[1] in (seen.size, seen.columns)
        and (track.actions is None or track.actions.shape[1] in (action.size, action.columns))
        for track, seen, action in zip(tracks, spec.observations, spec.actions, strict=True)
    )


def refuse_rows(recording: Recording, agent: Agent, bad: np.ndarray, message: str) -> None:
    if bad.any():
        raise MairlError(f"{recording.place(int(bad.argmax()), agent)}: {message}.")


def among(values: np.ndarray, firsts: object, counts: object) -> np.ndarray:
    offsets = values - np.array(firsts)
    return ((offsets >= 0) & (offsets < np.array(counts)) & (offsets % 1 == 0)).all(axis=1)


def action_columns(
    recording: Recording, agent: Agent, action: Action, obs: np.ndarray
) -> np.ndarray:
    track, key = recording.tracks[agent], recording.keys.actions
    assert track.actions is not None
    if not action.choices:
        return track.actions
    if track.actions.shape[1] == action.columns:
        good = among(track.actions, action.firsts or 0, action.choices)
        first = (action.firsts or [0])[0]
        allowed = (
            f"from {first} to {first + action.choices[0] - 1}"
            if action.columns == 1
            else f"among {action} choices"
        )
        refuse_rows(
            recording, agent, track.alive & ~good, f"{key!r} must be a whole number {allowed}"
        )
        columns = np.where(track.alive[:, None], track.actions, action.firsts or 0)
    else:
        columns = action.decode(track.actions)
        bad = track.alive & (action.encode(columns) != track.actions).any(axis=1)
        refuse_rows(
            recording, agent, bad, f"{key!r} must hold a one-hot vector, or a choice's number"
        )
    if action.masked:
        bad = track.alive & (action.encode(columns) > (obs[:, -action.size :] > 0)).any(axis=1)
        refuse_rows(recording, agent, bad, f"{key!r} is one that the observation's mask forbids")
    return columns.astype(np.int32)


def observed(
    recording: Recording, agent: Agent, env: EnvId, index: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Its observations and final ones, with any categories one-hot."""
    track, space = recording.tracks[agent], env.spec.observations[index]
    if track.obs.shape[1] == space.size:
        return track.obs, track.final_obs
    columns, firsts, counts = zip(*space.categories, strict=True)
    bad = track.alive & ~among(track.obs[:, columns], firsts, counts)
    refuse_rows(recording, agent, bad, f"{recording.keys.obs!r} is not in the env's space")

    def encoded(rows: np.ndarray, there: np.ndarray) -> np.ndarray:
        there = there & among(rows[:, columns], firsts, counts)
        found = np.zeros([len(rows), space.size], np.float32)
        found[there] = space.encode(rows[there])
        return found

    at_end = track.alive[np.cumsum(recording.lengths) - 1]
    final = None if track.final_obs is None else encoded(track.final_obs, at_end)
    return encoded(track.obs, track.alive), final


def reached_goal(lengths: np.ndarray, env: EnvId) -> np.ndarray:
    """For a file that stores no ends. A short episode terminated, unless many are as short."""
    clipped = len(lengths) >= 5 and lengths.min() == lengths.max()
    can_end = PAPER_ENVS.get(env.name, env).early_end and not clipped
    return lengths < (env.spec.horizon if can_end else 0)


def fitted(recording: Recording, env: EnvId) -> Demos:
    agents = recording.agents
    if len(agents) == len(env.spec.agents):
        agents = matched(recording, env)
    if not has_sizes(recording, agents, env):
        masks = " An action mask counts as the observation's last numbers." * any(
            a.masked for a in env.spec.actions
        )
        raise MairlError(
            f"{recording.source} has {sizes_of(recording, agents)}, but {env.mention} has "
            f"{env.spec.sizes}.{masks}"
        )
    tracks = [recording.tracks[agent] for agent in agents]
    if env.simulator not in ("hosted", "none"):
        for agent, track in zip(agents, tracks, strict=True):
            refuse_rows(
                recording,
                agent,
                ~track.alive,
                f"it has no such step, and in {env.name} all agents act in every one",
            )
    obs, finals = zip(*(observed(recording, a, env, i) for i, a in enumerate(agents)), strict=True)
    actions = rewards = None
    if tracks[0].actions is not None:
        columns = [
            action_columns(recording, *each)
            for each in zip(agents, env.spec.actions, obs, strict=True)
        ]
        is_choice = all(action.choices for action in env.spec.actions)
        actions = np.hstack(columns).astype(np.int32 if is_choice else np.float32)
    if tracks[0].rewards is not None:
        rewards = np.stack([np.asarray(track.rewards) for track in tracks], axis=1)
    alive = np.stack([track.alive for track in tracks], axis=1)
    ends = zip(recording.terminated, reached_goal(recording.lengths, env), strict=True)
    return Demos(
        env=env,
        obs=obs,
        actions=actions,
        lengths=recording.lengths,
        terminated=np.array([guess if said is None else said for said, guess in ends]),
        rewards=rewards,
        final_obs=None if finals[0] is None else finals,
        alive=None if alive.all() else alive,
    )
