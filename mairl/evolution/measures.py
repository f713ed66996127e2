"""The built-in descriptors: numbers that say what kind of episode it was."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mairl.config.evolution import ANT, EvolutionConfig
from mairl.data.demos import Demos
from mairl.environments.particles.discs import DT

ANT_BODIES = 13
ANT_FEET = (4, 7, 10, 13)  # their rows of cfrc_ext, whose row 0 is not observed


class Measure(NamedTuple):
    name: str
    values: Callable[[Demos], np.ndarray]  # one for each episode
    low: Any
    high: Any
    bins: Any = None
    fits_demos: bool = False  # whether demonstrations with positions set its range
    is_ranged: bool = False  # whether the user has set it

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "low": self.low, "high": self.high, "bins": self.bins}


def episode_means(demos: Demos, by_step: Any) -> np.ndarray:
    return np.add.reduceat(by_step, demos.first_rows, dtype=float) / demos.lengths


def track(agents: Sequence[int], demos: Demos) -> tuple[np.ndarray, np.ndarray]:
    """Positions before and after each step."""
    rows = np.arange(demos.steps) + np.repeat(np.arange(demos.episodes), demos.lengths)
    positions = demos.scene["positions"][:, agents]
    return positions[rows], positions[rows + 1]


def speed(agents: Sequence[int], demos: Demos) -> np.ndarray:
    before, after = track(agents, demos)
    return episode_means(demos, np.linalg.norm(after - before, axis=-1).mean(axis=1) / DT)


def share(agents: Sequence[int], demos: Demos) -> np.ndarray:
    whole = len(agents) * speed(agents, demos)
    return np.where(whole > 0, speed(agents[:1], demos) / np.maximum(whole, 1e-30), 1 / len(agents))


def spacing(agents: Sequence[int], demos: Demos) -> np.ndarray:
    _, at = track(agents, demos)
    gaps = (np.linalg.norm(at[:, i, None] - at[:, :i], axis=-1).sum(1) for i in range(len(agents)))
    return episode_means(demos, 2 * sum(gaps) / (len(agents) * (len(agents) - 1)))


def final(agents: Sequence[int], axis: int, demos: Demos) -> np.ndarray:
    return track(agents, demos)[1][demos.last_rows, :, axis].mean(axis=1)


def contact(foot: int, demos: Demos) -> np.ndarray:
    forces = demos.next_obs[0][:, -6 * ANT_BODIES :].reshape(-1, ANT_BODIES, 6)
    return episode_means(demos, forces[:, foot - 1].any(axis=1))


def first_action(agent: int, demos: Demos) -> np.ndarray:
    """Per step, from 0 at its least to 1 at its most."""
    space, vectors = demos.env.spec.actions[agent], demos.action_vectors[agent]
    if space.choices:
        return vectors[:, : space.choices[0]].argmax(axis=1) / max(space.choices[0] - 1, 1)
    return (vectors[:, 0].clip(-1, 1) + 1) / 2


def change(agent: int, demos: Demos) -> np.ndarray:
    steps = np.abs(np.diff(first_action(agent, demos), prepend=0))
    steps[demos.first_rows] = 0
    return episode_means(demos, steps)


def built_in(config: EvolutionConfig) -> Mapping[str, list[Measure] | str]:
    """Each name's measures, or else what it needs."""
    env, lead = config.env, config.agents[0]
    movable = env.particles.movable if env.particles else []
    own = [agent for agent in movable if agent in config.agents]
    has_forces = env.name == ANT and env.spec.obs_sizes[0] > 6 * ANT_BODIES
    table: list[tuple[str, Any, float, float, object, str]] = [
        ("speed", partial(speed, own), 0, 2, own, "an evolving agent that moves"),
        ("spacing", partial(spacing, movable), 0, 3, movable[1:], "two agents that move"),
        ("share", partial(share, own), 0, 1, own[1:], "two evolving agents that move"),
        ("final_x", partial(final, own, 0), -2, 2, own, "an evolving agent that moves"),
        ("final_y", partial(final, own, 1), -2, 2, own, "an evolving agent that moves"),
    ]
    found: dict[str, list[Measure] | str] = {
        name: [Measure(name, values, low, high, fits_demos=True)]
        if fits
        else f"a particle env with {needs}"
        for name, values, low, high, fits, needs in table
    }
    feet = [Measure(f"foot {i}", partial(contact, f), 0, 1) for i, f in enumerate(ANT_FEET, 1)]
    horizon = config.settings.max_steps or env.spec.horizon
    length = Measure("length", lambda demos: demos.lengths, 0, horizon)
    return found | {
        "feet": feet if has_forces else f"{ANT}, with its contact forces in the observation",
        "length": [length] if env.early_end else "episodes that can end early",
        "action": [Measure("action", lambda d: episode_means(d, first_action(lead, d)), 0, 1)],
        "change": [Measure("change", partial(change, lead), 0, 1)],
    }
