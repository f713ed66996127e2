"""The tables of methods and searches. Code branches on their fields, never on their names."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mairl.environments.spec import Spec


class Stack(NamedTuple):
    """The sizes of discriminator networks that are computed together."""

    size: int
    obs_inputs: int
    inputs: int
    outputs: int


class Method(NamedTuple):
    # "none" is cloning alone and "constant" is -1 a step. The rest come from a discriminator
    # with logit z and D = sigmoid(z): log D, z, AIRL's g, and +-(2D - 1) for two opponents.
    reward: Literal["env", "none", "constant", "log_d", "logit", "g", "zero_sum"]
    # What an agent's discriminator reads.
    obs: Literal["own", "all"] = "own"
    actions: Literal["none", "own", "all"] = "own"
    # A network for each agent, one network with an output for each, or one output for all.
    outputs: Literal["own_network", "own_output", "shared"] = "own_network"
    shaped: bool = False  # z = g + gamma h' - h - log pi, in place of the network's output
    opponent_model: bool = False

    @property
    def imitates(self) -> bool:
        return self.reward != "env"

    @property
    def rolls_out(self) -> bool:
        return self.reward != "none"

    @property
    def adversarial(self) -> bool:
        return self.reward not in ("env", "none", "constant")

    @property
    def on_policy_discriminator(self) -> bool:
        """Whether a discriminator trains on the learner's own episodes."""
        return self.adversarial and self.reward != "zero_sum"

    def suits(self, spec: Spec) -> bool:
        """Opposite rewards need exactly two agents, and an opponent model at least two."""
        count = len(spec.agents)
        return count == 2 if self.reward == "zero_sum" else count > self.opponent_model

    @property
    def can_skip_actions(self) -> bool:
        """Whether its reward is the same method's when it reads observations alone."""
        return self.shaped or self.reward == "log_d"

    def stacks(self, spec: Spec, widths: Sequence[int]) -> list[Stack]:
        """`widths` are those of each group's observations, as networks read them."""
        all_obs, all_actions = spec.joint_width(widths), sum(spec.action_sizes)
        if self.outputs != "own_network":
            outputs = 1 if self.outputs == "shared" else len(spec.agents)
            return [Stack(1, all_obs, all_obs + all_actions * (self.actions != "none"), outputs)]
        stacks = []
        for group, width in zip(spec.groups, widths, strict=True):
            obs = all_obs if self.obs == "all" else width
            actions = {"none": 0, "own": group.action_size, "all": all_actions}[self.actions]
            stacks.append(Stack(group.size, obs, obs + actions, 1))
        return stacks


# Keyed by algo, then by discriminator type; the first type is the default.
METHODS: Mapping[str, Mapping[str | None, Method]] = {
    "mack": {None: Method("env")},
    "mack_om": {None: Method("env", opponent_model=True)},
    "bc": {None: Method("none")},
    "constant": {None: Method("constant")},
    "gail": {
        "decentralized": Method("log_d", "own", "own"),
        "decentralized-all": Method("log_d", "all", "all"),
        "centralized": Method("log_d", "all", "all", "own_output"),
        "single": Method("log_d", "all", "all", "shared"),
        "zero-sum": Method("zero_sum", "all", "all", "shared"),
    },
    "airl": {
        "decentralized": Method("g", "own", "own", shaped=True),
        "decentralized-all": Method("g", "all", "all", shaped=True),
    },
    "ncdail": {
        "decentralized": Method("logit", "own", "all"),
        "decentralized-all": Method("logit", "all", "all"),
    },
    "codail": {
        "decentralized": Method("logit", "own", "all", opponent_model=True),
        "decentralized-all": Method("logit", "all", "all", opponent_model=True),
    },
}


class Search(NamedTuple):
    """How evolution goes from one generation to the next."""

    selects: bool = False  # the fittest become parents, and a genome is a chain of seeds
    safe: bool = False  # each mutation's size is searched, to stay within a divergence
    archives: bool = False  # a grid keeps the fittest of each kind


SEARCHES: Mapping[str, Search] = {
    "ga": Search(selects=True),
    "gasm": Search(selects=True, safe=True),
    "map-elites": Search(archives=True),
}


def algos(imitating: bool) -> list[str]:
    return [
        algo
        for algo, rows in METHODS.items()
        if all(row.imitates == imitating for row in rows.values())
    ]
