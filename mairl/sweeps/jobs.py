"""A sweep's jobs: each case chained to what it needs, and checked before any work."""

import hashlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mairl import api
from mairl.api.evolution import search_named
from mairl.api.launch import Start, first_policy
from mairl.api.training import declared_by, settled_by
from mairl.config.evolution import EvolutionConfig
from mairl.config.evolution_options import SEARCH_OPTIONS, SearchSettings
from mairl.config.options import OPTIONS, Settings
from mairl.config.training import Config
from mairl.config.validation import configure
from mairl.environments.registry import PAPER_ENVS, choose_env
from mairl.environments.spec import EnvId
from mairl.errors import MairlError, MairlWarning
from mairl.evolution.problem import Request, make_problem
from mairl.policies.stored import BUILT_IN, find_team, read_checkpoint
from mairl.storage import runs
from mairl.sweeps.grids import Case, Options
from mairl.utils import files
from mairl.utils.parsers import parse_bool, whole

# Each with the names that are no file's.
FILES = {"demos": PAPER_ENVS, "init_params": (), "geometry": ()}
POLICIES = ("policy", "init", "opponent", "reward", "demonstrator")
SETTINGS = {"expert": OPTIONS, "imitate": OPTIONS, "evolve": SEARCH_OPTIONS}
NEEDED = {"expert": "env", "record": "policy", "imitate": "demos", "evolve": "env"}
USUAL = {"expert": {"algo": "mack"}, "evolve": {"algo": "ga"}}
LONGEST_NAME = 150


@dataclass(eq=False)
class Job:
    verb: str
    options: Options  # but for what `source` gives
    source: "Job | None"  # the expert that it records, or the recording that it learns from
    env: EnvId
    identity: Options  # all that its result depends on, as JSON
    words: list[str]  # which set it apart from the others
    path: Path = Path()  # once the sweep's folder has been read
    state: str = "new"
    error: str | None = None

    @property
    def name(self) -> str:
        words = [self.verb, *self.words]
        return re.sub(r"[^\w.=+-]+", "_", "-".join(words)).lower()[:LONGEST_NAME]

    @property
    def product(self) -> Path:
        """The file whose presence says that it is done."""
        return self.path / (runs.DEMOS if self.verb == "record" else runs.EVALUATION)

    @property
    def graphs(self) -> str:
        """Jobs that have the same share what they compile."""
        return fingerprint(seedless(self.identity))

    @property
    def keywords(self) -> Options:
        if self.source is None:
            return self.options
        if self.verb == "record":
            return self.options | {"policy": self.source.path}
        return self.options | {"demos": self.source.product}

    def start(self) -> Start:
        return planned(self.verb, self.keywords)


def fingerprint(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def seedless(identity: Options) -> Options:
    return {k: seedless(v) if k == "source" else v for k, v in identity.items() if k != "seed"}


def planned(verb: str, options: Options) -> Start:
    return getattr(api, verb).__wrapped__(**options)


def located(verb: str, options: Options, folder: Path) -> Options:
    """With paths counted from the sweep file's folder."""
    paths = {*FILES, *POLICIES} - SETTINGS.get(verb, {}).keys()

    def found(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [found(name, each) for each in value]
        if not isinstance(value, str) or value in FILES.get(name, BUILT_IN):
            return value
        return folder / files.as_path(value, name)

    return {k: found(k, v) if k in paths else v for k, v in options.items()}


def identity_of(options: Options) -> Options:
    """Files count by their content."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [plain(name, each) for each in value]
        if not isinstance(value, Path):
            return value
        if name in FILES:
            return files.sha256(value)
        member = "" if value.exists() else str(value).rpartition("@")[2]
        return files.sha256(read_checkpoint(value).path) + member

    found = {name: plain(name, each) for name, each in options.items() if name != "env_workers"}
    return json.loads(json.dumps(found, default=str))


def word(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return "-".join(word(*each) for each in value.items())
    listed = value if isinstance(value, list) else [value]
    text = "+".join(each.stem if isinstance(each, Path) else str(each) for each in listed)
    if name in ("env", "demos", "policy", "algo", "disc_type"):
        return text
    return f"seed{text}" if name == "seed" else f"{name.rpartition('.')[2]}={text}"


def unusual(verb: str, settings: Mapping[str, Any]) -> Options:
    """The settings that differ from their fields' defaults, so that new fields change no job."""
    usual = json.loads(json.dumps(asdict(SearchSettings() if verb == "evolve" else Settings())))
    return {k: v for k, v in json.loads(json.dumps(settings)).items() if v != usual.get(k)}


def following(verb: str, options: Options, env: EnvId) -> Config | EvolutionConfig:
    """As far as a job can be planned before its demonstrations exist."""
    algo, preset = options.get("algo"), options.get("preset")
    first = first_policy(options.get("init"), env)
    settings = {k: v for k, v in options.items() if k in SETTINGS[verb]}
    if verb == "imitate":
        declared = declared_by(options.get("geometry"), first, env)
        given = options.get("disc_type"), preset, env, settings
        return configure(True, algo, *given, first=settled_by(first), declared=declared)
    agents, opponent, descriptors = map(options.get, ("agents", "opponent", "descriptors"))
    request = Request(first, None, None, agents, opponent, descriptors, awaits_demos=True)
    return make_problem(search_named(algo), preset, env, request, settings).config


def checked(verb: str, options: Options, source: Job | None) -> tuple[EnvId, Options]:
    """A job's env and all of its settings."""
    name, args = options.get("env"), options.get("env_arg", {})
    workers = options.get("env_workers")
    if verb == "record":
        whole(1, 10**6)("--episodes", options.get("episodes", 1))
        whole(0)("--seed", options.get("seed", 0))
        parse_bool("--det", options.get("det", False))
        if source is None:
            return find_team(options["policy"], name, args, {}, workers).env, {}
        return choose_env(source.env, name, args, workers), {}
    if source is None:
        config = planned(verb, options).task.config
    else:
        config = following(verb, options, choose_env(source.env, name, args, workers))
    return config.env, config.to_json()["settings"]


def job_of(verb: str, case: Case, source: Job | None, folder: Path) -> Job:
    options = located(verb, USUAL.get(verb, {}) | case.options, folder)
    if source is None and NEEDED[verb] not in options:
        raise MairlError(f"it needs {NEEDED[verb]}, or an earlier table that makes it.")
    if source and (verb == "evolve" or ":" in source.env.name) and "env" not in options:
        options["env"] = source.env.name
        options["env_arg"] = source.env.args | options.get("env_arg", {})
    env, settings = checked(verb, options, source)
    inputs = {k: v for k, v in options.items() if k not in SETTINGS.get(verb, {})}
    identity = {"verb": verb, **identity_of(inputs), **unusual(verb, settings)}
    identity |= {"source": source.identity} if source else {}
    lead = [NEEDED[verb], "algo"] if source is None else ["algo"]
    shown = {name: options[name] for name in lead if name in options}
    shown |= {k: v for k, v in located(verb, case.chosen, folder).items() if k != "seed"}
    if settings or "seed" in case.chosen:
        shown["seed"] = (options | settings)["seed"]
    words = [*(source.words if source else ()), *(word(*each) for each in shown.items())]
    return Job(verb, options, source, env, identity, words)


def make_jobs(cases: Mapping[str, Sequence[Case]], path: Path) -> list[Job]:
    """A job follows every one of the step before it, unless it names its own input."""
    made: dict[str, list[Job]] = {}

    def jobs_of(verb: str, own: Sequence[Case], sources: Sequence[Job]) -> Iterator[Job]:
        for case in own:
            follows = NEEDED[verb] not in case.options and not {"demos", "reward"} & {*case.options}
            for source in sources if follows and sources else [None]:
                try:
                    yield job_of(verb, case, source, path.parent)
                except MairlError as error:
                    which = "".join(
                        f", {k} = {json.dumps(v, default=str)}" for k, v in case.chosen.items()
                    )
                    raise MairlError(f"{path}: [{verb}]{which}: {error}") from None

    learners = [(verb, case) for verb in ("imitate", "evolve") for case in cases[verb]]
    implied = cases["expert"] and any(NEEDED[verb] not in c.options for verb, c in learners)
    steps = dict(cases) | {"record": cases["record"] or [Case({}, {})] * bool(implied)}
    with warnings.catch_warnings(record=True) as warning_texts:
        for verb, before in {
            "expert": "",
            "record": "expert",
            "imitate": "record",
            "evolve": "record",
        }.items():
            found = jobs_of(verb, steps[verb], made.get(before, []))
            made[verb] = list({fingerprint(job.identity): job for job in found}.values())
    for message in dict.fromkeys(
        str(each.message) for each in warning_texts if each.category is MairlWarning
    ):
        warnings.warn(message, MairlWarning, stacklevel=3)
    return [job for jobs in made.values() for job in jobs]
