"""Whole episodes of a team of policies, for evaluation, recording and pictures."""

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
from mairl.episodes import Ledger
from mairl.learn import discriminator
from mairl.learn.rows import rows_of_demos, take
from mairl.report.correlation import reward_correlation
from mairl.report.results import Evaluation, summarize
from mairl.rollout import rollout, start
from mairl.spec import EnvId, Spec
from mairl.store.demos import Demos
from mairl.store.policies import StoredPolicy
from mairl.store.rewards import StoredReward
from mairl.store.scenes import Scene
from mairl.worlds.scenarios import make_env

# Purposes of root seeds: under one --seed, no two of them share an episode, nor with training.
EVALUATION, RECORDING, CALIBRATION, HELD_OUT, TESTING, ACTING = range(1, 7)
# Episodes come in rounds of one size: one compilation, and memory that does not grow.
COPIES = 250
CORRELATED_ROUNDS = 40  # ranks need every step in memory at once
SCORED_ROWS = 10_000  # in one pass through a discriminator


def on_device(policy: Policy | StoredPolicy) -> Policy:
    return policy if isinstance(policy, Policy) else Policy(**to_tensors(policy.fields))


def act_as_team(
    spec: Spec,
    policies: Sequence[Policy],
    roles: tf.Tensor,
    det: bool,
    obs: Grouped,
    seed: tf.Tensor,
) -> Grouped:
    """Agent i acts as policies[roles[i]] would."""
    action, *others = (act(policy, obs, seed, det) for policy in policies)
    for index, other in enumerate(others, start=1):
        action = tuple(
            tf.where((roles[group.agents] == index)[:, None, None], new, old)
            for group, new, old in zip(spec.groups, other, action, strict=True)
        )
    return action


@cache
def compiled_round(env_id: EnvId, det: bool) -> Any:
    env = make_env(env_id)

    def play_round(
        policies: Sequence[Policy], roles: tf.Tensor, seed: tf.Tensor, given: dict[str, tf.Tensor]
    ) -> Any:
        reset_seed, step_seed = graph.split(seed, 2)
        first = start(env, reset_seed, COPIES)
        first = first._replace(state=first.state._replace(**given))
        team = partial(act_as_team, env.spec, policies, roles, det)
        _, steps, states = rollout(env, team, first, step_seed, env.spec.horizon)
        return steps, first.state, states.pos

    return graph.compiled(play_round)


def starts_of(scenes: Sequence[Scene]) -> dict[str, tf.Tensor]:
    """The fields of a world's state that put its copies at the scenes' starts, at rest."""
    if not scenes:
        return {}
    filled = [scenes[copy % len(scenes)] for copy in range(COPIES)]
    goals = len(filled[0].landmarks) * (filled[0].goal is not None)
    fields = {
        # Only a speaker's place can be unknown, and it affects nothing.
        "pos": [np.nan_to_num(scene.positions[0]) for scene in filled],
        "landmarks": [scene.landmarks for scene in filled],
        "goal": [np.arange(goals) == scene.goal for scene in filled],
    }
    return {name: tf.constant(np.stack(each, -1), tf.float32) for name, each in fields.items()}


def first_episodes(env: EnvId, played: Any, count: int) -> Demos:
    """The first episode of each of `count` copies."""
    steps, first, positions = tf.nest.map_structure(np.asarray, played)
    ledger = Ledger((np.arange(COPIES) < count).astype(int))
    by_time = zip(steps.reward, steps.terminated | steps.truncated, strict=True)
    counted = np.stack([ledger.add(reward.T, ended) for reward, ended in by_time], axis=1)
    lengths = np.array([episode.length for episode in ledger.in_order])
    copies, last = np.arange(count), lengths - 1
    copy, time = np.nonzero(counted)
    state_copy, state_time = np.nonzero(np.column_stack([counted[:, 0], counted]))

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
        lengths=lengths,
        terminated=steps.terminated[last, copies],
        rewards=steps.reward[time, :, copy],
        final_obs=per_agent(steps.next_obs, last, copies),
        env=env,
        scene=scene,
    )


def play(
    env: EnvId,
    team: Sequence[Policy | StoredPolicy],
    episodes: int,
    seed: int,
    purpose: int,
    det: bool = False,
    starts: Sequence[Scene] = (),
) -> Iterator[Demos]:
    """Rounds of episodes in which agent i acts by team[i].

    One seed gives the same starts, unless `starts` holds recorded episodes to take them from.
    """
    by_identity = {id(each): each for each in team}
    roles = tf.constant([list(by_identity).index(id(each)) for each in team])
    distinct = [on_device(each) for each in by_identity.values()]
    for index, done in enumerate(range(0, episodes, COPIES)):
        round_seed = graph.fold(graph.root_seed(seed, purpose), index)
        given = starts_of(starts[done : done + COPIES])
        played = compiled_round(env, det)(distinct, roles, round_seed, given)
        yield first_episodes(env, played, min(COPIES, episodes - done))


class Scorer:
    """A stored discriminator, which scores the actions that were really taken."""

    def __init__(self, stored: StoredReward) -> None:
        self.config = stored.config
        self.policy = on_device(stored.policy)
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
    det: bool = False,
) -> Evaluation:
    """The team's true returns, and how a learned reward correlates with them."""
    rounds = play(env, team, episodes, seed, EVALUATION, det)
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
