"""The training state: made anew, saved in a checkpoint, and restored from one."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mairl.algorithms.adversarial import with_shared
from mairl.algorithms.train_step import TrainingData, TrainState, init_state
from mairl.algorithms.transitions import Transitions, demo_transitions, padded
from mairl.config.presets import FEW_AGENTS
from mairl.config.training import Config
from mairl.data.demos import Demos, concatenate
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.evaluation.evaluator import frozen_reward
from mairl.networks.network import Network
from mairl.policies.policy import on_device
from mairl.policies.stored import StoredPolicy, StoredReward, as_trained, random_policy
from mairl.rollouts import runner
from mairl.storage import archives
from mairl.utils import prng
from mairl.utils.graph import restored

MOST_PADDING = 2**24  # bytes
FARTHEST_ACTION = 3.0
RANDOM_EPISODES = 200  # fewer where they are slow or large


def padded_size(demos: Demos) -> int:
    """A size that hardly depends on which episodes a seed has chosen, so seeds share graphs."""
    spec = demos.env.spec
    full = demos.episodes * max(spec.horizon, int(demos.lengths.max()))
    unit = max(MOST_PADDING // spec.step_bytes, 1)
    return min(full, -(-demos.steps // unit) * unit)


def prepare(
    config: Config,
    demos: Demos | Transitions | None,
    env: Env | None = None,
    init: StoredPolicy | None = None,
) -> tuple[TrainState, Transitions | None]:
    """The first state, and the expert's transitions on the device."""
    settings, obs_sample = config.settings, None
    expert: Transitions | None
    if isinstance(demos, Demos):
        expert = padded(demo_transitions(demos, config.env.spec), padded_size(demos))
    else:
        expert = demos
    if settings.normalize_obs and init is None:
        if isinstance(demos, Transitions):
            obs_sample = [each.numpy() for each in demos.obs]
        else:
            obs_sample = runner.typical_obs(config.env, demos, settings.seed)
    if env is None and config.method.rolls_out:
        env = make_env(config.env)
    return init_state(config, env, expert, obs_sample, on_device(init) if init else None), expert


def training_data(
    config: Config, expert: Transitions | None, reward: StoredReward | None = None
) -> TrainingData:
    """Random play follows from the seed, so a resumed run plays it again."""
    env, random_play = config.env, None
    if config.settings.random_play:
        is_cheap = not env.external and len(env.spec.agents) <= FEW_AGENTS
        episodes = RANDOM_EPISODES if is_cheap else runner.EXTERNAL_COPIES
        team = [random_policy(env)] * len(env.spec.agents)
        rounds = runner.play(env, team, episodes, config.settings.seed, prng.RANDOM_PLAY)
        played = concatenate(list(rounds))
        random_play = padded(demo_transitions(played, env.spec), padded_size(played))
        # Within wide bounds, random actions may be a thousand times any that was demonstrated.
        held = (
            tf.clip_by_value(each, -FARTHEST_ACTION, FARTHEST_ACTION) for each in random_play.action
        )
        random_play = random_play._replace(action=tuple(held))
    return TrainingData(expert, random_play, frozen_reward(reward) if reward else None)


def with_shared_weights(config: Config, state: TrainState) -> TrainState:
    """An untrained state in which each agent starts as the first of those that it shares with."""

    def as_first(layer: tf.Tensor, owners: Sequence[int]) -> tf.Tensor:
        return tf.gather(layer, [owners.index(owner) for owner in owners])

    def shared(network: Network, owners: Sequence[int]) -> Network:
        return network.with_layers(as_first(layer, owners) for layer in network.layers)

    actors, opponents = (
        tuple(map(shared, stacks, config.owners))
        for stacks in (state.policy.actors, state.policy.opponents)
    )
    state = state._replace(policy=state.policy._replace(actors=actors, opponents=opponents))
    if adversary := state.adversary:
        weights = with_shared(config, adversary.weights, as_first)
        adversary = adversary._replace(weights=weights, average=adversary.average and weights)
    if not state.acktr:
        return state
    pairs = zip(state.acktr.critics, config.owners, strict=True)
    critics = tuple(critic._replace(mlp=shared(critic.mlp, owners)) for critic, owners in pairs)
    return state._replace(acktr=state.acktr._replace(critics=critics), adversary=adversary)


def progress(config: Config, state: TrainState) -> dict[str, Any]:
    """How far a run has come. In a run of bc alone, its steps count as the updates."""
    settings, cloned, updates = config.settings, int(state.cloned), int(state.updates)
    if not config.method.interacts:
        return {"updates": cloned, "steps": 0, "complete": cloned == int(state.bc_total)}
    steps = updates * settings.timesteps_per_batch
    return {"updates": updates, "steps": steps, "complete": updates == settings.updates}


def resumed(config: Config, fresh: TrainState, checkpoint: archives.Archive | None) -> TrainState:
    if checkpoint is None:
        return fresh
    # An external env's state is in Python, so its episodes start again.
    own = {"envs": fresh.envs, "tally": fresh.tally} if config.env.external else {}
    like = fresh._replace(envs=(), tally=()) if own else fresh
    with archives.fields_of(checkpoint.path):
        if checkpoint.header["settings"].get("bc_iters", 0) != fresh.bc_total:
            own["bc_total"] = fresh.bc_total  # the user's new length overrules early stopping
        return restored(like, as_trained(checkpoint).arrays)._replace(**own)
