"""A policy with attention, for a team of another size than it was trained in."""

from dataclasses import replace

import numpy as np

from mairl.environments.registry import entities_of
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.networks.attention import Attention
from mairl.networks.network import Network
from mairl.policies.fields import Fields, encoders_of


def resized(source: object, fields: Fields, own: EnvId, env: EnvId) -> Fields | None:
    """None if its networks cannot read the entities of `env`."""
    encoders, declared = encoders_of(fields), entities_of(env)
    if fields.get("substitutes") or not len(encoders) == len(own.spec.groups) == len(
        env.spec.groups
    ):
        return None
    actors, means, stds = [], [], []
    for index, (old, group) in enumerate(zip(encoders, env.spec.groups, strict=True)):
        if (
            not isinstance(old, Attention)
            or group.action != own.spec.groups[index].action
            or fields["origins"]
        ):
            return None
        space, actor = env.spec.observations[group.agents.start], fields["actors"][index]
        entities = (*space.entities, *(declared[group.agents.start] if declared else ()))
        new = Attention.of(space, entities, any(kind.position for kind in old.kinds))
        if new is None or not old.reads_like(new):
            return None
        if fields["opponents"] or fields["predecessors"]:
            raise MairlError(
                f"{source} reads each teammate's action or models it, so it plays only in a team "
                "of its own size. Train with another --algo, such as gail."
            )
        layers = actor.layers
        if group.size != len(layers[0]):
            if any((layer != layer[:1]).any() for layer in layers):
                raise MairlError(
                    f"the agents of {source} have weights of their own, so a team of another size "
                    "has none. Train with --identical."
                )
            layers = tuple(np.repeat(layer[:1], group.size, axis=0) for layer in layers)
        architecture = replace(actor.architecture, inputs=new.inputs, blocks=((new, 1),))
        actors.append(Network(architecture, layers))
        means.append(old.resized(fields["obs_mean"][index], new))
        stds.append(old.resized(fields["obs_std"][index], new))
    return fields | {"actors": tuple(actors), "obs_mean": tuple(means), "obs_std": tuple(stds)}
