"""The training state: made anew, saved in a checkpoint, and restored from one."""

from pathlib import Path
from typing import Any

from mairl.algorithms.train_step import TrainState, init_state
from mairl.algorithms.transitions import Transitions, demo_transitions, padded
from mairl.config.training import Config
from mairl.data.demos import Demos
from mairl.environments.base import Env
from mairl.environments.factory import make_env
from mairl.policies.policy import on_device
from mairl.policies.stored import StoredPolicy, as_trained
from mairl.rollouts import runner
from mairl.storage import archives, runs
from mairl.utils.graph import restored

MOST_PADDING = 2**17  # transitions


def padded_size(demos: Demos) -> int:
    """A size that hardly depends on which episodes a seed has chosen, so seeds share graphs."""
    full = demos.episodes * max(demos.env.spec.horizon, int(demos.lengths.max()))
    return min(full, -(-demos.steps // MOST_PADDING) * MOST_PADDING)


def prepare(
    config: Config, demos: Demos | None, env: Env | None = None, init: StoredPolicy | None = None
) -> tuple[TrainState, Transitions | None]:
    """The first state, and the expert's transitions on the device."""
    settings, obs_sample = config.settings, None
    if settings.normalize_obs and init is None:
        obs_sample = runner.typical_obs(config.env, demos, settings.seed)
    expert = padded(demo_transitions(demos, config.env.spec), padded_size(demos)) if demos else None
    if env is None and config.method.rolls_out:
        env = make_env(config.env)
    return init_state(config, env, expert, obs_sample, on_device(init) if init else None), expert


def progress(config: Config, state: TrainState) -> dict[str, Any]:
    """How far a run has come. In a run of bc alone, its steps count as the updates."""
    settings, cloned, updates = config.settings, int(state.cloned), int(state.updates)
    if not config.method.rolls_out:
        return {"updates": cloned, "steps": 0, "complete": cloned == int(state.bc_total)}
    steps = updates * settings.timesteps_per_batch
    return {"updates": updates, "steps": steps, "complete": updates == settings.updates}


def save(path: Path, config: Config, state: TrainState, snapshot: bool, **extra: Any) -> Path:
    header = config.to_json() | progress(config, state)
    return runs.save(path, header, state._asdict() | extra, state.policy if snapshot else None)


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
