"""What every verb that trains does first: claim the run's folder, and put its inputs there."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec

from mairl.api.inputs import PathLike
from mairl.api.plans import Demonstrator, RunPlan
from mairl.data.demo_files import DemoFiles
from mairl.data.demos import Demos, mismatch_of_ends
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.report.results import Run
from mairl.evolution.problem import SearchProblem
from mairl.policies.stored import StoredPolicy, is_built_in, policy_for
from mairl.storage import archives, runs
from mairl.utils import files, locks, signals
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import parse_bool

Arguments = ParamSpec("Arguments")


class Inputs(NamedTuple):
    policies: Mapping[str, PathLike | None]  # by the option that names each
    demos: Demos | None = None
    opened: DemoFiles | None = None  # where the demonstrations came from

    def to_json(self) -> dict[str, Any]:
        named: dict[str, Any] = {
            option: None if given is None else runs.short_names([files.as_path(given, option)])[0]
            for option, given in self.policies.items()
        }
        if not self.demos or not self.opened:
            return named | {"demos": None}
        source = {"name": self.opened.name, "sha256": self.opened.sha256}
        sizes = {"episodes": self.demos.episodes, "steps": self.demos.steps}
        return named | {"demos": source | sizes}

    def check_kept(self, out: Path) -> None:
        """No input may be among what a new run in `out` replaces."""
        for source in self.opened.paths if self.opened else ():
            if source.resolve() in [(out / name).resolve() for name in runs.NAMED]:
                raise MairlError(f"replacing {out} would destroy {source}. Choose another --out.")
        for option, given in self.policies.items():
            if given is None or is_built_in(given):
                continue
            path = files.as_path(given, option)
            path = path if path.exists() else Path(str(path).rpartition("@")[0])
            if path.resolve().is_relative_to(out.resolve()):
                raise MairlError(
                    f"replacing {out} would destroy --{option} {given}. Choose another --out."
                )


def first_policy(init: PathLike | None, env: EnvId) -> StoredPolicy | None:
    if init == "random":
        raise MairlError(
            "--init takes a run, a checkpoint or 'expert'. Leave it out to start afresh."
        )
    return None if init is None else policy_for(init, env)


def demonstrator_of(opened: DemoFiles, demos: Demos) -> Demonstrator:
    """For the closing table. Returns under other rules than the env's do not compare."""
    if opened.shipped == demos.env.name:
        return "shipped"
    return "recorded" if demos.rewards is not None and not mismatch_of_ends(demos) else None


class Start(NamedTuple):
    """A run with its input checked, and where the user wants it."""

    task: RunPlan
    inputs: Inputs
    out: PathLike | None
    force: object
    gpu_id: object

    def write(self, path: Path) -> None:
        replace(self.task, sources=self.inputs.to_json()).write(path)


def execute(path: Path, task: RunPlan, checkpoint: archives.Archive | None) -> Run:
    """Take a run to its end, with its folder claimed and TensorFlow loaded."""
    from mairl.evolution import run
    from mairl.training import loop
    from mairl.training.logs import run_log

    config = task.config
    with signals.handling(signals.raise_now), run_log(path, config.env.spec.agents) as logs:
        logs.note(f"{config.algo} in {config.env.name}, seed {config.settings.seed}")
        if checkpoint:
            logs.say(f"resuming from {checkpoint.path.name}")
            logs.forget_after(checkpoint.header["steps"])
        elif task.demos:
            logs.say(f"{config.env.name}: {task.demos.episodes} episodes of demonstrations")
        for warning_text in () if checkpoint else task.warning_texts:
            logs.note(f"warning: {warning_text}")
        if isinstance(task.plan, SearchProblem):
            return run.evolve(logs, task.plan, task.expert, checkpoint)
        return loop.train(logs, task.plan, task.demos, task.expert, task.first, checkpoint)


def launch(start: Start) -> Run:
    force, gpu = parse_bool("--force", start.force), check_gpu_id(start.gpu_id)
    config = start.task.config
    if start.out is None:
        path = runs.claim_folder(f"runs/{config.env.slug}-{config.algo}-seed{config.settings.seed}")
    else:
        start.inputs.check_kept(path := files.as_path(start.out, "--out"))
        runs.check_run_output(path, force)
    with load_tensorflow(gpu), locks.locked(path):
        runs.check_run_output(path, force)  # again, since it may have been taken meanwhile
        start.write(path)
        return execute(path, start.task, None)


def launches(plan: Callable[Arguments, Start]) -> Callable[Arguments, Run]:
    """The verb that runs what a function plans. Sweeps call the function, as `__wrapped__`."""

    @wraps(plan)
    def verb(*positional: Arguments.args, **keywords: Arguments.kwargs) -> Run:
        return launch(plan(*positional, **keywords))

    verb.__signature__ = signature(plan).replace(return_annotation=Run)  # type: ignore[attr-defined]
    return verb
