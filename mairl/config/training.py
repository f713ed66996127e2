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
    def absorbs(self) -> bool:
        """Whether a terminated episode goes on in an absorbing state, with a learned reward."""
        return (
            self.settings.absorbing and self.method.on_policy_discriminator and self.env.early_end
        )

    @property
    def holds_ends(self) -> bool:
        """Whether the discriminator counts a terminal transition again until the horizon."""
        return (
            self.settings.hold_ends and self.method.on_policy_discriminator and self.env.early_end
        )

    @property
    def spans(self) -> tuple[np.ndarray, ...]:
        """Per group, the map from an observation to the vectors whose lengths networks read."""
        groups = self.env.spec.groups if self.settings.distances and self.geometry.vectors else ()
        return tuple(spans_of(self.geometry.vectors[g.agents.start], g.obs_size) for g in groups)

    @property
    def widths(self) -> list[int]:
        """Per group, of an observation as networks read it."""
        widths = [size + columns // 2 for size, columns in map(np.shape, self.spans)]
        return widths or [group.obs_size for group in self.env.spec.groups]

    @property
    def critic_widths(self) -> list[int]:
        """Per group, of a critic's input."""
        spec, own = self.env.spec, self.widths
        obs = own if self.settings.critic_obs == "own" else [spec.joint_width(own)] * len(own)
        return [width + spec.others_actions(g) for width, g in zip(obs, spec.groups, strict=True)]

    @property
    def stacks(self) -> list[Stack]:
        return self.method.stacks(self.env.spec, self.widths)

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
            "settings": {
                name: settings[name] for name, o in STORED.items() if o.scope.covers(self.method)
            },
        }


def stored_config(header: Mapping[str, Any], env: EnvId) -> Config:
    """The inverse of `Config.to_json`."""
    algo, disc_type = header["algo"], header["disc_type"]
    settings = parse_options(algo, METHODS[algo][disc_type], header["settings"], STORED)
    declared = stored_geometry(header["geometry"]) if header.get("geometry") else None
    return Config(algo, disc_type, header["preset"], env, Settings(**settings), declared)
