"""A member of a population: a flat vector of a policy's weights, or a chain of mutations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mairl.environments.spec import Spec
from mairl.errors import MairlError
from mairl.policies.policy import Policy
from mairl.policies.reading import stored_weights
from mairl.storage import archives


@dataclass(frozen=True, eq=False)
class GenomeLayout:
    """Where each weight lies in a member: per group of agents, the actor's layers in order."""

    spec: Spec
    template: Policy  # the weights that chains start from, and all that does not evolve
    # Per agent, which of its group's sets of weights it uses, or -1 if it does not evolve.
    owners: np.ndarray

    def blocks(self) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """Yield each evolving layer's group and depth, its weights, and its agents' owners."""
        for index, group in enumerate(self.spec.groups):
            if (owners := self.owners[group.agents]).max() >= 0:
                for depth, layer in enumerate(self.template.actors[index].layers):
                    yield index, depth, layer, owners

    @property
    def size(self) -> int:
        return sum((int(owners.max()) + 1) * layer[0].size for *_, layer, owners in self.blocks())

    @cached_property
    def base(self) -> np.ndarray:
        """Return the template as a member."""
        parts = [
            layer[np.argmax(owners == owner)].ravel()
            for *_, layer, owners in self.blocks()
            for owner in range(owners.max() + 1)
        ]
        return np.concatenate(parts, dtype=np.float32)

    @property
    def in_last_layer(self) -> np.ndarray:
        """Return a mask over a member's weights, of those in an actor's last layer."""
        parts = [
            np.full((owners.max() + 1) * layer[0].size, layer is self.template.actors[k].layers[-1])
            for k, _, layer, owners in self.blocks()
        ]
        return np.concatenate(parts)

    def policy(self, members: np.ndarray) -> Policy:
        """Return the policy of a member [size], or of a population [members, size]."""
        actors, done = list(self.template.actors), 0
        for index, depth, layer, owners in self.blocks():
            shape = owners.max() + 1, *layer.shape[1:]
            sets = members[..., done : (done := done + math.prod(shape))]
            layers = list(actors[index].layers)
            layers[depth] = sets.reshape(*members.shape[:-1], *shape).take(owners.clip(0), axis=-3)
            actors[index] = actors[index].with_layers(layers)
        return self.template._replace(actors=tuple(actors))


class Link(NamedTuple):
    seed: int
    magnitude: float


Chain = tuple[Link, ...]


def noise(seed: int, size: int) -> np.ndarray:
    # NumPy promises that RandomState's draws never change, and Generator's may.
    return np.random.RandomState(np.random.PCG64(seed)).standard_normal(size).astype(np.float32)


def mutate_member(member: np.ndarray, magnitude: float, direction: np.ndarray) -> np.ndarray:
    """Return a mutated member. All mutations use this, so a chain rebuilds one bit for bit."""
    return member + np.float32(magnitude) * direction


def rebuild_members(base: np.ndarray, chains: Sequence[Chain]) -> np.ndarray:
    """Return the member of each chain, computing each shared ancestor once."""
    members = [base] * len(chains)
    for depth in range(max(map(len, chains))):
        parents, made = list(members), dict[tuple[int, Link], np.ndarray]()
        for slot, (parent, chain) in enumerate(zip(parents, chains, strict=True)):
            for link in chain[depth : depth + 1]:
                if (id(parent), link) not in made:
                    direction = noise(link.seed, len(base))
                    made[id(parent), link] = mutate_member(parent, link.magnitude, direction)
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
    magnitudes = archive.read_array("search/chains/magnitudes", lengths.sum()).tolist()
    seeds = archive.arrays["search/chains/seeds"].tolist()
    links = [Link(*pair) for pair in zip(seeds, magnitudes, strict=True)]
    return [tuple(links[end - n : end]) for end, n in zip(lengths.cumsum(), lengths, strict=True)]


def stored_layout(archive: archives.Archive, template: str = "template") -> GenomeLayout:
    spec = archive.env.spec
    owners = archive.read_array("owners", len(spec.agents)).astype(int)
    if owners.max() not in range(len(spec.agents)):
        raise ValueError("'owners' must name a set of weights for some agent")
    return GenomeLayout(spec, stored_weights(archive, template), owners)


def member_at(archive: archives.Archive, layout: GenomeLayout, place: Sequence[int]) -> np.ndarray:
    if not archive.arrays.keys() & {"search/cells", "search/chains/lengths"}:
        raise MairlError(f"{archive.path} keeps no members beside its policy. Leave out the @.")
    if "search/cells" not in archive.arrays:
        chains = stored_chains(archive)
        if len(place) > 1 or place[0] >= len(chains):
            raise MairlError(f"{archive.path} has the members @0 to @{len(chains) - 1}.")
        return rebuild_members(layout.base, [chains[place[0]]])[0]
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
    return archive.read_array("search/members", len(cells), layout.size)[gaps.argmin()]


def stored_member(archive: archives.Archive, place: Sequence[int]) -> archives.Archive:
    """Return a snapshot of one member: a MAP-Elites cell's elite, or GA's member of that index."""
    if "owners" not in archive.arrays:
        raise MairlError(
            f"{archive.path} holds one policy. Only runs of mairl evolve have members, and "
            "those with --styles have styles."
        )
    with archives.fields_of(archive.path):
        layout = stored_layout(archive)
        policy = archives.to_arrays(layout.policy(member_at(archive, layout, place)), "policy/")
    header = archive.header | {"member": ",".join(map(str, place))}
    return archive._replace(kind="policy", header=header, arrays=policy)
