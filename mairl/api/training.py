"""`mairl.expert` and `mairl.imitate`: training with gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mairl.api.inputs import (
    PathLike,
    Paths,
    PolicyLike,
    check_replay,
    initial_policy,
    path_list,
    refuse_given,
    returns_warning,
    warn,
)
from mairl.api.plans import RunPlan, Unrecorded, demonstrator_of, launch
from mairl.config.networks import own_network
from mairl.config.options import Settings
from mairl.config.training import Config
from mairl.config.validation import configure, termination_bias_warning
from mairl.data.demo_files import DemoFiles, Reading, open_demos
from mairl.data.demos import Demos, choose_episodes
from mairl.data.tracks.files import holds_tracks, open_tracks
from mairl.data.tracks.tracks import Tracks
from mairl.data.tracks.world import check_units, env_of, measured
from mairl.data.units import env_in_units
from mairl.data.vectors import find_vectors
from mairl.environments.geometry import read_geometry
from mairl.environments.registry import Name, choose_env, must_be_named
from mairl.environments.spec import EnvId
from mairl.environments.symmetries import Geometry, vectors_in
from mairl.environments.tracks.spec import parse_args, world_of
from mairl.errors import MairlError
from mairl.evaluation.report.results import Run
from mairl.networks.attention import Attention
from mairl.networks.table import MLP
from mairl.policies.fields import encoders_of, network_settings, shared_weights_of
from mairl.policies.lookup import (
    AnyPolicy,
    any_policy_for,
    check_plays_in,
    env_for_init,
    tracks_policy,
)
from mairl.policies.stored import StoredPolicy, read_reward
from mairl.utils.imports import name_of
from mairl.utils.parsers import Pairs, pairs

LONGEST_SEQUENCE = 1000  # steps of a demonstration that a GRU is trained on at once


def expert(
    env: Name,
    *,
    algo: str = "mack",
    reward: PathLike | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Train an expert on an env's true reward or a learned one, with multi-agent ACKTR.

    Args:
        env: A name from `mairl envs`, gym/ID for a Gymnasium env, or module:factory for your own.
        algo: "mack", or "mack_om" to learn opponent models too.
        reward: A run of imitate, whose learned reward replaces the true one. In that run's own
            env, its env options apply unless you give others.
        out: The run's folder (default: a new one under runs/).
        init: A run, a checkpoint or "expert", whose weights to start from.
        env_arg: The env's options, as KEY=VALUE (or a dict, in Python), such as early_end=false.
        env_workers: Processes that step an env that is not compiled, or 0 for this one (default:
            one per core, where that is faster).
        preset: "paper" for the original settings, or "gpu" for large batches.
        gpu_id: Which GPU, or -1 for the CPU (default: the first GPU, if there is one).
        force: Replace an existing output.
        **options: Training options, such as `steps` and `seed`. See `mairl expert --help`.

    Returns:
        The finished `Run`.

    Raises:
        MairlError: If an input is bad, the env fails, or the weights stop being finite.

    Example:
        run = mairl.expert("simple_push", steps=1_000_000, out="runs/push")
    """
    plan = plan_expert(env, algo, init, env_arg, env_workers, preset, reward, **options)
    return launch(plan, out, force, gpu_id, env_workers)


def plan_expert(
    env: Name,
    algo: str,
    init: PathLike | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    reward: PathLike | None = None,
    **options: Any,
) -> RunPlan:
    """Check the arguments of `expert`, without training."""
    learned = None if reward is None else read_reward(reward, "--reward")
    source = learned.config if learned else None
    env_id = choose_env(
        source.env if source else None, env, pairs("--env-arg", env_arg), env_workers
    )
    env_id = env_id if source else env_for_init(init, env_id)
    if source:
        check_plays_in(reward, source.env, env_id, named=True, kind="reward")
    policy = initial_policy(init, env_id)
    fixed = settings_fixed_by(policy), geometry_for(None, policy, env_id)
    encoders = encoders_of(policy.fields) if policy else ()
    config = configure(False, algo, None, preset, env_id, options, True, *fixed, source, encoders)
    check_init(config, init, policy)
    texts, paths = warn(termination_bias_warning(config)), {"init": init, "reward": reward}
    plan = RunPlan(config, init=policy, warning_texts=texts, policy_paths=paths, reward=learned)
    plan.check_networks(own_network(options.get("network")))
    return plan


def imitate(
    demos: Paths,
    *more: PathLike,
    algo: str | None = None,
    disc_type: str | None = None,
    expert: PolicyLike | None = None,
    geometry: PathLike | Mapping[str, Any] | None = None,
    env: Name | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    episode_length: int | None = None,
    axes: str | Sequence[str] | None = None,
    action_type: str | None = None,
    ends: str | None = None,
    other_dynamics: bool = False,
    columns: Pairs = None,
    encoding: str | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    preset: str | None = None,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Train a policy to imitate demonstrations, or tracks.

    Args:
        demos: Files of demonstrations or of tracks. A built-in env's name gives the demonstrations
            that ship, and "plaza" the tracks.
        *more: Further files.
        algo: The method, such as "gail", "airl" or "bc" (default: "gail" with the preset "aided",
            or for tracks "variety").
        disc_type: "decentralized" (default): a discriminator per agent, on its own observation
            with its own action (gail), all actions (ncdail, codail) or none (airl).
            "decentralized-all": the same on all observations, and for gail all actions. Only gail
            has one network on everything: "centralized" has an output per agent, "single" one for
            all (the MA-GAIL paper's centralized), and "zero-sum" opposite rewards for two agents.
        expert: For dagger, the policy that labels the learner's episodes: a run, a checkpoint,
            "expert", or your own (a module:factory, or an object with `act`).
        geometry: A TOML file that declares your own symmetries, vectors and entities.
        env: A name from `mairl envs`, gym/ID or module:factory, where the input does not say.
        out: The run's folder (default: a new one under runs/).
        init: A run, a checkpoint or "expert", whose weights to start from.
        episode_length: Steps per episode, for a file that does not mark its episodes.
        axes: The order of a file's leading axes, where two fit: such as episode,step,agent.
        action_type: "continuous" or "discrete", where no env says and the numbers mislead.
        ends: How short episodes end, where no flag says: "terminated", "timed-out" (the env
            truncated them) or "truncated" (they are clips).
        other_dynamics: Use demonstrations that do not replay in the env.
        columns: For tracks, where the header does not say: frame=t,id=who,x=2,y=3,role=team.
        encoding: Of a text file that is not UTF-8, such as cp1252.
        env_arg: The env's options, as KEY=VALUE (or a dict, in Python), such as early_end=false.
        env_workers: Processes that step an env that is not compiled, or 0 for this one (default:
            one per core, where that is faster).
        preset: "paper" for the original settings, "aided" for --keep blend and --patience,
            "gpu" for large batches, or "aided-gpu" for both.
        gpu_id: Which GPU, or -1 for the CPU (default: the first GPU, if there is one).
        force: Replace an existing output.
        **options: Training options, such as `steps` and `seed`. See `mairl imitate --help`.

    Returns:
        The finished `Run`.

    Raises:
        MairlError: If an input is bad, the env fails, or the weights stop being finite.

    Example:
        print(mairl.imitate("simple_spread", algo="airl", steps=500_000).score)
    """
    paths = path_list(demos, more, "files")
    options |= {"algo": algo, "disc_type": disc_type, "geometry": geometry, "preset": preset}
    options |= {"expert": expert, "columns": columns, "encoding": encoding, "ends": ends}
    options |= {"axes": axes, "action_type": action_type, "other_dynamics": other_dynamics}
    plan = plan_imitate(paths, env, init, episode_length, env_arg, env_workers, **options)
    return launch(plan, out, force, gpu_id, env_workers)


def plan_imitate(
    demos: object,
    env: Name | None = None,
    init: PathLike | None = None,
    episode_length: int | None = None,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    algo: str | None = None,
    disc_type: str | None = None,
    geometry: object = None,
    preset: str | None = None,
    expert: PolicyLike | None = None,
    columns: Pairs = None,
    encoding: str | None = None,
    axes: str | Sequence[str] | None = None,
    action_type: str | None = None,
    ends: str | None = None,
    other_dynamics: bool = False,
    **options: Any,
) -> RunPlan:
    """Check the arguments of `imitate`, without training. `demos` may be `Unrecorded`."""
    args, demo_files, recorded = pairs("--env-arg", env_arg), None, None
    if isinstance(demos, Unrecorded):
        env_id, episodes = choose_env(demos.env, env, args, env_workers), demos.episodes
    elif holds_tracks((paths := path_list(demos, (), "files"))[0], columns, encoding, bool(env)):
        unused = {"env": env, "episode_length": episode_length, "env_workers": env_workers}
        refuse_given("tracks", **unused, geometry=geometry, expert=expert, ends=ends)
        refuse_given("tracks", axes=axes, action_type=action_type, other_dynamics=other_dynamics)
        found = open_tracks(paths, columns, encoding)
        return plan_tracks(found, init, args, algo, disc_type, preset, options)
    else:
        demo_files = open_demos(paths, Reading(episode_length, axes, encoding, action_type, ends))
        env_id = env_to_imitate_in(demo_files, algo, env, args, env_workers)
        recorded = demo_files.in_env(env_id)
        check_replay(demo_files, recorded, args, other_dynamics)
        env_id, episodes = env_in_units(recorded, geometry is not None), recorded.episodes
    env_id = env_for_init(init, env_id)
    recorded = recorded and replace(recorded, env=env_id)
    policy = initial_policy(init, env_id)
    has_actions = recorded is None or recorded.actions is not None
    fixed = settings_fixed_by(policy), geometry_for(geometry, policy, env_id)
    encoders = encoders_of(policy.fields) if policy else ()
    inputs = env_id, options, has_actions, *fixed
    known_ends = not (recorded and recorded.has_unknown_ends)
    config = configure(True, algo, disc_type, preset, *inputs, None, encoders, episodes, known_ends)
    check_init(config, init, policy)
    plan = RunPlan(config, init=policy, queried=expert_to_query(config, expert))
    plan.check_networks(own_network(options.get("network")))
    if demo_files is None or recorded is None:
        return plan

    settings = config.settings
    kept = choose_episodes(
        recorded, settings.traj_limitation, settings.ret_threshold, settings.seed
    )
    if env_id.simulator == "none" and kept.steps < 2:
        raise MairlError("with no simulator, bc needs at least two steps, so as to hold one out.")
    if settings.recurrent:
        longest = min(int(recorded.lengths.max()), LONGEST_SEQUENCE)
        config = replace(config, sequence_length=longest)
    if settings.distances and settings.network == MLP and not config.geometry.vectors:
        config = with_found_vectors(config, kept, options.get("distances") is not None)
    demonstrator = demonstrator_of(demo_files, recorded)
    texts = warn(returns_warning(recorded), termination_bias_warning(config))
    named: dict[str, Any] = {"init": init}
    named |= {"expert": expert} if isinstance(plan.queried, StoredPolicy) else {}
    plan = RunPlan(config, kept, demonstrator, policy, texts, named, demo_files, None, plan.queried)
    return replace(plan, episodes_given=episodes)


def plan_tracks(
    found: Sequence[Tracks],
    init: PathLike | None,
    args: Mapping[str, Any],
    algo: str | None,
    disc_type: str | None,
    preset: str | None,
    options: Mapping[str, Any],
) -> RunPlan:
    policy, has_latent = None if init is None else tracks_policy(init), algo in (None, "variety")
    if policy is None:
        world = measured(found, parse_args(args), has_latent)
    elif (world := world_of(policy.env.args)).has_latent != has_latent:
        raise MairlError(
            f"--init {name_of(init)} cannot start {algo or 'variety'}: a policy of variety has a "
            "latent code, and the others have noise in their actions."
        )
    else:
        refuse_given("--init, which settles the env", env_arg=args or None)
    for each in found if policy or len(found) > 1 else ():
        check_units(each, world, "--init" if policy else "the other files")
    inputs = env_of(found, world), options, True, settings_fixed_by(policy)
    encoders = encoders_of(policy.fields) if policy else ()
    config = configure(True, algo, disc_type, preset, *inputs, encoders=encoders)
    plan = RunPlan(config, init=policy, policy_paths={"init": init}, tracks=found)
    plan.check_networks(own_network(options.get("network")))
    return plan


def expert_to_query(config: Config, expert: PolicyLike | None) -> AnyPolicy | None:
    if expert is None and config.method.queries_expert:
        raise MairlError(f"{config.algo} needs --expert, a policy to ask what it would have done.")
    if expert is not None and not config.method.queries_expert:
        raise MairlError(
            f"--expert cannot affect {config.algo}. Leave it out, or use --algo dagger."
        )
    return None if expert is None else any_policy_for(expert, config.env)


def with_found_vectors(config: Config, demos: Demos, is_asked: bool) -> Config:
    """For an env that declares no vectors: those that its demonstrations show, if any."""
    vectors, next_obs = list[tuple[int, ...]](), demos.next_obs
    for group in config.env.spec.groups:
        pair = (np.concatenate(each[group.agents]) for each in (demos.obs, next_obs))
        vectors += [find_vectors(*pair)] * group.size
    if any(vectors):
        return replace(config, declared=config.geometry._replace(vectors=tuple(vectors)))
    if is_asked:
        raise MairlError(
            f"--distances cannot act: {config.env.name} declares no vectors, and the "
            "demonstrations show none. Leave it out, or declare them with --geometry."
        )
    return config


def env_to_imitate_in(
    files: DemoFiles, algo: object, name: Name | None, args: Mapping[str, Any], workers: object
) -> EnvId:
    """The env that the user or the files name. Only behaviour cloning needs no simulator."""
    if name is None and must_be_named(own := files.env):
        if algo == "bc" and not args and workers is None:
            return replace(own, simulator="none")
        if own.simulator == "none":
            raise MairlError(
                f"{files.name} has {own.spec.sizes}, which fit no env. Name its env with "
                "--env, or clone it without one: --algo bc."
            )
    return files.choose_env(name, args, workers)


def settings_fixed_by(policy: StoredPolicy | None) -> dict[str, Any] | None:
    """The settings that the policy of --init determines."""
    if policy is None:
        return None
    fields = policy.fields
    activations = [actor.architecture.activation for actor in fields["actors"] if actor]
    kinds = [*fields.get("traits", ()), *set(activations) - {"relu"}]
    if kinds := kinds + ["one side's"] * bool(fields.get("substitutes")):
        raise MairlError(
            f"--init gives a {', '.join(kinds)} policy, and gradients train only whole teams of "
            "stochastic ReLU networks. Record it and imitate that, or go on with mairl evolve."
        )
    settings = network_settings(fields)
    placed = (kind.position for e in encoders_of(fields) for kind in getattr(e, "kinds", ()))
    return settings | {
        "distances": bool(fields.get("spans")) or any(placed),
        "init_gain": Settings.init_gain,
        # With attention, shared weights let it play in teams of any size.
        "identical": shared_weights_of(fields) if settings["network"] == Attention.name else None,
    }


def geometry_for(geometry: object, policy: StoredPolicy | None, env: EnvId) -> Geometry | None:
    """The user's geometry, with the vectors whose distances the policy of --init reads."""
    declared = read_geometry(geometry, env)
    if policy is None or not (spans := policy.fields.get("spans")):
        return declared
    by_group = zip(spans, env.spec.groups, strict=True)
    vectors = tuple(vectors_in(each) for each, group in by_group for _ in range(group.size))
    given = declared or env.geometry
    if given.vectors == vectors:
        return declared
    if given.vectors != env.geometry.vectors:
        raise MairlError("--init settles the vectors, and --geometry has others. Leave them out.")
    return given._replace(vectors=vectors)


def check_init(config: Config, init: PathLike | None, policy: StoredPolicy | None) -> None:
    name, masks = name_of(init), policy.fields.get("predecessors", ()) if policy else ()
    if any(map(np.any, masks)) and not config.settings.in_turn:
        raise MairlError(
            f"the agents of --init {name} act in turn, and this run's would not. Go on with "
            "imitate --algo codail --in-turn true, or record that policy and imitate it."
        )
    if policy and config.method.opponent_model and not policy.fields["opponents"]:
        raise MairlError(
            f"{config.algo} needs opponent models, and --init {name} has none. "
            "Choose another --algo."
        )
