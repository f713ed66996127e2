"""A run from start to finish: set up, train through the phases, and evaluate."""

import numpy as np
import tensorflow as tf

from mairl import playing
from mairl.config import Config
from mairl.core.policy import Policy
from mairl.learn.phases import cloning_phase, rollout_phase
from mairl.learn.rows import Rows, rows_of_demos
from mairl.learn.train import TrainState, init_state
from mairl.learn.trial import mirrors_help
from mairl.logs import RunLog
from mairl.loop import progress, run_phase, saved_interrupt
from mairl.report.results import Evaluation, Run
from mairl.store import runs
from mairl.store.demos import Demos
from mairl.store.policies import StoredPolicy, random_policy, read_policy
from mairl.store.rewards import StoredReward, reward_if_any
from mairl.worlds.scenarios import make_env

CLOSING_EPISODES = 1000


def prepare(config: Config, demos: Demos | None) -> tuple[TrainState, Rows | None]:
    """The first state. Observations are standardised by the demonstrations, or by random play."""
    env, settings, obs_sample = config.env, config.settings, None
    if settings.normalize_obs:
        team = [random_policy(env)] * len(env.spec.agents)
        seen = demos or next(
            playing.play(env, team, playing.COPIES, settings.seed, playing.CALIBRATION)
        )
        obs_sample = [np.stack(seen.obs[group.agents]) for group in env.spec.groups]
    rows = rows_of_demos(demos, env.spec) if demos else None
    return init_state(config, make_env(env), rows, obs_sample), rows


def evaluated(
    config: Config, policy: Policy | StoredPolicy, reward: StoredReward | None
) -> Evaluation:
    team = [policy] * len(config.env.spec.agents)
    return playing.evaluate(config.env, team, CLOSING_EPISODES, config.settings.seed, reward)


def cloned(
    logs: RunLog, config: Config, state: TrainState, rows: Rows, lengths: np.ndarray
) -> TrainState:
    cloning = cloning_phase(config)
    if config.settings.symmetries == "auto":
        try:
            mirrors = mirrors_help(config, cloning, state, rows, lengths, logs.say)
        except KeyboardInterrupt:
            raise saved_interrupt(logs.path, config, state) from None
        state = state._replace(mirrors=tf.constant(mirrors))
    return run_phase(logs, config, cloning, state, rows)


def train(
    logs: RunLog,
    config: Config,
    demos: Demos | None,
    demonstrator: StoredPolicy | Evaluation | None,
) -> Run:
    state, rows = prepare(config, demos)
    bc_start = None
    if demos and rows and config.settings.bc_iters:
        state = cloned(logs, config, state, rows, demos.lengths)
        bc_start = state.policy if config.method.rolls_out else None
    if config.method.rolls_out:
        state = run_phase(logs, config, rollout_phase(config, make_env(config.env)), state, rows)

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
    run = Run(path, config.env.name, config.algo, steps, evaluations, symmetries)
    runs.write_json(path / runs.EVALUATION, run.to_json())
    logs.note(str(run))
    return run
