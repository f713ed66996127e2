"""Verbs that use one policy, reward or env."""

from functools import partial
from pathlib import Path
from typing import Any

from mairl.api.inputs import PathLike, evaluation_episodes, warn
from mairl.api.reward import Reward
from mairl.data.demos import concatenate
from mairl.data.formats import write_demos
from mairl.environments.registry import Name, built_in, resolve_env
from mairl.errors import MairlError, checks_keywords
from mairl.evaluation.report.returns import Evaluation
from mairl.policies.agent import Agent
from mairl.policies.stored import find_team, is_built_in, read_policy
from mairl.policies.stored_rewards import read_reward, reward_if_any
from mairl.utils import files
from mairl.utils.device import check_gpu_id, load_tensorflow
from mairl.utils.parsers import Pairs, pairs, parse_bool, whole


@checks_keywords
def record(
    policy: PathLike,
    *,
    env: Name | None = None,
    episodes: int = 200,
    out: PathLike | None = None,
    det: bool = False,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    seed: int = 0,
    gpu_id: int | None = None,
    force: bool = False,
) -> Path:
    """Record a policy's episodes as demonstrations, in a .pkl or .npz file."""
    env_id, _, team = find_team(policy, env, pairs("--env-arg", env_arg), {}, env_workers)
    episodes = whole(1, 10**6)("--episodes", episodes)
    force, det = parse_bool("--force", force), parse_bool("--det", det)
    output = partial(
        files.file_output, out, f"{env_id.slug}-{episodes}tra", (".npz", ".pkl"), force
    )
    output()
    seed = whole(0)("--seed", seed)
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl.rollouts import runner
        from mairl.utils import prng

        demos = concatenate(list(runner.play(env_id, team, episodes, seed, prng.RECORDING, det)))
    path = output()  # again, since the name may have been taken meanwhile
    write_demos(path, demos)
    is_usual = any((each.name, each.args) == (env_id.name, env_id.args) for each in built_in())
    if path.suffix.lower() == ".pkl" and not is_usual:
        remedy = "Give --env and --env-arg again wherever you use it, or record to .npz"
        warn([f"{path} is a pickle, which cannot store its env and options. {remedy}."])
    return path


@checks_keywords
def evaluate(
    policy: PathLike,
    *,
    env: Name | None = None,
    episodes: int | None = None,
    num_trajs: int | None = None,
    agent: Pairs = None,
    det: bool = False,
    env_arg: Pairs = None,
    env_workers: int | None = None,
    seed: int = 0,
    gpu_id: int | None = None,
) -> Evaluation:
    """Measure a policy's true returns, and how any reward that it learned matches the true one."""
    env_id, lead, team = find_team(
        policy, env, pairs("--env-arg", env_arg), pairs("--agent", agent), env_workers
    )
    episodes = evaluation_episodes(episodes, num_trajs) or env_id.usual_episodes
    det = parse_bool("--det", det)
    seed, reward = whole(0)("--seed", seed), reward_if_any(lead)
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl.evaluation import evaluator

        return evaluator.evaluate(env_id, team, episodes, seed, reward, det)


@checks_keywords
def load_policy(
    policy: PathLike,
    *,
    env: Name | None = None,
    env_arg: Pairs = None,
    seed: int = 0,
    gpu_id: int | None = None,
) -> Agent:
    """Load a policy as an agent that acts on NumPy observations."""
    if env is None and not env_arg and not is_built_in(policy):
        stored = read_policy(policy)  # which needs no simulator
    else:
        env_id, lead, _ = find_team(policy, env, pairs("env_arg", env_arg), {}, None)
        stored = lead._replace(env=env_id)
    return Agent(stored, whole(0)("seed", seed), check_gpu_id(gpu_id))


def parallel_env(env: Name, *, render_mode: str | None = None, **env_args: Any) -> Any:
    """Build a compiled env as a PettingZoo ParallelEnv."""
    if render_mode not in (None, "rgb_array"):
        raise MairlError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
    if (env_id := resolve_env(env, env_args)).external:
        raise MairlError(f"{env_id.name} is not a compiled env. Build it with its own factory.")
    with load_tensorflow(-1):
        from mairl.api.parallel import PettingZooEnv

        return PettingZooEnv(env_id, render_mode)


@checks_keywords
def load_reward(run: PathLike, *, gpu_id: int | None = None) -> Reward:
    """Load the reward that a run or checkpoint has learned, to score transitions with."""
    return Reward(read_reward(run), check_gpu_id(gpu_id))
