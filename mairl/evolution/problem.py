"""What is to be evolved and how it is judged, read and checked before any work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from mairl.config.evolution import EvolutionConfig, Fitness, configure_evolution
from mairl.config.shared_weights import Identical, owners_of
from mairl.data.demos import Demos
from mairl.environments.registry import has_expert
from mairl.environments.spec import EnvId, Spec
from mairl.errors import MairlError
from mairl.evolution.descriptors import choose_measures
from mairl.evolution.map_elites import check_grid
from mairl.evolution.measures import Measure
from mairl.policies.fields import (
    DETERMINISTIC,
    TANH,
    Fields,
    hidden_widths,
    is_scaled,
    output_width,
    playing_for,
)
from mairl.policies.genomes import GenomeLayout
from mairl.policies.stored import StoredPolicy, check_plays_in, policy_for, random_policy
from mairl.policies.stored_rewards import StoredReward, read_reward
from mairl.utils.device import require_memory
from mairl.utils.parsers import listed

COPIES_OF_WEIGHTS = 4  # parents, noise, children, and the same as tensors
COPIES_OF_STEPS = 3


class Request(NamedTuple):
    """As the user gave them."""

    first: StoredPolicy | None
    demos: Demos | None
    reward: object
    agents: object
    opponent: object
    descriptors: object
    awaits_demos: bool = False  # which an earlier job of a sweep will record


@dataclass(frozen=True)
class SearchProblem:
    config: EvolutionConfig
    layout: GenomeLayout
    has_start: bool  # whether the layout's template is a policy that was given
    demos: Demos | None = None
    reward: StoredReward | None = None
    measures: Sequence[Measure] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        descriptors = [each.to_json() for each in self.measures]
        return self.config.to_json() | {"descriptors": descriptors, "has_start": self.has_start}

    @property
    def episode_bytes(self) -> int:
        """Of one member's round of episodes."""
        settings, spec = self.config.settings, self.config.env.spec
        row = 2 * sum(spec.obs_sizes) + sum(spec.action_sizes) + 4 * len(spec.agents)
        return 4 * row * settings.n_repeats * (settings.max_steps or spec.horizon)

    @property
    def member_bytes(self) -> int:
        """At the peak, while it plays. Agents that share weights each hold a copy then."""
        nets = (net for name in ("grus", "actors") for net in self.layout.template.get(name, ()))
        weights = sum(layer.size for net in nets for layer in net)
        return COPIES_OF_WEIGHTS * 4 * weights + COPIES_OF_STEPS * self.episode_bytes


def choose_agents(env: EnvId, given: object, imitating: bool) -> tuple[int, ...]:
    everyone = tuple(range(len(env.spec.agents)))
    if given is None:
        return env.sides[0] if env.sides and not imitating else everyone
    names = listed(lambda _, name: str(name))("--agents", given)
    chosen = {i for name in names for i in env.teams.get(name) or [env.spec.agent_index(name)]}
    if not imitating and sum(bool(chosen & set(side)) for side in env.sides) > 1:
        raise MairlError(
            f"--agents has both sides of {env.name}, whose returns work against each other. "
            f"Choose one: {', '.join(env.teams)}."
        )
    return tuple(sorted(chosen))


def substitutes_for(env: EnvId, agents: Sequence[int], request: Request) -> tuple[Any, ...]:
    others = np.array([index not in agents for index in range(len(env.spec.agents))], np.float32)
    if not others.any():
        if request.opponent is not None:
            raise MairlError(
                "--opponent cannot act while all agents evolve. Name some in --agents."
            )
        return ()
    if request.opponent is None and request.first is None and not has_expert(env):
        raise MairlError(
            f"only {', '.join(env.spec.agents[i] for i in agents)} will evolve. Give the others a "
            "policy with --opponent: a run, or 'random'."
        )
    fixed = request.first if request.opponent is None else None
    fixed = fixed or policy_for("expert" if request.opponent is None else request.opponent, env)
    return ((others, playing_for(fixed.fields, np.flatnonzero(others).tolist())),)


def shared_in(start: Fields) -> Identical | None:
    """Neighbours whose weights are equal go on sharing them."""
    found: list[bool] = []
    for actor, gru in zip_longest(start["actors"], start.get("grus", ()), fillvalue=()):
        same = [(layer[1:] == layer[:-1]).all(axis=(1, 2)) for layer in (*actor, *gru)]
        found += [False, *np.all(same, axis=0).tolist()]
    return tuple(found) if any(found) else None


def settled_by(start: Fields) -> dict[str, Any]:
    if start["substitutes"]:
        raise MairlError(
            "--init has two policies among the agents that would evolve. Give --agents one side."
        )
    traits = start.get("traits", ())
    return {
        "hidden": hidden_widths(start),
        "normalize_obs": is_scaled(start),
        "policy": "deterministic" if DETERMINISTIC in traits else "stochastic",
        "activation": "tanh" if TANH in traits else "relu",
        "recurrent": bool(start.get("grus")),
        "identical": shared_in(start),
        "init_step": 1.0,
    }


def zero_policy(config: EvolutionConfig) -> Fields:
    settings, deterministic = config.settings, config.settings.policy == "deterministic"
    actors, grus, units = [], [], settings.hidden[0]
    for group in config.env.spec.groups:
        widths = [group.obs_size, *settings.hidden, output_width(group.action, deterministic)]
        shapes = [(group.size, inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        if settings.recurrent:
            gates = [(group.size, inputs + 1, 3 * units) for inputs in widths[:2]]
            grus.append(tuple(np.zeros(shape, np.float32) for shape in gates))
        actors.append(tuple(np.zeros(shape, np.float32) for shape in shapes[len(grus) > 0 :]))
    traits = (TANH,) * (settings.activation == "tanh") + (DETERMINISTIC,) * deterministic
    nets = {"actors": tuple(actors), "grus": tuple(grus), "traits": traits}
    return random_policy(config.env).fields | nets


def evolving_owners(spec: Spec, config: EvolutionConfig) -> np.ndarray:
    found = np.full(len(spec.agents), -1)
    for group, owners in zip(spec.groups, owners_of(spec, config.settings.identical), strict=True):
        evolves = np.isin(range(len(found))[group.agents], config.agents)
        found[group.agents][evolves] = np.unique(np.array(owners)[evolves], return_inverse=True)[1]
    return found


def check_memory(problem: SearchProblem) -> None:
    settings, size = problem.config.settings, problem.layout.size
    if problem.config.search.archives:
        check_grid([each.bins for each in problem.measures], size)
    kept = problem.episode_bytes * problem.config.search.safe
    require_memory(
        settings.pop_size * (COPIES_OF_WEIGHTS * 4 * size + kept) + problem.member_bytes,
        f"{settings.pop_size:,} members of {size:,} weights, "
        f"with {settings.n_repeats:,} episodes each,",
        "Lower --pop-size, --hidden or --n-repeats.",
    )


def make_problem(
    algo: str, preset: str | None, env: EnvId, request: Request, options: Mapping[str, Any]
) -> SearchProblem:
    fitness: Fitness = "likeness" if request.demos or request.awaits_demos else "return"
    reward = None
    if request.reward is not None:
        fitness, reward = "learned reward", read_reward(request.reward)
        check_plays_in(request.reward, reward.config.env, env, named=True)
    agents = choose_agents(env, request.agents, fitness != "return")
    substitutes = substitutes_for(env, agents, request)
    start = request.first and playing_for(request.first.fields, agents)
    config = configure_evolution(
        algo, preset, env, options, fitness, agents, settled_by(start) if start else None
    )
    measures = []
    if config.search.selects and request.descriptors is not None:
        raise MairlError(f"--descriptors cannot affect {algo}: it has no grid. Leave it out.")
    if config.search.archives or request.descriptors is not None:
        sets_bins = options.get("bins") is not None
        measures = choose_measures(config, request.descriptors, sets_bins, request.demos)
    hidden = config.settings.hidden
    most = 3 * len(env.spec.agents) * sum(map(math.prod, pairwise([*hidden[:1], *hidden])))
    require_memory(4 * most, "one policy", "Lower --hidden.")
    template = (start or zero_policy(config)) | {"substitutes": substitutes}
    layout = GenomeLayout(env.spec, template, evolving_owners(env.spec, config))
    problem = SearchProblem(config, layout, bool(start), request.demos, reward, measures)
    check_memory(problem)
    return problem
