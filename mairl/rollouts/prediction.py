"""Joint futures from observed positions, by the rollout in the env of tracks."""

from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from mairl.environments.spec import EnvId
from mairl.environments.tracks import env as tracks
from mairl.environments.tracks.env import Crowd, TracksEnv
from mairl.environments.tracks.spec import SLOTS, World, tracks_env, world_of
from mairl.errors import DivergedError
from mairl.policies.policy import Policy, distributions
from mairl.rollouts.rollout import Carry, rollout
from mairl.utils import graph, prng, tf

MOST_PAIRS, MOST_SAMPLES = 2**23, 32  # in one call


class Observed(NamedTuple):
    """All that a prediction is given, for agents who are present in the last observed step."""

    history: np.ndarray  # [time, agents, 2] in the file's units, with NaN where one was absent
    moment: np.ndarray  # rising. Agents see only those of their own
    role: np.ndarray
    replay: np.ndarray | None = None  # [steps, agents, 2]: the recording of those who follow it
    replayed: np.ndarray | None = None  # which those are. They may be absent at first


def fill_gaps(history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the history with gaps bridged by lines, and how many velocities each agent has."""
    seen, times = ~np.isnan(history[..., 0]), np.arange(len(history))[:, None]
    before = np.maximum.accumulate(np.where(seen, times, 0))
    after = np.minimum.accumulate(np.where(seen, times, len(history) - 1)[::-1])[::-1]
    first, last = (np.take_along_axis(history, each[..., None], 0) for each in (before, after))
    share = ((times - before) / np.maximum(after - before, 1))[..., None]
    known = np.where(seen[-1], len(history) - 1 - seen.argmax(axis=0), 0)
    return np.nan_to_num(first + share * (last - first)), known


def packs(moment: np.ndarray, slots: int) -> Iterator[slice]:
    """Yield runs of whole moments that fit in the slots."""
    ends, start = np.flatnonzero(np.diff(moment, append=-1)) + 1, 0
    while start < len(moment):
        end = ends[np.searchsorted(ends, start + slots, "right") - 1]
        yield slice(start, start := end)


@lru_cache(maxsize=16)
def compiled_episode(world: World) -> Any:
    env = TracksEnv(tracks_env(world))

    def episode(policy: Policy, crowd: Crowd, is_central: tf.Tensor, seed: tf.Tensor) -> Any:
        def acting(obs: Any, _memory: Any, seed: tf.Tensor, _alive: Any) -> Any:
            [pi] = distributions(env.spec, policy, obs)
            central = tf.repeat(is_central, crowd.known.shape[1])[:, None]
            return (tf.where(central, pi.mode(), pi.sample(seed)),), ()

        carry = Carry(crowd, tf.zeros(np.prod(crowd.known.shape), tf.int32))
        carry, _, states = rollout(env, acting, carry, seed, world.predict)
        return carry.state._replace(time=tf.constant(0)), states.position

    return graph.compiled(episode)


def first_state(world: World, observed: Observed, slots: int) -> tuple[Crowd, np.ndarray]:
    """Return one scene with no future yet, and each agent's anchor in the file's units."""
    history, count = observed.history[-world.observe :], len(observed.moment)
    history = np.pad(
        history, [(world.observe - len(history), 0), (0, 0), (0, 0)], constant_values=np.nan
    )
    present = ~np.isnan(history[-1, :, 0])
    simulated = present if observed.replayed is None else ~observed.replayed
    leader = np.searchsorted(observed.moment[simulated], observed.moment)
    anchor = history[-1, simulated][leader]
    trail, known = fill_gaps((history - anchor) / world.speed)

    def pad_slots(values: np.ndarray, dtype: type) -> tf.Tensor:
        rest = [(0, 0)] * (values.ndim - 1)
        return tf.constant(np.pad(values, [(0, slots - count), *rest])[None].astype(dtype))

    trail, known = pad_slots(trail.swapaxes(0, 1), np.float32), pad_slots(known, np.int32)
    never = tf.zeros([1, slots, world.predict], tf.bool)
    crowd = Crowd(
        trail[..., -1, :],
        pad_slots((anchor - world.centre) / world.speed, np.float32),
        tracks.velocities_of(trail, known),
        known,
        pad_slots(present, bool),
        pad_slots(leader, np.int32),
        pad_slots(observed.role, np.int32),
        tf.zeros([1, slots, 2]),
        pad_slots(~simulated, bool),
        tf.zeros([1, slots, world.predict, 2]),
        never,
        never,
        tf.constant(0),
    )
    return crowd, anchor


def scene_futures(
    world: World,
    policy: Policy,
    observed: Observed,
    steps: int,
    samples: int,
    slots: int,
    seed: Any,
) -> np.ndarray:
    """Return one scene's futures. Each episode of them has new latent codes."""
    start, anchor = first_state(world, observed, slots)
    count, episodes = len(anchor), -(-steps // world.predict)
    together = int(np.clip(MOST_PAIRS // slots**2, 1, min(1 + samples, MOST_SAMPLES)))
    calls = -(-(1 + samples) // together)
    replay = np.full([slots, episodes * world.predict, 2], np.nan, np.float32)
    if observed.replay is not None:
        replay[:count, :steps] = ((observed.replay - anchor) / world.speed).swapaxes(0, 1)
    crowds = [tracks.repeat_scenes(start, tf.zeros([together, 1, slots, 2]))] * calls
    found = np.empty([calls * together, episodes * world.predict, count, 2])
    for episode in range(episodes):
        times = slice(episode * world.predict, (episode + 1) * world.predict)
        latent_seed, *seeds = prng.split(prng.fold(seed, episode), 1 + calls)
        drawn = compiled_latents()(latent_seed, max(samples, 1), (slots,))[:samples]
        latent = tf.pad(drawn, [(1, len(found) - 1 - samples), (0, 0), (0, 0)])
        future = np.broadcast_to(replay[:, times], [together, slots, world.predict, 2])
        for call, crowd in enumerate(crowds):
            own = slice(call * together, (call + 1) * together)
            crowd = crowd._replace(
                latent=latent[own],
                future=tf.constant(np.nan_to_num(future)),
                stays=tf.constant(~np.isnan(future[..., 0])),
            )
            is_central = tf.constant(np.arange(len(found))[own] == 0)
            crowds[call], paths = compiled_episode(world)(policy, crowd, is_central, seeds[call])
            found[own, times] = paths.numpy()[:, :, :count].swapaxes(0, 1)
    found = found[: 1 + samples, :steps]
    if not np.isfinite(found).all():
        raise DivergedError("the simulated positions stopped being finite. Simulate fewer steps.")
    found = anchor + world.speed * found
    if observed.replay is not None and observed.replayed is not None:
        found[:, :, observed.replayed] = observed.replay[:, observed.replayed]
    return found


@cache
def compiled_latents() -> Any:
    return graph.compiled(tracks.latents)


def futures(
    env: EnvId, policy: Policy, observed: Observed, steps: int, samples: int, seed: tf.Tensor
) -> np.ndarray:
    """Return [1 + samples, steps, agents, 2]: the prediction with no noise, then the samples."""
    most = int(np.unique(observed.moment, return_counts=True)[1].max())
    slots = max(SLOTS, 1 << (most - 1).bit_length())  # few sizes, so that few are compiled
    scene = partial(scene_futures, world_of(env.args), policy)

    def part(rows: slice) -> Observed:
        axes = zip(observed, (1, 0, 0, 1, 0), strict=True)
        picked: Any = (x if x is None else x[:, rows] if axis else x[rows] for x, axis in axes)
        return Observed(*picked)

    found = [
        scene(part(rows), steps, samples, slots, prng.fold(seed, index))
        for index, rows in enumerate(packs(observed.moment, slots))
    ]
    return np.concatenate(found, axis=2)
