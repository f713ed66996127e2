"""Frames of an env while it is being stepped."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mairl.data.demos import Demos, keep_episodes
from mairl.data.scenes import Scene, words_of
from mairl.environments.factory import make_env
from mairl.environments.playback import SEEDS, Origin, Playback
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.report.video import Shot
from mairl.policies.lookup import AnyPolicy
from mairl.rollouts.runner import Runner, episode_policy, round_seed, round_size
from mairl.rollouts.stepper import Stepper
from mairl.utils import prng, tf

FRAME_SIZE = 700
TOLERANCE = 1e-3  # within which an observation is as recorded


class RecordedEpisode(NamedTuple):
    source: str  # for messages
    demos: Demos
    number: int


def watch(
    env: EnvId, policy: AnyPolicy, episodes: int, seed: int, det: bool, **offered: Any
) -> Generator[Iterator[Shot], None, None]:
    """Yield the episodes that evaluation plays, each as the env's own frames."""
    own = make_env(env, render_mode="rgb_array", **offered)
    runner = Runner(own, det, 1, round_size(env), watched=True)

    def shots(index: int, copy: int) -> Iterator[Shot]:
        team, ask = episode_policy(env, [policy] * len(env.spec.agents), copy)
        own_seed = round_seed(seed, prng.EVALUATION, index)
        for quota, first, states, _ in runner.segments(team, own_seed, [copy], ask=ask):
            sums = quota.running[copy] if quota.steps else np.zeros(len(env.spec.agents))
            sums = quota.finished[0].total if quota.finished else sums
            state = tf.nest.map_structure(lambda each: each[0], states) if quota.steps else first
            yield Shot(own.picture(state, copy), quota.steps, sums.copy())
        own.close()

    with closing(own):
        yield from (shots(*divmod(episode, runner.copies)) for episode in range(episodes))


def replay(
    env: EnvId, episodes: Iterable[RecordedEpisode]
) -> Generator[Iterator[Shot], None, None]:
    """Yield each episode as the env's own frames. Refuse one that departs from its recording."""
    playback = Playback(own := make_env(env, render_mode="rgb_array"))

    def shots(source: str, demos: Demos, number: int) -> Iterator[Shot]:
        origin = Origin(*demos.scene[SEEDS][number].tolist()) if demos.scene else Origin()
        episode = keep_episodes(demos, np.arange(demos.episodes) == number)
        actions, sums = [each[:, None] for each in episode.action_vectors], np.zeros(len(demos.obs))
        for time, moment in enumerate(playback.play(origin, actions)):
            copy = min(origin.copy, len(moment.terminated) - 1)
            for agent in np.flatnonzero(episode.present[time]) if time < episode.steps else ():
                seen, recorded = moment.obs[agent][copy], episode.obs[agent][time]
                if not np.allclose(seen, recorded, TOLERANCE, TOLERANCE):
                    raise MairlError(
                        f"{source} cannot be played back in {env.name}: episode {number} differs "
                        f"at step {time}. Where chance has a part, that needs the seeds that mairl "
                        "record keeps in an .npz file, or a Recorder of an external env. Render a "
                        "policy instead."
                    )
            sums = sums + moment.reward[:, copy]
            state = tf.nest.map_structure(np.asarray, moment.state)
            yield Shot(own.picture(state, copy), time, sums)

    with closing(own):
        yield from (shots(*episode) for episode in episodes)


class RenderedStepper(Stepper):
    """A `Stepper` that can draw its first copy."""

    @cached_property
    def canvas(self) -> Any:
        from mairl.evaluation.report.frames import Canvas

        return Canvas(self.env_id, [self.env_id.name], FRAME_SIZE)

    def picture(self) -> np.ndarray:
        if not self.env_id.particles:
            return self.env.picture(self.states[-1], 0)
        steps, first = len(self.actions), self.states[0]
        marks = first.landmarks.numpy()[..., 0]
        scene = Scene(
            np.array([state.pos.numpy()[..., 0] for state in self.states]),
            marks,
            tuple(np.flatnonzero(first.goal.numpy()[:, 0]) % max(len(marks), 1)),
            words_of(self.env_id, np.array(self.actions) if steps else None, steps),
            np.reshape(self.rewards, [steps, len(self.env_id.spec.agents)]),
            absolute=True,
        )
        return self.canvas.draw([scene], self.episode, steps)
