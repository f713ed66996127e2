"""A policy's weights as arrays: by field, as in checkpoints, and as evolution's flat genomes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spaces import Action
from mairl.environments.spec import Spec
from mairl.errors import MairlError
from mairl.storage import archives

Fields = dict[str, Any]  # those of `policy.Policy`

TANH, DETERMINISTIC = TRAITS = "tanh", "deterministic"
EVOLVED = ("grus", "actors")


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
    names = "actors", "obs_mean", "obs_std", "opponents", "spans", "grus"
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


@dataclass(frozen=True, eq=False)
class GenomeLayout:
    """Where each weight lies in a member: per group of agents, the GRU and then the actor."""

    spec: Spec
    template: Fields  # the weights that chains start from, and all that does not evolve
    # Per agent, which of its group's sets of weights it uses, or -1 if it does not evolve.
    owners: np.ndarray

    def blocks(self) -> Iterator[tuple[str, int, int, np.ndarray]]:
        """Each evolving layer's field, group and depth, and its agents' owners."""
        for index, group in enumerate(self.spec.groups):
            if (owners := self.owners[group.agents]).max() < 0:
                continue
            for name in filter(self.template.get, EVOLVED):
                for depth in range(len(self.template[name][index])):
                    yield name, index, depth, owners

    @property
    def size(self) -> int:
        return sum(
            (int(owners.max()) + 1) * math.prod(self.template[name][index][depth].shape[1:])
            for name, index, depth, owners in self.blocks()
        )

    @cached_property
    def base(self) -> np.ndarray:
        """The template as a member."""
        parts = [
            self.template[name][index][depth][np.argmax(owners == owner)].ravel()
            for name, index, depth, owners in self.blocks()
            for owner in range(owners.max() + 1)
        ]
        return np.concatenate(parts, dtype=np.float32)

    def fields(self, members: np.ndarray) -> Fields:
        """The policy of a member [size], or of a population [members, size]."""
        nets = {name: [list(net) for net in self.template.get(name, ())] for name in EVOLVED}
        done = 0
        for name, index, depth, owners in self.blocks():
            shape = owners.max() + 1, *nets[name][index][depth].shape[1:]
            sets = members[..., done : (done := done + math.prod(shape))]
            sets = sets.reshape(*members.shape[:-1], *shape)
            nets[name][index][depth] = sets.take(np.maximum(owners, 0), axis=-3)
        return self.template | {name: tuple(map(tuple, each)) for name, each in nets.items()}


class Link(NamedTuple):
    seed: int
    magnitude: float


Chain = tuple[Link, ...]


def noise(seed: int, size: int) -> np.ndarray:
    # NumPy promises that RandomState's draws never change, and Generator's may.
    return np.random.RandomState(np.random.PCG64(seed)).standard_normal(size).astype(np.float32)


def moved(member: np.ndarray, magnitude: float, direction: np.ndarray) -> np.ndarray:
    """Apply a mutation. All go through here, so that a chain rebuilds its member bit for bit."""
    return member + np.float32(magnitude) * direction


def rebuilt(base: np.ndarray, chain: Chain) -> np.ndarray:
    member = base
    for seed, magnitude in chain:
        member = moved(member, magnitude, noise(seed, len(base)))
    return member


def all_rebuilt(base: np.ndarray, chains: Sequence[Chain]) -> np.ndarray:
    """`rebuilt` for many chains, computing each shared ancestor once."""
    members = [base] * len(chains)
    for depth in range(max(map(len, chains))):
        parents, made = list(members), dict[tuple[int, Link], np.ndarray]()
        for slot, (parent, chain) in enumerate(zip(parents, chains, strict=True)):
            for link in chain[depth : depth + 1]:
                if (id(parent), link) not in made:
                    made[id(parent), link] = rebuilt(parent, (link,))
                members[slot] = made[id(parent), link]
    return np.stack(members)


def chain_arrays(chains: Sequence[Chain]) -> dict[str, np.ndarray]:
    return {
        "lengths": np.array([len(chain) for chain in chains]),
        "seeds": np.array([link.seed for chain in chains for link in chain], np.int64),
        "magnitudes": np.array([link.magnitude for chain in chains for link in chain], np.float32),
    }


def stored_chains(archive: archives.Archive) -> list[Chain]:
    lengths = archive.arrays["search/chains/lengths"]
    magnitudes = archive.checked("search/chains/magnitudes", lengths.sum()).tolist()
    seeds = archive.arrays["search/chains/seeds"].tolist()
    links = [Link(*pair) for pair in zip(seeds, magnitudes, strict=True)]
    return [tuple(links[end - n : end]) for end, n in zip(lengths.cumsum(), lengths, strict=True)]


def stored_layout(archive: archives.Archive, template: str = "template") -> GenomeLayout:
    spec = archive.env.spec
    owners = archive.checked("owners", len(spec.agents)).astype(int)
    if owners.max() not in range(len(spec.agents)):
        raise ValueError("'owners' must name a set of weights for some agent")
    return GenomeLayout(spec, stored_fields(archive, template), owners)


def member_at(archive: archives.Archive, layout: GenomeLayout, place: Sequence[int]) -> np.ndarray:
    if "search/cells" not in archive.arrays:
        chains = stored_chains(archive)
        if len(place) > 1 or place[0] >= len(chains):
            raise MairlError(f"{archive.path} has the members @0 to @{len(chains) - 1}.")
        return rebuilt(layout.base, chains[place[0]])
    cells, bins = archive.arrays["search/cells"], archive.arrays["search/bins"]
    if len(place) != len(bins) or any(at >= n for at, n in zip(place, bins, strict=True)):
        raise MairlError(
            f"{archive.path} has a grid of {' x '.join(map(str, bins))} cells. Give a bin for each "
            "descriptor, counted from 0."
        )
    if not len(cells):
        raise MairlError(f"{archive.path} has no elite yet.")
    if (gaps := np.abs(cells - place).sum(axis=1)).min():
        nearest = ",".join(map(str, cells[gaps.argmin()]))
        raise MairlError(f"that cell of {archive.path} is empty. The nearest elite is @{nearest}.")
    return archive.checked("search/members", len(cells), layout.size)[gaps.argmin()]


def stored_member(archive: archives.Archive, place: Sequence[int]) -> archives.Archive:
    """A snapshot of one member: a MAP-Elites cell's elite, or GA's member of that index."""
    if "owners" not in archive.arrays:
        raise MairlError(
            f"{archive.path} holds one policy. Only the checkpoints of mairl evolve have members."
        )
    with archives.fields_of(archive.path):
        layout = stored_layout(archive)
        policy = archives.to_arrays(layout.fields(member_at(archive, layout, place)), "policy/")
    header = archive.header | {"member": ",".join(map(str, place))}
    return archive._replace(kind="policy", header=header, arrays=policy)
