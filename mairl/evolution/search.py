"""The options that all searches share: those of the policy, of its episodes and of its tests."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

from mairl.config import networks
from mairl.config.parts import Ineffective, Part, Values, option
from mairl.config.task import SHORT_EPISODE, where
from mairl.environments.spec import EnvId
from mairl.errors import MairlError
from mairl.networks.team import like_agents
from mairl.utils.parsers import ROWS, flag, one_of, whole

Fitness = Literal["return", "likeness", "learned reward"]

ANT = "gym/Ant-v5"
LENGTHS = ("max_steps", "test_steps", "final_steps")
STEPS = whole(1, 10**7)
FEWEST_REPEATS = 4
ANT_POLICY: Values = {"policy": "deterministic", "hidden": (32,) * 4, "activation": "tanh"}
ANT_POLICY |= {"normalize_obs": False, "max_steps": 500, "test_steps": 1000, "iso_sigma": 0.05}
# Envs that step in Python are slow, so they get smaller searches.
EXTERNAL: Values = {"max_iter": 50, "pop_size": 48, "n_repeats": 2, "truncation_size": 6}
EXTERNAL |= {"step_size": 0.1, "num_tests": 50, "test_interval": 5}
# Steps as large as those from zero weights would undo the policy given as --init.
WITH_INIT = {"step_size": 0.01, "iso_sigma": 0.005, "sigma": 0.01, "weight_decay": 0.0}


class Scoring(Part):
    """What `mairl.Population` needs, where the user does the searching."""

    name = "population"
    env: EnvId
    preset: str | None
    fitness: Fitness
    agents: tuple[int, ...]  # those that evolve
    init: Mapping[str, Any] | None  # the options that --init settles
    changed: tuple[str, ...] = ()  # the options that the user has changed

    seed: int = option(0, "seed of every random draw", whole(0))
    pop_size: int = option(256, "members of a generation", ROWS)
    n_repeats: int = option(
        16,
        "episodes per member, from the same starts for all; by default fewer if they are long",
        ROWS,
    )
    max_steps: int | None = option(None, "end those episodes after this many steps", STEPS)
    f_F: str = option("mean", "fitness over episodes: mean or max", one_of("mean", "max"))
    absorbing_state: bool = option(True, "make likeness to --demos count when episodes terminate")
    policy: str = option(
        "stochastic", "stochastic or deterministic", one_of("stochastic", "deterministic")
    )
    network: str = networks.NETWORK
    hidden: tuple[int, ...] = networks.hidden((32,))
    activation: str = option("relu", "relu or tanh", one_of("relu", "tanh"))
    recurrent: bool = networks.RECURRENT
    identical: tuple[bool, ...] | None = networks.IDENTICAL
    normalize_obs: bool = networks.NORMALIZE_OBS
    # Options of some subclasses.
    batch_size: int | None = None
    bins, reevaluations, top_paths, save_gif = 10, 0.0, 0, False

    has_grid: ClassVar = False
    keeps_episodes: ClassVar = False  # whether its emitter needs the episodes' steps
    adapts: ClassVar = False  # these three are as an emitter's
    on_ant: ClassVar[Values] = {}
    with_init: ClassVar[Values] = {}

    @property
    def emitter(self) -> Any:
        """Return the part that makes the members."""
        return self

    @property
    def imitates(self) -> bool:
        return self.fitness != "return"

    @property
    def starts_trained(self) -> bool:
        return bool(self.init) and self.preset != "paper"

    @property
    def reevaluated(self) -> int:
        """Return the most elites that a generation evaluates beside its `pop_size` members."""
        return math.ceil(self.reevaluations * self.pop_size)

    @property
    def generation_size(self) -> int:
        """Return the number of policies evaluated in a generation, re-evaluations included."""
        return self.pop_size + self.reevaluated + bool(self.reevaluations)

    @property
    def episode_bytes(self) -> int:
        """Return the memory of one member's `n_repeats` episodes."""
        spec = self.env.spec
        row = 2 * sum(spec.obs_sizes) + sum(spec.action_sizes) + 4 * len(spec.agents)
        return 4 * row * self.n_repeats * (self.max_steps or spec.horizon)

    def env_for(self, steps: int | None = None) -> EnvId:
        """Return the env with episodes cut after `steps`, and in which a NaN is not an error."""
        spec = replace(self.env.spec, horizon=steps or self.env.spec.horizon)
        return replace(self.env, spec=spec, allows_non_finite=True)

    def to_json(self) -> dict[str, Any]:
        named = {"algo": self.name, "disc_type": None, "preset": self.preset}
        own = {"settings": self.settings, "changed": self.changed, "fitness": self.fitness}
        return named | self.env.to_json() | own | {"imitates": self.imitates, "agents": self.agents}

    def task_defaults(self) -> Values:
        env, emitter = self.env, self.emitter
        return where(
            (self.preset is None, {"identical": like_agents(env)}),
            (self.fitness != "likeness", {"absorbing_state": False}),
            (env.external, EXTERNAL),
            (env.name == ANT, ANT_POLICY | emitter.on_ant),
            (self.starts_trained, WITH_INIT),
            (self.starts_trained and not env.external, emitter.with_init),
        )

    def implied_defaults(self, usual: Values) -> Values:
        horizon = self.env.spec.horizon
        needs_layer = self.recurrent or self.activation != usual["activation"]
        # A long episode averages out its own luck, so a member gets about as many steps in all.
        steps = max(min(self.max_steps or horizon, horizon), SHORT_EPISODE)
        repeats = max(
            math.ceil(usual["n_repeats"] * SHORT_EPISODE / steps),
            min(usual["n_repeats"], FEWEST_REPEATS),
        )
        return {name: min(usual[name], horizon) for name in LENGTHS if usual.get(name)} | where(
            (needs_layer and not usual["hidden"], {"hidden": Scoring.hidden}),
            (not self.env.external, {"n_repeats": repeats}),
        )

    def ineffective(self) -> Ineffective:
        one_episode = self.n_repeats == 1 and not self.batch_size
        return {
            "f_F": (
                (True, "on likeness, which pools the episodes")
                if self.fitness == "likeness"
                else (one_episode, "on one episode")
            ),
            "absorbing_state": (self.fitness != "likeness", "on a return"),
            "activation": (len(self.hidden) == self.recurrent, "with no dense hidden layer"),
        }

    def check(self) -> None:
        env = self.env
        for name in LENGTHS:
            if (steps := getattr(self, name, None) or 0) > env.spec.horizon:
                remedy = ", or raise that with --env-arg max_episode_steps=N" * env.external
                raise MairlError(
                    f"{flag(name)} {steps} is past the {env.spec.horizon} steps that {env.name} "
                    f"allows. Lower it{remedy}."
                )
        networks.check_actor(self.recurrent, self.hidden, self.identical, env.spec)


class Search(Scoring):
    max_iter: int = option(200, "generations", whole(1))
    num_tests: int = option(250, "episodes in a test of the fittest member", ROWS)
    test_steps: int | None = option(None, "end a test's episodes after this many steps", STEPS)
    test_interval: int = option(10, "generations between tests", whole(1))
    log_interval: int = option(1, "generations between rows of metrics", whole(1))
    top_paths: int = option(0, "keep this many of the best episodes", whole(0, 10**4))
    debug: bool = option(False, "write every member's fitness to log.txt")
