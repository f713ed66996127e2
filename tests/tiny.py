"""Training on tiny networks, run eagerly."""

import inspect

import numpy as np

import mairl
from mairl.algorithms.configuration import EXPERTS, IMITATORS, choose_algorithm, configure
from mairl.algorithms.phases import Data, update_once
from mairl.algorithms.transitions import padded_demos
from mairl.config.resolution import assemble
from mairl.config.task import Task
from mairl.data.demo_files import read_demos
from mairl.data.demos import chosen_episodes, keep_episodes
from mairl.environments.registry import resolve_env, shipped_demos
from mairl.storage.archives import to_arrays
from mairl.training.history import History
from mairl.training.state import first_state

plan_expert, plan_imitate, plan_evolve = map(
    inspect.unwrap, (mairl.expert, mairl.imitate, mairl.evolve)
)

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
ADVERSARIAL = [
    (name, disc_type)
    for name, cls in IMITATORS.table.items()
    for disc_type in getattr(cls, "disc_types", ())
] + [("gail", "zero-sum")]
ROWS = [(name, None) for name in ("mack", "mack_om", "bc", "dagger", "constant")] + ADVERSARIAL


def choose_episodes(demos, limit, min_return, seed):
    return keep_episodes(demos, chosen_episodes(demos, limit, min_return, seed))


def root_of(algo):
    return choose_algorithm(algo, algo not in EXPERTS.table)


def configured(algo="gail", disc_type=None, env="simple_spread", preset=None, **options):
    """The algorithm in an env, or in a built-in one by its name, with no demonstrations."""
    root, env = root_of(algo), resolve_env(env, {}) if isinstance(env, str) else env
    return configure(
        root, Task(env, root.imitates, preset=preset), options | {"disc_type": disc_type}
    )


def applicable(options, algo="gail", **chosen):
    """Those of the options that the algorithm takes."""
    known = assemble(root_of(algo), chosen, False)[0].all_options
    return {name: value for name, value in options.items() if name in known}


def start(algorithm, demos):
    """The first state and the data. The expert's steps with others' actions are random play."""
    rows = padded_demos(demos) if algorithm.imitates else None
    has_random = algorithm.settings.get("random_play")
    shuffled = rows._replace(action=tuple(a[:, ::-1] for a in rows.action)) if has_random else None
    data = Data(rows, shuffled)
    return first_state(algorithm, data, demos), data


def setup(algo="gail", disc_type=None, world="simple_spread", preset=None, **options):
    options = applicable(TINY, algo, disc_type=disc_type, learner=options.get("learner")) | options
    demos = read_demos(shipped_demos(world))
    algorithm = configured(algo, disc_type, demos.env, preset, **options)
    return algorithm, *start(algorithm, choose_episodes(demos, 5, None, 0))


def step(algorithm, state, data, phase=-1):
    """The state after one update of a phase, by default the last, and its metrics."""
    return update_once(algorithm, algorithm.phases(state)[phase], state, data)


def trained(algorithm, state, data, updates=2):
    """The state after all of its cloning, and so many updates of its learner."""
    while algorithm.imitates and state["cloned"] < algorithm.bc_iters:
        state, _ = step(algorithm, state, data, 0)
    for _ in range(updates * ("learner" in algorithm.options)):
        state, _ = step(algorithm, state, data)
    return state


def learners_steps(monkeypatch, algorithm, state, data):
    """The steps of the next update, with the rewards that the learner is given."""
    seen = []

    def update(_self, own, policy, steps, *_):
        seen.append(steps)
        return own, policy, {}

    with monkeypatch.context() as patch:
        patch.setattr(type(algorithm.learner), "update", update)
        step(algorithm, state, data)
    return seen[0]


def terminate(monkeypatch, algorithm, ends):
    """Make every step terminal in the copies where `ends` is true, and in no other."""
    env, real = algorithm.simulator, algorithm.simulator.step
    monkeypatch.setattr(env, "step", lambda *given: (*real(*given)[:2], ends))


def save(path, algorithm, state, snapshot):
    return History(path, algorithm).save(state, snapshot)


def same(first, second):
    first, second = to_arrays(first), to_arrays(second)
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name]) for name in first
    )
