"""A run from start to finish: set up, train through the phases, and evaluate."""

from contextlib import closing, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from mairl.algorithms.train_step import TrainState, init_state
from mairl.algorithms.transitions import Transitions, demo_transitions, padded, take
from mairl.config.training import Config
from mairl.data.demos import Demos
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.evaluation import evaluator
from mairl.evaluation.report.results import Run
from mairl.evaluation.report.returns import Evaluation
from mairl.policies.policy import Policy, on_device
from mairl.policies.stored import UNBLENDED, StoredPolicy, as_trained, random_policy, read_policy
from mairl.policies.stored_rewards import StoredReward, reward_if_any
from mairl.rollouts import runner
from mairl.storage import archives, runs
from mairl.training.logs import RunLog
from mairl.training.loop import saved_on_stop
from mairl.training.phases import Phase, cloning_phase, rollout_phase
from mairl.training.trainer import progress, run_phase, save
from mairl.training.validation import fit, held_out, select_by_validation
from mairl.training.weight_average import blended
from mairl.utils.trees import restored

MOST_PADDED_ROWS = 2**17


class CompiledSteps(NamedTuple):
    env: Env | None  # which must be closed after each run
    cloning: Phase
    rollouts: Phase | None


@lru_cache(maxsize=64)  # TensorFlow never frees a compiled graph, so forgetting one saves little
def seedless_compiled_steps(config: Config) -> CompiledSteps:
    env = make_env(config.env) if config.method.rolls_out else None
    return CompiledSteps(env, cloning_phase(config), rollout_phase(config, env) if env else None)


def compiled_steps(config: Config) -> CompiledSteps:
    """The seed is part of the state, so runs that differ only in it compile once."""
    return seedless_compiled_steps(replace(config, settings=replace(config.settings, seed=0)))


def room_for(demos: Demos) -> int:
    """A number of rows that hardly depends on which episodes a seed has chosen."""
    full = demos.episodes * max(demos.env.spec.horizon, int(demos.lengths.max()))
    return min(full, -(-demos.steps // MOST_PADDED_ROWS) * MOST_PADDED_ROWS)


def resumed(config: Config, fresh: TrainState, checkpoint: archives.Archive | None) -> TrainState:
    if checkpoint is None:
        return fresh
    # An external env's state is in Python, so its episodes start again.
    own = {"envs": fresh.envs, "tally": fresh.tally} if config.env.external else {}
    like = fresh._replace(envs=(), tally=()) if own else fresh
    with archives.fields_of(checkpoint.path):
        if checkpoint.header["settings"].get("bc_iters", 0) != fresh.bc_total:
            own["bc_total"] = fresh.bc_total  # the user's new length overrules a trial's
        return restored(like, as_trained(checkpoint).arrays)._replace(**own)


def prepare(
    config: Config, demos: Demos | None, env: Env | None = None, init: StoredPolicy | None = None
) -> tuple[TrainState, Transitions | None]:
    """The first state. Observations are standardised by the demonstrations, or by random play."""
    env_id, settings, obs_sample = config.env, config.settings, None
    if settings.normalize_obs and init is None:
        obs_sample = runner.usual_obs(env_id, demos, settings.seed)
    rows = padded(demo_transitions(demos, env_id.spec), room_for(demos)) if demos else None
    if env is None and config.method.rolls_out:
        env = make_env(env_id)
    given = on_device(init) if init else None
    return init_state(config, env, rows, obs_sample, given), rows


def evaluated(
    config: Config, policy: Policy | StoredPolicy, reward: StoredReward | None
) -> Evaluation:
    team = [policy] * len(config.env.spec.agents)
    return evaluator.evaluate(
        config.env, team, config.env.usual_episodes, config.settings.seed, reward
    )


def cloned(
    logs: RunLog, config: Config, state: TrainState, rows: Transitions, lengths: np.ndarray
) -> TrainState:
    cloning = compiled_steps(config).cloning
    if not state.cloned:
        with saved_on_stop(partial(save, logs.path, config, state, snapshot=False)):
            state = select_by_validation(config, cloning, state, rows, lengths, logs.say)
    return run_phase(logs, config, replace(cloning, total=int(state.bc_total)), state, rows)


def chosen_symmetries(config: Config, state: TrainState) -> list[str]:
    return list(compress(config.symmetries, state.symmetries.numpy()))


def clone_recordings(
    logs: RunLog, config: Config, state: TrainState, rows: Transitions, demos: Demos
) -> Run:
    """With no simulator to play in, some of the demonstrations judge the policy."""
    held = held_out(demos.lengths)
    lengths = np.add.reduceat(~held, demos.first_rows, dtype=int)
    kept = padded(take(rows, np.flatnonzero(~held)), room_for(demos))
    state = cloned(logs, config, state, kept, lengths[lengths > 0])
    likelihood, accuracy = fit(config, state.policy, take(rows, np.flatnonzero(held)))
    found = {"agents": list(config.env.spec.agents), "steps": int(held.sum())}
    found |= {"log_likelihood": likelihood.numpy().tolist(), "accuracy": accuracy.numpy().tolist()}
    symmetries = chosen_symmetries(config, state)
    where = logs.path, config.env.name, config.algo
    return logs.finish(Run(*where, 0, {}, symmetries, found, preset=config.preset))


def train(
    logs: RunLog,
    config: Config,
    demos: Demos | None,
    demonstrator: StoredPolicy | Evaluation | None,
    init: StoredPolicy | None,
    checkpoint: archives.Archive | None,
) -> Run:
    env, _, rollouts = compiled_steps(config)
    with closing(env) if env else nullcontext():
        state, rows = prepare(config, demos, env, init)
        state = resumed(config, state, checkpoint)
        if demos and rows and config.env.simulator == "none":
            return clone_recordings(logs, config, state, rows, demos)
        if demos and rows and config.settings.bc_iters:
            state = cloned(logs, config, state, rows, demos.lengths)
        if rollouts:
            state = run_phase(logs, config, rollouts, state, rows)

    share = None
    if demos and rollouts and config.settings.keep == "blend":
        share, policy = blended(logs, config, demos, state.symmetries)
        state, trained = state._replace(policy=policy), {UNBLENDED: state.policy}
        runs.save(logs.path, config.to_json() | progress(config, state), state._asdict() | trained)

    start = runs.cloned_start(logs.path)
    bc_start = read_policy(start) if rollouts and start.exists() else None
    path = logs.path
    logs.say("trained and saved; evaluating")
    table: dict[str, Policy | StoredPolicy | Evaluation | None] = {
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
    found = steps, evaluations, chosen_symmetries(config, state)
    where = path, config.env.name, config.algo
    return logs.finish(Run(*where, *found, trained_share=share, preset=config.preset))
