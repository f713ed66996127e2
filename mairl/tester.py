"""Whole episodes of a team of policies, for evaluation and recording."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from mairl.core import graph
from mairl.core.groups import Grouped
from mairl.core.policy import Policy, act
from mairl.core.trees import to_tensors
from mairl.learn import discriminator
from mairl.learn.rows import rows_of_demos, take
from mairl.report.correlation import reward_correlation
from mairl.report.results import Evaluation, summarize
from mairl.rollout import rollout, start
from mairl.spec import EnvId, Spec
from mairl.store.demos import Demos
from mairl.store.policies import StoredPolicy
from mairl.store.rewards import StoredReward
from mairl.worlds.scenarios import make_env

# Purposes of root seeds: under one --seed, no two of them share an episode, nor with training.
EVALUATION, RECORDING, CALIBRATION = 1, 2, 3
# Episodes come in rounds of one size: one compilation, and memory that does not grow.
COPIES = 250
CORRELATED_ROUNDS = 40  # ranks need every step in memory at once
SCORED_ROWS = 10_000  # in one pass through a discriminator


def act_as_team(
    spec: Spec, policies: Sequence[Policy], roles: tf.Tensor, obs: Grouped, seed: tf.Tensor
) -> Grouped:
    """Agent i acts as policies[roles[i]] would."""
    action = act(policies[0], obs, seed)
    for index, policy in enumerate(policies[1:], start=1):
        action = tuple(
            tf.where((roles[group.agents] == index)[:, None, None], new, old)
            for group, new, old in zip(spec.groups, act(policy, obs, seed), action, strict=True)
        )
    return action


@cache
def compiled_round(env_id: EnvId) -> Any:
    env = make_env(env_id)

    def play_round(policies: Sequence[Policy], roles: tf.Tensor, seed: tf.Tensor) -> Any:
        reset_seed, step_seed = graph.split(seed, 2)
        first = start(env, reset_seed, COPIES)
        team = partial(act_as_team, env.spec, policies, roles)
        _, steps, states = rollout(env, team, first, step_seed, env.spec.horizon)
        return steps, first.state, states.pos

    return graph.compiled(play_round)


def first_episodes(env: EnvId, played: Any, count: int) -> Demos:
    """The first episode of each of `count` copies: an equal quota, which favours no length."""
    steps, first, positions = tf.nest.map_structure(np.asarray, played)
    copies = np.arange(count)
    last = (steps.terminated | steps.truncated).argmax(axis=0)[:count]
    copy, time = np.nonzero(np.arange(env.spec.horizon) <= last[:, None])
    state_copy, state_time = np.nonzero(np.arange(env.spec.horizon + 1) <= last[:, None] + 1)

    def per_agent(values: Grouped, time: np.ndarray, copy: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(agent[time, copy] for group in values for agent in group.swapaxes(0, 1))

    scene = {
        "positions": np.concatenate([first.pos[None], positions])[state_time, :, :, state_copy],
        "landmarks": np.moveaxis(first.landmarks, -1, 0)[:count],
        "goal": first.goal.argmax(axis=0)[:count] if len(first.goal) else np.full(count, -1),
    }
    actions = [one_hot.argmax(axis=1) for one_hot in per_agent(steps.action, time, copy)]
    return Demos(
        obs=per_agent(steps.obs, time, copy),
        actions=np.stack(actions, axis=1).astype(np.int32),
        action_sizes=env.spec.action_sizes,
        lengths=last + 1,
        terminated=steps.terminated[last, copies],
        rewards=steps.reward[time, :, copy],
        final_obs=per_agent(steps.next_obs, last, copies),
        env=env,
        scene=scene,
    )


def play(
    env: EnvId, team: Sequence[Policy | StoredPolicy], episodes: int, seed: int, purpose: int
) -> Iterator[Demos]:
    """Rounds of episodes in which agent i acts by team[i]. One seed, the same starts."""
    by_identity = {id(each): each for each in team}
    roles = tf.constant([list(by_identity).index(id(each)) for each in team])
    distinct = [
        each if isinstance(each, Policy) else Policy(**to_tensors(each.fields))
        for each in by_identity.values()
    ]
    for index, done in enumerate(range(0, episodes, COPIES)):
        round_seed = graph.fold(graph.root_seed(seed, purpose), index)
        played = compiled_round(env)(distinct, roles, round_seed)
        yield first_episodes(env, played, min(COPIES, episodes - done))


class Scorer:
    """A stored discriminator, which scores the actions that were really taken."""

    def __init__(self, stored: StoredReward) -> None:
        self.config = stored.config
        self.policy = Policy(**to_tensors(stored.policy.fields))
        self.weights = discriminator.Discriminator(**to_tensors(stored.fields))
        self.at_end = np.ravel(discriminator.reward_at_end(self.config, self.weights))

    def rewards(self, demos: Demos) -> np.ndarray:
        """[steps, agents]."""
        rows = rows_of_demos(demos, self.config.env.spec)
        parts = [
            discriminator.rewards(self.config, self.weights, self.policy, take(rows, picks))
            for picks in np.array_split(np.arange(demos.steps), -(-demos.steps // SCORED_ROWS))
        ]
        return np.concatenate(parts, axis=1).T


def evaluate(
    env: EnvId,
    team: Sequence[Policy | StoredPolicy],
    episodes: int,
    seed: int,
    reward: StoredReward | None,
) -> Evaluation:
    """The team's true returns, and how a learned reward correlates with them."""
    rounds = play(env, team, episodes, seed, EVALUATION)
    if reward is None:
        return summarize(env, rounds)
    scorer = Scorer(reward)
    scored: list[tuple[np.ndarray, Any, np.ndarray]] = []

    def score(played: Demos) -> Demos:
        if len(scored) < CORRELATED_ROUNDS:
            # Relative to having ended, so that an ended episode adds 0, as the true reward has it.
            learned = scorer.rewards(played) - scorer.at_end
            scored.append((learned, played.rewards, played.lengths))
        return played

    evaluation = summarize(env, map(score, rounds))
    correlation = reward_correlation(scored, reward.config.settings.gamma)
    return replace(evaluation, reward_correlation=correlation)
