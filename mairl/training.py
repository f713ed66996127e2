"""A run from start to finish: set up, train through the phases, and evaluate."""

from contextlib import ExitStack, closing
from functools import partial

import numpy as np
import tensorflow as tf

from mairl import playing
from mairl.config import Config
from mairl.core.policy import Policy
from mairl.descent import progress, run_phase, save
from mairl.learn.phases import cloning_phase, rollout_phase
from mairl.learn.rows import Rows, rows_of_demos, take
from mairl.learn.train import TrainState, init_state
from mairl.learn.trial import fit, held_out, mirrors_help
from mairl.logs import RunLog
from mairl.loop import saved_on_stop
from mairl.report.results import Evaluation, Run
from mairl.store.demos import Demos
from mairl.store.policies import StoredPolicy, random_policy, read_policy
from mairl.store.rewards import StoredReward, reward_if_any
from mairl.worlds.base import Env
from mairl.worlds.scenarios import make_env


def prepare(
    config: Config, demos: Demos | None, env: Env | None = None, init: StoredPolicy | None = None
) -> tuple[TrainState, Rows | None]:
    """The first state. Observations are standardised by the demonstrations, or by random play."""
    env_id, settings, obs_sample = config.env, config.settings, None
    if settings.normalize_obs and init is None:
        obs_sample = playing.usual_obs(env_id, demos, settings.seed)
    rows = rows_of_demos(demos, env_id.spec) if demos else None
    if env is None and config.method.rolls_out:
        env = make_env(env_id)
    return init_state(
        config, env, rows, obs_sample, playing.on_device(init) if init else None
    ), rows


def evaluated(
    config: Config, policy: Policy | StoredPolicy, reward: StoredReward | None
) -> Evaluation:
    team = [policy] * len(config.env.spec.agents)
    return playing.evaluate(
        config.env, team, config.env.usual_episodes, config.settings.seed, reward
    )


def cloned(
    logs: RunLog, config: Config, state: TrainState, rows: Rows, lengths: np.ndarray
) -> TrainState:
    cloning = cloning_phase(config)
    if config.settings.symmetries == "auto":
        with saved_on_stop(partial(save, logs.path, config, state, snapshot=False)):
            mirrors = mirrors_help(config, cloning, state, rows, lengths, logs.say)
        state = state._replace(mirrors=tf.constant(mirrors))
    return run_phase(logs, config, cloning, state, rows)


def clone_recordings(logs: RunLog, config: Config, demos: Demos, init: StoredPolicy | None) -> Run:
    """With no simulator to play in, some of the demonstrations judge the policy."""
    state, rows = prepare(config, demos, init=init)
    assert rows is not None
    held = held_out(demos.lengths)
    state = cloned(logs, config, state, take(rows, np.flatnonzero(~held)), demos.lengths)
    likelihood, accuracy = fit(config, state.policy, take(rows, np.flatnonzero(held)))
    found = {"agents": list(config.env.spec.agents), "steps": int(held.sum())}
    found |= {"log_likelihood": likelihood.numpy().tolist(), "accuracy": accuracy.numpy().tolist()}
    return logs.finish(Run(logs.path, config.env.name, config.algo, 0, {}, [], found))


def train(
    logs: RunLog,
    config: Config,
    demos: Demos | None,
    demonstrator: StoredPolicy | Evaluation | None,
    init: StoredPolicy | None,
) -> Run:
    if demos and config.env.simulator == "none":
        return clone_recordings(logs, config, demos, init)
    with ExitStack() as stack:
        env = (
            stack.enter_context(closing(make_env(config.env))) if config.method.rolls_out else None
        )
        state, rows = prepare(config, demos, env, init)
        bc_start = None
        if demos and rows and config.settings.bc_iters:
            state = cloned(logs, config, state, rows, demos.lengths)
            bc_start = state.policy if env else None
        if env:
            state = run_phase(logs, config, rollout_phase(config, env), state, rows)

    path = logs.path
    logs.say(f"trained and saved in {path}; evaluating")
    table = {
        "policy": state.policy,
        "bc_start": bc_start,
        "expert": demonstrator,
        "random": random_policy(config.env),
    }
    rewards = {"policy": reward_if_any(read_policy(path))}
    evaluations = {
        name: each if isinstance(each, Evaluation) else evaluated(config, each, rewards.get(name))
        for name, each in table.items()
        if each is not None
    }
    steps = progress(config, state)["steps"]
    symmetries = ["mirrors"] if state.mirrors else []
    return logs.finish(Run(path, config.env.name, config.algo, steps, evaluations, symmetries))
