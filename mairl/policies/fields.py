"""A policy's fields as nested tuples of arrays, and reading them from a checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.networks.encoder import Encoder
from mairl.networks.keras_layer import KerasLayer
from mairl.networks.network import Architecture, Network, stored_architecture
from mairl.networks.table import MLP
from mairl.storage import archives

Fields = dict[str, Any]  # those of `policy.Policy`

TANH, DETERMINISTIC = TRAITS = "tanh", "deterministic"


def indices(archive: archives.Archive, pattern: str) -> Iterator[int]:
    return takewhile(lambda index: pattern.format(index) in archive.arrays, count())


def layer_names(archive: archives.Archive, prefix: str) -> list[str]:
    return [f"{prefix}/{depth}" for depth in indices(archive, prefix + "/{}")]


def unnamed_network(archive: archives.Archive, prefix: str, gru: str = "") -> Architecture:
    """Version 1 stored an MLP's layers alone, and those of a GRU before it apart from them."""
    first, *_ = names = layer_names(archive, gru)[1:] + layer_names(archive, prefix) or [
        prefix + "/0"
    ]
    recurrent = first.startswith(f"{gru}/")
    inputs = archive.arrays[f"{gru}/0" if recurrent else first].shape[1] - 1
    hidden = tuple(archive.arrays[name].shape[1] - 1 for name in names[1:])
    return Architecture(inputs, hidden, archive.arrays[names[-1]].shape[2], (), recurrent)


def stored_network(
    archive: archives.Archive, prefix: str, agents: int, inputs: int, outputs: int, gru: str = ""
) -> Network:
    architecture = architecture_at(archive, prefix, gru)
    if (architecture.inputs, architecture.outputs) != (inputs, outputs):
        raise ValueError(
            f"{prefix!r} has the shape {architecture.inputs} to {architecture.outputs}, and not "
            f"{inputs} to {outputs}"
        )
    names = layer_names(archive, gru) + layer_names(archive, prefix)
    if len(names) < len(architecture.shapes):
        raise KeyError(f"{prefix}/{len(names)}")
    pairs = zip(names, architecture.shapes, strict=True)
    return Network(architecture, tuple(archive.checked(n, agents, *shape) for n, shape in pairs))


def architecture_at(archive: archives.Archive, prefix: str, gru: str = "") -> Architecture:
    if (name := f"{prefix}/{archives.NETWORK}") in archive.arrays:
        return stored_architecture(str(archive.arrays[name]))
    return unnamed_network(archive, prefix, gru)


def checked_fields(archive: archives.Archive, prefix: str) -> Fields:
    spec, arrays = archive.env.spec, archive.arrays
    if prefix.count("substitutes") > archives.MAX_DEPTH:
        raise ValueError("its policies are nested too deeply")
    pattern = prefix + "/traits/{}"
    traits = tuple(str(arrays[pattern.format(i)]) for i in indices(archive, pattern))
    if not set(traits) <= set(TRAITS):
        raise ValueError(f"it has unknown traits, {traits}")
    names = (
        "actors",
        "obs_mean",
        "obs_std",
        "opponents",
        "spans",
        "predecessors",
        "origins",
        "conversions",
    )
    fields: Fields = dict.fromkeys(names, ())
    for index, group in enumerate(spec.groups):
        size, inputs, action = group.size, group.obs_size, group.action
        name, gru = f"{prefix}/actors/{index}", f"{prefix}/grus/{index}"
        is_random = "substitutes" in prefix and not action.choices and f"{name}/0" not in arrays
        if not is_random and (blocks := architecture_at(archive, name, gru).blocks):
            if (read := blocks[0][0].size) != inputs:
                raise ValueError(f"{name!r} reads {read} numbers, and not {inputs}")
            inputs = blocks[0][0].inputs
        for part, shape in {"origins": [group.obs_size], "conversions": [2, action.size]}.items():
            if f"{prefix}/{part}/0" in arrays:
                fields[part] += (archive.checked(f"{prefix}/{part}/{index}", *shape),)
        if f"{prefix}/spans/0" in arrays:
            lengths = arrays[f"{prefix}/spans/{index}"].shape[-1] // 2
            fields["spans"] += (archive.checked(f"{prefix}/spans/{index}", inputs, 2 * lengths),)
            inputs += lengths
        for part in ("obs_mean", "obs_std"):
            fields[part] += (archive.checked(f"{prefix}/{part}/{index}", inputs),)
        if f"{prefix}/opponents/0/0" in arrays:
            predicted = spec.others_outputs(group)
            model = stored_network(archive, f"{prefix}/opponents/{index}", size, inputs, predicted)
            fields["opponents"], inputs = (*fields["opponents"], model), inputs + predicted
        if f"{prefix}/predecessors/0" in arrays:
            width = sum(spec.action_sizes)
            mask = archive.checked(f"{prefix}/predecessors/{index}", size, 1, width)
            fields["predecessors"], inputs = (*fields["predecessors"], mask), inputs + width
        outputs = output_width(action, DETERMINISTIC in traits)
        actor = None if is_random else stored_network(archive, name, size, inputs, outputs, gru)
        if actor and TANH in traits:  # as version 1 stored its activation
            actor = Network(replace(actor.architecture, activation=TANH), actor.layers)
        fields["actors"] += (actor or (),)
    substitutes = tuple(
        (
            archive.checked(f"{prefix}/substitutes/{index}/0", len(spec.agents)),
            checked_fields(archive, f"{prefix}/substitutes/{index}/1"),
        )
        for index in indices(archive, prefix + "/substitutes/{}/0")
    )
    traits = tuple(each for each in traits if each != TANH)
    return fields | {"traits": traits, "substitutes": substitutes}


def stored_fields(archive: archives.Archive, prefix: str) -> Fields:
    with archives.fields_of(archive.path):
        return checked_fields(archive, prefix)


def output_width(action: Action, deterministic: bool) -> int:
    return action.size if deterministic else action.outputs


def converted(fields: Fields, own: Spec, spec: Spec) -> Fields:
    """The policy of `own`, for the same spaces with other units of their actions."""
    if own.actions == spec.actions:
        return fields
    conversions = []
    for index, group in enumerate(spec.groups):
        shift, scale = np.zeros(group.action_size), np.ones(group.action_size)
        if fields.get("conversions"):
            shift, scale = fields["conversions"][index]
        if not group.action.choices:
            (old_centre, old, _), (centre, unit, _) = (
                own.groups[index].action.scaling,
                group.action.scaling,
            )
            shift, scale = (old_centre + old * shift - centre) / unit, old * scale / unit
        conversions.append(np.array([shift, scale], np.float32))
    others = tuple((k, converted(v, own, spec)) for k, v in fields.get("substitutes", ()))
    return fields | {"conversions": tuple(conversions), "substitutes": others}


def playing_for(fields: Fields, agents: Sequence[int]) -> Fields:
    """The policy that controls these agents, without the substitutes that control none of them."""
    needed = [each for each in fields.get("substitutes", ()) if each[0][list(agents)].any()]
    if needed and needed[-1][0][list(agents)].all():
        return playing_for(needed[-1][1], agents)
    return fields | {"substitutes": tuple(needed)}


def encoders_of(fields: Fields) -> tuple[Encoder, ...]:
    """Per group, unless all are MLPs."""
    actors = [actor.architecture for actor in fields["actors"] if actor]
    if not any(each.blocks for each in actors):
        return ()
    sized = zip(actors, fields["obs_mean"], strict=True)
    return tuple(each.encoder if each.blocks else Encoder(len(mean)) for each, mean in sized)


def keras_layers(fields: Fields) -> list[KerasLayer]:
    """The user's own networks that a policy needs, its substitutes' too."""
    own = [each for each in encoders_of(fields) if isinstance(each, KerasLayer)]
    return own + [x for _, other in fields.get("substitutes", ()) for x in keras_layers(other)]


def network_settings(fields: Fields) -> dict[str, Any]:
    """The settings that a policy settles for a run that starts from it."""
    names = [getattr(each, "factory", each.name) for each in encoders_of(fields)]
    actor = fields["actors"][0].architecture
    return {
        "network": next((name for name in names if name != MLP), MLP),
        "recurrent": actor.recurrent,
        "hidden": actor.hidden,
        "normalize_obs": any((std != 1).any() for std in fields["obs_std"]),
    }


def shared_weights_of(start: Fields) -> tuple[bool, ...] | None:
    """Neighbouring agents whose weights are equal in --init keep sharing them."""
    found: list[bool] = []
    for actor in start["actors"]:
        same = [(layer[1:] == layer[:-1]).all(axis=(1, 2)) for layer in actor.layers]
        found += [False, *np.all(same, axis=0).tolist()]
    return tuple(found) if any(found) else None


def input_types(fields: Fields) -> tuple[str, ...]:
    """Those of the observations that an export takes. Far from 0, float32 is too coarse."""
    teams = [fields, *(other for _, other in fields.get("substitutes", ()))]
    return ("float64", "float32") if any(each.get("origins") for each in teams) else ("float32",)
