"""Training on tiny networks, run eagerly."""

import numpy as np

from mairl.algorithms import train_step
from mairl.config.methods import METHODS
from mairl.config.options import OPTIONS
from mairl.config.validation import configure
from mairl.data.demo_files import read_demos
from mairl.data.demos import choose_episodes
from mairl.environments.factory import make_env
from mairl.environments.registry import shipped_demos
from mairl.storage.archives import to_arrays
from mairl.training.history import History
from mairl.training.state import prepare

TINY = {
    "steps": 80,
    "timesteps_per_batch": 8,
    "num_envs": 4,
    "hidden": "6",
    "critic_hidden": "6",
    "warmup": 0,
    "bc_iters": 2,
    "bc_batch": 16,
    "disc_hidden": "6",
    "disc_batch": 32,
}
ROWS = [(algo, disc_type) for algo, rows in METHODS.items() for disc_type in rows]
ROWS.remove(("variety", None))  # it is for tracks alone
ADVERSARIAL = [(a, t) for a, rows in METHODS.items() for t, row in rows.items() if row.adversarial]


def setup(algo="gail", disc_type=None, world="simple_spread", preset=None, **options):
    method = METHODS[algo][disc_type] if disc_type else next(iter(METHODS[algo].values()))
    options = {k: v for k, v in TINY.items() if OPTIONS[k].scope.covers(method)} | options
    demos = read_demos(shipped_demos(world))
    config = configure(method.imitates, algo, disc_type, preset, demos.env, options)
    state, rows = prepare(config, choose_episodes(demos, 5, None, 0))
    return config, state, rows if method.imitates else None


def data_of(config, rows):
    """The expert's observations with other steps' actions stand in for random play."""
    shuffled = rows._replace(action=tuple(a[:, ::-1] for a in rows.action)) if rows else None
    return train_step.TrainingData(rows, shuffled if config.settings.random_play else None)


def trained(config, state, rows, env=None, updates=2):
    while rows and state.cloned < config.settings.bc_iters:
        state, _ = train_step.clone_step(config, state, rows)
    for _ in range(updates * config.method.rolls_out):
        state, _ = train_step.update_step(
            config, env or make_env(config.env), state, data_of(config, rows)
        )
    return state


def save(path, config, state, snapshot):
    return History(path, config).save(state, snapshot)


def same(first, second):
    first, second = to_arrays(first), to_arrays(second)
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name]) for name in first
    )
