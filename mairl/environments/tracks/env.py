"""Point agents among walls, who arrive and leave. Lengths are in mean steps of the tracks.

An action changes the velocity, in the frame of the agent's heading.
"""

from typing import Any

from mairl.environments.base import Env
from mairl.environments.spec import EnvId
from mairl.environments.tracks import observation, starts
from mairl.environments.tracks.crowd import Crowd, heading_of, in_disc, length, rotate
from mairl.environments.tracks.spec import SLOTS, Areas, world_of
from mairl.environments.tracks.walls import walls_around, way_to_exit
from mairl.utils import prng, tf
from mairl.utils.groups import Grouped

MOST_ACTION = 50.0


class TracksEnv(Env):
    """Recorded scenes as an env. Its reward, only logged, is minus the distance from them."""

    turn_based = False
    has_absences = False  # a replayed agent ignores its action
    in_step = True

    def __init__(self, env: EnvId, areas: Areas | None = None) -> None:
        self.spec, self.world = env.spec, world_of(env.args)
        # Variables are arguments of a compiled graph, where constants would be copied into it.
        found = env.points and tf.nest.map_structure(tf.Variable, env.points.tables)
        tables: tuple[Any, Any] = found or (None, areas)
        self.points, self.areas = tables

    def reset(self, seed: tf.Tensor, copies: int) -> Crowd:
        slots = min(copies, SLOTS)
        # With no latent code one network both predicts and simulates, so it trains on both.
        simulated = 0.5 * (self.world.navigates and not self.world.has_latent)
        shape = copies // slots, slots
        return self.face_exits(starts.any_agents(self.world, self.points, seed, shape, simulated))

    def face_exits(self, state: Crowd) -> Crowd:
        """Return the state in which those with no known velocity walk towards their exits."""
        if not state.route:
            return state
        way = way_to_exit(self.areas, state)[0] * tf.sign(state.route.scale)
        is_new = state.known[..., None, None] == 0
        return state._replace(velocities=tf.where(is_new, way[..., None, :], state.velocities))

    def begin(self, state: Crowd) -> Crowd:
        """Return an episode's first state, where the codes were given in each agent's own frame."""
        state = self.face_exits(state)
        return state._replace(latent=rotate(state.latent, heading_of(state.velocities)))

    def restart(self, state: Crowd, ended: tf.Tensor, seed: tf.Tensor) -> Crowd:
        if self.points is None or state.schedule or self.world.has_latent:  # the caller's business
            return state._replace(time=state.time % self.world.predict)
        return tf.cond(ended[0], lambda: self.reset(seed, ended.shape[0]), lambda: state)

    def acting(self, state: Crowd) -> tf.Tensor:
        return tf.reshape(tf.cast(state.present & ~state.replayed, tf.float32), [1, -1])

    def observe(self, state: Crowd) -> Grouped:
        obs = observation.observe(self.world, self.areas, state)
        return (tf.reshape(obs, [1, -1, obs.shape[-1]]),)

    def step(self, state: Crowd, action: Grouped, seed: Any) -> tuple[Crowd, Any, Any]:
        velocity = self.velocity_after(state, tf.reshape(action[0], state.position.shape))
        recorded, stays = (tf.gather(x, state.time, axis=2) for x in (state.future, state.stays))
        replayed, goes_on = state.replayed[..., None], state.present & stays
        position = tf.where(replayed, recorded, state.position + velocity)
        shift = tf.where(goes_on[..., None], recorded - state.position, 0.0)
        newest = tf.where(replayed, shift, velocity)[..., None, :]
        earlier = tf.where(state.known[..., None, None] > 0, state.velocities[..., 1:, :], newest)
        following = state._replace(
            position=position,
            velocities=tf.concat([earlier, newest], axis=-2),
            known=tf.minimum(state.known + 1, self.world.observe - 1),
            time=state.time + 1,
        )
        remains = state.present
        if state.route:
            remains &= way_to_exit(self.areas, following)[1] > length(velocity) / 2
            following = following._replace(latent=self.next_latent(following, seed))
        following = following._replace(present=tf.where(state.replayed, stays, remains))
        if state.schedule:
            following = self.admit(following, ~(state.present | state.replayed))
        reward = tf.reshape(tf.where(stays, -length(position - recorded), 0.0), [1, -1])
        return following, reward, tf.zeros(reward.shape[1], tf.bool)

    def velocity_after(self, state: Crowd, action: tf.Tensor) -> tf.Tensor:
        change = tf.clip_by_value(action, -MOST_ACTION, MOST_ACTION) * self.world.acceleration
        velocity = state.velocities[..., -1, :] + rotate(change, heading_of(state.velocities))
        # One that was seen to be faster than the run's own tracks may keep that speed.
        limit = tf.maximum(tf.reduce_max(length(state.velocities), -1), self.world.top_speed)
        velocity *= tf.minimum(limit / length(velocity), 1.0)[..., None]
        if not state.route:
            return velocity
        scale = state.route.scale
        return walls_around(self.areas, state).allow(velocity / scale) * scale

    def next_latent(self, state: Crowd, seed: tf.Tensor) -> tf.Tensor:
        """Return the codes. A simulation's are noise, unless they are 0."""
        fresh = in_disc(*tf.unstack(prng.uniform(seed, [2, *state.known.shape])))
        # A policy that was trained for prediction alone holds its code for an episode.
        is_due = self.world.navigates | (state.time == self.world.predict)
        is_noise = state.route.simulates & is_due & tf.reduce_any(state.latent != 0, -1)
        return tf.where(is_noise[..., None], fresh, state.latent)

    def admit(self, state: Crowd, is_free: tf.Tensor) -> Crowd:
        """Return the state with those who are due in free slots. With none free, they wait."""
        arrivals, schedule, route = self.areas.arrivals, state.schedule, state.route
        clock = schedule.clock + 1
        index = schedule.next[:, None] + tf.cumsum(tf.cast(is_free, tf.int32), 1, exclusive=True)
        index = tf.minimum(index, arrivals.step.shape[0] - 1)  # the last one never comes
        place, step, way, role = (tf.gather(each, index) for each in arrivals)
        comes = is_free & (step <= tf.minimum(clock, schedule.until)[:, None])
        come = tf.reduce_sum(tf.cast(comes, tf.int32), 1)
        agent = tf.where(comes, index, schedule.agent)
        return self.face_exits(
            state._replace(
                position=tf.where(
                    comes[..., None], (place - route.origin) * route.scale, state.position
                ),
                known=tf.where(comes, 0, state.known),
                present=state.present | comes,
                role=tf.where(comes, role, state.role),
                route=route._replace(way=tf.where(comes, way, route.way)),
                schedule=schedule._replace(agent=agent, clock=clock, next=schedule.next + come),
            )
        )
