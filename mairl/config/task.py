"""The task of a run: its env and inputs, and the kinds of task that change defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mairl.environments.spec import EnvId
from mairl.environments.symmetries import Geometry
from mairl.networks.attention import Attention
from mairl.networks.convolutional import Convolutional
from mairl.networks.encoder import Encoder
from mairl.networks.table import MLP

# With more agents than this, inputs that grow with their pairs would take most of the time,
# and a team's mean reward would say little about any one agent's action.
FEW_AGENTS = 6
SHORT_EPISODE = 50  # steps


@dataclass(frozen=True)
class Task:
    env: EnvId
    imitates: bool = True
    declared: Geometry | None = None  # the env's, with the user's additions or the found vectors
    reward: Any = None  # the algorithm of the run whose learned reward an expert trains on
    encoders: tuple[Encoder, ...] = ()  # per group, unless the network is an MLP
    sequence_length: int = 1  # steps in a row that are drawn from the demonstrations
    exchangeable: tuple[bool, ...] | None = None  # per agent, once the symmetries are chosen
    network: str = MLP
    recurrent: bool = False
    styles: int = 1
    frozen: tuple[bool, ...] = ()  # per agent, whether a partner plays it; () with no partners
    asks_partners: bool = False  # whether any of those is the user's Python code
    known_ends: bool = True  # whether the demonstrations say which episodes terminated
    # With a user's own parts, an object for each run: their code may change, so graphs are new.
    code: object = None
    # No graph reads the rest, so tasks that differ only in those share their graphs.
    preset: str | None = field(default=None, compare=False)
    expert: Any = field(default=None, compare=False)  # the policy that DAgger asks
    partners: Any = field(default=None, compare=False)
    # The values of the options that --init settles.
    init: Mapping[str, Any] | None = field(default=None, compare=False)
    episodes: int = field(default=0, compare=False)  # of demonstrations
    steps: int = field(default=0, compare=False)  # in all of those
    has_actions: bool = field(default=True, compare=False)
    clones: bool = field(default=False, compare=False)
    changed: tuple[str, ...] = field(default=(), compare=False)  # options not at their defaults

    @property
    def geometry(self) -> Geometry:
        return self.declared or self.env.geometry

    def with_partners(self, partners: Any) -> "Task":
        if partners is None:
            return self
        return replace(
            self, partners=partners, frozen=partners.frozen, asks_partners=partners.are_python
        )

    @property
    def is_slow(self) -> bool:
        """Return whether each step runs Python code."""
        return self.env.external or self.asks_partners

    @property
    def uses_true_reward(self) -> bool:
        return not self.imitates and self.reward is None

    @property
    def is_opposed(self) -> bool:
        """Return whether cloning must hold the policy, since the env has opposing sides.

        A side can match the expert's states by playing badly, as a prey that lets predators close.
        """
        return bool(self.env.sides) and self.clones

    @property
    def is_beyond_particles(self) -> bool:
        """Return whether it imitates in any env but a compiled particle world or tracks.

        The papers' envs, and the presets "paper" and "gpu", keep the papers' learner.
        """
        env = self.env
        return (
            self.imitates
            and self.preset in (None, "aided")
            and not (env.particles or env.of_tracks)
        )

    @property
    def is_long_horizon_expert(self) -> bool:
        """Return whether an expert trains in a compiled env with long episodes.

        With the papers' discount and learner, a good team there falls into a deadlock.
        """
        env = self.env
        is_plain = not (self.imitates or self.preset or env.external or env.particles)
        return is_plain and env.spec.horizon > SHORT_EPISODE

    @property
    def stays_near_clone(self) -> bool:
        return self.is_beyond_particles and self.clones

    @property
    def has_many_agents(self) -> bool:
        return len(self.env.spec.agents) > FEW_AGENTS

    def team_batch(self, usual: int) -> int:
        """Return a batch of transitions that has no more agents' rows than that of a few agents."""
        return min(usual, max(usual * FEW_AGENTS // len(self.env.spec.agents), usual // 10))

    @property
    def has_attention(self) -> bool:
        return self.network == Attention.name

    @property
    def has_images(self) -> bool:
        return self.network == Convolutional.name

    @property
    def is_for_gpu(self) -> bool:
        return self.preset in ("gpu", "aided-gpu")

    @property
    def is_crowd(self) -> bool:
        """Return whether many agents share weights. Each brings samples, so batches are small."""
        return self.has_many_agents and self.has_attention

    @property
    def looks_far(self) -> bool:
        """Return whether the task needs a higher discount, as most envs that step in Python do.

        A learned reward comes at every step, so in short episodes the usual one serves.
        """
        is_short = self.env.spec.horizon <= SHORT_EPISODE and self.imitates and not self.recurrent
        is_other = self.env.external or self.is_beyond_particles or self.is_long_horizon_expert
        return is_other and not is_short


def where(*cases: tuple[object, dict[str, Any]]) -> dict[str, Any]:
    """Return the values of the cases whose condition holds. Later cases win."""
    return {name: value for holds, values in cases if holds for name, value in values.items()}
