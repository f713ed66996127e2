"""What each world looks like from outside, known without loading TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, NamedTuple

from mairl.errors import MairlError, unknown


class Group(NamedTuple):
    """Neighbouring agents with equal spaces, which are stacked and computed together."""

    agents: slice
    size: int
    obs_size: int
    action_size: int


@dataclass(frozen=True)
class Spec:
    """The agents of an environment, and the most steps that an episode takes."""

    agents: tuple[str, ...]
    obs_sizes: tuple[int, ...]
    action_sizes: tuple[int, ...]
    horizon: int

    @property
    def groups(self) -> tuple[Group, ...]:
        groups, start = [], 0
        for sizes, members in groupby(zip(self.obs_sizes, self.action_sizes, strict=True)):
            size = len(list(members))
            groups.append(Group(slice(start, start + size), size, *sizes))
            start += size
        return tuple(groups)

    def others_actions(self, group: Group) -> int:
        """The width of a_-i for an agent of the group."""
        return sum(self.action_sizes) - group.action_size

    def agent_index(self, agent: str | int) -> int:
        """An agent's position, from its name or number."""
        numbers = [str(index) for index in range(len(self.agents))]
        for names in (self.agents, numbers):
            if str(agent) in names:
                return names.index(str(agent))
        raise unknown("agent", agent, [*self.agents, *numbers])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


class Body(NamedTuple):
    """What a mirror changes for the agents of a group."""

    vectors: Sequence[int]  # the observation's columns at which an (x, y) pair starts
    moves: bool = True  # whether the actions are moves in the plane


class World(NamedTuple):
    title: str
    spec: Spec
    bodies: tuple[Body, ...]
    can_end_early: bool
    sides: tuple[tuple[int, ...], ...] = ()  # the attackers and the attacked, if there are any


WORLDS: Mapping[str, World] = {
    "simple_spread": World(
        "cooperative navigation",
        Spec(("agent_0", "agent_1", "agent_2"), (16, 16, 16), (5, 5, 5), 50),
        (Body(range(0, 12, 2)),),
        can_end_early=True,
    ),
    "simple_speaker_listener": World(
        "cooperative communication",
        Spec(("speaker_0", "listener_0"), (3, 11), (3, 5), 50),
        (Body((), moves=False), Body(range(0, 8, 2))),
        can_end_early=True,
    ),
    "simple_push": World(
        "keep-away",
        Spec(("adversary_0", "agent_0"), (10, 19), (5, 5), 50),
        (Body(range(0, 10, 2)), Body((0, 2, 7, 9, 17))),
        can_end_early=False,
        sides=((0,), (1,)),
    ),
    "simple_tag": World(
        "predator-prey",
        Spec(("predator_0", "predator_1", "predator_2", "prey_0"), (16, 16, 16, 14), (5,) * 4, 50),
        (Body(range(0, 16, 2)), Body(range(0, 14, 2))),
        can_end_early=False,
        sides=((0, 1, 2), (3,)),
    ),
}


@dataclass(frozen=True)
class EnvId:
    """A world's name with every option filled in: all that is needed to build it."""

    name: str
    early_end: bool

    @property
    def spec(self) -> Spec:
        return WORLDS[self.name].spec

    @property
    def sides(self) -> tuple[tuple[int, ...], ...]:
        return WORLDS[self.name].sides

    @property
    def teams(self) -> dict[str, tuple[int, ...]]:
        """The agents that share a reward, by their role. Where all do, it has no name."""
        agents = self.spec.agents
        named = {agents[side[0]].rpartition("_")[0]: side for side in self.sides}
        return named or {"": tuple(range(len(agents)))}

    @property
    def args(self) -> dict[str, Any]:
        return {"early_end": self.early_end}

    def to_json(self) -> dict[str, Any]:
        return {"env": self.name, "env_args": self.args, "spec": self.spec.to_json()}


def parse_bool(name: str, value: object) -> bool:
    word = str(value).strip().lower()
    if word in ("true", "t", "yes", "1"):
        return True
    if word in ("false", "f", "no", "0"):
        return False
    raise MairlError(f"{name} must be true or false, not {value!r}.")


def resolve_env(name: object, args: Mapping[str, Any]) -> EnvId:
    if not isinstance(name, str) or name not in WORLDS:
        raise unknown("world", name, WORLDS)
    can_end_early = early_end = WORLDS[name].can_end_early
    for key, value in args.items():
        if str(key).replace("-", "_") != "early_end":
            raise unknown(f"{name} option", key, ["early_end"])
        early_end = parse_bool("early_end", value)
    if early_end and not can_end_early:
        raise MairlError(f"{name} has no goal that ends an episode. Leave early_end out.")
    return EnvId(name, early_end)
