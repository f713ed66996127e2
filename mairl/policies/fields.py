"""A policy's fields as nested tuples of arrays, and reading them from a checkpoint."""

from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from mairl.environments.spaces import Action
from mairl.storage import archives, limits

Fields = dict[str, Any]  # those of `core.policy.Policy`

TANH, DETERMINISTIC = TRAITS = "tanh", "deterministic"


def numbered(archive: archives.Archive, pattern: str) -> Iterator[int]:
    return takewhile(lambda index: pattern.format(index) in archive.arrays, count())


def stored_mlp(
    archive: archives.Archive, prefix: str, agents: int, inputs: int, outputs: int
) -> tuple[np.ndarray, ...]:
    names = [f"{prefix}/{depth}" for depth in [*numbered(archive, prefix + "/{}")] or [0]]
    widths = [inputs, *(archive.arrays[name].shape[-1] for name in names[:-1]), outputs]
    return tuple(
        archive.checked(name, agents, widths[i] + 1, widths[i + 1]) for i, name in enumerate(names)
    )


def checked_fields(archive: archives.Archive, at: str) -> Fields:
    spec, arrays = archive.env.spec, archive.arrays
    if at.count("substitutes") > limits.MOST_DEPTH:
        raise ValueError("its policies are nested too deeply")
    traits = tuple(str(arrays[f"{at}/traits/{i}"]) for i in numbered(archive, at + "/traits/{}"))
    if not set(traits) <= set(TRAITS):
        raise ValueError(f"it has unknown traits, {traits}")
    names = "actors", "obs_mean", "obs_std", "opponents", "spans", "grus"
    fields: Fields = dict.fromkeys(names, ())
    for index, group in enumerate(spec.groups):
        size, inputs, action = group.size, group.obs_size, group.action
        if f"{at}/spans/0" in arrays:
            lengths = arrays[f"{at}/spans/{index}"].shape[-1] // 2
            fields["spans"] += (archive.checked(f"{at}/spans/{index}", inputs, 2 * lengths),)
            inputs += lengths
        for name in ("obs_mean", "obs_std"):
            fields[name] += (archive.checked(f"{at}/{name}/{index}", inputs),)
        if f"{at}/opponents/0/0" in arrays:
            guesses = spec.others_outputs(group)
            model = stored_mlp(archive, f"{at}/opponents/{index}", size, inputs, guesses)
            fields["opponents"], inputs = (*fields["opponents"], model), inputs + guesses
        if f"{at}/grus/0/0" in arrays:
            units = arrays[f"{at}/grus/{index}/1"].shape[1] - 1
            gru = tuple(
                archive.checked(f"{at}/grus/{index}/{part}", size, width + 1, 3 * units)
                for part, width in enumerate((inputs, units))
            )
            fields["grus"], inputs = (*fields["grus"], gru), units
        name, outputs = f"{at}/actors/{index}", output_width(action, DETERMINISTIC in traits)
        is_random = "substitutes" in at and not action.choices and f"{name}/0" not in arrays
        fields["actors"] += (() if is_random else stored_mlp(archive, name, size, inputs, outputs),)
    substitutes = tuple(
        (
            archive.checked(f"{at}/substitutes/{index}/0", len(spec.agents)),
            checked_fields(archive, f"{at}/substitutes/{index}/1"),
        )
        for index in numbered(archive, at + "/substitutes/{}/0")
    )
    return fields | {"traits": traits, "substitutes": substitutes}


def stored_fields(archive: archives.Archive, prefix: str) -> Fields:
    with archives.fields_of(archive.path):
        return checked_fields(archive, prefix)


def output_width(action: Action, deterministic: bool) -> int:
    return action.size if deterministic else action.outputs


def playing_for(fields: Fields, agents: Sequence[int]) -> Fields:
    """The innermost policy that plays for all of these agents, with no needless substitute."""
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
    """Each feature's mean and deviation, or 1 for a feature that is constant."""
    axes = tuple(range(obs.ndim - 1))
    mean, std = obs.mean(axes, np.float64), obs.std(axes, np.float64)
    return mean.astype(np.float32), np.where(std > 1e-4, std, 1.0).astype(np.float32)
