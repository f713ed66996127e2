"""A run's checked settings and inputs: saved in its folder, read back, and run."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mairl.algorithms.algorithm import Algorithm
from mairl.algorithms.configuration import stored_algorithm
from mairl.algorithms.learned_reward import StoredReward, read_reward
from mairl.api.command import RUN, Arguments
from mairl.api.inputs import PathLike
from mairl.data.demo_files import DemoFiles, open_demos
from mairl.data.demos import Demos, mismatch_of_ends
from mairl.data.formats import write_demos
from mairl.data.tracks.tracks import Tracks, stored_tracks, write_tracks
from mairl.data.tracks.world import env_of
from mairl.environments.external.workers import with_best_workers
from mairl.environments.spec import EnvId
from mairl.environments.tracks.spec import world_of
from mairl.errors import MairlError
from mairl.evaluation.report.returns import Evaluation, recorded_returns
from mairl.evolution import run
from mairl.evolution.configuration import stored_search
from mairl.evolution.descriptors import stored_measures
from mairl.evolution.problem import SearchProblem
from mairl.policies.external import ExternalPolicy, is_external
from mairl.policies.genomes import stored_layout
from mairl.policies.lookup import AnyPolicy, check_named
from mairl.policies.stored import (
    StoredPolicy,
    is_built_in,
    named_policy,
    policy_of_archive,
)
from mairl.storage import archives, replacing, runs
from mairl.training import loop
from mairl.training.logs import run_log
from mairl.training.result import Run
from mairl.utils import files, signals
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import parse_bool

# Where the final evaluation gets the expert's returns: the shipped expert, or the demonstrations.
Demonstrator = Literal["shipped", "recorded", None]


class Unrecorded(NamedTuple):
    """Demonstrations that a sweep has yet to record."""

    env: EnvId
    episodes: int


def demonstrator_of(demo_files: DemoFiles, demos: Demos) -> Demonstrator:
    if demo_files.shipped == demos.env.name:
        return "shipped"
    # Returns are not comparable if the episodes ended by other rules than the env's.
    return "recorded" if demos.rewards is not None and not mismatch_of_ends(demos) else None


@dataclass(frozen=True)
class RunPlan:
    setup: Any  # an `Algorithm` or a `SearchProblem`
    demos: Demos | None = None
    demonstrator: Demonstrator = None
    init: StoredPolicy | None = None  # for gradient training; a SearchProblem holds its own
    warning_texts: Sequence[str] = ()
    # Where a new run's inputs came from. The policies are keyed by the option that named each.
    policy_paths: Mapping[str, PathLike | None] = field(default_factory=dict)
    demo_files: DemoFiles | None = None
    reward: StoredReward | None = None  # that an expert trains on, or a search
    tracks: Sequence[Tracks] = ()

    @property
    def root(self) -> Any:
        """Return the part that has the run's options: its algorithm or its search."""
        return self.setup.search if isinstance(self.setup, SearchProblem) else self.setup

    @property
    def env(self) -> EnvId:
        return getattr(self.root, "task", self.root).env

    @property
    def queried(self) -> AnyPolicy | None:
        """Return DAgger's expert."""
        return self.setup.task.expert if isinstance(self.setup, Algorithm) else None

    @property
    def expert(self) -> StoredPolicy | Evaluation | None:
        if self.demonstrator == "shipped":
            return named_policy("expert", self.env)
        if self.demonstrator and self.demos:
            return recorded_returns(self.demos)
        return None

    def check_networks(self, network: object) -> None:
        """Every network of the user's own that the run needs must be in --network."""
        policies = [self.init, self.queried, self.reward and self.reward.policy]
        if isinstance(setup := self.setup, SearchProblem):
            check_named(network, [*policies, StoredPolicy(self.env, setup.layout.template)])
        else:
            check_named(network, policies, setup.task.encoders)

    def manifest(self) -> dict[str, Any]:
        """The contents of run.json."""
        inputs: dict[str, Any] = {
            option: None if path is None else runs.short_names([files.as_path(path, option)])[0]
            for option, path in self.policy_paths.items()
        }
        if isinstance(self.queried, ExternalPolicy):
            inputs["external_expert"] = self.queried.name
        inputs |= {"demos": None, "warnings": self.warning_texts, "demonstrator": self.demonstrator}
        if self.demos and self.demo_files:
            source = {"name": self.demo_files.name, "sha256": self.demo_files.sha256}
            inputs["demos"] = source | {"episodes": self.demos.episodes, "steps": self.demos.steps}
        if self.tracks:
            inputs["tracks"] = {Path(each.source).name: len(each) for each in self.tracks}
        return self.setup.to_json() | inputs

    def check_inputs_survive(self, out: Path) -> None:
        """Refuse an output folder in which the new run would replace one of its own inputs."""
        sources = [Path(each.source) for each in self.tracks]
        for source in self.demo_files.paths if self.demo_files else sources:
            if source.resolve() in [(out / name).resolve() for name in runs.NAMED]:
                raise MairlError(f"replacing {out} would destroy {source}. Choose another --out.")
        for option, given in self.policy_paths.items():
            if given is None or is_built_in(given):
                continue
            path = files.as_path(given, option)
            path = path if path.exists() else Path(str(path).rpartition("@")[0])
            if path.resolve().is_relative_to(out.resolve()):
                raise MairlError(
                    f"replacing {out} would destroy --{option} {path}. Choose another --out."
                )

    def write(self, path: Path) -> None:
        """Save all that `resume` needs, in a folder that has no checkpoint."""
        header = self.setup.to_json() | {"updates": 0, "steps": 0, "complete": False}
        start: dict[str, Any] = {"policy": self.init.weights} if self.init else {}
        with files.writing(path), files.scratch_in(path) as scratch:
            (new := scratch / runs.NEW).mkdir()
            if isinstance(problem := self.setup, SearchProblem):
                start = {"policy": problem.layout.template, "owners": problem.layout.owners}
            if self.reward:
                shutil.copyfile(self.reward.weights.path, new / runs.REWARD)
            if start:
                arrays = archives.to_arrays(start)
                archives.write_archive(new / runs.START, "policy", header, arrays)
            if isinstance(self.queried, StoredPolicy):
                arrays = archives.to_arrays({"policy": self.queried.weights})
                archives.write_archive(new / runs.EXPERT, "policy", header, arrays)
            if self.demos:
                write_demos(new / runs.DEMOS, self.demos)
            if self.tracks:
                write_tracks(new / runs.TRACKS, self.tracks)
            runs.write_manifest(new, self.manifest())
            replacing.finish_replacing(path)
            replacing.replace_run(path, new)


def stored_plan(
    path: Path,
    env: EnvId,
    checkpoint: archives.Archive | None,
    descriptors: Any = None,
    expert: object = None,
) -> RunPlan:
    """The inverse of `RunPlan.write`."""
    manifest = runs.read_manifest(path)

    def required(name: str) -> Path:
        if not (path / name).is_file():
            raise MairlError(f"{path} cannot go on without its {name}. Restore it, or start anew.")
        return path / name

    queried: AnyPolicy | None = None
    if name := manifest.get("external_expert"):
        if not is_external(expert):
            raise MairlError(
                f"{path} asks your own expert, and mairl imports only code that you name. If you "
                f"trust it, add --expert {name}."
            )
        queried = ExternalPolicy(expert)
    elif expert is not None:
        raise MairlError(
            f"--expert cannot affect {path}, which asks no code of yours. Leave it out."
        )
    elif manifest.get("expert"):
        queried = policy_of_archive(archives.read_archive(required(runs.EXPERT)))
    with archives.fields_of(path / runs.MANIFEST):
        demos = open_demos([required(runs.DEMOS)]).in_env(env) if manifest["demos"] else None
        demonstrator = manifest["demonstrator"]
        reward = read_reward(required(runs.REWARD), "--reward") if manifest.get("reward") else None
        if "fitness" not in manifest:  # gradient training
            if descriptors is not None:
                raise MairlError(f"--descriptors cannot affect {path}. Leave it out.")
            tracks = []
            if env.of_tracks:
                tracks = stored_tracks(archives.read_archive(required(runs.TRACKS)))
                env = env_of(tracks, world_of(env.args))
            has_init = manifest["init"] and not checkpoint
            start = archives.read_archive(required(runs.START)) if has_init else checkpoint
            algorithm = stored_algorithm(manifest, env, reward and reward.method, queried)
            inputs = demos, demonstrator, start and policy_of_archive(start), manifest["warnings"]
            return RunPlan(algorithm, *inputs, reward=reward, tracks=tracks)
        search = stored_search(manifest, env)
        start = archives.read_archive(required(runs.START))
        layout = replace(stored_layout(start, "policy"), spec=env.spec)
        measures = stored_measures(search, manifest["descriptors"], descriptors)
        problem = SearchProblem(search, layout, manifest["has_start"], demos, reward, measures)
        return RunPlan(problem, demos, demonstrator)


def with_workers(plan: RunPlan, asked: int | None) -> RunPlan:
    """With --env-workers chosen for training, unless the user has given it."""
    if asked is not None or "num_envs" not in (own := plan.root).options:
        return plan
    env = with_best_workers(plan.env, own.num_envs, own.steps)
    return replace(plan, setup=own.for_task(replace(own.task, env=env)))


def launches(planner: Callable[Arguments, RunPlan]) -> Callable[Arguments, Run]:
    """Return a function that also runs the plan. `inspect.unwrap` gives back the one that plans."""

    @wraps(planner)
    def train(*positional: Arguments.args, **keywords: Arguments.kwargs) -> Run:
        out, force, gpu_id = (keywords.pop(name, None) for name in RUN)
        plan = planner(*positional, **keywords)
        return launch(plan, out, force, gpu_id, keywords.get("env_workers"))

    return train


def launch(plan: RunPlan, out: object, force: object, gpu_id: object, env_workers: Any) -> Run:
    """Save a new run in its folder, and run it."""
    force, gpu = parse_bool("--force", False if force is None else force), check_gpu_id(gpu_id)
    if out is not None:
        plan.check_inputs_survive(path := files.as_path(out, "--out"))
        runs.check_run_output(path, force)
    plan = with_workers(plan, env_workers)  # after the checks, since its trial takes seconds
    if out is None:
        path = runs.claim_folder(
            f"runs/{plan.env.slug}-{files.slug(plan.root.name)}-seed{plan.root.seed}"
        )
    with load_tensorflow(gpu), files.locked(path):
        runs.check_run_output(path, force)  # again, since it may have been taken meanwhile
        replacing.finish_replacing(path)
        replacing.clear_new(path)

        def train(folder: Path) -> Run:
            plan.write(folder)
            return execute(folder, plan, None)

        return in_place_of(path, train) if replacing.holds_work(path) else train(path)


def in_place_of(path: Path, train: Callable[[Path], Run]) -> Run:
    """The run that `train` completes in a folder inside `path`, and that only then replaces it."""
    try:
        with files.locked(new := path / runs.NEW):
            run = train(new)
    except BaseException as error:
        checkpoint, cause = runs.newest_in(new / runs.CHECKPOINTS), str(error)
        if checkpoint is None or runs.is_untrained(checkpoint):
            replacing.discard(new)
            cause = re.split(r" ?(?:The last good state is|Saved) in ", cause)[0]
        if not isinstance(error, MairlError | KeyboardInterrupt):
            raise
        kept = f"{cause} {path} still holds the earlier run."
        raise type(error)(kept.lstrip()) from error.__cause__
    with signals.deferred():
        replacing.replace_run(path, new)
    return replace(run, path=path)


def execute(path: Path, plan: RunPlan, checkpoint: archives.Archive | None) -> Run:
    """Train to the end. The caller has locked the folder and loaded TensorFlow."""
    with signals.handling(), run_log(path, plan.env.spec.agents) as logs:
        logs.note(f"{plan.root.name} in {plan.env.name}, seed {plan.root.seed}")
        if checkpoint:
            logs.say(f"resuming from {checkpoint.path.name}")
            logs.forget_after(checkpoint.header["steps"])
        elif plan.demos:
            kept, given = plan.demos.episodes, getattr(plan.root, "task", plan.demos).episodes
            count = f"{kept:,} of {given:,}" if given > kept else f"{kept:,}"
            logs.say(f"{plan.env.name}: {count} episodes of demonstrations")
        for warning_text in () if checkpoint else plan.warning_texts:
            logs.note(f"warning: {warning_text}")
        if isinstance(plan.setup, SearchProblem):
            return run.evolve(logs, plan.setup, plan.expert, checkpoint)
        inputs = plan.demos, plan.expert, plan.init, plan.reward
        return loop.train(logs, plan.setup, *inputs, checkpoint, plan.tracks)
