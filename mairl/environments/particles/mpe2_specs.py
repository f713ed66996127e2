"""Agents, landmarks and options of the nine classic envs of PettingZoo's mpe2 package."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mairl.environments.particles.discs import (
    BLUE,
    COMMUNICATION,
    LANDMARK,
    NAVIGATOR,
    OBSTACLE,
    PREDATOR,
    PREY,
    PUSH_LANDMARKS,
    RED,
    Disc,
    ObsLayout,
    ParticleSpec,
    action_of,
    hunt,
)
from mairl.environments.spaces import Entities, entities_at
from mairl.environments.spec import EnvId, plain_spec
from mairl.environments.symmetries import Geometry
from mairl.utils.parsers import number, parse_bool, whole

PREFIX = "mpe2/"
AT_LEAST_ONE, ZERO_OR_MORE = whole(1, 1000), whole(0, 1000)
PARSERS = {
    **dict.fromkeys(("N", "num_good", "num_adversaries", "num_food"), AT_LEAST_ONE),
    **dict.fromkeys(("num_obstacles", "num_forests"), ZERO_OR_MORE),
    "local_ratio": number(0, 1),
    "max_cycles": whole(1, 10_000),
    "continuous_actions": parse_bool,
}


class Mpe2Spec(NamedTuple):
    agents: Sequence[str]
    obs_sizes: Sequence[int]
    particles: ParticleSpec
    attackers: int = 0  # the first agents, who oppose the rest
    entities: Sequence[tuple[Entities, ...]] = ()  # per agent


def name_agents(role: str, count: int) -> list[str]:
    return [f"{role}_{index}" for index in range(count)]


def simple() -> Mpe2Spec:
    agent, landmark = Disc(collides=False), LANDMARK._replace(colour=RED)
    particles = ParticleSpec((agent,), (landmark,), ObsLayout((2,)))
    return Mpe2Spec(["agent_0"], [4], particles, 0, [entities_at("landmarks", 1, (2, 2))])


def adversary(N: int = 2) -> Mpe2Spec:
    good = NAVIGATOR._replace(collides=False)
    obs_layout = ObsLayout((0, *[2] * N), velocity=None, goals=((1, 0),), goal_as_offset=True)
    discs, landmark = (good._replace(colour=RED), *[good] * N), LANDMARK._replace(radius=0.08)
    particles = ParticleSpec(discs, (landmark,) * N, obs_layout, goals=1, wearers=(None,))
    entities = [
        entities_at("landmarks", N, (0, 2)) + entities_at("agents", N, (2 * N, 2)),
        *[entities_at("landmarks", N, (2, 2)) + entities_at("agents", N - 1, (2 * N + 4, 2))] * N,
    ]
    sizes = [4 * N, *[4 * N + 2] * N]
    return Mpe2Spec(["adversary_0", *name_agents("agent", N)], sizes, particles, 1, entities)


def crypto() -> Mpe2Spec:
    talker = Disc(collides=False, moves=False, words=4)
    discs = (talker._replace(colour=RED), talker, talker._replace(colour=BLUE))
    particles = ParticleSpec(discs, PUSH_LANDMARKS, goals=2, wearers=(1,))  # message and key
    return Mpe2Spec(["eve_0", "bob_0", "alice_0"], [4, 8, 8], particles, 1)


def push() -> Mpe2Spec:
    particles = ParticleSpec(
        (Disc(colour=RED), Disc()), PUSH_LANDMARKS, ObsLayout((2, 7), goals=((1, 5),)), 1, (1,)
    )
    entities = entities_at("landmarks", 2, (2, 2)), entities_at("landmarks", 2, (7, 2), (11, 3))
    return Mpe2Spec(["adversary_0", "agent_0"], [8, 19], particles, 1, entities)


def reference(local_ratio: float = 0.5) -> Mpe2Spec:
    marks = tuple(disc._replace(radius=0.05) for disc in COMMUNICATION.landmarks)
    obs_layout = ObsLayout((2, 2), goals=((0, 8), (1, 8)))
    particles = ParticleSpec((Disc(collides=False, words=10),) * 2, marks, obs_layout, 2, (1, 0))
    return Mpe2Spec(name_agents("agent", 2), [21, 21], particles)


def speaker_listener() -> Mpe2Spec:
    entities = (), entities_at("landmarks", 3, (2, 2), (8, 1))
    return Mpe2Spec(["speaker_0", "listener_0"], [3, 11], COMMUNICATION, 0, entities)


def spread(N: int = 3, local_ratio: float = 0.5) -> Mpe2Spec:
    particles = ParticleSpec((NAVIGATOR,) * N, (LANDMARK,) * N, ObsLayout((4,) * N, position=2))
    entities = entities_at("landmarks", N, (4, 2))
    entities += entities_at("agents", N - 1, (2 * N + 4, 2), (4 * N + 2, 2))
    return Mpe2Spec(name_agents("agent", N), [6 * N] * N, particles, 0, [entities] * N)


def hunt_entities(start: int, hunters: int, prey: int) -> tuple[Entities, ...]:
    """Return the others' offsets, hunters first, and then the velocities of the prey among them."""
    velocities = start + 2 * (hunters + prey)
    found = entities_at("adversaries", hunters, (start, 2))
    return found + entities_at("prey", prey, (start + 2 * hunters, 2), (velocities, 2))


def tag(num_good: int = 1, num_adversaries: int = 3, num_obstacles: int = 2) -> Mpe2Spec:
    discs = (PREDATOR,) * num_adversaries + (PREY,) * num_good
    size = 2 * (1 + num_obstacles + len(discs) + num_good)
    start = 4 + 2 * num_obstacles
    obstacles = entities_at("obstacles", num_obstacles, (4, 2))
    return Mpe2Spec(
        name_agents("adversary", num_adversaries) + name_agents("agent", num_good),
        [size] * num_adversaries + [size - 2] * num_good,
        hunt(discs, (OBSTACLE,) * num_obstacles),
        num_adversaries,
        [obstacles + hunt_entities(start, num_adversaries - 1, num_good)] * num_adversaries
        + [obstacles + hunt_entities(start, num_adversaries, num_good - 1)] * num_good,
    )


def world_comm(
    num_good: int = 2,
    num_adversaries: int = 4,
    num_obstacles: int = 1,
    num_food: int = 2,
    num_forests: int = 2,
) -> Mpe2Spec:
    leader = PREDATOR._replace(words=4, colour=(0.65, 0.15, 0.15))
    discs = (leader, *[PREDATOR] * (num_adversaries - 1), *[PREY._replace(radius=0.045)] * num_good)
    food = Disc(0.03, False, colour=(0.15, 0.15, 0.65))
    forest = Disc(0.3, False, colour=(0.6, 0.9, 0.6))
    landmarks = (OBSTACLE,) * num_obstacles + (food,) * num_food + (forest,) * num_forests
    size = 2 * (1 + len(landmarks) + len(discs) + num_good) + num_forests
    names = name_agents("adversary", num_adversaries - 1) + name_agents("agent", num_good)
    sizes = [size + leader.words] * num_adversaries + [size - 2] * num_good
    entities = entities_at("obstacles", num_obstacles, (4, 2))
    entities += entities_at("food", num_food, (4 + 2 * num_obstacles, 2))
    particles, by_agent = hunt(discs, landmarks), [entities] * len(discs)
    return Mpe2Spec(["leadadversary_0", *names], sizes, particles, num_adversaries, by_agent)


SPECS: Mapping[str, Callable[..., Mpe2Spec]] = {
    "mpe2/simple_v3": simple,
    "mpe2/simple_adversary_v3": adversary,
    "mpe2/simple_crypto_v3": crypto,
    "mpe2/simple_push_v3": push,
    "mpe2/simple_reference_v3": reference,
    "mpe2/simple_speaker_listener_v4": speaker_listener,
    "mpe2/simple_spread_v4": spread,
    "mpe2/simple_tag_v4": tag,
    "mpe2/simple_world_comm_v3": world_comm,
}


def compiled_options(name: str) -> dict[str, Any]:
    own = {key: each.default for key, each in inspect.signature(SPECS[name]).parameters.items()}
    return own | {"max_cycles": 25, "continuous_actions": False}


def make_env_id(name: str, args: Mapping[str, Any]) -> EnvId:
    values = compiled_options(name) | {key: PARSERS[key](key, value) for key, value in args.items()}
    *own, horizon, continuous = values.values()
    agents, obs_sizes, particles, attackers, entities = SPECS[name](*own)
    actions = [action_of(disc, continuous) for disc in particles.agents]
    everyone = tuple(range(len(agents)))
    return EnvId(
        name,
        plain_spec(agents, obs_sizes, actions, horizon),
        args_json=json.dumps(values),
        sides=(everyone[:attackers], everyone[attackers:]) if attackers else (),
        particles=particles._replace(pettingzoo=True),
        geometry=Geometry(entities=tuple(entities)),
        title="PettingZoo's rules",
    )
