"""The inputs of a search, checked before any work: the agents, the network and the fitness."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from mairl.config.evolution import EvolutionConfig, Fitness, configure_evolution
from mairl.config.training import Identical, owners_of
from mairl.data.demos import Demos
from mairl.environments.registry import has_expert
from mairl.environments.spec import EnvId, Spec
from mairl.errors import MairlError
from mairl.evolution.descriptors import Measure, choose_measures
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
from mairl.policies.stored import (
    StoredPolicy,
    StoredReward,
    check_plays_in,
    policy_for,
    random_policy,
    read_reward,
)
from mairl.utils.device import require_memory
from mairl.utils.parsers import listed

COPIES_OF_WEIGHTS = 4  # parents, noise, children, and the same as tensors
COPIES_OF_STEPS = 3


class Request(NamedTuple):
    """The user's inputs that are not settings."""

    first: StoredPolicy | None  # --init
    demos: Demos | None
    reward: object
    agents: object
    opponent: object
    descriptors: object
    awaits_demos: bool = False  # whether an earlier job of a sweep will record them


@dataclass(frozen=True)
class SearchProblem:
    config: EvolutionConfig
    layout: GenomeLayout
    has_start: bool  # whether the search starts from --init
    demos: Demos | None = None
    reward: StoredReward | None = None
    measures: Sequence[Measure] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        descriptors = [each.to_json() for each in self.measures]
        return self.config.to_json() | {"descriptors": descriptors, "has_start": self.has_start}

    @property
    def episode_bytes(self) -> int:
        """The memory of one member's `n_repeats` episodes."""
        settings, spec = self.config.settings, self.config.env.spec
        row = 2 * sum(spec.obs_sizes) + sum(spec.action_sizes) + 4 * len(spec.agents)
        return 4 * row * settings.n_repeats * (settings.max_steps or spec.horizon)

    @property
    def member_bytes(self) -> int:
        """A member's peak memory in play, when agents that share weights each hold a copy."""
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
    """The fixed policy of the agents that do not evolve, as a policy's "substitutes" field."""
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


def shared_weights_of(start: Fields) -> Identical | None:
    """Neighbouring agents whose weights are equal in --init keep sharing them."""
    found: list[bool] = []
    for actor, gru in zip_longest(start["actors"], start.get("grus", ()), fillvalue=()):
        same = [(layer[1:] == layer[:-1]).all(axis=(1, 2)) for layer in (*actor, *gru)]
        found += [False, *np.all(same, axis=0).tolist()]
    return tuple(found) if any(found) else None


def settings_from_init(start: Fields) -> dict[str, Any]:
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
        "identical": shared_weights_of(start),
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
    """Per agent, which set of weights it uses within its group, or -1 if it does not evolve."""
    found = np.full(len(spec.agents), -1)
    for group, owners in zip(spec.groups, owners_of(spec, config.settings.identical), strict=True):
        evolves = np.isin(range(len(found))[group.agents], config.agents)
        found[group.agents][evolves] = np.unique(np.array(owners)[evolves], return_inverse=True)[1]
    return found


def check_grid(bins: Sequence[int], size: int) -> None:
    cells = math.prod(bins)
    # Twice the grid's size, since a checkpoint copies the elites.
    what = f"a grid of {cells:,} cells with {size:,} weights each"
    require_memory(8 * cells * (size + 2), what, "Use fewer bins, or a smaller network.")


def check_memory(problem: SearchProblem) -> None:
    settings, size = problem.config.settings, problem.layout.size
    if problem.config.search.has_grid:
        check_grid([each.bins for each in problem.measures], size)
    kept = problem.episode_bytes * problem.config.search.keeps_episodes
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
        fitness, reward = "learned reward", read_reward(request.reward, "--reward")
        check_plays_in(request.reward, reward.config.env, env, named=True)
    agents = choose_agents(env, request.agents, fitness != "return")
    substitutes = substitutes_for(env, agents, request)
    start = request.first and playing_for(request.first.fields, agents)
    config = configure_evolution(
        algo, preset, env, options, fitness, agents, settings_from_init(start) if start else None
    )
    measures = []
    if request.descriptors is not None and "descriptors" not in config.search.options:
        raise MairlError(f"--descriptors cannot affect {algo}: it has no grid. Leave it out.")
    if config.search.has_grid or request.descriptors is not None:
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
