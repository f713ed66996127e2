"""The methods and options that suit tracks."""

from collections.abc import Mapping
from typing import Any

from mairl.config.methods import Method
from mairl.config.options import refuse_ineffective
from mairl.config.training import Config
from mairl.environments.spec import EnvId
from mairl.environments.tracks.spec import SLOTS
from mairl.errors import MairlError

NOT_FOR_TRACKS = {
    "recurrent": "whose agents observe their last steps: see --env-arg observe=N",
    "symmetries": "which are mirrored unless --env-arg augment=false",
    "identical": "whose agents all share their weights",
    "traj_limitation": "which have no episodes",
    "ret_threshold": "which have no rewards",
    **dict.fromkeys(
        ("bc_stop", "keep", "patience", "random_play"), "whose episodes are drawn as it trains"
    ),
}


def check_method(
    label: str, method: Method, preset: str | None, env: EnvId, given: Mapping[str, Any]
) -> None:
    if not env.of_tracks:
        if method.closed_loop:
            raise MairlError(f"{label} is for tracks, and these are demonstrations.")
        return
    if method.queries_expert or method.actions == "all" or method.obs == "all":
        why = "an expert to ask" if method.queries_expert else "a fixed team, and theirs changes"
        raise MairlError(
            f"{label} cannot imitate tracks: it needs {why}. Choose variety, bc, gail or airl."
        )
    if preset is not None:
        raise MairlError("--preset cannot affect tracks. Leave it out.")
    refuse_ineffective({k: (True, f"on tracks, {why}") for k, why in NOT_FOR_TRACKS.items()}, given)


def check_batch(config: Config) -> None:
    """A batch holds whole scenes, and for the variety loss whole episodes."""
    settings, steps = config.settings, config.env.spec.horizon
    agents, rest = divmod(settings.timesteps_per_batch, steps)
    if config.method.closed_loop and (rest or agents % min(max(agents, 1), SLOTS)):
        raise MairlError(
            f"--timesteps-per-batch must be a multiple of the {steps} steps of an episode, and "
            f"above {SLOTS * steps} a multiple of that."
        )
    if config.method.rolls_out and settings.num_envs % min(settings.num_envs, SLOTS):
        raise MairlError(f"on tracks, --num-envs above {SLOTS} must be a multiple of {SLOTS}.")
