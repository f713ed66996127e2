"""Finding an external env's spaces, time limit and teams."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, count, islice, pairwise
from typing import Any

import numpy as np

from mairl.environments.external.copies import EnvCopy, StepArrays
from mairl.environments.external.protocols import GymnasiumWrapper, Wrapper, has_mask_key
from mairl.environments.spaces import MASK, Action, Observation, Part, box, keyed_leaves
from mairl.environments.spec import EnvId, Spec
from mairl.environments.teams import Teams, teams_shown
from mairl.errors import MairlError

DEFAULT_HORIZON = 1000
DEFAULT_FRAME_RATE = 25
LEAST_GREY_SIDE = 8
TEST_EPISODES, RANDOM_STEPS = 3, 200
LONGEST_TRIED = 10_000  # steps, after which an episode is taken to be endless
MARGIN = 4  # times the longest random episode, where they end at no one length
CHANGING_WRAPPERS = {"ObservationWrapper", "ActionWrapper", "RewardWrapper", "NormalizeReward"}
HARMLESS_WRAPPERS = {"ClipAction", "FlattenObservation", "DtypeObservation", "ReshapeObservation"}
MOST_FEATURES = 2**18  # of an observation: a batch holds a thousand, several times over

log = logging.getLogger("mairl")


def kind_of(space: Any) -> str:
    """Return the space's class, matched by name so that the old gym's spaces work too."""
    names = [base.__name__ for base in type(space).__mro__ if base.__module__ != "collections.abc"]
    known = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Sequence")
    return next((name for name in names if name in known), names[0])


def choices_of(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the count and first value of each of a space's categories."""
    counts = np.ravel(space.n if kind_of(space) == "Discrete" else space.nvec)
    firsts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), counts.shape)
    return tuple(counts.tolist()), tuple(firsts.tolist())


def as_dicts(space: Any) -> Any:
    if kind_of(space) != "Dict":
        return space
    return {key: as_dicts(each) for key, each in space.spaces.items()}


def is_grey_image(space: Any) -> bool:
    """Return whether a Box has two axes and a pixel's bounds. If not, it is a table."""
    if len(space.shape) != 2 or min(space.shape) < LEAST_GREY_SIDE:
        return False
    return any((space.low == 0).all() and (space.high == top).all() for top in (1, 255))


def part_of(keys: tuple[Any, ...], space: Any, start: int, slots: int, who: str) -> Part:
    kind = kind_of(space)
    if kind == "Sequence" and kind_of(element := space.feature_space) == "Box":
        return Part(keys, element.shape, element.dtype.name, start, True, slots, space.stack)
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        raise MairlError(
            f"{who} has {kind} observations, which are not supported. Use Box, Discrete, "
            "MultiDiscrete, MultiBinary, a Sequence of a Box, or a Dict of them."
        )
    part = Part(keys, tuple(space.shape), np.dtype(space.dtype).name, start, kind == "Box")
    return part._replace(is_grey=part.is_box and is_grey_image(space))


def observation_of(space: Any, mask: int, slots: int, who: str) -> Observation:
    """Return the flattened space. `mask` is the size of an action mask, which comes last."""
    tree = as_dicts(space)
    if mask and not has_mask_key(tree):
        tree = {"observation": tree, MASK: None}  # as `protocols.with_mask` has it
    flat = [keys for keys, _ in keyed_leaves(tree, list)]  # in the order that Gymnasium flattens in
    if has_mask_key(tree):
        del tree[MASK]
    found = Observation(0, (mask,))
    for keys, leaf in keyed_leaves(tree):
        part, categories = part_of(keys, leaf, found.size, slots, who), found.categories
        if kind_of(leaf) in ("Discrete", "MultiDiscrete"):
            pairs = enumerate(zip(*choices_of(leaf), strict=True), start=found.columns)
            categories += tuple((column, first, size) for column, (size, first) in pairs)
        parts = (*found.parts, part)
        shape = (parts[0].columns,) if parts[0].slots else parts[0].shape
        found = Observation(found.columns + part.columns, shape, categories, parts)
    if mask:
        parts = (*found.parts, Part((MASK,), (mask,), "int8", found.size, is_box=False))
        found = replace(found, columns=found.columns + mask, parts=parts)
    own = [part.keys for part in found.parts]
    if (order := [own.index(keys) for keys in flat if keys in own]) != sorted(order):
        found = replace(found, flat_order=tuple(order))
    if not 0 < found.size <= MOST_FEATURES:
        raise MairlError(
            f"{who} observes {found.size:,} numbers, and 1 to {MOST_FEATURES:,} are supported. "
            "Shrink its observations in a wrapper."
        )
    return found


def action_of(space: Any, who: str) -> Action:
    kind = kind_of(space)
    if kind == "Box" and np.dtype(space.dtype).kind == "f":
        return box(space.low, space.high, space.dtype.name)
    if kind == "MultiBinary":
        return Action((2,) * math.prod(space.shape), shape=tuple(space.shape), dtype="int8")
    if kind not in ("Discrete", "MultiDiscrete"):
        raise MairlError(
            f"{who} has {'integer ' * (kind == 'Box')}{kind} actions, which are not supported. "
            "Use Discrete, MultiDiscrete, MultiBinary, or a Box of floats."
        )
    counts, firsts = choices_of(space)
    dtype = np.dtype(space.dtype).name
    return Action(counts, firsts if any(firsts) else (), shape=tuple(space.shape), dtype=dtype)


def declared_horizon(env: Any) -> int | None:
    inner = getattr(env, "unwrapped", env)
    places = [(getattr(env, "spec", None), "max_episode_steps"), (inner, "max_cycles")]
    places.append((inner, "_max_episode_steps"))  # as in Level-Based Foraging
    found = (getattr(owner, name, None) for owner, name in places)
    return next((int(each) for each in found if isinstance(each, int | float) and each >= 1), None)


def step_seconds(env: Any) -> float:
    inner = getattr(env, "unwrapped", env)
    dt = getattr(inner, "dt", None)
    rate = (getattr(inner, "metadata", None) or {}).get("render_fps")
    return float(dt if isinstance(dt, float) and dt > 0 else 1 / (rate or DEFAULT_FRAME_RATE))


def bounds_of(space: Any, observation: Observation) -> np.ndarray:
    """Return [2, size]: the bounds of each number of an encoded observation, or else infinity."""
    found = np.tile([[-np.inf], [np.inf]], observation.size)
    leaves = dict(keyed_leaves(as_dicts(space)))
    for part in (each for each in observation.parts if each.is_box and not each.slots):
        # A mask from `info` has put the rest under a key of its own.
        leaf = leaves[part.keys if part.keys in leaves else part.keys[1:]]
        found[:, part.start : part.start + part.columns] = np.ravel(leaf.low), np.ravel(leaf.high)
    return found


def is_mujoco(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", env), "mujoco_renderer")


def changing_wrappers(env: Any) -> tuple[str, ...]:
    """Return the names of its wrappers that change observations, actions or rewards."""
    names = []
    while (inner := getattr(env, "__dict__", {}).get("env")) is not None and inner is not env:
        kinds = {base.__name__ for base in type(env).__mro__}
        if kinds & CHANGING_WRAPPERS and not kinds & HARMLESS_WRAPPERS:
            names.append(type(env).__name__)
        env = inner
    return tuple(names)


def random_episode(
    copy: EnvCopy, seed: int, most: int, scripts: Mapping[int, np.ndarray] = {}
) -> Iterator[StepArrays]:
    """Yield the reset and then up to `most` steps. `scripts` has some agents' actions by time."""
    rng = np.random.default_rng(seed)
    yield (result := copy.reset(seed))
    for time in range(most):
        if not any(result.alive):
            return
        pairs = zip(copy.spec.actions, result.obs, strict=True)
        drawn = enumerate(random_action(rng, *pair) for pair in pairs)
        yield (result := copy.step([scripts[i][time] if i in scripts else x for i, x in drawn]))


def random_steps(copy: EnvCopy) -> Iterator[tuple[StepArrays, StepArrays]]:
    """Yield the results before and after each of `RANDOM_STEPS` steps, in several episodes."""
    episodes = (pairwise(random_episode(copy, seed, RANDOM_STEPS // 2)) for seed in count())
    return islice(chain.from_iterable(episodes), RANDOM_STEPS)


def observed_horizon(copy: EnvCopy, name: str) -> int:
    """Return the length at which all random episodes are truncated, or one that cuts few."""
    lengths, are_cut = [], True
    for seed in range(TEST_EPISODES):
        for length, last in enumerate(random_episode(copy, seed, LONGEST_TRIED)):  # noqa: B007
            if (seed, length) == (0, DEFAULT_HORIZON + 1):
                log.info(
                    "looking for %s's time limit. --env-arg max_episode_steps=N gives it", name
                )
        if any(last.alive):
            are_cut = False
            break
        lengths.append(length)
        are_cut &= last.truncated or not copy.wrapper.reports_truncation
    if are_cut and len(set(lengths)) == 1:
        return lengths[0]
    longest = max(lengths, default=0)
    horizon = DEFAULT_HORIZON if 2 * longest <= DEFAULT_HORIZON else MARGIN * longest
    log.info(
        "%s shows no time limit, so episodes are cut at %d steps. "
        "--env-arg max_episode_steps=N sets another.",
        name,
        horizon,
    )
    return horizon


def observed_teams(copy: EnvCopy) -> Teams:
    """Return the teams that random play shows. An imitator has no other use of the reward."""
    paid, acted = [], []
    try:
        for before, after in random_steps(copy):
            paid.append(after.reward)
            acted.append(before.alive)
    except MairlError:
        raise
    except Exception:  # if it fails in training too, that reports it and saves the run
        log.debug("the env failed in random play", exc_info=True)
    rewards = paid if copy.wrapper.turn_based or copy.shows_turns else np.where(acted, paid, np.nan)
    return teams_shown(np.reshape(rewards, [-1, len(copy.agents)]))


def random_action(rng: np.random.Generator, action: Action, obs: np.ndarray) -> np.ndarray:
    vector = rng.uniform(-1, 1, action.size)
    if not action.choices:
        return action.decode(vector.clip(*action.scaling[2]))
    return action.decode(vector + 2.0 * obs[-action.size :] if action.masked else vector)


def first_observations(wrapper: Wrapper) -> dict[Any, Any]:
    """Return each agent's first observation in random play, which shows if it has a mask."""
    result, seen = wrapper.reset(0), dict[Any, Any]()
    for _ in range(DEFAULT_HORIZON):
        seen = {agent: result.obs[agent] for agent in result.active} | seen
        if seen.keys() >= set(wrapper.agents) or not result.active:
            break
        actions = {}
        for agent in result.active:
            obs, (_, space) = result.obs[agent], wrapper.spaces[agent]
            action, is_masked = action_of(space, str(agent)), has_mask_key(obs)
            mask = np.hstack(obs[MASK]) if is_masked and action.choices else np.zeros(0)
            rng = np.random.default_rng(len(seen))
            drawn = random_action(rng, replace(action, masked=bool(len(mask))), mask)
            actions[agent] = action.native(drawn)[()]
        result = wrapper.step(actions)
    return seen


def spaces_of(wrapper: Wrapper, name: str, first: Mapping[Any, Any], slots: int) -> Spec:
    """Return the spec, with no time limit yet. `first` has an observation of each agent seen."""
    actions, observations = [], []
    for agent, (space, action_space) in wrapper.spaces.items():
        who, has_mask = f"{name}: {agent}", has_mask_key(first.get(agent, as_dicts(space)))
        action = replace(action_of(action_space, who), masked=has_mask)
        if has_mask and not action.choices:
            raise MairlError(f"{who} has a mask on continuous actions, which is not supported.")
        actions.append(action)
        observations.append(observation_of(space, action.size * has_mask, slots, who))
    names = tuple(map(str, wrapper.agents))
    return Spec(names, tuple(observations), tuple(actions), DEFAULT_HORIZON)


def describe_external(
    wrapper: Wrapper, name: str, horizon: int | None, slots: int, built: Any
) -> EnvId:
    """Return all that the env shows of itself. `built` is what its factory gave."""
    if not wrapper.agents:
        raise MairlError(f"{name} has no agents.")
    spec = spaces_of(wrapper, name, first_observations(wrapper), slots)
    (copy := EnvCopy(wrapper, spec)).reset(0)  # raises now if an observation does not fit its space
    pairs = zip(wrapper.spaces.values(), spec.observations, strict=True)
    declared = horizon or declared_horizon(wrapper.env)
    spec = replace(spec, horizon=declared or observed_horizon(copy, name))
    teams = Teams() if isinstance(wrapper, GymnasiumWrapper) else observed_teams(copy)
    return EnvId(
        name,
        spec,
        "hosted",
        early_end=True,
        turn_based=wrapper.turn_based or copy.shows_turns,
        step_seconds=step_seconds(built),
        draws_with_gl=is_mujoco(built),
        shown_teams=teams,
        guesses_limit=not declared,
        obs_bounds=tuple(bounds_of(space, own) for (space, _), own in pairs),
        wrappers=changing_wrappers(built),
    )
