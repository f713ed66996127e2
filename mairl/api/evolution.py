"""Evolution: the verb, and a population for the user's own optimiser."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mairl.api.inputs import PathLike, all_given, warn
from mairl.api.launch import Inputs, Start, demonstrator_of, first_policy, launches
from mairl.api.plans import RunPlan
from mairl.config.evolution import SCORING
from mairl.config.methods import SEARCHES
from mairl.data.demo_files import DemoFiles, open_demos
from mairl.data.demos import Demos, mismatch_of_ends
from mairl.environments import custom
from mairl.environments.registry import Name, choose_env
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, unknown
from mairl.evaluation.videos import check_can_render
from mairl.evolution.problem import Request, SearchProblem, make_problem
from mairl.policies.stored import random_policy
from mairl.storage import archives
from mairl.utils import files
from mairl.utils.device import check_gpu_id, cores, load_tensorflow
from mairl.utils.parsers import Pairs, as_array, pairs, parse_bool

DemoPaths = PathLike | Iterable[PathLike] | None


def search_named(algo: object) -> str:
    if (name := str(algo).replace("_", "-")) not in SEARCHES:
        raise unknown("algo", name, SEARCHES, guess=False)
    return name


def on_every_core(env: EnvId) -> EnvId:
    return replace(env, workers=min(cores(), 32)) if env.external and cores() > 1 else env


def spread_env(name: Name, env_arg: Pairs, env_options: Pairs, workers: int | None) -> EnvId:
    """An external env steps on every core, unless the user says otherwise."""
    if env_arg is not None and env_options is not None:
        raise MairlError("--env-options is another name for --env-arg. Keep one.")
    env = choose_env(None, name, pairs("--env-arg", env_arg or env_options), workers)
    return on_every_core(env) if workers is None else env


def demos_for(
    env: EnvId, paths: DemoPaths, length: int | None
) -> tuple[Demos | None, DemoFiles | None]:
    if paths is None:
        if length is not None:
            raise MairlError("--episode-length cannot act without --demos. Leave it out.")
        return None, None
    opened = open_demos(all_given(paths, (), "files"), length)
    demos = opened.in_env(env)
    mismatch = mismatch_of_ends(demos)
    warn([*opened.warning_texts(demos), mismatch and f"the demonstrations {mismatch}."])
    return demos, opened


def from_weights(problem: SearchProblem, init_params: Any) -> SearchProblem:
    """MAP-Elites' first batch is drawn around these weights, and not around zeros."""
    if not problem.config.search.archives or problem.has_start:
        raise MairlError("--init-params is for map-elites without --init. Leave it out.")
    if isinstance(init_params, str | os.PathLike):
        with files.reading(path := files.as_path(init_params, "--init-params")):
            init_params = np.load(path, allow_pickle=False)
    layout = problem.layout
    weights = archives.finite(
        as_array("--init-params", init_params, float, layout.size), "--init-params"
    )
    return replace(problem, layout=replace(layout, template=layout.fields(weights)))


@launches
def evolve(
    env: Name,
    *,
    algo: str = "ga",
    demos: DemoPaths = None,
    reward: PathLike | None = None,
    descriptors: Any = None,
    agents: Any = None,
    opponent: PathLike | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    init_params: Any = None,
    episode_length: int | None = None,
    env_arg: Pairs = None,
    env_options: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Start:
    """Evolve a policy, or a map of different ones, by return or by likeness to demonstrations."""
    algo = search_named(algo)
    env_id = spread_env(env, env_arg, env_options, env_workers)
    recorded, opened = demos_for(env_id, demos, episode_length)
    request = Request(first_policy(init, env_id), recorded, reward, agents, opponent, descriptors)
    problem = make_problem(algo, preset, env_id, request, options)
    if init_params is not None:
        problem = from_weights(problem, init_params)
    if problem.config.settings.save_gif:
        check_can_render(env_id)
        with load_tensorflow(check_gpu_id(gpu_id)):
            from mairl.evolution.outputs import check_draws

            check_draws(env_id, random_policy(env_id))

    inputs = Inputs({"init": init, "opponent": opponent, "reward": reward}, recorded, opened)
    demonstrator = demonstrator_of(opened, recorded) if opened and recorded else None
    return Start(RunPlan(problem, recorded, demonstrator), inputs, out, force, gpu_id)


class Population:
    """Scores flat vectors of a policy's weights, for an optimiser of your own.

    `size` is a member's length, and `start` is the member of `init`, or zeros. After `evaluate`,
    `descriptors` has a row for each member. `steps` counts all that were played.
    """

    def __init__(
        self,
        env_name: Name = "gym/CartPole-v1",
        *,
        env_options: Pairs = None,
        demos: DemoPaths = None,
        reward: PathLike | None = None,
        descriptors: Any = None,
        agents: Any = None,
        opponent: PathLike | None = None,
        init: PathLike | None = None,
        episode_length: int | None = None,
        env_arg: Pairs = None,
        env_workers: int | None = None,
        gpu_id: int | None = None,
        **options: Any,
    ) -> None:
        if "env" in options:
            raise unknown("option", "env", ["env_name"])
        if isinstance(env_name, str) and re.fullmatch(custom.GYM_ID, env_name):
            env_name = custom.GYM + env_name
        env_id = spread_env(env_name, env_arg, env_options, env_workers)
        recorded, _ = demos_for(env_id, demos, episode_length)
        request = Request(
            first_policy(init, env_id), recorded, reward, agents, opponent, descriptors
        )
        problem = make_problem(SCORING, None, env_id, request, options)
        self._device, self._generation = load_tensorflow(check_gpu_id(gpu_id)), 0
        with self._device:
            from mairl.evolution.scores import PopulationEvaluator, calibrated

            self._evaluator = PopulationEvaluator(calibrated(problem))
        self.size: int = problem.layout.size
        self.pop_size: int = problem.config.settings.pop_size
        self.start: np.ndarray = problem.layout.base.copy()
        self.descriptors = np.zeros([0, len(problem.measures)])
        self.steps = 0

    def evaluate(self, members: Any) -> np.ndarray:
        """The fitness of each row of [members, size]. Each call has new starts, which all share."""
        members = as_array("members", members, np.float32, None, self.size)
        with self._device:
            try:
                scores = self._evaluator.score(members, self._generation)
            except BaseException:
                self.close()  # so that the next call finds envs that have not failed
                raise
        self._generation, self.steps = self._generation + 1, self.steps + scores.steps
        self.descriptors = scores.descriptors
        return scores.fitness

    def save(self, member: Any, out: PathLike, force: bool = False) -> Path:
        """Write a member to an .npz file that every command takes as a POLICY."""
        weights = archives.finite(as_array("member", member, float, self.size), "member")
        path = files.file_output(out, "member", (".npz",), parse_bool("force", force))
        problem = self._evaluator.problem
        progress = {"updates": self._generation, "steps": self.steps, "complete": True}
        policy = archives.to_arrays(problem.layout.fields(weights), "policy/")
        archives.write_archive(path, "policy", problem.to_json() | progress, policy)
        return path

    def close(self) -> None:
        """Close the envs and their workers. A later `evaluate` opens new ones."""
        self._evaluator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
