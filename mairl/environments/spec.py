"""Descriptions of an env, which need no TensorFlow: its agents, spaces and options."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from mairl.environments.particles.discs import DT, ParticleSpec
from mairl.environments.spaces import Action, Observation, discrete, flat
from mairl.environments.symmetries import Geometry, frozen
from mairl.environments.teams import Teams
from mairl.errors import unknown
from mairl.utils.files import slug


class Group(NamedTuple):
    """Neighbouring agents with equal spaces, which are stacked and computed together."""

    agents: slice
    size: int
    obs_size: int
    action: Action
    obs_dtype: str = "float32"  # or float64, or uint8 for images

    @property
    def action_size(self) -> int:
        return self.action.size


@dataclass(frozen=True)
class Spec:
    """An env's agents, their spaces, and its time limit."""

    agents: tuple[str, ...]
    observations: tuple[Observation, ...]
    actions: tuple[Action, ...]
    horizon: int

    @cached_property
    def obs_sizes(self) -> tuple[int, ...]:
        return tuple(each.size for each in self.observations)

    @property
    def action_sizes(self) -> tuple[int, ...]:
        return tuple(each.size for each in self.actions)

    @cached_property
    def action_columns(self) -> list[slice]:
        """Return each agent's columns in the joint action."""
        ends = accumulate((each.columns for each in self.actions), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        groups, start = [], 0
        for spaces, members in groupby(zip(self.obs_sizes, self.actions, strict=True)):
            size = len(list(members))
            agents = slice(start, start + size)
            dtype = np.result_type(*(each.dtype for each in self.observations[agents])).name
            groups.append(Group(agents, size, *spaces, dtype))
            start += size
        return tuple(groups)

    @cached_property
    def obs_dtypes(self) -> tuple[str, ...]:
        return tuple(group.obs_dtype for group in self.groups for _ in range(group.size))

    @property
    def action_dtype(self) -> str:
        """Return the type of all agents' actions side by side."""
        if all(action.choices for action in self.actions):
            return "int32"
        return "float64" if any(each.dtype == "float64" for each in self.actions) else "float32"

    @property
    def step_bytes(self) -> int:
        """Return the bytes of one step's observations, action vectors and rewards."""
        obs = sum(g.size * g.obs_size * np.dtype(g.obs_dtype).itemsize for g in self.groups)
        return obs + 4 * (sum(self.action_sizes) + len(self.agents))

    @property
    def sizes(self) -> str:
        actions = ", ".join(map(str, self.actions))
        return f"observation sizes {list(self.obs_sizes)} and actions [{actions}]"

    def fits(self, other: "Spec") -> bool:
        """Return whether a policy for one env can act in the other."""
        own, theirs = ([action.unscaled for action in each.actions] for each in (self, other))
        return (self.obs_sizes, own) == (other.obs_sizes, theirs)

    def joint_width(self, widths: Sequence[int]) -> int:
        return sum(group.size * width for group, width in zip(self.groups, widths, strict=True))

    def others_actions(self, group: Group) -> int:
        """Return the size of the other agents' joint action, for an agent of the group."""
        return sum(self.action_sizes) - group.action_size

    def others_outputs(self, group: Group) -> int:
        """Return the width of an opponent model's output for an agent of the group."""
        return sum(each.outputs for each in self.actions) - group.action.outputs

    def agent_index(self, agent: str | int) -> int:
        """Return an agent's position, from its name or number."""
        numbers = [str(index) for index in range(len(self.agents))]
        for names in (self.agents, numbers):
            if str(agent) in names:
                return names.index(str(agent))
        raise unknown("agent", agent, [*self.agents, *numbers])

    def to_json(self) -> dict[str, Any]:
        sizes = {"obs_sizes": self.obs_sizes, "action_sizes": self.action_sizes}
        return asdict(self) | sizes


def plain_spec(
    agents: Sequence[str], obs_sizes: Sequence[int], actions: Sequence[int | Action], horizon: int
) -> Spec:
    """Return a Spec with flat observations. An int in `actions` is a number of discrete choices."""
    spaces = tuple(discrete(each) if isinstance(each, int) else each for each in actions)
    return Spec(tuple(agents), tuple(map(flat, obs_sizes)), spaces, horizon)


def stored_spec(stored: Mapping[str, Any]) -> Spec:
    def read_spaces(kind: Any, name: str) -> tuple[Any, ...]:
        return tuple(kind(**{k: frozen(v) for k, v in each.items()}) for each in stored[name])

    spec = Spec(
        tuple(map(str, stored["agents"])),
        read_spaces(Observation, "observations"),
        read_spaces(Action, "actions"),
        int(stored["horizon"]),
    )
    if len(spec.agents) != sum(group.size for group in spec.groups) or not spec.agents:
        raise ValueError("its spec needs spaces for each agent")
    return spec


@dataclass(frozen=True)
class EnvId:
    """An env's name, options and spaces: everything needed to build it."""

    name: str
    spec: Spec
    # "scenario" is a mairl.Scenario, "compiled" a mairl.Env, "hosted" an external env, and "none"
    # only demonstrations.
    simulator: Literal["built-in", "scenario", "compiled", "hosted", "tracks", "none"] = "built-in"
    args_json: str = "{}"  # as text, so that it can be hashed
    early_end: bool = False  # whether an episode can end before its time limit
    sides: tuple[tuple[int, ...], ...] = ()  # the two opposing teams' agents, attackers first
    particles: ParticleSpec | None = None  # for particle envs
    geometry: Geometry = field(default_factory=Geometry)
    title: str = ""
    # Builds a user's env. It is None in an EnvId from a file, until the user names the env.
    factory: Callable[..., Any] | None = field(default=None, repr=False)
    folder: Path = field(default=Path(), compare=False)  # where the factory's imports are sought
    workers: int = 0  # processes that an external env steps in
    step_seconds: float = DT
    draws_with_gl: bool = False
    # If true, NaN or infinity is no error: it ends the episode, with a return of NaN.
    allows_non_finite: bool = False
    points: Any = field(default=None, repr=False)  # that an env of tracks starts its episodes from
    shown_teams: Teams = field(default_factory=Teams)  # of a user's env
    guesses_limit: bool = field(default=False, compare=False)  # since the env declares none
    # The names of its wrappers that change what passes through them, if they are known.
    wrappers: tuple[str, ...] | None = field(default=None, compare=False)
    obs_bounds: tuple[np.ndarray, ...] = field(default=(), compare=False, repr=False)  # [2, size]
    # Whether an agent that does not act waits for its turn. It then observes zeros, as if absent.
    turn_based: bool = False
    continuing: bool = False  # whether its time limit is no part of the task, so games may run on
    code: str = ""  # a hash of a scenario's graph, so that an edited one is compiled anew

    @property
    def args(self) -> dict[str, Any]:
        return json.loads(self.args_json)

    @property
    def external(self) -> bool:
        return self.simulator == "hosted"

    @property
    def has_simulator(self) -> bool:
        return self.simulator != "none"

    @property
    def is_users(self) -> bool:
        return self.simulator in ("scenario", "compiled", "hosted")

    @property
    def may_truncate(self) -> bool:
        """Return whether it may cut an episode short at any step."""
        return self.simulator in ("compiled", "hosted")

    @property
    def of_tracks(self) -> bool:
        return self.simulator == "tracks"

    @property
    def default_episodes(self) -> int:
        """Return the default number of episodes in an evaluation."""
        return 100 if self.external else 1000

    @property
    def mention(self) -> str:
        """Return its name as the subject of a sentence."""
        return "the first file" if not self.has_simulator else self.name

    @property
    def slug(self) -> str:
        return slug(self.name)

    @property
    def teams(self) -> dict[str, tuple[int, ...]]:
        """Return the agents whose returns are reported together, by role. A team of all is ''."""
        agents = self.spec.agents
        if self.simulator != "built-in" and len(agents) > 1:
            return {name: (index,) for index, name in enumerate(agents)}
        named = {agents[side[-1]].rpartition("_")[0]: side for side in self.sides}
        return named or {"": tuple(range(len(agents)))}

    @property
    def allies(self) -> tuple[tuple[int, ...], ...]:
        """Return the teams that may share a reward or act in turn. By default all are one."""
        return self.sides or self.shown_teams.members or (tuple(range(len(self.spec.agents))),)

    @property
    def has_opponents(self) -> bool:
        return bool(self.sides) or self.shown_teams.compete

    def playing_bytes(self, episodes: int) -> int:
        """Return the least memory for so many episodes, if any may end after one step."""
        return 2 * episodes * self.spec.step_bytes * (1 if self.early_end else self.spec.horizon)

    def with_units(self, units: Sequence[Any]) -> "EnvId":
        """Return the env with these `Action.units` for each agent."""
        pairs = zip(self.spec.actions, units, strict=True)
        actions = tuple(replace(action, units=own) for action, own in pairs)
        return replace(self, spec=replace(self.spec, actions=actions))

    def with_units_of(self, other: "EnvId | None") -> "EnvId":
        """Return the env with the action units in which a policy of `other` was trained."""
        if other is None or not self.spec.fits(other.spec) or self.particles:
            return self
        return self.with_units([action.units for action in other.spec.actions])

    def to_json(self) -> dict[str, Any]:
        named: dict[str, Any] = {"env": self.name, "env_args": self.args}
        named["simulator"] = self.simulator
        if self.shown_teams.members:
            named["teams"] = self.shown_teams._asdict()
        if self.turn_based:
            named["turn_based"] = True
        if self.wrappers is not None:
            named["wrappers"] = self.wrappers
        return named | {"early_end": self.early_end, "spec": self.spec.to_json()}
