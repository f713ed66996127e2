"""`mairl.evolve`, and `mairl.Population` for the user's own optimiser."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mairl.api.inputs import (
    PathLike,
    Paths,
    check_replay,
    initial_policy,
    path_list,
    refuse_given,
    returns_warning,
    warn,
)
from mairl.api.plans import RunPlan, Unrecorded, demonstrator_of, launch
from mairl.config.evolution import SCORING
from mairl.config.searches import SEARCHES
from mairl.data.demo_files import DemoFiles, Reading, open_demos
from mairl.data.demos import Demos
from mairl.environments import registry
from mairl.environments.registry import Name, choose_env
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, unknown
from mairl.evaluation.report.results import Run
from mairl.evaluation.videos import check_can_render
from mairl.evolution.problem import Request, SearchProblem, make_problem
from mairl.policies.lookup import env_for_init
from mairl.policies.stored import random_policy
from mairl.storage import archives
from mairl.utils import files
from mairl.utils.device import check_gpu_id, cores, load_tensorflow, on_device
from mairl.utils.parsers import Pairs, as_array, pairs, parse_bool


def on_every_core(env: EnvId) -> EnvId:
    return replace(env, workers=min(cores(), 32)) if env.external and cores() > 1 else env


def env_to_evolve_in(name: Name, env_arg: Pairs, env_options: Pairs, workers: int | None) -> EnvId:
    """An external env steps on every core, unless the user gives a number of workers."""
    if env_arg is not None and env_options is not None:
        raise MairlError("--env-options is another name for --env-arg. Keep one.")
    env = choose_env(None, name, pairs("--env-arg", env_arg or env_options), workers)
    return on_every_core(env) if workers is None else env


def optional_demos(
    env: EnvId, paths: object, reading: Reading, asked: Any, other_dynamics: object
) -> tuple[DemoFiles, Demos] | tuple[None, None]:
    if paths is None:
        reading.refuse("without --demos")
        refuse_given("a search with no --demos", other_dynamics=other_dynamics)
        return None, None
    demo_files = open_demos(path_list(paths, (), "files"), reading)
    demos = demo_files.in_env(env)
    check_replay(demo_files, demos, pairs("--env-arg", asked), other_dynamics)
    warn(returns_warning(demos))
    return demo_files, demos


def finite_vector(name: str, value: Any, size: int) -> np.ndarray:
    return archives.finite(as_array(name, value, float, size), name)


def with_init_params(problem: SearchProblem, init_params: Any) -> SearchProblem:
    """MAP-Elites' first batch is drawn around these weights, and not around zeros."""
    if "init_params" not in problem.config.search.options or problem.has_start:
        raise MairlError("--init-params is for map-elites without --init. Leave it out.")
    if isinstance(init_params, str | os.PathLike):
        with files.reading(path := files.as_path(init_params, "--init-params")):
            init_params = np.load(path, allow_pickle=False)
    layout = problem.layout
    weights = finite_vector("--init-params", init_params, layout.size)
    return replace(problem, layout=replace(layout, template=layout.fields(weights)))


def evolve(
    env: Name,
    *,
    algo: str = "ga",
    demos: Paths | None = None,
    reward: PathLike | None = None,
    descriptors: Any = None,
    agents: Any = None,
    opponent: PathLike | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    init_params: Any = None,
    episode_length: int | None = None,
    axes: str | Sequence[str] | None = None,
    encoding: str | None = None,
    ends: str | None = None,
    other_dynamics: bool = False,
    env_arg: Pairs = None,
    env_options: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Evolve a policy, or a grid of different ones, for return or likeness to demonstrations.

    Args:
        env: A name from `mairl envs`, gym/ID for a Gymnasium env, or module:factory for your own.
        algo: The search: a genetic algorithm ("ga"), with safe mutations ("gasm"), an evolution
            strategy ("es"), or "map-elites".
        demos: Make fitness the likeness to these demonstrations: files, or a built-in env's name.
        reward: Make fitness the return under the reward that this imitation run learned.
        descriptors: The axes of map-elites, each NAME[=LOW:HIGH[:BINS]]: feet, speed, spacing,
            share, final_x, final_y, length, action, change, obs_K or module:function. In Python,
            also a `Descriptor`.
        agents: Who evolves, by name, number or role (default: all, or a competition's first side).
        opponent: The other agents' policy (default: `init`, or else the shipped expert).
        out: The run's folder (default: a new one under runs/).
        init: A run, a checkpoint or "expert", whose weights to start from.
        init_params: The weights that map-elites starts around, as a .npy file or an array.
        episode_length: Steps per episode, for a file that does not mark its episodes.
        axes: The order of a file's leading axes, where two fit: such as episode,step,agent.
        encoding: Of a text file that is not UTF-8, such as cp1252.
        ends: How short episodes end, where no flag says: "terminated", "timed-out" (the env
            truncated them) or "truncated" (they are clips).
        other_dynamics: Use demonstrations that do not replay in the env.
        env_arg: The env's options, as KEY=VALUE (or a dict, in Python), such as early_end=false.
        env_options: Another name for `env_arg`.
        env_workers: Processes that step an env that is not compiled (default: one per core).
        preset: "paper" for the original settings, or for map-elites "small", a short try of Ant.
        gpu_id: Which GPU, or -1 for the CPU (default: the first GPU, if there is one).
        force: Replace an existing output.
        **options: Search options, such as `max_iter` and `pop_size`. See `mairl evolve --help`.

    Returns:
        The finished `Run`, whose `evolution` says what the search found.

    Raises:
        MairlError: If an input is bad, the env fails, or no member has a finite fitness.

    Example:
        run = mairl.evolve("simple_spread", algo="map-elites", descriptors="speed,spacing")
    """
    options |= {"demos": demos, "reward": reward, "episode_length": episode_length}
    options |= {"axes": axes, "encoding": encoding, "ends": ends, "other_dynamics": other_dynamics}
    options |= {"descriptors": descriptors, "agents": agents, "opponent": opponent}
    options |= {"init": init, "init_params": init_params, "preset": preset, "gpu_id": gpu_id}
    plan = plan_evolve(env, algo, env_arg, env_options, env_workers, **options)
    return launch(plan, out, force, gpu_id, env_workers)


def plan_evolve(
    env: Name,
    algo: str,
    env_arg: Pairs = None,
    env_options: Pairs = None,
    env_workers: int | None = None,
    demos: object = None,
    reward: PathLike | None = None,
    episode_length: int | None = None,
    axes: str | Sequence[str] | None = None,
    encoding: str | None = None,
    ends: str | None = None,
    other_dynamics: bool = False,
    descriptors: Any = None,
    agents: Any = None,
    opponent: PathLike | None = None,
    init: PathLike | None = None,
    init_params: Any = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    **options: Any,
) -> RunPlan:
    """Check the arguments of `evolve`, without training. `demos` is as for `plan_imitate`."""
    if (algo := str(algo).replace("_", "-")) not in SEARCHES:
        raise unknown("algo", algo, SEARCHES, guess=False)
    env_id = env_for_init(init, env_to_evolve_in(env, env_arg, env_options, env_workers))
    awaits_demos = isinstance(demos, Unrecorded)
    reading = Reading(episode_length, axes, encoding, ends=ends)
    how = reading, env_arg or env_options, other_dynamics
    demo_files, recorded = optional_demos(env_id, None if awaits_demos else demos, *how)
    policy = initial_policy(init, env_id)
    request = Request(policy, recorded, reward, agents, opponent, descriptors, awaits_demos)
    problem = make_problem(algo, preset, env_id, request, options)
    if init_params is not None:
        problem = with_init_params(problem, init_params)
    if problem.config.settings.save_gif:
        check_can_render(env_id)
        with load_tensorflow(check_gpu_id(gpu_id)):
            from mairl.evolution.outputs import check_draws

            check_draws(env_id, random_policy(env_id))
    demonstrator = demonstrator_of(demo_files, recorded) if demo_files and recorded else None
    paths = {"init": init, "opponent": opponent, "reward": reward}
    return RunPlan(
        problem,
        recorded,
        demonstrator,
        policy_paths=paths,
        demo_files=demo_files,
        reward=problem.reward,
    )


class Population:
    """Scores flat vectors of a policy's weights (members), for an optimiser of your own.

    Args:
        env_name: As `env` of `mairl.evolve`. A Gymnasium id needs no gym/ before it.
        env_arg, env_options, env_workers, gpu_id: The env and the machine, as in `mairl.evolve`.
        demos, reward, descriptors: What is measured, as in `mairl.evolve`.
        episode_length, axes, encoding, ends, other_dynamics: How `demos` are read, as there.
        agents, opponent, init: Who plays, as in `mairl.evolve`.
        **options: Search options for the policy and the episodes, such as `hidden` and `n_repeats`.

    Attributes:
        size: The length of a member.
        pop_size: The option of that name.
        start: The member that `init` gives, or zeros.
        descriptors: [members, descriptors], from the last call of `evaluate`.
        steps: Environment steps played so far.

    Raises:
        MairlError: If an input is bad.

    Example:
        with mairl.Population("simple_spread", pop_size=8) as population:
            print(population.evaluate(np.random.randn(8, population.size)))
    """

    def __init__(
        self,
        env_name: Name = "gym/CartPole-v1",
        *,
        env_options: Pairs = None,
        demos: Paths | None = None,
        reward: PathLike | None = None,
        descriptors: Any = None,
        agents: Any = None,
        opponent: PathLike | None = None,
        init: PathLike | None = None,
        episode_length: int | None = None,
        axes: str | Sequence[str] | None = None,
        encoding: str | None = None,
        ends: str | None = None,
        other_dynamics: bool = False,
        env_arg: Pairs = None,
        env_workers: int | None = None,
        gpu_id: int | None = None,
        **options: Any,
    ) -> None:
        if "env" in options:
            raise unknown("option", "env", ["env_name"])
        if isinstance(env_name, str) and re.fullmatch(registry.GYM_ID, env_name):
            env_name = registry.GYM + env_name
        env_id = env_to_evolve_in(env_name, env_arg, env_options, env_workers)
        reading = Reading(episode_length, axes, encoding, ends=ends)
        how = reading, env_arg or env_options, other_dynamics
        _, recorded = optional_demos(env_id, demos, *how)
        policy = initial_policy(init, env_id)
        request = Request(policy, recorded, reward, agents, opponent, descriptors)
        problem = make_problem(SCORING, None, env_id, request, options)
        with load_tensorflow(check_gpu_id(gpu_id)):
            import tensorflow as tf

            from mairl.evolution.scores import PopulationEvaluator
            from mairl.evolution.start import with_start

            self._evaluator = PopulationEvaluator(with_start(problem))
            self._device, self._generation = tf.identity(0.0).device, 0
        self.size: int = problem.layout.size
        self.pop_size: int = problem.config.settings.pop_size
        self.start: np.ndarray = problem.layout.base.copy()
        self.descriptors = np.zeros([0, len(problem.measures)])
        self.steps = 0

    def evaluate(self, members: Any) -> np.ndarray:
        """Play each member's episodes. All members share their initial states, new in each call.

        Args:
            members: Weights, [members, size].

        Returns:
            Each member's fitness. Higher is better.

        Raises:
            MairlError: If the shape is wrong, or the env fails.

        Example:
            fitness = population.evaluate([population.start, population.start + 0.1])
        """
        members = as_array("members", members, np.float32, None, self.size)
        with on_device(self._device):
            try:
                scores = self._evaluator.score(members, self._generation)
            except BaseException:
                self.close()  # so that the next call does not reuse a failed env
                raise
        self._generation, self.steps = self._generation + 1, self.steps + int(scores.steps.sum())
        self.descriptors = scores.descriptors
        return scores.fitness

    def save(self, member: Any, out: PathLike, force: bool = False) -> Path:
        """Save a member as a policy that `evaluate`, `render` and the other commands can read.

        Args:
            member: Weights, [size].
            out: An .npz file.
            force: Replace an existing file.

        Returns:
            The file's path.

        Raises:
            MairlError: If the shape is wrong, a weight is not finite, or `out` cannot be written.

        Example:
            mairl.evaluate(population.save(population.start, "best.npz"))
        """
        weights = finite_vector("member", member, self.size)
        path = files.file_output(out, "member", (".npz",), parse_bool("force", force))
        problem = self._evaluator.problem
        progress = {"updates": self._generation, "steps": self.steps, "complete": True}
        policy = archives.to_arrays(problem.layout.fields(weights), "policy/")
        archives.write_archive(path, "policy", problem.to_json() | progress, policy)
        return path

    def close(self) -> None:
        """Close the envs and their workers, as `with` does. A later `evaluate` opens new ones.

        Example:
            population.close()
        """
        self._evaluator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
