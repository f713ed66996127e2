"""Verbs that use one policy or reward."""

from functools import partial
from pathlib import Path
from typing import Any

from mairl.agent import Agent
from mairl.api.inputs import PathLike, evaluation_episodes
from mairl.device import check_gpu_id, load_tensorflow
from mairl.errors import refuse_keywords
from mairl.options import Pairs, pairs, whole
from mairl.report.results import Evaluation
from mairl.reward import Reward
from mairl.spec import parse_bool
from mairl.store import files
from mairl.store.demo_files import write_demos
from mairl.store.demos import concatenate
from mairl.store.policies import find_team
from mairl.store.rewards import read_reward, reward_if_any


def record(
    policy: PathLike,
    *,
    env: str | None = None,
    episodes: int = 200,
    out: PathLike | None = None,
    det: bool = False,
    env_arg: Pairs = None,
    seed: int = 0,
    gpu_id: int | None = None,
    force: bool = False,
    **options: Any,
) -> Path:
    """Record a policy's episodes as demonstrations, in a .pkl or .npz file."""
    refuse_keywords(options, record)
    world, _, team = find_team(policy, env, pairs("--env-arg", env_arg), {})
    episodes = whole(1, 10**6)("--episodes", episodes)
    force, det = parse_bool("--force", force), parse_bool("--det", det)
    output = partial(files.file_output, out, f"{world.name}-{episodes}tra", (".npz", ".pkl"), force)
    output()
    seed = whole(0)("--seed", seed)
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl import playing

        demos = concatenate(list(playing.play(world, team, episodes, seed, playing.RECORDING, det)))
    path = output()  # again, since the name may have been taken meanwhile
    write_demos(path, demos)
    return path


def evaluate(
    policy: PathLike,
    *,
    env: str | None = None,
    episodes: int | None = None,
    num_trajs: int | None = None,
    agent: Pairs = None,
    det: bool = False,
    env_arg: Pairs = None,
    seed: int = 0,
    gpu_id: int | None = None,
    **options: Any,
) -> Evaluation:
    """Measure a policy's true returns, and how any reward that it learned matches the true one."""
    refuse_keywords(options, evaluate)
    world, lead, team = find_team(policy, env, pairs("--env-arg", env_arg), pairs("--agent", agent))
    episodes, det = evaluation_episodes(episodes, num_trajs), parse_bool("--det", det)
    seed, reward = whole(0)("--seed", seed), reward_if_any(lead)
    with load_tensorflow(check_gpu_id(gpu_id)):
        from mairl import playing

        return playing.evaluate(world, team, episodes, seed, reward, det)


def load_policy(
    policy: PathLike,
    *,
    env: str | None = None,
    seed: int = 0,
    gpu_id: int | None = None,
    **options: Any,
) -> Agent:
    """Load a policy as an agent that acts on NumPy observations."""
    refuse_keywords(options, load_policy)
    return Agent(find_team(policy, env, {}, {}).lead, whole(0)("seed", seed), check_gpu_id(gpu_id))


def load_reward(run: PathLike, *, gpu_id: int | None = None, **options: Any) -> Reward:
    """Load the reward that a run or checkpoint has learned, to score transitions with."""
    refuse_keywords(options, load_reward)
    return Reward(read_reward(run), check_gpu_id(gpu_id))
