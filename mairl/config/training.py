"""A training run's method, env and settings, and the sizes and shared weights that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, compress
from typing import Any

import numpy as np

from mairl.config.methods import METHODS, Method, Stack
from mairl.config.options import STORED, Settings, parse_options
from mairl.environments.spec import EnvId, Spec
from mairl.environments.symmetries import EVERY, Geometry, exchanged, spans_of, stored_geometry
from mairl.errors import MairlError
from mairl.networks.encoder import Encoder
from mairl.networks.network import Architecture, Block
from mairl.networks.table import MLP, stored_encoder

Identical = tuple[bool, ...]  # per agent, whether it shares with the one before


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
    """Agents of equal sizes, where they are known to be alike in all else."""
    groups = env.spec.groups
    if (
        env.simulator != "built-in"
        or not env.particles
        or len(set(env.particles.agents)) > len(groups)
    ):
        return None
    return tuple(index > 0 for group in groups for index in range(group.size))


def owners_of(spec: Spec, identical: Identical | None) -> list[tuple[int, ...]]:
    """Per group, which set of weights each agent uses."""
    shares = identical or (False,) * len(spec.agents)
    return [
        tuple(count - 1 for count in accumulate(int(not same) for same in shares[g.agents]))
        for g in spec.groups
    ]


@dataclass(frozen=True)
class Config:
    algo: str
    disc_type: str | None
    preset: str | None
    env: EnvId
    settings: Settings
    declared: Geometry | None = None  # the env's, with the user's additions or the found vectors
    reward: "Config | None" = None  # of the run whose learned reward an expert trains on
    exchangeable: Identical | None = None  # known once the symmetries are chosen
    encoders: tuple[Encoder, ...] = ()  # per group, unless the network is an MLP
    sequence_length: int = 1  # steps in a row that are drawn from the demonstrations

    @property
    def method(self) -> Method:
        """The table's line, which reads no actions with --state-only."""
        row = METHODS[self.algo][self.disc_type]
        if row.can_skip_actions and self.settings.state_only:
            row = row._replace(actions="none")
        return row

    @property
    def imitates(self) -> bool:
        return self.method.imitates

    @property
    def sees_ends(self) -> bool:
        """Whether training tells a termination from a truncation."""
        return self.env.early_end and self.settings.known_ends

    @property
    def absorbs(self) -> bool:
        """Whether a terminated episode goes on in an absorbing state, with a learned reward."""
        return self.settings.absorbing and self.method.on_policy_discriminator and self.sees_ends

    @property
    def holds_ends(self) -> bool:
        """Whether the discriminator counts a terminal transition again until the time limit."""
        return self.settings.hold_ends and self.method.on_policy_discriminator and self.sees_ends

    @property
    def spans(self) -> tuple[np.ndarray, ...]:
        """Per group, the map from an observation to the vectors whose lengths networks read."""
        has_spans = self.settings.distances and self.geometry.vectors and not self.encoders
        groups = self.env.spec.groups if has_spans else ()
        return tuple(spans_of(self.geometry.vectors[g.agents.start], g.obs_size) for g in groups)

    @property
    def group_encoders(self) -> list[Encoder]:
        """An MLP's passes on the observation and the lengths of its `spans`."""
        widths = [size + columns // 2 for size, columns in map(np.shape, self.spans)]
        plain = widths or [group.obs_size for group in self.env.spec.groups]
        return list(self.encoders or map(Encoder, plain))

    @property
    def widths(self) -> list[int]:
        """Per group, of an observation and the actor's memory, which critics and rewards read."""
        units = self.settings.hidden[0] * self.settings.recurrent
        return [encoder.inputs + units for encoder in self.group_encoders]

    def blocks(self, own: int | None, with_others: bool = True) -> tuple[Block, ...]:
        """An observation of the group `own`, and then all the other agents' in their order."""
        encoders, groups = self.group_encoders, self.env.spec.groups
        first = () if own is None else ((encoders[own], 1),)
        rest = ((encoders[i], group.size - (i == own)) for i, group in enumerate(groups))
        return (*first, *rest) if with_others else first

    def actor(self, index: int) -> Architecture:
        """Of a group, before any inputs for acting in turn."""
        spec, settings, blocks = self.env.spec, self.settings, self.blocks(index, False)
        predicted = spec.others_outputs(spec.groups[index]) * self.method.opponent_model
        sizes = blocks[0][0].inputs + predicted, settings.hidden, spec.groups[index].action.outputs
        return Architecture(*sizes, blocks, settings.recurrent)

    def opponent_model(self, index: int) -> Architecture:
        spec, blocks = self.env.spec, self.blocks(index, False)
        outputs = spec.others_outputs(spec.groups[index])
        return Architecture(blocks[0][0].inputs, self.settings.hidden, outputs, blocks)

    def critic(self, index: int) -> Architecture:
        spec, reads_all = self.env.spec, self.settings.critic_obs == "all"
        inputs = spec.joint_width(self.widths) if reads_all else self.widths[index]
        inputs += spec.others_actions(spec.groups[index])
        return Architecture(inputs, self.settings.critic_hidden, 1, self.blocks(index, reads_all))

    @property
    def stacks(self) -> list[Stack]:
        method, stacks = self.method, self.method.stacks(self.env.spec, self.widths)
        if method.outputs != "own_network":
            return [stacks[0]._replace(blocks=self.blocks(None))]
        return [
            s._replace(blocks=self.blocks(i, method.obs == "all")) for i, s in enumerate(stacks)
        ]

    @property
    def stack_owners(self) -> list[tuple[int, ...]]:
        """Per stack of discriminators, which set of weights each one uses."""
        if self.settings.share_discriminators and self.method.outputs == "own_network":
            return self.owners
        return [tuple(range(stack.size)) for stack in self.stacks]

    @property
    def is_plain(self) -> bool:
        """Whether its networks are dense layers alone, which are quick even when not compiled."""
        return self.settings.network == MLP and not self.settings.recurrent

    @property
    def geometry(self) -> Geometry:
        return self.declared or self.env.geometry

    @property
    def symmetries(self) -> list[str]:
        """Those that are used, or that validation chooses from."""
        named = self.settings.named_symmetries if self.imitates else []
        return [name for name in self.geometry.names if name in named or EVERY in named]

    @property
    def owners(self) -> list[tuple[int, ...]]:
        return owners_of(self.env.spec, self.settings.identical or self.exchangeable)

    def given_symmetries(self, used: Sequence[bool]) -> "Config":
        """With shared weights for agents whose demonstrations these symmetries make the same."""
        names = list(compress(self.symmetries, used))
        alike = {
            i for each in self.geometry.generators if each.name in names for i in exchanged(each)
        }
        if not (self.settings.share_exchangeable and alike):
            return self
        return replace(
            self, exchangeable=tuple(i in alike for i in range(len(self.env.spec.agents)))
        )

    def to_json(self) -> dict[str, Any]:
        settings = asdict(self.settings)
        return {
            "algo": self.algo,
            "disc_type": self.disc_type,
            "preset": self.preset,
            **self.env.to_json(),
            "geometry": self.declared,
            "encoders": [each.to_json() for each in self.encoders],
            "sequence_length": self.sequence_length,
            "settings": {
                name: settings[name] for name, o in STORED.items() if o.scope.covers(self.method)
            },
        }


def stored_config(header: Mapping[str, Any], env: EnvId) -> Config:
    """The inverse of `Config.to_json`."""
    algo, disc_type = header["algo"], header["disc_type"]
    settings = parse_options(algo, METHODS[algo][disc_type], header["settings"], STORED)
    declared = stored_geometry(header["geometry"]) if header.get("geometry") else None
    config = Config(algo, disc_type, header["preset"], env, Settings(**settings), declared)
    encoders = tuple(map(stored_encoder, header.get("encoders", ())))
    return replace(config, encoders=encoders, sequence_length=int(header.get("sequence_length", 1)))
