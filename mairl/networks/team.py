"""A team's networks: the sizes of what they read, and which agents share their weights."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mairl.environments.spec import EnvId, Spec
from mairl.environments.symmetries import spans_of
from mairl.errors import MairlError
from mairl.networks.encoder import Encoder
from mairl.networks.network import Architecture, Block, head_for

Identical = tuple[bool, ...]  # per agent, whether it shares weights with the one before


def check_identical(identical: Identical, spec: Spec) -> None:
    if len(identical) != len(spec.agents):
        raise MairlError(
            f"--identical needs one value for each of the {len(spec.agents)} agents, "
            f"not {len(identical)}."
        )
    for group in spec.groups:
        if identical[group.agents.start]:
            raise MairlError(
                f"--identical: {spec.agents[group.agents.start]} does not follow an agent of the "
                "same sizes that it could share with. Its value must be false."
            )


def like_agents(env: EnvId) -> Identical | None:
    """Return the agents of equal sizes, if they are known to be alike in all else."""
    groups, discs = env.spec.groups, env.particles.agents if env.particles else ()
    if env.simulator != "built-in" or not discs or len(set(discs)) > len(groups):
        return None
    return tuple(index > 0 for group in groups for index in range(group.size))


def owners_of(spec: Spec, identical: Identical | None) -> list[tuple[int, ...]]:
    """Return, for each group, which set of weights each agent uses."""
    shares = identical or (False,) * len(spec.agents)
    return [
        tuple(count - 1 for count in accumulate(int(not same) for same in shares[g.agents]))
        for g in spec.groups
    ]


@dataclass(frozen=True)
class Networks:
    spec: Spec
    hidden: tuple[int, ...]
    recurrent: bool
    identical: Identical | None
    own_encoders: tuple[Encoder, ...] = ()  # per group, unless the network is an MLP
    vectors: tuple[tuple[int, ...], ...] = ()  # per agent, if an MLP reads the distances of these
    models_opponents: bool = False
    styles: int = 1

    @property
    def owners(self) -> list[tuple[int, ...]]:
        return owners_of(self.spec, self.identical)

    @property
    def spans(self) -> tuple[np.ndarray, ...]:
        """Return each group's map from an observation to the vectors whose lengths are read."""
        groups = self.spec.groups if self.vectors else ()
        return tuple(spans_of(self.vectors[g.agents.start], g.obs_size) for g in groups)

    @property
    def encoders(self) -> list[Encoder]:
        """Return each group's encoder. An MLP's passes on the observation and its distances."""
        widths = [size + columns // 2 for size, columns in map(np.shape, self.spans)]
        plain = widths or [group.obs_size for group in self.spec.groups]
        return list(self.own_encoders or map(Encoder, plain))

    @property
    def widths(self) -> list[int]:
        """Return each group's width of an observation and the actor's memory, as critics read."""
        units = self.hidden[0] if self.recurrent else self.styles * (self.styles > 1)
        return [encoder.inputs + units for encoder in self.encoders]

    def blocks(self, own: int | None, with_others: bool = True) -> tuple[Block, ...]:
        """Return the block of an agent of the group `own`, and then those of all the others."""
        encoders, groups = self.encoders, self.spec.groups
        first = () if own is None else ((encoders[own], 1),)
        rest = ((encoders[i], group.size - (i == own)) for i, group in enumerate(groups))
        return (*first, *rest) if with_others else first

    def actor(self, index: int) -> Architecture:
        """Return a group's actor, before any inputs for acting in turn, or for styles."""
        group, blocks = self.spec.groups[index], self.blocks(index, False)
        inputs = blocks[0][0].inputs + self.spec.others_outputs(group) * self.models_opponents
        sizes = inputs, self.hidden, group.action.outputs
        return Architecture(*sizes, blocks, self.recurrent, head=head_for(group.action))

    def opponent_model(self, index: int) -> Architecture:
        blocks, group = self.blocks(index, False), self.spec.groups[index]
        outputs = self.spec.others_outputs(group)
        return Architecture(blocks[0][0].inputs, self.hidden, outputs, blocks)
