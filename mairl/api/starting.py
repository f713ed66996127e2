"""What every verb that trains does first: claim the run's folder, and put its inputs there."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mairl.api.inputs import PathLike
from mairl.config import Config
from mairl.device import check_gpu_id, load_tensorflow
from mairl.errors import MairlError
from mairl.recipes import Recipe
from mairl.report.results import Evaluation, summarize
from mairl.spec import EnvId, parse_bool
from mairl.store import files, runs
from mairl.store.demo_files import DemoFiles
from mairl.store.demo_formats import write_demos
from mairl.store.demos import Demos, mismatch_of_ends
from mairl.store.policies import StoredPolicy, is_built_in, named_policy, policy_for

if TYPE_CHECKING:
    from mairl.logs import RunLog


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


def demonstrator_of(
    opened: DemoFiles, demos: Demos, kept: Demos
) -> StoredPolicy | Evaluation | None:
    """For the closing table. Returns under other rules than the env's do not compare."""
    if opened.shipped == demos.env.name:
        return named_policy("expert", demos.env)
    comparable = kept.rewards is not None and not mismatch_of_ends(demos)
    return summarize(demos.env, [kept]) if comparable else None


@contextmanager
def new_run(
    config: Config | Recipe, out: PathLike | None, force: object, gpu_id: object, inputs: Inputs
) -> Iterator["RunLog"]:
    """The logs of a run that has just begun, with TensorFlow loaded."""
    forced, gpu, env = parse_bool("--force", force), check_gpu_id(gpu_id), config.env
    if out is None:
        path = runs.claim_folder(f"runs/{env.slug}-{config.algo}-seed{config.settings.seed}")
    else:
        inputs.check_kept(path := files.as_path(out, "--out"))
        runs.check_run_output(path, forced)
    with load_tensorflow(gpu):
        from mairl.logs import run_log

        runs.create_run(path, config.to_json() | inputs.to_json(), forced)
        with run_log(path, env.spec.agents) as logs:
            logs.note(f"{config.algo} in {env.name}, seed {config.settings.seed}")
            if inputs.demos:
                logs.say(f"{env.name}: {inputs.demos.episodes} episodes of demonstrations")
                write_demos(path / runs.DEMOS, inputs.demos)
            yield logs
