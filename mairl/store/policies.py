"""Finding and checking the policy that a user names, without TensorFlow."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from mairl.errors import MairlError
from mairl.spec import EnvId, resolve_env
from mairl.store import files, runs
from mairl.store.shipped import shipped_policy

BUILT_IN = ("expert", "random")


class StoredPolicy(NamedTuple):
    """A policy's world, and its fields as nested tuples of arrays."""

    env: EnvId
    fields: dict[str, Any]
    archive: files.Archive | None = None  # where it was read


def random_policy(env: EnvId) -> StoredPolicy:
    """Uniformly random play: one layer of zeros."""
    groups = env.spec.groups
    return StoredPolicy(
        env,
        {
            "actors": tuple((np.zeros([g.size, g.obs_size + 1, g.action_size]),) for g in groups),
            "obs_mean": tuple(np.zeros(g.obs_size) for g in groups),
            "obs_std": tuple(np.ones(g.obs_size) for g in groups),
        },
    )


def stored_mlp(
    archive: files.Archive, prefix: str, agents: int, inputs: int, outputs: int
) -> tuple[np.ndarray, ...]:
    later = takewhile(archive.arrays.__contains__, (f"{prefix}/{depth}" for depth in count(1)))
    names = [f"{prefix}/0", *later]
    widths = [inputs, *(archive.arrays[name].shape[-1] for name in names[:-1]), outputs]
    return tuple(
        archive.checked(name, agents, widths[i] + 1, widths[i + 1]) for i, name in enumerate(names)
    )


def policy_of_archive(archive: files.Archive) -> StoredPolicy:
    if archive.kind == "demos":
        raise MairlError(f"{archive.path} holds demonstrations, not a policy. Give a run.")
    env, has_models = archive.env, "policy/opponents/0/0" in archive.arrays
    groups = list(enumerate(env.spec.groups))
    guesses = [env.spec.others_actions(g) * has_models for _, g in groups]
    with files.fields_of(archive.path):
        fields: dict[str, Any] = {
            name: tuple(archive.checked(f"policy/{name}/{i}", g.obs_size) for i, g in groups)
            for name in ("obs_mean", "obs_std")
        }
        fields["actors"] = tuple(
            stored_mlp(
                archive, f"policy/actors/{i}", g.size, g.obs_size + guesses[i], g.action_size
            )
            for i, g in groups
        )
        fields["opponents"] = tuple(
            stored_mlp(archive, f"policy/opponents/{i}", g.size, g.obs_size, guesses[i])
            for i, g in groups
            if has_models
        )
    return StoredPolicy(env, fields, archive)


def read_checkpoint(policy: object) -> files.Archive:
    """A checkpoint or snapshot, or a run's newest."""
    path = files.as_path(policy, "POLICY")
    if not path.exists():
        raise MairlError(
            f"{path} does not exist. Give a run folder, a checkpoint, 'expert' or 'random'."
        )
    if path.is_dir():
        runs.read_manifest(path)
        newest = runs.latest(path)
        if newest is None:
            raise MairlError(f"{path} has no checkpoint yet.")
        path = newest
    if not files.is_archive(path):
        raise MairlError(f"{path} is not a mairl checkpoint. Give a run, or an .npz file of one.")
    return files.read_archive(path)


def read_policy(policy: object) -> StoredPolicy:
    return policy_of_archive(read_checkpoint(policy))


def is_built_in(policy: object) -> bool:
    return isinstance(policy, str) and policy in BUILT_IN


def choose_env(stored: EnvId | None, name: str | None, args: Mapping[str, Any]) -> EnvId:
    """The world that the user names, or else the stored one, whose options the user's override."""
    if stored is not None and name in (None, stored.name):
        return resolve_env(stored.name, {**stored.args, **args})
    return resolve_env(name, args)


def find_policies(
    policies: Sequence[object], name: str | None, args: Mapping[str, Any], stored: EnvId | None
) -> tuple[EnvId, list[StoredPolicy]]:
    """The one world to play in, and the policies. `stored` is the world if no policy has one."""
    named = [each if is_built_in(each) else files.as_path(each, "POLICY") for each in policies]
    found = {each: read_policy(each) for each in named if not is_built_in(each)}
    stored = next((each.env for each in found.values()), stored)
    if stored is None and name is None:
        raise MairlError(f"{named[0]!r} needs a world. Add --env, such as --env simple_spread.")
    env = choose_env(stored, name, args)
    for source, policy in found.items():
        if policy.env.name != env.name:
            raise MairlError(
                f"{source} is a policy for {policy.env.name}, not for {env.name}. "
                "Give policies of one world."
            )
    found["random"] = random_policy(env)
    if "expert" in named:
        found["expert"] = read_policy(shipped_policy(env.name))
    return env, [found[each] for each in named]


class Team(NamedTuple):
    env: EnvId
    lead: StoredPolicy
    members: list[StoredPolicy]  # per agent


def find_team(
    policy: object, name: str | None, args: Mapping[str, Any], substitutes: Mapping[Any, object]
) -> Team:
    """All agents act by `policy`, but for those that `substitutes` maps to others."""
    env, (lead, *rest) = find_policies([policy, *substitutes.values()], name, args, None)
    indices = [env.spec.agent_index(agent) for agent in substitutes]
    if len(set(indices)) < len(indices):
        raise MairlError("--agent names one agent twice. Give each agent one policy.")
    by_agent = dict(zip(indices, rest, strict=True))
    return Team(env, lead, [by_agent.get(index, lead) for index in range(len(env.spec.agents))])
