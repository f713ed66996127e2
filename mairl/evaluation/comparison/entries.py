"""The policies in a comparison, grouped into methods."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mairl.config.evolution import EvolutionConfig, default_settings, stored_evolution_config
from mairl.config.training import Config, stored_config
from mairl.config.validation import configure
from mairl.data.demos import Demos
from mairl.data.formats import demos_of_archive
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.policies.external import ExternalPolicy
from mairl.policies.lookup import AnyPolicy, fitted
from mairl.policies.stored import StoredPolicy, read_snapshots
from mairl.storage import archives, runs
from mairl.storage.runs import of_one_run
from mairl.utils import files

EXPERT, SHIPPED, RANDOM = "expert", "shipped_expert", "random"
ORIGINAL, EXTERNAL = "original", "external"
MAX_SLUG_LENGTH = 80

Hyper = tuple[int, int, float]  # d_iters, g_iters and ent_coef


@dataclass(frozen=True, eq=False)
class Entry:
    """One policy in a comparison."""

    name: str  # as the user wrote it
    algo: str
    method: str  # the label that it shares with its other seeds
    seed: int
    policy: AnyPolicy | None  # None for a demonstrator that is known only by its recordings
    epoch: int = 0
    steps: int = 0
    config: Config | EvolutionConfig | None = None  # only mairl's runs and checkpoints have one
    is_run: bool = False
    planned: int = 0  # the epoch that it would have reached, if it stopped early
    snapshots: Sequence["Entry"] = ()  # a run's earlier policies
    demos: Mapping[str, Any] = field(default_factory=dict)  # as its run.json describes them
    trained_on: frozenset[bytes] | None = frozenset()  # episodes' fingerprints, or None if unknown

    @property
    def is_given(self) -> bool:
        """Whether it is one of the user's files, and not the expert or random play."""
        return self.algo not in (EXPERT, SHIPPED, RANDOM)

    @property
    def settings(self) -> dict[str, Any]:
        return self.config.to_json()["settings"] if self.config else {}

    @property
    def hyper(self) -> Hyper | None:
        """The settings that the CoDAIL paper varies, if the method is adversarial."""
        if not isinstance(self.config, Config) or not self.config.method.adversarial:
            return None
        settings = self.config.settings
        return settings.d_iters, settings.g_iters, float(settings.ent_coef)

    def renamed(self, method: str) -> "Entry":
        return replace(self, method=method)


def fingerprints(demos: Demos) -> list[bytes]:
    """A hash of each episode, which does not depend on the file that holds it."""
    obs = [each.astype(np.float32) for each in demos.obs]
    return [
        hashlib.sha256(b"".join(each[end - length : end].tobytes() for each in obs)).digest()
        for end, length in zip(demos.last_rows + 1, demos.lengths, strict=True)
    ]


def checkpoint_entry(name: str, policy: StoredPolicy) -> Entry:
    if policy.archive is None:  # the original code keeps the update only in the file's name
        update = re.search(r"\d{1,9}$", name)
        return Entry(
            name,
            ORIGINAL,
            f"{ORIGINAL} {name}",
            0,
            policy,
            int(update[0]) if update else 0,
            trained_on=None,
        )
    header = policy.archive.header
    with archives.fields_of(policy.archive.path):
        config = (stored_evolution_config if "fitness" in header else stored_config)(
            header, policy.env
        )
        progress = int(header["updates"]), int(header["steps"])
    label = f"{config.algo} @{header['member']}" if "member" in header else config.algo
    entry = Entry(name, config.algo, label, config.settings.seed, policy, *progress, config)
    if isinstance(config, Config) and config.settings.patience and header["complete"]:
        return replace(entry, planned=config.settings.updates)
    return entry


def external_entries(policies: Iterable[ExternalPolicy]) -> list[Entry]:
    found: dict[str, Entry] = {}
    for policy in policies:
        name = next(str(each) for each in files.numbered(policy.name) if str(each) not in found)
        found[name] = Entry(name, EXTERNAL, name, 0, policy, trained_on=None)
    return list(found.values())


def stored_entry(name: str, path: Path, policy: StoredPolicy, env: EnvId) -> Entry:
    """A run or a checkpoint, with the snapshots and demonstrations in its run's folder."""
    entry, run = checkpoint_entry(name, policy), path if path.is_dir() else runs.run_folder(path)
    if path.is_dir():
        snapshots = read_snapshots(path).items()
        saved = [checkpoint_entry(name, fitted(*each, env)) for each in snapshots]
        for each in saved:
            assert each.config and entry.config
            if not of_one_run(each.config.to_json(), entry.config.to_json()):
                raise MairlError(f"{path} holds a snapshot of another run, at update {each.epoch}.")
        earlier = [each for each in saved if each.epoch < entry.epoch]
        entry = replace(entry, is_run=True, snapshots=earlier)
    if entry.config is None or not entry.config.imitates:
        return entry
    if run is None or not runs.read_manifest(run).get("demos"):
        return replace(entry, trained_on=None)
    with archives.fields_of(run / runs.MANIFEST):
        demos = {key: str(runs.read_manifest(run)["demos"][key]) for key in ("name", "sha256")}
    kept = run / runs.DEMOS
    trained_on = (
        frozenset(fingerprints(demos_of_archive(archives.read_archive(kept))))
        if kept.exists()
        else None
    )
    return replace(entry, demos=demos, trained_on=trained_on)


def check_one_env(entries: Iterable[Entry], env: EnvId, args: Mapping[str, Any]) -> None:
    """Runs must have the env's options, but for those that the user sets for all."""
    settled = {key.replace("-", "_") for key in args}
    for entry in entries:
        own = (
            entry.config.env.args
            if entry.config and entry.config.env.name == env.name
            else env.args
        )
        for key in sorted((own.keys() | env.args.keys()) - settled):
            if own.get(key) != env.args.get(key):
                first, second = (f"{key}={json.dumps(each.get(key))}" for each in (own, env.args))
                raise MairlError(
                    f"{entry.name} was trained with {first}, and another run with {second}. "
                    f"Compare them separately, or set it for all with --env-arg {second}."
                )


def distinguishing_settings(entry: Entry) -> dict[str, tuple[Any, bool]]:
    """Whatever can differ between two runs of one algo, as (value, whether it is the default)."""
    config = entry.config
    if config is None:
        return {}
    own: dict[str, tuple[Any, bool]]
    if isinstance(config, EvolutionConfig):
        own = {"fitness": (config.fitness, config.fitness == "return")}
        defaults = default_settings(config.search, config.preset, config.env)
    else:
        plain = configure(config.imitates, config.algo, None, None, config.env, {})
        own = {"disc_type": (config.disc_type, config.disc_type == plain.disc_type)}
        digest = hashlib.sha256(repr(config.declared).encode()).hexdigest()[:8]
        own["geometry"] = digest, config.declared is None
        where = config.algo, config.disc_type, config.preset, config.env
        defaults = asdict(configure(config.imitates, *where, {}).settings)
    return {
        **own,
        "preset": (config.preset, config.preset is None),
        **{
            name: (value, value == defaults[name])
            for name, value in entry.settings.items()
            if name != "seed"
        },
        **{name: (value, False) for name, value in config.env.args.items()},
    }


def with_methods(entries: Sequence[Entry]) -> list[Entry]:
    """Label each entry by its algo, and by what sets it apart from others of that algo."""

    def add_differences(
        entries: Sequence[Entry], found: Sequence[Mapping[str, Any]]
    ) -> list[Entry]:
        labelled = []
        for entry, own in zip(entries, found, strict=True):
            same_method = [
                f for e, f in zip(entries, found, strict=True) if e.method == entry.method
            ]
            words = [
                f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
                for name, (value, is_default) in own.items()
                if not is_default
                and any(each.get(name, [value])[0] != value for each in same_method)
            ]
            labelled.append(entry.renamed(" ".join([entry.method, *words])))
        return labelled

    entries = add_differences(entries, [distinguishing_settings(each) for each in entries])
    names = {each.demos.get("sha256", ""): each.demos.get("name", "unknown") for each in entries}
    if len(set(names.values())) < len(names):
        names = {sha256: f"{name}:{sha256[:8]}" for sha256, name in names.items()}
    sources = [{"demos": (names[each.demos.get("sha256", "")], False)} for each in entries]
    entries = add_differences(entries, sources)
    entries = add_differences(
        entries, [{"epoch": (each.planned or each.epoch, False)} for each in entries]
    )
    order = list(dict.fromkeys(each.method for each in entries))
    return sorted(entries, key=lambda each: (order.index(each.method), each.seed))


def slugs(methods: Iterable[str]) -> dict[str, str]:
    """Each method as a part of a file's name."""
    found: dict[str, str] = {}
    for method in dict.fromkeys(methods):
        plain = re.sub(r"[^a-z0-9_.=]+", "-", method.lower())[:MAX_SLUG_LENGTH]
        found[method] = next(str(p) for p in files.numbered(plain) if str(p) not in found.values())
    return found
