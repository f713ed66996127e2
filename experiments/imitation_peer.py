"""BC and GAIL of the library `imitation`, with the settings that it ships for a MuJoCo body.

    python3 -m venv ../imitation && . ../imitation/bin/activate
    pip install imitation "mujoco<3.2" "numpy<2" "pandas<2.3" "datasets<4" "pyarrow<18"
    deactivate && export IMITATION_PYTHON=$PWD/../imitation/bin/python

suite.py runs it there, as `imitation_peer.py EPISODES.npz BODY CPU_SECONDS SEED`. Its last line is
JSON: each method's mean return after that much training, with sampled actions and with the modes.
"""

import json
import sys
import time
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from imitation.algorithms import bc
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data import rollout, types
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet, NormalizedRewardNet
from imitation.util import logger, networks, util
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

NAMES = {"Hopper": "hopper", "Walker2d": "walker", "HalfCheetah": "half_cheetah"}
COPIES, EPISODES = 8, 24
NORMALIZED: dict[str, Any] = {"features_extractor_class": NormalizeFeaturesExtractor}


def tuned(method: str, body: str) -> Any:
    name = f"scripts/config/tuned_hps/{method}_seals_{NAMES[body]}_best_hp_eval.json"
    return json.loads(files("imitation").joinpath(name).read_text())


def cloning(env: Any, body: str, seed: int, **shared: Any) -> tuple[Any, Any]:
    """Return the policy, and a function that trains it a little."""
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    policy = FeedForward32Policy(**spaces, lr_schedule=lambda _: 0.0, **NORMALIZED)
    own = {k: tuned("bc", body)["bc"][k] for k in ("batch_size", "l2_weight", "optimizer_kwargs")}
    method = bc.BC(**spaces, policy=policy, rng=np.random.default_rng(seed), **own, **shared)
    return policy, lambda: method.train(n_epochs=5, progress_bar=False)


def adversarial(env: Any, body: str, seed: int, **shared: Any) -> tuple[Any, Any]:
    own, network = tuned("gail", body), NORMALIZED | {"activation_fn": torch.nn.ReLU}
    options = own["rl"]["rl_kwargs"] | {"n_steps": own["rl"]["batch_size"] // COPIES}
    learner = PPO("MlpPolicy", env, policy_kwargs=network, seed=seed, **options)
    spaces = env.observation_space, env.action_space
    reward = BasicRewardNet(*spaces, normalize_input_layer=networks.RunningNorm)
    shared |= {"reward_net": NormalizedRewardNet(reward, networks.RunningNorm)}
    shared |= own["algorithm_kwargs"] | {"allow_variable_horizon": True}
    shared["demo_batch_size"] = min(shared["demo_batch_size"], len(shared["demonstrations"]))
    method = GAIL(venv=env, gen_algo=learner, **shared)
    return learner.policy, lambda: method.train(method.gen_train_timesteps)


def main() -> None:
    (path, body), (seconds, seed) = sys.argv[1:3], map(int, sys.argv[3:])
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, found = np.random.default_rng(seed), {}
    with np.load(path) as stored:
        pairs = zip(stored["obs"], stored["actions"], strict=True)
        demos = rollout.flatten_trajectories([types.Trajectory(*x, None, False) for x in pairs])
    for name, build in {"BC": cloning, "GAIL": adversarial}.items():
        env, test = (util.make_vec_env(f"{body}-v4", rng=rng, n_envs=COPIES) for _ in range(2))
        quiet = logger.configure(format_strs=[])
        policy, train = build(env, body, seed, demonstrations=demos, custom_logger=quiet)
        started = time.process_time()
        while time.process_time() - started < seconds:
            train()
        for label, det in (name, False), (f"{name}, modes", True):
            found[label] = float(evaluate_policy(policy, test, EPISODES, det)[0])
    print(json.dumps(found))


if __name__ == "__main__":
    main()
