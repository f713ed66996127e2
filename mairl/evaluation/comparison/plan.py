"""The inputs of a comparison, read and checked before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mairl.data.demo_files import DemoFiles
from mairl.data.demos import Demos, keep_episodes, mismatch_of_ends
from mairl.data.scenes import has_positions
from mairl.environments.registry import Name
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.evaluation.comparison import entries
from mairl.evaluation.comparison.entries import EXPERT, RANDOM, SHIPPED, Entry
from mairl.evaluation.comparison.views import Features, View, choose_view
from mairl.policies.stored import find_policies, is_built_in, policy_for, random_policy
from mairl.storage import runs
from mairl.utils import files


class Options(NamedTuple):
    episodes: int  # 0 until the env's default is known
    seed: int
    kl_formula: str
    held_out: bool
    features: Features = None
    workers: object = None


@dataclass(frozen=True)
class Plan:
    env: EnvId
    options: Options
    entries: list[Entry]  # the user's policies, without the demonstrator and random play
    expert: Entry
    random: Entry
    names_expert: bool  # whether the user gave the demonstrator as a POLICY too
    demos_name: str
    demonstrator_name: str
    demos: Demos
    view: View
    warning_texts: list[str]  # how the demonstrations differ from the env
    fresh: bool  # whether new episodes of the demonstrator stand in for the demonstrations
    mismatch: str | None  # set if the demonstrations' episodes end by other rules than the env's
    overlap: Mapping[str, str]  # by run, whether it was trained on the episodes compared against

    @property
    def traj_limitation(self) -> int:
        limits = [each.settings.get("traj_limitation", 0) for each in self.entries]
        return max(limits, default=0) or self.demos.episodes

    @property
    def epoch(self) -> int:
        return max((each.epoch for each in self.entries), default=0)


def training_overlap(entry: Entry, compared: Sequence[bytes]) -> str:
    if entry.trained_on is None:
        return "unknown" if compared else "held out"
    count = sum(each in entry.trained_on for each in compared)
    return (
        "held out" if not count else "trained on" if count == len(compared) else "partly trained on"
    )


def held_out_episodes(demos: Demos, name: str, named: Sequence[Entry]) -> Demos:
    seen: set[bytes] = set()
    remedy = "Give other demonstrations as --demos, or the policy that made them as --demonstrator."
    for entry in named:
        if entry.trained_on is None:
            raise MairlError(
                f"--held-out: what {entry.name} was trained on is unknown without its run's "
                f"demos.npz. Give the whole run, or leave the option out. {remedy}"
            )
        seen |= entry.trained_on
    kept = np.array([each not in seen for each in entries.fingerprints(demos)])
    if not kept.any():
        raise MairlError(f"--held-out: every episode of {name} was trained on. {remedy}")
    return keep_episodes(demos, kept)


def name_of(policy: object) -> str:
    if policy is None or is_built_in(policy):
        return "the shipped expert" if policy == EXPERT else str(policy)
    return runs.short_names([files.as_path(policy, "--demonstrator")])[0]


def make_plan(
    policies: Sequence[object],
    opened: DemoFiles,
    demonstrator: object,
    env_id: Name | None,
    args: Mapping[str, Any],
    options: Options,
) -> Plan:
    if demonstrator is None and opened.shipped:
        demonstrator = EXPERT
    given = {p if is_built_in(p) else files.as_path(p, "POLICY").resolve(): p for p in policies}
    env, found = find_policies(list(given.values()), env_id, args, opened.env, options.workers)
    reference, name = opened.in_env(env), opened.name
    expert_policy = None if demonstrator is None else policy_for(demonstrator, env)
    options = options._replace(episodes=options.episodes or env.usual_episodes)

    pairs = zip(given.values(), found, strict=True)
    stored = {files.as_path(p, "POLICY"): policy for p, policy in pairs if not is_built_in(p)}
    names = runs.short_names(list(stored))
    named = [entries.stored_entry(n, *pair) for n, pair in zip(names, stored.items(), strict=True)]
    entries.check_one_env(named, env, args)
    named = entries.with_methods(named)
    if EXPERT in given and demonstrator != EXPERT:
        shipped = found[list(given).index(EXPERT)]
        named.append(Entry(SHIPPED, SHIPPED, SHIPPED, options.seed, shipped))

    mismatch = mismatch_of_ends(reference)
    lacks_positions = env.particles and options.features is None and not has_positions(reference)
    fresh = expert_policy is not None and bool(options.held_out or mismatch or lacks_positions)
    if options.held_out and not fresh:
        reference = held_out_episodes(reference, name, named)
    compared = [] if fresh else entries.fingerprints(reference)
    return Plan(
        env=env,
        options=options,
        entries=named,
        expert=Entry(name, EXPERT, EXPERT, options.seed, expert_policy),
        random=Entry(RANDOM, RANDOM, RANDOM, options.seed, random_policy(env)),
        names_expert=EXPERT in given and demonstrator == EXPERT,
        demos_name=name,
        demonstrator_name=name_of(demonstrator),
        demos=reference,
        view=choose_view(reference, options.features, fresh),
        warning_texts=[] if fresh else opened.warning_texts(reference),
        fresh=fresh,
        mismatch=mismatch,
        overlap={each.name: training_overlap(each, compared) for each in named if each.is_given},
    )
