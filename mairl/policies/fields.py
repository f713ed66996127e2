"""A policy's fields as nested tuples of arrays, and reading them from a checkpoint."""

from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from mairl.environments.spaces import Action
from mairl.storage import archives

Fields = dict[str, Any]  # those of `policy.Policy`

TANH, DETERMINISTIC = TRAITS = "tanh", "deterministic"


def indices(archive: archives.Archive, pattern: str) -> Iterator[int]:
    return takewhile(lambda index: pattern.format(index) in archive.arrays, count())


def stored_mlp(
    archive: archives.Archive, prefix: str, agents: int, inputs: int, outputs: int
) -> tuple[np.ndarray, ...]:
    names = [f"{prefix}/{depth}" for depth in [*indices(archive, prefix + "/{}")] or [0]]
    widths = [inputs, *(archive.arrays[name].shape[-1] for name in names[:-1]), outputs]
    return tuple(
        archive.checked(name, agents, widths[i] + 1, widths[i + 1]) for i, name in enumerate(names)
    )


def checked_fields(archive: archives.Archive, prefix: str) -> Fields:
    spec, arrays = archive.env.spec, archive.arrays
    if prefix.count("substitutes") > archives.MAX_DEPTH:
        raise ValueError("its policies are nested too deeply")
    pattern = prefix + "/traits/{}"
    traits = tuple(str(arrays[pattern.format(i)]) for i in indices(archive, pattern))
    if not set(traits) <= set(TRAITS):
        raise ValueError(f"it has unknown traits, {traits}")
    names = "actors", "obs_mean", "obs_std", "opponents", "spans", "predecessors", "grus"
    fields: Fields = dict.fromkeys(names, ())
    for index, group in enumerate(spec.groups):
        size, inputs, action = group.size, group.obs_size, group.action
        if f"{prefix}/spans/0" in arrays:
            lengths = arrays[f"{prefix}/spans/{index}"].shape[-1] // 2
            fields["spans"] += (archive.checked(f"{prefix}/spans/{index}", inputs, 2 * lengths),)
            inputs += lengths
        for name in ("obs_mean", "obs_std"):
            fields[name] += (archive.checked(f"{prefix}/{name}/{index}", inputs),)
        if f"{prefix}/opponents/0/0" in arrays:
            predicted = spec.others_outputs(group)
            model = stored_mlp(archive, f"{prefix}/opponents/{index}", size, inputs, predicted)
            fields["opponents"], inputs = (*fields["opponents"], model), inputs + predicted
        if f"{prefix}/predecessors/0" in arrays:
            width = sum(spec.action_sizes)
            mask = archive.checked(f"{prefix}/predecessors/{index}", size, 1, width)
            fields["predecessors"], inputs = (*fields["predecessors"], mask), inputs + width
        if f"{prefix}/grus/0/0" in arrays:
            units = arrays[f"{prefix}/grus/{index}/1"].shape[1] - 1
            gru = tuple(
                archive.checked(f"{prefix}/grus/{index}/{part}", size, width + 1, 3 * units)
                for part, width in enumerate((inputs, units))
            )
            fields["grus"], inputs = (*fields["grus"], gru), units
        name, outputs = f"{prefix}/actors/{index}", output_width(action, DETERMINISTIC in traits)
        is_random = "substitutes" in prefix and not action.choices and f"{name}/0" not in arrays
        fields["actors"] += (() if is_random else stored_mlp(archive, name, size, inputs, outputs),)
    substitutes = tuple(
        (
            archive.checked(f"{prefix}/substitutes/{index}/0", len(spec.agents)),
            checked_fields(archive, f"{prefix}/substitutes/{index}/1"),
        )
        for index in indices(archive, prefix + "/substitutes/{}/0")
    )
    return fields | {"traits": traits, "substitutes": substitutes}


def stored_fields(archive: archives.Archive, prefix: str) -> Fields:
    with archives.fields_of(archive.path):
        return checked_fields(archive, prefix)


def output_width(action: Action, deterministic: bool) -> int:
    return action.size if deterministic else action.outputs


def playing_for(fields: Fields, agents: Sequence[int]) -> Fields:
    """The policy that controls these agents, without the substitutes that control none of them."""
    needed = [each for each in fields.get("substitutes", ()) if each[0][list(agents)].any()]
    if needed and needed[-1][0][list(agents)].all():
        return playing_for(needed[-1][1], agents)
    return fields | {"substitutes": tuple(needed)}


def hidden_widths(fields: Fields) -> tuple[int, ...]:
    units = [gru[1].shape[-2] - 1 for gru in fields.get("grus", ())[:1]]
    return (*units, *(layer.shape[-1] for layer in fields["actors"][0][:-1]))


def is_scaled(fields: Fields) -> bool:
    return any((std != 1).any() for std in fields["obs_std"])


def scaling_of(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation. A constant feature gets a deviation of 1."""
    axes = tuple(range(obs.ndim - 1))
    mean, std = obs.mean(axes, np.float64), obs.std(axes, np.float64)
    return mean.astype(np.float32), np.where(std > 1e-4, std, 1.0).astype(np.float32)
