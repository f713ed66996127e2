"""Finding the env that a recording is from, or describing one that it would fit."""

from collections.abc import Sequence

import numpy as np

from mairl.data.dynamics import differences
from mairl.data.env_fit import among, fitted, has_sizes
from mairl.data.recordings import Recording, Track
from mairl.environments.registry import PAPER_ENVS, built_in, without_simulator
from mairl.environments.spaces import Action, box, discrete
from mairl.environments.spec import EnvId, plain_spec
from mairl.errors import MairlError

MOST_INFERRED_CHOICES = 1000


def recognised(recording: Recording) -> EnvId | None:
    """The compiled env whose sizes and dynamics fit, or else a paper's whose sizes do."""
    by_size = None
    for env in built_in(len(recording.tracks)):
        try:
            demos = fitted(recording, env)
        except MairlError:
            continue
        if not differences(demos):
            return env
        by_size = by_size or (env if env in PAPER_ENVS.values() else None)
    return by_size


def by_obs_sizes(recording: Recording) -> EnvId | None:
    """A paper's env that only a fault in the recording keeps it from fitting."""
    agents = recording.agents
    is_numbered = all(isinstance(agent, int) for agent in agents)
    return next(
        (env for env in PAPER_ENVS.values() if is_numbered and has_sizes(recording, agents, env)),
        None,
    )


def inferred_action(tracks: Sequence[Track]) -> Action:
    """What an agent's actions look like over several files."""
    taken = [track.actions[track.alive] for track in tracks if track.actions is not None]
    if not taken:
        return discrete(1)
    widest = max(taken, key=lambda rows: rows.shape[1])
    if widest.shape[1] > 1 and among(widest, 0, 2).all() and (widest.sum(axis=1) == 1).all():
        return discrete(widest.shape[1])
    rows = np.concatenate([each for each in taken if each.shape[1] == widest.shape[1]])
    if among(rows, 0, MOST_INFERRED_CHOICES).all():
        counts = tuple(np.maximum(rows.max(axis=0).astype(int) + 1, 2).tolist())
        return Action(counts, shape=(len(counts),) * (len(counts) > 1))
    low, high = rows.min(axis=0), rows.max(axis=0)
    return box(low, high)


def inferred(recordings: Sequence[Recording]) -> EnvId:
    """An env with no simulator, of the spaces that the recordings show."""
    first, agents = recordings[0], recordings[0].agents
    alike = [each for each in recordings if len(each.tracks) == len(agents)]
    tracks = zip(*([each.tracks[agent] for agent in each.agents] for each in alike), strict=True)
    names = [f"agent_{agent}" if str(agent).isdigit() else str(agent) for agent in agents]
    sizes = [first.tracks[agent].obs.shape[1] for agent in agents]
    horizon = max(int(each.lengths.max()) for each in recordings)
    return without_simulator(plain_spec(names, sizes, list(map(inferred_action, tracks)), horizon))
