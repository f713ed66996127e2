"""The learned reward in a checkpoint."""

from typing import Any, NamedTuple

from mairl.config.training import Config, stored_config
from mairl.errors import MairlError
from mairl.policies.fields import stored_mlp
from mairl.policies.stored import (
    StoredPolicy,
    as_trained,
    is_built_in,
    policy_of_archive,
    read_checkpoint,
)
from mairl.storage import archives
from mairl.utils import files

WEIGHTS = "adversary/weights"


class StoredReward(NamedTuple):
    """A discriminator's fields, with the policy whose scaling and log pi it reads."""

    config: Config
    policy: StoredPolicy
    fields: dict[str, Any]


def reward_of_archive(archive: archives.Archive) -> StoredReward:
    policy = policy_of_archive(as_trained(archive))
    if "fitness" in archive.header:
        raise MairlError(f"{archive.path} was evolved, and has no reward. Give a run of imitate.")
    with archives.fields_of(archive.path):
        config = stored_config(archive.header, archive.env)
        if not config.method.adversarial:
            raise MairlError(
                f"{archive.path} was trained by {config.algo}, which learns no reward. "
                "Give a run of a method with a discriminator, such as airl."
            )
        if archive.kind == "policy":
            raise MairlError(
                f"{archive.path} is a snapshot of the policy alone. The learned reward is in "
                "the files under the run's checkpoints folder."
            )
        if not archive.header["updates"]:
            raise MairlError(
                f"{archive.path} was saved before the first update, so it has learned no reward "
                "yet. Give a later checkpoint."
            )
        stacks = list(enumerate(config.stacks))
        fields = {
            "mlps": tuple(
                stored_mlp(archive, f"{WEIGHTS}/mlps/{i}", s.size, s.inputs, s.outputs)
                for i, s in stacks
            ),
            "end": archive.checked(f"{WEIGHTS}/end", sum(s.size * s.outputs for _, s in stacks), 1),
            "shaping": tuple(
                stored_mlp(archive, f"{WEIGHTS}/shaping/{i}", s.size, s.obs_inputs, 1)
                for i, s in stacks
                if config.method.shaped
            ),
        }
    return StoredReward(config, policy, fields)


def reward_if_any(policy: StoredPolicy) -> StoredReward | None:
    """The reward that was saved in the same file as a policy."""
    archive = policy.archive
    if archive is None or not archive.header.get("updates"):
        return None
    learned = any(name.startswith(WEIGHTS) for name in archive.arrays)
    return reward_of_archive(archive) if learned else None


def read_reward(run: object) -> StoredReward:
    if is_built_in(run):
        raise MairlError(f"{run!r} has no learned reward. Give a run of mairl imitate.")
    if not (path := files.as_path(run, "run")).exists():
        raise MairlError(f"{path} does not exist. Give a run of mairl imitate, or its checkpoint.")
    if (content := read_checkpoint(path)).archive is None:
        raise MairlError(f"{path} holds a policy of the original code, and no reward.")
    return reward_of_archive(content.archive)
