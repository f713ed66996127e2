"""Training options: each one's meaning, range and the methods that it can affect."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from mairl.environments.symmetries import AUTO, EVERY
from mairl.errors import MairlError, unknown
from mairl.networks.table import MLP, parse_network
from mairl.utils.parsers import (
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    ROWS,
    WIDTHS,
    Parser,
    flag,
    hidden_widths,
    listed,
    number,
    one_of,
    parse_bool,
    whole,
)


def symmetry_list(name: str, value: Any) -> str:
    if not isinstance(value, str | list | tuple):
        raise MairlError(f"{name} takes auto, all, none or names, not {value!r}.")
    return ",".join(listed(lambda _, word: str(word))(name, value))


def weight_or_auto(name: str, value: Any) -> float | str:
    if isinstance(value, str) and value.isalpha():
        return one_of(AUTO)(name, value.lower())
    return NON_NEGATIVE(name, value)


class Scope(NamedTuple):
    """The methods that an option can affect, and why it cannot affect the others."""

    covers: Callable[[Any], bool]  # of a row of the table of methods, or of searches
    reason: str


ALL = Scope(lambda method: True, "")
ROLLOUTS = Scope(lambda method: method.rolls_out, "it does no reinforcement learning")
INTERACTION = Scope(lambda method: method.interacts, "it takes no environment steps")
IMITATION = Scope(lambda method: method.imitates, "it reads no demonstrations")
BC_THEN_ROLLOUTS = Scope(
    lambda method: method.imitates and method.rolls_out, "it has no rollouts that follow cloning"
)
ADVERSARIAL = Scope(lambda method: method.adversarial, "it has no discriminator")
ON_POLICY = Scope(
    lambda method: method.on_policy_discriminator, "it has no discriminator that trains on rollouts"
)
SHAPED = Scope(lambda method: method.shaped, "it has no g and h, as airl has")
UNSHAPED = Scope(
    lambda method: method.on_policy_discriminator and not method.shaped, "its reward is no log of D"
)
STATES = Scope(lambda method: method.can_skip_actions, "it has no reward of states alone")

CLOSED_LOOP = Scope(lambda method: method.closed_loop, "it has no variety loss")
REPEATED = Scope(
    lambda method: method.rolls_out or method.queries_expert, "it takes one step on each batch"
)
CORRELATED = Scope(lambda method: method.correlated, "its agents act independently")

NETWORK_HELP = (
    "what reads an observation: mlp, attention, cnn, or a module:factory of a Keras layer; auto "
    "takes cnn for images and attention for a Sequence space"
)


class Option(NamedTuple):
    parse: Parser
    scope: Scope
    help: str


def option(default: Any, parse: Parser, scope: Scope, help: str) -> Any:
    return field(default=default, metadata={"option": Option(parse, scope, help)})


def preset_only(scope: Scope, help: str, default: Any = False, parse: Parser = parse_bool) -> Any:
    """A setting that presets change and runs store, and that has no option."""
    return field(default=default, metadata={"option": Option(parse, scope, help), "fixed": True})


@dataclass(frozen=True)
class Settings:
    """Every setting of training. `presets.py` changes these values for a new run.

    A stored run that lacks a setting takes the value here, so these must never change.
    """

    seed: int = option(0, whole(0), ALL, "seed of every random draw")
    steps: int = option(
        4_000_000,
        whole(1, 10**12),
        INTERACTION,
        "joint environment steps, rounded up to whole batches",
    )
    timesteps_per_batch: int = option(1000, ROWS, INTERACTION, "joint steps per update")
    num_envs: int = option(100, ROWS, ROLLOUTS, "copies of the env; must divide the batch")
    network: str = option(MLP, parse_network, ALL, NETWORK_HELP)
    recurrent: bool = option(False, parse_bool, ALL, "make the actor's first hidden layer a GRU")
    hidden: tuple[int, ...] = option(
        (64, 64),
        hidden_widths,
        ALL,
        "hidden widths of actor and opponent model, or 0 for linear ones",
    )
    critic_hidden: tuple[int, ...] = option(
        (64, 64), WIDTHS, ROLLOUTS, "the critic's hidden widths"
    )
    critic_obs: str = option(
        "all", one_of("all", "own"), ROLLOUTS, "a critic reads all agents' observations, or its own"
    )
    identical: tuple[bool, ...] | None = option(
        None,
        listed(parse_bool),
        ALL,
        "per agent, whether it shares weights with the one before, as in false,true,true",
    )
    share_exchangeable: bool = preset_only(
        IMITATION, "agents that a symmetry in use exchanges share their weights"
    )
    in_turn: bool = option(
        False,
        parse_bool,
        CORRELATED,
        "CoDAIL: each agent reads the actions of the teammates before it",
    )
    plain_cloning: bool = preset_only(
        CORRELATED, "CoDAIL's actors are cloned without their opponent models' logits"
    )
    init_gain: float = option(
        0.05, POSITIVE, ALL, "initial size of the last layer of actor and opponent model"
    )
    normalize_obs: bool = option(True, parse_bool, ALL, "standardise observations")
    distances: bool = option(
        False, parse_bool, ALL, "networks also read the distances that an observation implies"
    )

    lr: float = option(0.3, POSITIVE, ALL, "K-FAC rate, falling linearly to 0")
    kl_clip: float = option(0.002, POSITIVE, ALL, "K-FAC trust region")
    anneal: bool = preset_only(ROLLOUTS, "the trust region and the entropy bonus fall to 0")
    damping: float = option(0.01, POSITIVE, ALL, "K-FAC damping")
    inverse_every: int = option(
        20, whole(1, 1000), ALL, "updates between K-FAC inverses, and rows of metrics"
    )
    fisher_rows: int = option(100, ROWS, ALL, "transitions per batch for K-FAC's statistics")
    gamma: float = option(0.9, number(0, 0.9999), ROLLOUTS, "discount")
    gae_lambda: float = option(0.8, number(0, 1), ROLLOUTS, "GAE weight; 1 gives n-step returns")
    ent_coef: float = option(0.02, NON_NEGATIVE, ROLLOUTS, "entropy bonus")
    normalize_returns: bool = option(
        True,
        parse_bool,
        ROLLOUTS,
        "standardise returns and advantages, and step the critic apart from the actor",
    )
    centre_reward: bool = preset_only(ROLLOUTS, "subtract the batch's mean from the reward")
    g_iters: int = option(
        1, whole(1, 1000), REPEATED, "policy steps per update; for dagger, BC steps"
    )

    traj_limitation: int = option(200, whole(1), IMITATION, "episodes kept, after shuffling")
    ret_threshold: float | None = option(
        None, number(), IMITATION, "drop episodes whose mean return per agent is below this"
    )
    symmetries: str = option(
        "auto:mirrors",
        symmetry_list,
        IMITATION,
        "to augment the demonstrations by: none, all, or names such as mirrors,landmarks,"
        "agents; auto chooses by held-out episodes, and auto:NAMES among those",
    )
    bc_iters: int = option(1000, whole(0), IMITATION, "steps of behavioural cloning (BC)")
    halve_bc_steps: bool = preset_only(IMITATION, "cloning's steps are half as long as ACKTR's")
    bc_stop: bool = option(
        False, parse_bool, IMITATION, "stop cloning early, by the loss on held-out episodes"
    )
    bc_patience: int = preset_only(
        BC_THEN_ROLLOUTS,
        "steps with no lower held-out loss, after which cloning stops",
        0,
        whole(0),
    )
    bc_batch: int = option(1000, ROWS, IMITATION, "expert transitions per cloning step")
    warmup: int = option(
        40, whole(0), ROLLOUTS, "updates before the actor's first step; by default at most half"
    )
    bc_coef: float | str = option(
        0.2,
        weight_or_auto,
        BC_THEN_ROLLOUTS,
        "weight of a cloning loss in policy steps: a number that falls to 0, or auto, which "
        "lasts and grows with the demonstrations",
    )
    bc_loss_batch: int = preset_only(BC_THEN_ROLLOUTS, "expert transitions in that loss", 256, ROWS)
    keep: str = option(
        "last",
        one_of("last", "blend"),
        BC_THEN_ROLLOUTS,
        "the last policy, or the blend with the BC initialisation closest to the demonstrations",
    )
    patience: int = option(
        0,
        whole(0, 18),
        BC_THEN_ROLLOUTS,
        "stop after so many twentieths of --steps that come no closer to the demonstrations; 0 "
        "never stops early",
    )

    samples: int = option(20, whole(2, 100), CLOSED_LOOP, "variety: futures that the best is of")
    collision_coef: float = option(
        3.0, NON_NEGATIVE, CLOSED_LOOP, "variety: weight of the loss for coming too close"
    )

    disc_hidden: tuple[int, ...] = option(
        (64, 64), WIDTHS, ADVERSARIAL, "the discriminator's hidden widths"
    )
    share_discriminators: bool = preset_only(
        ADVERSARIAL, "agents that share their actors' weights share their discriminators' too"
    )
    dis_lr: float = option(5e-3, POSITIVE, ADVERSARIAL, "discriminator rate, falling linearly to 0")
    d_iters: int = option(1, whole(1, 1000), ADVERSARIAL, "discriminator steps per update")
    disc_batch: int = option(256, ROWS, ADVERSARIAL, "expert and learner transitions per step")
    pool_refresh: float = option(
        1.0, FRACTION, ON_POLICY, "share of the learner's replay buffer that an update replaces"
    )
    random_play: float = option(
        0.0,
        number(0, 0.9),
        ON_POLICY,
        "share of the learner's side of a discriminator's batch that is random play",
    )
    pretrain: float = option(
        0.0,
        number(0, 1),
        ON_POLICY,
        "before cloning, train the discriminator against a learner that starts from nothing, for "
        "this share of --steps more",
    )
    team_reward: bool = option(
        False, parse_bool, ON_POLICY, "each agent gets the mean of its team's learned rewards"
    )
    average_reward: bool = preset_only(
        ADVERSARIAL, "the reward comes from the running mean of the discriminator's weights"
    )
    logit_reward: bool = preset_only(ON_POLICY, "GAIL's reward is the logit, in place of log D")
    clip_logit: bool = preset_only(UNSHAPED, "rewards are bounded as by log(D + 1e-10)")
    grad_penalty: float = option(
        5.0, NON_NEGATIVE, ADVERSARIAL, "gradient penalty on expert transitions"
    )
    absorbing: bool = option(
        True, parse_bool, ON_POLICY, "learn the reward after termination, in place of 0"
    )
    hold_ends: bool = option(
        False, parse_bool, ON_POLICY, "count a terminal transition again until the time limit"
    )

    known_ends: bool = preset_only(
        ROLLOUTS, "the demonstrations say which episodes terminated; if not, no end counts", True
    )

    h_penalty: float = option(0.1, NON_NEGATIVE, SHAPED, "AIRL: gradient penalty on h")
    temper_log_pi: bool = preset_only(SHAPED, "AIRL: the logit weights log pi by ent_coef")
    l2: float = option(0.0, NON_NEGATIVE, SHAPED, "AIRL: penalty on the weights of g and h")
    state_only: bool = option(
        False, parse_bool, STATES, "GAIL's discriminator, or AIRL's g, reads no actions"
    )
    reward_from: str = option("g", one_of("g", "logit"), SHAPED, "AIRL: the reward, g or logit")
    rew_scale: float = option(
        0.0, NON_NEGATIVE, SHAPED, "AIRL: above 0, turns on a zero-sum prior and weights its margin"
    )

    @property
    def tries_symmetries(self) -> bool:
        return self.symmetries.partition(":")[0] == AUTO

    @property
    def named_symmetries(self) -> list[str]:
        return (
            [EVERY]
            if self.symmetries == AUTO
            else self.symmetries.removeprefix(f"{AUTO}:").split(",")
        )

    @property
    def updates(self) -> int:
        return -(-self.steps // self.timesteps_per_batch)


STORED: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Settings)}
OPTIONS = {f.name: STORED[f.name] for f in fields(Settings) if "fixed" not in f.metadata}
ALIASES = {"num_timesteps": "steps"}


def parse_options(
    algo: str,
    row: object,
    options: Mapping[str, Any],
    table: Mapping[str, Option] = OPTIONS,
    aliases: Mapping[str, str] = ALIASES,
) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for key, value in options.items():
        name = aliases.get(key, key)
        if name not in table:
            raise unknown("option", key, [*table, *aliases])
        if value is None:
            continue
        if name in parsed:
            raise MairlError(f"{flag(name)} is given under two names. Keep one.")
        parse, scope, _ = table[name]
        if not scope.covers(row):
            raise MairlError(f"{flag(key)} cannot affect {algo}: {scope.reason}. Leave it out.")
        parsed[name] = parse(flag(key), value)
    return parsed


def refuse_ineffective(
    ineffective: Mapping[str, tuple[bool, str]], given: Mapping[str, Any]
) -> None:
    """`ineffective` has for each option whether it would have no effect, and why."""
    for name, (has_no_effect, where) in ineffective.items():
        if name in given and has_no_effect:
            raise MairlError(f"{flag(name)} cannot act {where}. Leave it out.")


def check_recurrent(recurrent: bool, hidden: tuple[int, ...]) -> None:
    if recurrent and not hidden:
        raise MairlError("--recurrent needs a hidden layer to make a GRU of. Give --hidden 32.")


def refuse_fixed_by_init(settled: Iterable[str], given: Mapping[str, Any]) -> None:
    refuse_ineffective(
        dict.fromkeys(settled, (True, "with --init, whose policy settles it")), given
    )
