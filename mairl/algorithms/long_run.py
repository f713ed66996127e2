"""A second actor for tracks, which simulates them for long: it knows its exit, and is calibrated.

Its latent code is new noise at every step. From a recorded moment it is simulated twice, and with
y the recording its loss is the energy score (Gneiting and Raftery, 2007) of places and velocities

    L = (|x_1 - y| + |x_2 - y| - |x_1 - x_2|) / 2

which is least where the samples spread as the real futures do. Small errors still add up over
hundreds of steps. So some scenes run on from update to update, with their recorded arrivals. A
discriminator learns to tell their states from the recording's at the same time, and its logit's
gradient reaches the last actions, as in model-based GAIL (Baram et al., 2017). No recording shows
the way out of a corner, so touching a wall has a loss too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mairl.algorithms.closed_loop import ClosedLoop, effects, recording_of
from mairl.algorithms.discriminator import gradient_penalty
from mairl.algorithms.optimizers.adam import Moments, adam_step, init_adam
from mairl.algorithms.phases import Data, Phase, State
from mairl.algorithms.transitions import Transitions
from mairl.config.parts import Ineffective, Values, option
from mairl.environments.tracks import starts
from mairl.environments.tracks.crowd import Crowd, in_disc, latents, length, repeat_scenes, rotate
from mairl.environments.tracks.spec import NO_WAY, RAYS, SURROUNDINGS, Areas, World, world_of
from mairl.environments.tracks.walls import walls_around, way_to_exit
from mairl.errors import MairlError
from mairl.networks.network import Architecture, Network
from mairl.policies.policy import Policy
from mairl.policies.reading import stored_network
from mairl.policies.stored import StoredPolicy
from mairl.storage import archives
from mairl.utils import graph, prng, tf
from mairl.utils.graph import Metrics
from mairl.utils.parsers import NON_NEGATIVE, POSITIVE, number

# About so many slots in an update. A scene changes slowly, so with few the discriminator would
# chase their chance states.
CLONED_AGENTS, RUNNING_AGENTS = 192, 1024
# The shares of agents that start with no velocity, as an arrival does, and turned by any angle.
FORGETS, TURNED = 0.04, 0.03
VELOCITY_WEIGHT, WALL_WEIGHT = 3.0, 3.0
MOST_SLOPE = 3.0  # one that stands turns its frame at the least push, and so has any slope
MEAN_RUN = 1000  # steps, after which a running scene starts from another recorded moment
BLAMED_STEPS, BLAME_DECAY = 4, 0.7
DISC_HIDDEN, DISCRIMINATOR = (64, 64), "running/discriminator"


class Running(NamedTuple):
    """The state of this phase. Checkpoints store it under these names."""

    curvature: Any
    scenes: Crowd
    discriminator: Network
    moments: Moments


def judged_columns(world: World) -> np.ndarray:
    """Return the columns that the discriminator reads: none in which a tracker's jitter shows."""
    way = world.own_columns - SURROUNDINGS
    roles = 2 * (world.observe - 1) + np.arange(world.role_columns)
    return np.r_[0, 1, roles, way : way + 4, way + 4 + len(RAYS) + 1 : world.columns]


def energy_score(values: tf.Tensor) -> tf.Tensor:
    """Return it for [time, 3, agents, 2], which are two samples and the recording."""
    one, other, real = tf.unstack(values, axis=1)
    return (length(one - real) + length(other - real) - length(one - other)) / 2


def wall_slopes(world: World, areas: Areas, states: Crowd) -> tf.Tensor:
    """Return slopes that send those who touch a wall away from it, and on their way."""
    nearest, way = walls_around(areas, states).nearest(), way_to_exit(areas, states)[0]
    touches = states.present & ((gap := length(nearest)) < world.size / 4)
    return tf.where(touches[..., None], (nearest / gap[..., None] - way) * states.route.scale, 0.0)


def stored_reward(stored: StoredPolicy) -> Callable[[Transitions], tf.Tensor] | None:
    """Return a function from transitions to the logits of a checkpoint's discriminator, if any."""
    if stored.archive is None or not stored.archive.header.get("updates"):
        return None
    if f"{DISCRIMINATOR}/0" not in stored.archive.arrays:
        return None
    columns = judged_columns(world_of(stored.env.args))
    with archives.fields_of(stored.archive.path):
        judge = stored_network(stored.archive, DISCRIMINATOR, 1, len(columns), 1)
    return lambda batch: judge(tf.gather(batch.obs[0], columns, axis=-1))


class LongRun(ClosedLoop):
    long_run: float = option(
        0.3, "variety: updates of the simulating actor for each of the predictor's", number(0, 10)
    )
    disc_coef: float = option(
        4.0, "variety: weight of the discriminator in that actor's loss", NON_NEGATIVE, tensor=True
    )
    dis_lr: float = option(3e-3, "discriminator rate, falling linearly to 0", POSITIVE, tensor=True)
    grad_penalty: float = option(
        0.02, "gradient penalty on expert transitions", NON_NEGATIVE, tensor=True
    )

    @property
    def world(self) -> World:
        return world_of(self.task.env.args)

    def init(self, state: State, data: Data, rng: np.random.Generator) -> State:
        state = super().init(state, data, rng)
        if not self.long_run:
            return state
        policy, [owners] = state["policy"], self.networks.owners
        like = policy.actors[0].architecture
        [actor] = policy.long_run or [like.init(rng, owners, self.init_gain)]
        judge = Architecture(len(judged_columns(self.world)), DISC_HIDDEN, 1).init(rng, owners, 0.1)
        scenes = graph.compiled(self.new_scenes, False)(state["seed"])
        own = Running(self.optimizer.init(actor), scenes, judge, init_adam(judge))
        return state | {"policy": policy._replace(long_run=(actor,)), "running": own}

    def long_run_phases(self) -> list[Phase]:
        total = int(np.ceil(self.long_run * self.updates))
        return [Phase(self.run_on, total, "long run", "ran", optimizers=("running",))] * (total > 0)

    def recorded(self, agents: int, seed: tf.Tensor, alone: bool) -> Crowd:
        env: Any = self.simulator
        count, moments = max(round(agents / env.world.slots), 1), env.points.moments.size.shape[0]
        first = prng.integers(prng.fold(seed, 4), count, moments)
        return starts.whole_moments(env.world, env.points, first, seed, alone)

    def new_scenes(self, seed: tf.Tensor) -> Crowd:
        env: Any = self.simulator
        scenes = env.face_exits(self.recorded(RUNNING_AGENTS, seed, True))
        return scenes._replace(replayed=tf.zeros_like(scenes.replayed))

    def run_on(self, state: State, data: Data, seed: tf.Tensor) -> tuple[State, Metrics]:
        own, seeds = state["running"], prng.split(seed, 4)
        policy = state["policy"].simulating
        cloned, energy = self.energy_slopes(policy, seeds[0])
        own, judged, metrics = self.running_slopes(policy, own, seeds[1])
        actor = self.descend(policy, own.curvature, [cloned, judged], seeds[2])
        own = own._replace(curvature=actor.optimizer, scenes=self.renew(own.scenes, seeds[3]))
        new = {"policy": state["policy"]._replace(long_run=(actor.network,)), "running": own}
        return state | new, {"energy_score": energy[None]} | metrics

    def energy_slopes(self, policy: Policy, seed: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """Return the observations, headings and slopes of two samples, and their energy score."""
        start, seeds = self.recorded(CLONED_AGENTS, seed, False), prng.split(prng.fold(seed, 5), 3)
        steps, shape = self.spec.horizon, tuple(start.known.shape)
        forgets, turns, angle = tf.unstack(prng.uniform(seeds[0], [3, *shape]))
        turned = rotate(start.velocities, in_disc(tf.ones(shape), angle)[..., None, :])
        start = start._replace(
            known=tf.where(forgets < FORGETS, 0, start.known),
            velocities=tf.where(turns[..., None, None] < TURNED, turned, start.velocities),
        )
        twice = repeat_scenes(start, latents(seeds[1], 1, (2, *shape))[0])
        played = self.play(policy, twice, seeds[2])
        (recorded, counts), first = recording_of(start), tf.reshape(start.position, [1, 1, -1, 2])
        paths = tf.reshape(played.position, [steps, 2, -1, 2])
        agents = tf.maximum(tf.reduce_sum(counts[0]), shape[1] / 4)
        with tf.GradientTape() as tape:
            tape.watch(paths)
            three = tf.concat([paths, recorded[:, None]], 1)
            moves = three - tf.concat([tf.tile(first, [1, 3, 1, 1]), three[:-1]], 0)
            score = energy_score(three) + VELOCITY_WEIGHT * energy_score(moves)
            loss = tf.reduce_sum(counts * score) / (steps * agents)
        slope = tf.einsum("ts,tkad->skad", effects(steps)[0], tape.gradient(loss, paths))
        return (played.obs, played.heading, slope), loss

    def running_slopes(
        self, policy: Policy, own: Running, seed: tf.Tensor
    ) -> tuple[Running, Any, Metrics]:
        """Return the scenes and discriminator an episode later, their slopes, and the metrics."""
        env: Any = self.simulator
        played, world = self.play(policy, own.scenes, prng.fold(seed, 4)), self.world
        scenes, schedule, judge = played.last, played.last.schedule, own.discriminator
        # Where nobody leaves, a scene runs beyond its recording, which then starts again.
        since = tf.cast(tf.gather(env.points.moments.since, schedule.until), tf.int32)
        now = since + (schedule.clock - since) % (1 + schedule.until - since)
        goes_on = (schedule.clock <= schedule.until) | tf.reduce_all(scenes.route.way == NO_WAY, 1)

        def judged(crowd: Crowd) -> tuple[tf.Tensor, tf.Tensor]:
            counts = crowd.present & (crowd.known > 0) & goes_on[:, None]
            weights = tf.reshape(tf.cast(counts, tf.float32), [1, -1, 1])
            weights /= tf.maximum(tf.reduce_sum(weights), world.slots / 4)
            return tf.gather(env.observe(crowd)[0], judged_columns(world), axis=-1), weights

        # Only by velocities: by positions, agents would back away from a queue that is too dense.
        # The loss is the minimax one, which fades far from the recording, where slopes mislead.
        with tf.GradientTape() as tape:
            tape.watch(scenes.velocities)
            simulated, weights = judged(scenes)
            loss = -2 * tf.reduce_sum(weights * tf.nn.softplus(judge(simulated)))
        along = tf.reshape(tape.gradient(loss, scenes.velocities)[..., -1, :], [-1, 2])
        steps = min(BLAMED_STEPS, self.spec.horizon)
        slope = effects(steps, BLAME_DECAY)[1, -1, :, None, None] * along
        slope *= tf.minimum(MOST_SLOPE * weights[0] / length(slope)[..., None], 1.0)
        was_there = tf.reshape(scenes.known >= min(steps, world.observe - 1), [-1, 1])
        at_walls = wall_slopes(world, env.areas, played.states.map_scenes(lambda x: x[-steps:]))
        slope = tf.where(was_there, self.disc_coef * slope, 0.0)
        slope += WALL_WEIGHT * weights[0] * tf.reshape(at_walls, slope.shape)

        expert, expert_weights = judged(starts.whole_moments(world, env.points, now, seed, True))
        with tf.GradientTape() as tape:
            tape.watch(judge)
            loss = tf.reduce_sum(weights * tf.nn.softplus(judge(simulated))) / 2
            loss += tf.reduce_sum(expert_weights * tf.nn.softplus(-judge(expert))) / 2
            total = loss + self.grad_penalty * gradient_penalty([judge], (expert,))
        rate = self.dis_lr * self.remaining
        judge, moments = adam_step(own.moments, judge, tape.gradient(total, judge), rate)
        own = own._replace(scenes=scenes, discriminator=judge, moments=moments)
        return own, (played.obs[-steps:], played.heading[-steps:], slope), {"disc_loss": loss[None]}

    def renew(self, scenes: Crowd, seed: tf.Tensor) -> Crowd:
        """Return the scenes, of which some start again: by chance, or as their recording ends."""
        schedule, has_exits = scenes.schedule, tf.reduce_any(scenes.route.way != NO_WAY, 1)
        # The first policies are poor, so their scenes are not kept for long.
        mean_run = tf.minimum(
            self.spec.horizon * (1 + tf.cast(self.done, tf.float32) / 5), MEAN_RUN
        )
        chance = prng.uniform(prng.fold(seed, 5), has_exits.shape) < self.spec.horizon / mean_run
        ends = chance | (has_exits & (schedule.clock >= schedule.until))

        def choose(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(ends, [-1] + [1] * (old.shape.rank - 1)), new, old)

        return scenes.map_scenes(choose, self.new_scenes(seed))

    @property
    def is_blind(self) -> bool:
        """Return whether the policy sees neither walls nor exits, as that of an old --init."""
        return self.task.env.of_tracks and not self.world.navigates

    def task_defaults(self) -> Values:
        return {"long_run": 0.0} if self.is_blind else {}

    def check(self) -> None:
        if self.long_run and self.is_blind:
            raise MairlError("--long-run needs a run that sees walls and exits. Leave out --init.")

    def ineffective(self) -> Ineffective:
        return dict.fromkeys(
            ("disc_coef", "dis_lr", "grad_penalty"), (not self.long_run, "with --long-run 0")
        )
