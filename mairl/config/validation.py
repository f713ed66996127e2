"""From what the user typed to a checked configuration, before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from mairl.config import tracks
from mairl.config.memory import check_memory
from mairl.config.methods import METHODS, Method, algos
from mairl.config.networks import network_name, new_encoders
from mairl.config.options import (
    Settings,
    check_recurrent,
    parse_options,
    refuse_fixed_by_init,
    refuse_ineffective,
)
from mairl.config.presets import NO_ACTIONS, NO_CLONING, SHORT_EXTERNAL, defaults, unnamed_method
from mairl.config.training import Config, check_identical, like_agents
from mairl.environments.registry import built_in_equivalent
from mairl.environments.spec import EnvId
from mairl.environments.symmetries import AUTO, EVERY, NONE, Geometry
from mairl.environments.tracks.spec import SLOTS
from mairl.errors import MairlError, unknown
from mairl.networks.attention import Attention
from mairl.networks.encoder import Encoder
from mairl.networks.table import MLP
from mairl.utils.parsers import flag

# Of a batch, unless --num-envs says otherwise. A GRU's gradients flow back no further.
STEPS_PER_ENV, EXTERNAL_STEPS_PER_ENV, RECURRENT_STEPS_PER_ENV = 10, 50, 50
CLONING_OPTIONS = {"ret_threshold", "symmetries", "distances", "bc_iters"}


def check_without_actions(algo: str, method: Method, given: Mapping[str, Any]) -> None:
    if method.reward != "constant" and (method.shaped or not method.can_skip_actions):
        raise MairlError(
            f"{algo} needs the demonstrator's actions, and the demonstrations have none. Use "
            "--algo gail, whose discriminator then reads observations alone."
        )
    if str(given.get("symmetries")).startswith(AUTO):
        raise MairlError(
            "--symmetries auto chooses by cloning, and the demonstrations have no actions. Name "
            "the symmetries."
        )
    for name, value in NO_ACTIONS.items():
        if given.get(name, value) != value:
            raise MairlError(
                f"{flag(name)} {given[name]} needs actions, and the demonstrations have none."
            )


def check_geometry(config: Config) -> None:
    settings, names = config.settings, config.geometry.names
    for name, lacking in {
        "symmetries": settings.symmetries != NONE and not names,
        "distances": settings.distances
        and not (config.geometry.vectors or config.imitates or config.encoders),
    }.items():
        if lacking:
            raise MairlError(
                f"{flag(name)} cannot act in {config.env.name}, which declares none. Leave it "
                "out, or declare them for imitation with --geometry."
            )
    if settings.symmetries not in (AUTO, EVERY, NONE):
        for name in set(settings.named_symmetries) - set(names):
            raise unknown("symmetry", name, names)
    own = config.env.geometry
    if names != own.names and not set(config.symmetries) - set(own.names):
        raise MairlError("--symmetries names none of those in --geometry. Leave one of them out.")
    if config.geometry.vectors != own.vectors and not config.spans:
        raise MairlError(
            "the vectors of --geometry cannot act with no --distances, in any network but an "
            "mlp, or from an --init that reads none. Leave them out."
        )
    if config.geometry.entities != own.entities and settings.network != Attention.name:
        raise MairlError("the entities of --geometry need --network attention. Add it.")


def check_settings(config: Config, given: Mapping[str, Any]) -> None:
    """Refuse values that are fine alone but cannot act together."""
    settings, method = config.settings, config.method
    if not method.suits(config.env.spec):
        agents = len(config.env.spec.agents)
        who = config.algo if method.opponent_model else f"--disc-type {config.disc_type}"
        raise MairlError(
            f"{who} needs two agents, and {config.env.name} has {agents}. Choose another."
        )
    check_geometry(config)
    check_memory(config)
    if config.env.of_tracks:
        tracks.check_batch(config)
    if settings.identical is not None:
        check_identical(settings.identical, config.env.spec)
    if settings.timesteps_per_batch % settings.num_envs:
        raise MairlError(
            f"--num-envs {settings.num_envs} does not divide --timesteps-per-batch "
            f"{settings.timesteps_per_batch}. Make the batch a multiple of it."
        )
    if settings.updates >= 2**31:
        raise MairlError("--steps makes more than 2^31 updates. Raise --timesteps-per-batch.")
    if not method.interacts and settings.bc_iters == 0:
        raise MairlError("bc with --bc-iters 0 would train nothing. Give at least 1.")
    clones = method.imitates and bool(
        settings.bc_iters or settings.tries_symmetries or method.queries_expert
    )
    learns_in_env = method.rolls_out or method.closed_loop
    rows = max(settings.timesteps_per_batch * learns_in_env, settings.bc_batch * clones)
    one_step = settings.gamma == 0 or settings.num_envs == settings.timesteps_per_batch
    draws_demos = (
        settings.bc_iters or settings.bc_coef or method.adversarial or method.queries_expert
    )
    can_validate = settings.traj_limitation > 1
    is_alone = max(map(len, config.env.allies)) == 1
    has_positions = any(
        kind.position for each in config.encoders for kind in getattr(each, "kinds", ())
    )
    no_ends = (not config.env.early_end, "where no episode ends early")
    if not settings.known_ends:
        no_ends = (True, "until the demonstrations, or --ends, say how their episodes end")
    ineffective = {
        "distances": (
            bool(config.encoders) and settings.distances and not has_positions,
            f"in --network {settings.network}, with no entities that have a position",
        ),
        "bc_batch": (not clones, "with --bc-iters 0"),
        "symmetries": (
            (not draws_demos, "when nothing is cloned or discriminated")
            if not settings.tries_symmetries
            else (not can_validate, "as auto, which chooses by cloning on two episodes or more")
        ),
        "bc_stop": (
            not (can_validate and settings.bc_iters),
            "without cloning on two episodes or more",
        ),
        "hold_ends": no_ends,
        "absorbing": no_ends,
        "rew_scale": (not config.env.sides, "where there are no opposing sides"),
        "pretrain": (
            settings.pretrain > 0 and (not settings.bc_iters or settings.recurrent),
            "with --recurrent, whose discriminators read the learner's own memory"
            if settings.recurrent
            else "with --bc-iters 0, where the learner itself starts from nothing",
        ),
        "team_reward": (
            is_alone or method.outputs == "shared",
            "where no teammates' rewards differ",
        ),
        "critic_obs": (len(config.env.spec.agents) == 1, "with one agent"),
        "gae_lambda": (one_step, "on returns of one step"),
        "fisher_rows": (settings.fisher_rows > rows, f"beyond the {rows} transitions of a batch"),
    }
    refuse_ineffective(ineffective, given)
    if "warmup" in given and settings.warmup >= settings.updates:
        raise MairlError(
            f"--warmup {settings.warmup} covers all {settings.updates} updates, so the policy "
            "would never move. Lower it, or raise --steps."
        )


def configure(
    imitating: bool,
    algo: str | None,
    disc_type: str | None,
    preset: str | None,
    env: EnvId,
    options: Mapping[str, Any],
    has_actions: bool = True,
    first: Mapping[str, Any] | None = None,
    declared: Geometry | None = None,
    reward: Config | None = None,
    encoders: Sequence[Encoder] = (),
    episodes: int = 0,
    known_ends: bool = True,
) -> Config:
    """`first` and `encoders` are what --init has fixed. The last two are of the demonstrations."""
    if algo is None and imitating:
        algo, preset = unnamed_method(preset, env)
    if isinstance(algo, str):
        algo = algo.replace("-", "_")
    if algo is None or algo not in algos(imitating):
        raise unknown("algo", algo, algos(imitating), guess=False)
    rows = METHODS[algo]
    if isinstance(disc_type, str):
        disc_type = disc_type.replace("_", "-")
    if disc_type is None:
        disc_type = next(iter(rows))
    elif None in rows:
        raise MairlError(
            f"--disc-type cannot affect {algo}: it has no discriminator. Leave it out."
        )
    elif disc_type not in list(rows):
        raise unknown(f"{algo} discriminator type", disc_type, map(str, rows), guess=False)

    method = rows[disc_type]
    is_default = disc_type == next(iter(rows))
    label = algo if is_default else f"{disc_type} {algo}"
    given = parse_options(label, method, options)
    tracks.check_method(label, method, preset, env, given)
    clones = has_actions and given.get("bc_iters") != 0
    network = network_name(env, preset, given, first)
    recurrent = (first or given).get("recurrent", False)
    check_recurrent(recurrent, given.get("hidden", Settings.hidden))
    values: dict[str, Any] = asdict(Settings()) | {"network": network}
    # Episodes make up for steps only if they are augmented, and cloned as by default.
    clones_well = bool(env.geometry.generators) and not given.keys() & CLONING_OPTIONS
    kept = min(episodes, given.get("traj_limitation", episodes)) * clones_well
    values |= defaults(method, preset, env, reward is not None, clones, network, recurrent, kept)
    if preset != "paper":  # a limit that drops none. The names of tables show it
        values["traj_limitation"] = max(values["traj_limitation"], episodes)
    if env.simulator in ("hosted", "scenario"):
        has_teammates = any(len(team) > 1 for team in env.shown_teams.members)
        values["team_reward"] &= has_teammates
        if not has_teammates and (given.get("team_reward") or given.get("in_turn")):
            env = replace(env, shown_teams=env.shown_teams._replace(members=()))  # all are allies
    if not known_ends and method.on_policy_discriminator and (values | given)["absorbing"]:
        values["known_ends"] = False
    if reward:  # it has learned no value for an end that it never saw
        values["known_ends"] = reward.settings.known_ends
    if not has_actions:
        check_without_actions(label, method, given)
        values |= NO_ACTIONS
    refuse_fixed_by_init(first or (), given)
    if first and given.get("pretrain"):
        raise MairlError(
            "--pretrain needs a learner that starts from nothing, and --init gives a trained one. "
            "Leave one of them out."
        )
    geometry = declared or env.geometry
    added = geometry.names[len(env.geometry.names) :]
    if network == Attention.name and values["symmetries"] == AUTO:
        values["symmetries"] = f"{AUTO}:mirrors"  # the other built-in ones only reorder entities
    values |= {"symmetries": AUTO} if added else {}
    values |= {"distances": True} if geometry.vectors != env.geometry.vectors else {}
    if not has_actions or not geometry.generators:
        # With no validation, symmetries that the user has declared are taken on trust.
        values["symmetries"] = ",".join(added) or NONE
    if network == MLP and not imitating:  # an imitator looks for vectors in its demonstrations
        if reward and not geometry.vectors and (values | given)["distances"] and not first:
            geometry = declared = geometry._replace(vectors=reward.geometry.vectors)
        values["distances"] &= bool(geometry.vectors)
    values |= (
        ({"pretrain": 0.0, "plain_cloning": False} if first else {}) | given | dict(first or {})
    )
    if "steps" in given and "patience" not in given:
        values["patience"] = 0
    if "identical" in given or first:
        values["share_exchangeable"] = False
    batch = values["timesteps_per_batch"]
    if "num_envs" not in given:
        # Each step of an external env has a fixed cost, which more copies share. But short
        # rollouts lean on the critic, which is then unstable at a higher discount.
        is_long = env.external and values["gamma"] > SHORT_EXTERNAL["gamma"]
        length = EXTERNAL_STEPS_PER_ENV if is_long else STEPS_PER_ENV
        most = max(1, batch // (RECURRENT_STEPS_PER_ENV if recurrent else length))
        unit = SLOTS if env.of_tracks else 1
        counts = (n for n in range(most, 0, -1) if n < unit or n % unit == 0)
        values["num_envs"] = next(count for count in counts if batch % count == 0)
    if "identical" not in given and not imitating and preset != "paper" and not first:
        # Apart, like agents often settle into fixed roles and stop improving.
        values["identical"] = like_agents(env)
    if "identical" not in given and network == Attention.name and preset != "paper" and not first:
        # It cannot tell like agents apart, and with shared weights it plays in teams of any size.
        values["identical"] = like_agents(built_in_equivalent(env))

    if values["bc_iters"] == 0:
        values |= NO_CLONING | given
    if "warmup" not in given:
        values["warmup"] = min(values["warmup"], Settings(**values).updates // 2)
    config = Config(algo, disc_type, preset, env, Settings(**values), declared, reward)
    if not first:
        encoders = new_encoders(network, options.get("network"), env, declared, values["distances"])
    config = replace(config, encoders=tuple(encoders))
    check_settings(config, given)
    return config


def termination_bias_warning(config: Config) -> str | None:
    if config.reward and config.sees_ends and not config.reward.absorbs:
        return (
            f"termination bias: episodes of {config.env.name} end early, and --reward has learned "
            "no value for an ended episode. It is taken as 0, so the reward's sign decides whether "
            "ending pays."
        )
    if not config.method.adversarial or not config.sees_ends or config.absorbs:
        return None
    remedy = "pass --absorbing true"
    if not config.method.on_policy_discriminator:
        remedy = "keep zero-sum for envs with opposing sides"
    return (
        f"termination bias: episodes of {config.env.name} end early and these settings value an "
        "ended episode at 0, so the reward's sign can teach the task without the discriminator. "
        f"Compare with --algo constant, or {remedy}."
    )
