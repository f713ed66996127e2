"""Episodes of which only the actions were recorded. Playing them back gives the rest."""

from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from mairl.data import checks
from mairl.data.env_fit import agents_in_env_order, step_names
from mairl.data.recordings import AgentKey, AgentSteps, End, FieldNames, Recording
from mairl.environments.factory import make_env
from mairl.environments.playback import Moment, Origin, Playback
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.utils.device import on_device

EPISODES_AT_ONCE = 64
TRIALS = 8  # more plays of the longest episode, to show whether chance has a part in it


def actions_alone(
    source: str, actions: Mapping[AgentKey, Any], lengths: Any, rewards: Mapping[AgentKey, Any]
) -> Recording:
    """Return a recording whose observations have no numbers. Each array has a row per step."""
    counts = checks.as_numbers(lengths, "lengths")
    if counts.ndim != 1 or not checks.is_choice(counts, 1, 2**40).all():
        raise MairlError("lengths must list each episode's number of steps.")
    steps = int(counts.sum())

    def as_rows(values: Any, name: str) -> np.ndarray:
        if len(found := np.atleast_1d(checks.as_numbers(values, name))) != steps:
            raise MairlError(f"{name} has {len(found)} steps, and lengths adds up to {steps}.")
        return found.reshape(steps, -1)

    by_agent = {
        agent: AgentSteps(
            obs=np.zeros([steps, 0]),
            actions=as_rows(own, f"actions of agent {agent}"),
            rewards=as_rows(rewards[agent], f"rewards of agent {agent}")[:, 0] if rewards else None,
            final_obs=None,
            alive=np.ones(steps, bool),
        )
        for agent, own in actions.items()
    }
    keys, ends = FieldNames("obs", "actions", "rewards"), [End.UNKNOWN] * len(counts)
    labels = [f"episode {index}" for index in range(len(counts))]
    return Recording(source, keys, by_agent, labels, counts.astype(int), ends)


def action_vectors(recording: Recording, agents: list[AgentKey], env: EnvId) -> list[np.ndarray]:
    taken = [np.asarray(recording.by_agent[agent].actions) for agent in agents]
    pairs = list(zip(taken, env.spec.actions, strict=False))
    if len(taken) != len(env.spec.agents) or any(
        x.shape[1] not in (a.columns, a.size) for x, a in pairs
    ):
        raise MairlError(
            f"{recording.source} has action widths {[each.shape[1] for each in taken]}, but "
            f"{env.name} has {env.spec.sizes}."
        )
    return [
        space.encode(checks.checked_actions(own, space, step_names(recording, agent, "actions")))
        for agent, (own, space) in zip(agents, pairs, strict=True)
    ]


def play_episodes(
    env: EnvId, lengths: np.ndarray, vectors: list[np.ndarray]
) -> Generator[Moment, None, None]:
    """Yield the longest episode `TRIALS` times and then all, with time in place of the copies."""
    order = np.concatenate([np.full(TRIALS, lengths.argmax()), np.arange(len(lengths))])
    firsts = np.cumsum(lengths) - lengths
    # An external env may refuse the steps that fill up a round's shorter episodes.
    copies = 1 if env.external else min(len(order), EPISODES_AT_ONCE)
    with closing(make_env(env)) as own:
        playback = Playback(own)
        for start in range(0, len(order), copies):
            filled = np.resize(episodes := order[start : start + copies], copies)
            times = np.minimum(np.arange(lengths[filled].max())[:, None], lengths[filled] - 1)
            actions = [each[firsts[filled] + times] for each in vectors]
            moments = (each[1:] for each in playback.play(Origin(start, 0, copies), actions))
            seen, *rest = zip(*moments, strict=True)
            obs = [np.stack(each, axis=1) for each in zip(*seen, strict=True)]
            others = [np.stack(each, axis=-1) for each in rest]
            for copy, length in enumerate(lengths[episodes] + 1):
                own_obs = [each[copy, :length] for each in obs]
                yield Moment(None, own_obs, *(each[..., copy, :length] for each in others))


def played_back(recording: Recording, env: EnvId | None) -> Recording:
    """Return a recording of actions alone with all that the env gives, and any other as it is."""
    if any(each.obs.shape[1] for each in recording.by_agent.values()):
        return recording
    source, lengths = recording.source, recording.lengths
    if env is None:
        raise MairlError(f"{source} has actions alone. Name the env to play them back in.")
    agents = agents_in_env_order(recording, env)
    if env.turn_based and len(agents) == 1:  # the moves of whoever's turn it is
        agents *= len(env.spec.agents)
    vectors = action_vectors(recording, agents, env)
    with on_device("/CPU:0"), closing(play_episodes(env, lengths, vectors)) as episodes:
        first, *rest = ([*x.obs, *x[2:]] for x in islice(episodes, TRIALS))
        if not all(np.array_equal(*pair) for x in rest for pair in zip(first, x, strict=True)):
            raise MairlError(
                f"{source} has actions alone, and chance has a part in {env.name}, so they cannot "
                "be played back. Give the observations too."
            )
        played = list(episodes)
    for label, each in zip(recording.labels, played, strict=True):
        if (ends := np.flatnonzero((each.terminated | each.truncated)[:-1])).size:
            raise MairlError(
                f"{source}: {label} goes on after {env.name} ends it, in {ends[0]} steps."
            )
    by_agent: dict[AgentKey, AgentSteps] = {}
    for index, (agent, name) in enumerate(zip(agents, env.spec.agents, strict=True)):
        given, alive = recording.by_agent[agent], np.hstack([x.acting[index, :-1] for x in played])
        rewards = np.hstack([each.reward[index, 1:] for each in played])
        if given.rewards is not None:
            errors = given.rewards - rewards
            if env.turn_based:  # a reward may stand at its step or at the last move
                errors = np.repeat(np.add.reduceat(errors, np.cumsum(lengths) - lengths), lengths)
            differs = np.abs(errors) > 1e-5 * (1 + np.abs(rewards))
            fault = f"differs from what its actions earn in {env.name}"
            checks.refuse_rows(differs, step_names(recording, agent, "rewards"), fault)
        obs = np.vstack([each.obs[index][:-1] for each in played]) * alive[:, None]
        finals = np.array([each.obs[index][-1] for each in played])
        by_agent[name] = AgentSteps(obs, given.actions, rewards, finals, alive)
    how = [
        End.TERMINATED if x.terminated[-1] else End.TIMED_OUT if x.truncated[-1] else End.TRUNCATED
        for x in played
    ]
    return recording._replace(by_agent=by_agent, ends=how, env=env, is_encoded=True)
