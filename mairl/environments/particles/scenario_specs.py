"""Checking a user's Scenario, and finding its observation sizes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mairl.environments.particles.discs import Disc, ParticleSpec, action_of
from mairl.environments.scenario import Scenario, State
from mairl.environments.spec import EnvId, plain_spec
from mairl.errors import MairlError, reported_as
from mairl.utils.parsers import NON_NEGATIVE, POSITIVE, whole


def check_disc(name: str, disc: Disc) -> None:
    checks = {"radius": NON_NEGATIVE, "mass": POSITIVE, "acceleration": NON_NEGATIVE}
    checks |= {"words": whole(0, 1000)} | (
        {} if disc.top_speed == np.inf else {"top_speed": POSITIVE}
    )
    for field, check in checks.items():
        check(f"{name}: a Disc's {field}", getattr(disc, field))


def describe_scenario(name: str, scenario: Scenario, horizon: int | None) -> EnvId:
    agents: Any = getattr(scenario, "agents", None)
    discs = tuple(agents.values()) if isinstance(agents, Mapping) else ()
    if not discs or not all(isinstance(d, Disc) for d in (*discs, *scenario.landmarks)):
        raise MairlError(
            f"{name} needs agents, a dict of mairl.Disc, and landmarks, a list of them."
        )
    for disc in (*discs, *scenario.landmarks):
        check_disc(name, disc)
    if scenario.has_goal and not scenario.landmarks:
        raise MairlError(f"{name} has a goal, and no landmark to be it.")
    count, marks, copies = len(discs), len(scenario.landmarks), 7
    shapes = (
        [count, 2],
        [count, 2],
        [marks, 2],
        [marks * scenario.has_goal],
        [sum(d.words for d in discs)],
    )
    import tensorflow as tf

    # Call the methods in a graph, as training will: NumPy and `if` on a tensor fail only there.
    with (
        tf.Graph().as_default(),
        reported_as(f"{name} must use TensorFlow's ops, and failed", MairlError),
    ):
        state = State(*(tf.zeros([copies, *shape]) for shape in shapes))
        obs, rewards = (
            [tuple(np.shape(x)) for x in (tf.unstack(given) if tf.is_tensor(given) else given)]
            for given in (scenario.observe(state), scenario.reward(state))
        )
        done = scenario.done(state)
    if [(len(shape), *shape[:1]) for shape in obs] != [(2, copies)] * count:
        raise MairlError(f"{name}: observe must give {count} tensors [{copies}, size], not {obs}.")
    if rewards != [(copies,)] * count:
        raise MairlError(f"{name}: reward must give {count} tensors [{copies}], not {rewards}.")
    if done is not None and tuple(np.shape(done)) != (copies,):
        raise MairlError(f"{name}: done must give a tensor [{copies}], not {np.shape(done)}.")
    actions = [action_of(disc, scenario.continuous_actions) for disc in discs]
    steps = horizon or whole(1, 10_000)(f"{name}: horizon", scenario.horizon)
    goals = int(scenario.has_goal)
    return EnvId(
        name,
        plain_spec(list(map(str, agents)), [shape[1] for shape in obs], actions, steps),
        "scenario",
        early_end=done is not None,
        particles=ParticleSpec(
            discs, tuple(scenario.landmarks), goals=goals, wearers=(None,) * goals
        ),
    )
