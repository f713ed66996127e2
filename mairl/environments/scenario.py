"""The base class for a particle env that a user writes, and the checks of one."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.particles.discs import Disc, ParticleSpec, action_of
from mairl.environments.spec import EnvId, plain_spec
from mairl.environments.teams import teams_shown
from mairl.errors import MairlError, reported_as
from mairl.utils import tf
from mairl.utils.parsers import NON_NEGATIVE, POSITIVE, whole

RANDOM_STATES = 2000


class State(NamedTuple):
    """What a `Scenario`'s methods receive: float32 tensors, for many copies of the env at once.

    Attributes:
        pos: The agents' positions, [copies, agents, 2].
        vel: The agents' velocities, [copies, agents, 2].
        landmarks: The landmarks' positions, [copies, landmarks, 2].
        goal: The goal landmark, one-hot [copies, landmarks], or [copies, 0] without `has_goal`.
        words: What each agent said in the last step, side by side, [copies, all agents' words].
    """

    pos: Any
    vel: Any
    landmarks: Any
    goal: Any
    words: Any


class Scenario(ABC):
    """A particle env of your own: subclass it, and pass the class or "module:Class" as `env`.

    Its methods are compiled, so they must use TensorFlow's ops and no `if` on a tensor. Each gets
    a `State`, with `pos`, `vel`, `landmarks`, `goal` and `words`. `env_arg` goes to `__init__`.

    Attributes:
        agents: A `Disc` for each agent's name. Every disc starts uniformly in [-1, 1]^2.
        landmarks: A `Disc` for each landmark.
        horizon: The time limit, in steps.
        has_goal: Whether each episode draws one landmark as its goal.
        continuous_actions: Whether an action is a strength in [0, 1] for each move and word.

    Raises:
        MairlError: On first use, if an attribute is invalid, or a method fails or gives a
            wrong shape.

    Example:
        >>> class Home(mairl.Scenario):
        ...     agents = {"walker": mairl.Disc()}
        ...     def observe(self, state):
        ...         return [state.pos[:, 0]]
        ...     def reward(self, state):
        ...         return [-tf.norm(state.pos[:, 0], axis=-1)]
        >>> run = mairl.expert(Home, steps=100_000)
    """

    agents: Mapping[str, Disc]
    landmarks: Sequence[Disc] = ()
    horizon: int = 50
    has_goal: bool = False
    continuous_actions: bool = False

    @abstractmethod
    def observe(self, state: State) -> Sequence[Any]:
        """Return each agent's observation, a tensor [copies, size]."""

    @abstractmethod
    def reward(self, state: State) -> Sequence[Any]:
        """Return each agent's reward, a tensor [copies], for the state after a step."""

    def done(self, state: State) -> Any:
        """Return [copies], true where the episode terminates, or None for only a time limit."""
        return None


def check_disc(name: str, disc: Disc) -> None:
    checks = {"radius": NON_NEGATIVE, "mass": POSITIVE, "acceleration": NON_NEGATIVE}
    checks["words"] = whole(0, 1000)
    if disc.top_speed != np.inf:
        checks["top_speed"] = POSITIVE
    for field, check in checks.items():
        check(f"{name}: a Disc's {field}", getattr(disc, field))


def random_states(particles: ParticleSpec, count: int, at_start: bool) -> State:
    """Return states as episodes start, or else with the agents moving and speaking."""
    rng, marks = np.random.default_rng(0), len(particles.landmarks)
    pos, vel, landmarks = (
        rng.uniform(-1, 1, [count, discs, 2]) for discs in (*[len(particles.agents)] * 2, marks)
    )

    def one_of(choices: int) -> np.ndarray:
        return rng.integers(max(choices, 1), size=[count, 1]) == np.arange(choices)

    goal = one_of(marks * particles.goals)
    words = np.hstack([one_of(disc.words) for disc in particles.agents]) * (not at_start)
    vel *= np.array([[disc.moves and not at_start] for disc in particles.agents])
    with tf.device("/CPU:0"):
        return State(*(tf.constant(np.float32(x)) for x in (pos, vel, landmarks, goal, words)))


def shapes_of(given: Any) -> list[tuple[int, ...]]:
    # The identities put into the graph which tensors are given, and in which order.
    by_agent = tf.unstack(given) if tf.is_tensor(given) else given
    return [tuple(tf.identity(each).shape) for each in by_agent]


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
    count, landmarks, copies = len(discs), len(scenario.landmarks), 7
    goal, words = landmarks * scenario.has_goal, sum(disc.words for disc in discs)
    shapes = [count, 2], [count, 2], [landmarks, 2], [goal], [words]
    # Call the methods in a graph, as training will: NumPy and `if` on a tensor fail only there.
    with (
        tf.Graph().as_default() as graph,
        reported_as(f"{name} must use TensorFlow's ops, and failed", MairlError),
    ):
        state = State(*(tf.zeros([copies, *shape]) for shape in shapes))
        obs, rewards = shapes_of(scenario.observe(state)), shapes_of(scenario.reward(state))
        done = None if (ends := scenario.done(state)) is None else tf.identity(ends)
    if [(len(shape), *shape[:1]) for shape in obs] != [(2, copies)] * count:
        raise MairlError(f"{name}: observe must give {count} tensors [{copies}, size], not {obs}.")
    if rewards != [(copies,)] * count:
        raise MairlError(f"{name}: reward must give {count} tensors [{copies}], not {rewards}.")
    if done is not None and tuple(done.shape) != (copies,):
        raise MairlError(f"{name}: done must give a tensor [{copies}], not {done.shape}.")
    actions = [action_of(disc, scenario.continuous_actions) for disc in discs]
    steps = horizon or whole(1, 10_000)(f"{name}: horizon", scenario.horizon)
    goals = int(scenario.has_goal)
    spec = plain_spec(list(map(str, agents)), [shape[1] for shape in obs], actions, steps)
    particles = ParticleSpec(discs, tuple(scenario.landmarks), goals=goals, wearers=(None,) * goals)
    with reported_as(f"{name} failed", MairlError):
        paid = np.array(scenario.reward(random_states(particles, RANDOM_STATES, False)), float)
    code = hashlib.sha256(graph.as_graph_def().SerializeToString(deterministic=True)).hexdigest()
    env = EnvId(name, spec, "scenario", early_end=done is not None, particles=particles)
    return replace(env, shown_teams=teams_shown(paid.T), code=code)
