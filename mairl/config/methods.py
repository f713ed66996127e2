"""The table of methods, with what must be known of each before TensorFlow is loaded."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from mairl.environments.spec import Spec
from mairl.networks.network import Block


class Stack(NamedTuple):
    """The sizes of discriminator networks that are computed together."""

    size: int
    obs_inputs: int
    inputs: int
    outputs: int
    blocks: tuple[Block, ...] = ()  # of the observations that lead its input


class Method(NamedTuple):
    """A line of the table. Checks of options and of stored files read its fields."""

    # Where the policy's reward comes from. "none" is cloning alone, and "constant" is -1 a step.
    reward: Literal["env", "none", "constant", "learned"]
    algorithm: str = ""  # of a learned reward: "file:Class" in mairl/algorithms
    # Whose observations and actions an agent's discriminator reads.
    obs: Literal["own", "all"] = "own"
    actions: Literal["none", "own", "all"] = "own"
    # A network for each agent, one network with an output for each, or one output for all.
    outputs: Literal["own_network", "own_output", "shared"] = "own_network"
    can_skip_actions: bool = False  # it takes --state-only
    shaped: bool = False  # it has AIRL's network h, and AIRL's options
    zero_sum: bool = False  # it needs two opposed agents, and trains on no rollouts
    opponent_model: bool = False
    correlated: bool = False  # its agents can act in turn
    queries_expert: bool = False  # it takes --expert, who labels the learner's episodes
    closed_loop: bool = False  # it fits its own rollouts to tracks, through their kinematics

    @property
    def imitates(self) -> bool:
        return self.reward != "env"

    @property
    def rolls_out(self) -> bool:
        return self.reward != "none"

    @property
    def interacts(self) -> bool:
        """Whether it trains in the env, by reinforcement learning or not."""
        return self.rolls_out or self.queries_expert or self.closed_loop

    @property
    def adversarial(self) -> bool:
        return self.reward == "learned"

    @property
    def on_policy_discriminator(self) -> bool:
        """Whether a discriminator trains on the learner's own episodes."""
        return self.adversarial and not self.zero_sum

    def suits(self, spec: Spec) -> bool:
        """Opposite rewards need exactly two agents, and an opponent model at least two."""
        count = len(spec.agents)
        return count == 2 if self.zero_sum else count > self.opponent_model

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


GAIL = Method("learned", "gail:Gail", can_skip_actions=True)
AIRL = Method("learned", "airl:Airl", can_skip_actions=True, shaped=True)
NCDAIL = Method("learned", "codail:Ncdail", actions="all")
CODAIL = Method("learned", "codail:Codail", actions="all", opponent_model=True, correlated=True)


def decentralized(method: Method) -> dict[str | None, Method]:
    """A network for each agent, on its own observation or on those and the actions of all."""
    return {"decentralized": method, "decentralized-all": method._replace(obs="all", actions="all")}


# By --algo, then by --disc-type. The first type is the default.
METHODS: Mapping[str, Mapping[str | None, Method]] = {
    "mack": {None: Method("env")},
    "mack_om": {None: Method("env", opponent_model=True)},
    "bc": {None: Method("none")},
    "dagger": {None: Method("none", queries_expert=True)},
    "variety": {None: Method("none", closed_loop=True)},
    "constant": {None: Method("constant")},
    "gail": {
        **decentralized(GAIL),
        "centralized": GAIL._replace(obs="all", actions="all", outputs="own_output"),
        "single": GAIL._replace(obs="all", actions="all", outputs="shared"),
        "zero-sum": Method("learned", "gail:ZeroSumGail", "all", "all", "shared", zero_sum=True),
    },
    "airl": decentralized(AIRL),
    "ncdail": decentralized(NCDAIL),
    "codail": decentralized(CODAIL),
}


def algos(imitating: bool) -> list[str]:
    return [
        algo
        for algo, rows in METHODS.items()
        if all(row.imitates == imitating for row in rows.values())
    ]
