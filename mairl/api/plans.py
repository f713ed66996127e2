"""All that a run is to do, as its folder holds it: enough to go on from anywhere."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from mairl.config.evolution import EvolutionConfig, stored_evolution_config
from mairl.config.training import Config, stored_config
from mairl.data.demo_files import open_demos
from mairl.data.demos import Demos
from mairl.data.formats import write_demos
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.report.returns import Evaluation, summarize
from mairl.evolution.descriptors import stored_measures
from mairl.evolution.problem import SearchProblem
from mairl.policies.genomes import stored_layout
from mairl.policies.stored import StoredPolicy, named_policy, policy_of_archive
from mairl.policies.stored_rewards import read_reward
from mairl.storage import archives, runs
from mairl.utils import files

# Whose returns the closing table shows as the expert's.
Demonstrator = Literal["shipped", "recorded", None]


@dataclass(frozen=True)
class RunPlan:
    plan: Config | SearchProblem
    demos: Demos | None = None
    demonstrator: Demonstrator = None
    first: StoredPolicy | None = None  # what gradients start from; a Problem holds its own
    warning_texts: Sequence[str] = ()
    sources: Mapping[str, Any] = field(default_factory=dict)  # the names of its inputs

    @property
    def config(self) -> Config | EvolutionConfig:
        return self.plan.config if isinstance(self.plan, SearchProblem) else self.plan

    @property
    def expert(self) -> StoredPolicy | Evaluation | None:
        if self.demonstrator == "shipped":
            return named_policy("expert", self.config.env)
        return (
            summarize(self.config.env, [self.demos]) if self.demonstrator and self.demos else None
        )

    def write(self, path: Path) -> None:
        """Make a claimed folder this run's. An earlier run stays until all has been written."""
        header = self.plan.to_json() | {"updates": 0, "steps": 0, "complete": False}
        start: dict[str, Any] = {"policy": self.first.fields} if self.first else {}
        with files.writing(path), files.scratch_in(path) as scratch:
            if isinstance(problem := self.plan, SearchProblem):
                start = {"policy": problem.layout.template, "owners": problem.layout.owners}
                if problem.reward and (archive := problem.reward.policy.archive):
                    shutil.copyfile(archive.path, scratch / runs.REWARD)
            if start:
                archives.write_archive(
                    scratch / runs.START, "policy", header, archives.to_arrays(start)
                )
            if self.demos:
                write_demos(scratch / runs.DEMOS, self.demos)
            manifest = self.plan.to_json() | dict(self.sources) | {"warnings": self.warning_texts}
            runs.write_manifest(scratch, manifest | {"demonstrator": self.demonstrator})
            runs.replace_run(path, scratch)


def stored_plan(
    path: Path, env: EnvId, checkpoint: archives.Archive | None, descriptors: Any = None
) -> RunPlan:
    manifest = runs.read_manifest(path)

    def kept(name: str) -> Path:
        if not (path / name).is_file():
            raise MairlError(f"{path} cannot go on without its {name}. Restore it, or start anew.")
        return path / name

    with archives.fields_of(path / runs.MANIFEST):
        demos, demonstrator = None, manifest["demonstrator"]
        if manifest["demos"]:
            demos = open_demos([kept(runs.DEMOS)]).in_env(env)
        if "fitness" not in manifest:
            if descriptors is not None:
                raise MairlError(f"--descriptors cannot affect {path}. Leave it out.")
            has_init = manifest["init"] and not checkpoint
            start = archives.read_archive(kept(runs.START)) if has_init else checkpoint
            first = start and policy_of_archive(start)
            return RunPlan(
                stored_config(manifest, env), demos, demonstrator, first, manifest["warnings"]
            )
        config = stored_evolution_config(manifest, env)
        layout = replace(
            stored_layout(archives.read_archive(kept(runs.START)), "policy"), spec=env.spec
        )
        reward = read_reward(kept(runs.REWARD)) if manifest["reward"] else None
        measures = stored_measures(config, manifest["descriptors"], descriptors)
        problem = SearchProblem(config, layout, manifest["has_start"], demos, reward, measures)
        return RunPlan(problem, demos, demonstrator)
