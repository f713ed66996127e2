"""A run from start to finish: set up, train through the phases, and evaluate."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mairl import tester
from mairl.config import Config
from mairl.core.policy import Policy
from mairl.learn.phases import cloning_phase, rollout_phase
from mairl.learn.rows import Rows, rows_of_demos
from mairl.learn.train import TrainState, init_state
from mairl.loop import run_phase
from mairl.report.results import Run, summarize
from mairl.store import runs
from mairl.store.demo_files import write_demos
from mairl.store.demos import Demos
from mairl.store.policies import StoredPolicy, random_policy
from mairl.worlds.scenarios import make_env

CLOSING_EPISODES = 1000


def prepare(config: Config, demos: Demos | None) -> tuple[TrainState, Rows | None]:
    """The first state. Observations are standardised by the demonstrations, or by random play."""
    env, settings, obs_sample = config.env, config.settings, None
    if settings.normalize_obs:
        team = [random_policy(env)] * len(env.spec.agents)
        seen = demos or next(
            tester.play(env, team, tester.COPIES, settings.seed, tester.CALIBRATION)
        )
        obs_sample = [np.stack(seen.obs[group.agents]) for group in env.spec.groups]
    rows = rows_of_demos(demos, env.spec) if demos else None
    return init_state(config, make_env(env), rows, obs_sample), rows


def train(
    path: Path,
    config: Config,
    manifest: Mapping[str, Any],
    demos: Demos | None = None,
    demonstrator: StoredPolicy | None = None,
) -> Run:
    env, settings = config.env, config.settings
    state, rows = prepare(config, demos)
    runs.create_run(path, config.to_json() | dict(manifest))
    if demos:
        write_demos(path / runs.DEMOS, demos)

    policies: dict[str, Policy | StoredPolicy] = {}
    if demos and settings.bc_iters:
        state = run_phase(path, config, cloning_phase(config), state, rows)
    if config.method.rolls_out:
        if demos and settings.bc_iters:
            policies["bc_start"] = state.policy
        state = run_phase(path, config, rollout_phase(config, make_env(env)), state, rows)

    policies = {"policy": state.policy, **policies}
    if demonstrator:
        policies["expert"] = demonstrator
    policies["random"] = random_policy(env)
    agents = len(env.spec.agents)
    evaluations = {
        name: summarize(
            env,
            tester.play(env, [each] * agents, CLOSING_EPISODES, settings.seed, tester.EVALUATION),
        )
        for name, each in policies.items()
    }
    if demos and demos.rewards is not None and not demonstrator:
        evaluations |= {"expert": summarize(env, [demos]), "random": evaluations.pop("random")}

    steps = int(state.updates) * settings.timesteps_per_batch
    run = Run(path, env.name, config.algo, steps, evaluations)
    runs.write_json(path / runs.EVALUATION, run.to_json())
    return run
