"""Runs, checkpoints and snapshots of versions 1 and 2, as version 3 has them, and older tracks.

Nothing else in mairl knows of the older versions.
"""

import json
import re
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from mairl.environments.registry import stored_env
from mairl.networks.network import UNIFORM, Architecture, head_for

Arrays = dict[str, np.ndarray]

# What a run that lacks a setting was trained with. Sweeps also leave a setting that has this value
# out of a job's identity, so that a new option changes no job. These values must never change.
TRAINING: dict[str, Any] = {"seed": 0, "steps": 4_000_000, "timesteps_per_batch": 1000}
TRAINING |= {"num_envs": 100, "network": "mlp", "recurrent": False, "hidden": (64, 64)}
TRAINING |= {"critic_hidden": (64, 64), "critic_obs": "all", "share_exchangeable": False}
TRAINING |= {"in_turn": False, "plain_cloning": False, "init_gain": 0.05, "normalize_obs": True}
TRAINING |= {"distances": False, "learner": "acktr", "optimizer": "kfac", "lr": 0.3}
TRAINING |= {"kl_clip": 0.002, "anneal": False, "damping": 0.01, "inverse_every": 20}
TRAINING |= {"fisher_rows": 100, "gamma": 0.9, "gae_lambda": 0.8, "ent_coef": 0.02}
TRAINING |= {"normalize_returns": True, "centre_reward": False, "g_iters": 1}
TRAINING |= {"traj_limitation": 200, "symmetries": "auto:mirrors", "bc_iters": 1000}
TRAINING |= {"halve_bc_steps": False, "bc_stop": False, "bc_patience": 0, "bc_batch": 1000}
TRAINING |= {"warmup": 40, "bc_coef": 0.2, "bc_loss_batch": 256, "keep": "last", "patience": 0}
TRAINING |= {"long_run": 0.0, "disc_coef": 0.0}
TRAINING |= {"samples": 20, "collision_coef": 3.0, "disc_type": "decentralized"}
TRAINING |= {"disc_hidden": (64, 64), "dis_lr": 0.005, "share_discriminators": False, "d_iters": 1}
TRAINING |= {"disc_batch": 256, "pool_refresh": 1.0, "pretrain": 0.0, "random_play": 0.0}
TRAINING |= {"team_reward": False, "average_reward": False, "logit_reward": False}
TRAINING |= {"clip_logit": False, "grad_penalty": 5.0, "absorbing": True, "hold_ends": False}
TRAINING |= {"known_ends": True, "h_penalty": 0.1, "temper_log_pi": False, "l2": 0.0}
TRAINING |= {"state_only": False, "reward_from": "g", "rew_scale": 0.0}
TRAINING |= {"kl_coef": 0.0, "latest_reward": False, "match_noise": False}
TRAINING |= {"bc_lasso": 0.0, "unit_slope": False, "advantage_floor": 0.0}
TRAINING |= {"step_reward": -1.0, "positive_reward": False, "styles": 1, "mixture": "false"}
SEARCH: dict[str, Any] = {"seed": 0, "max_iter": 200, "pop_size": 256, "n_repeats": 16}
SEARCH |= {"f_F": "mean", "absorbing_state": False, "policy": "stochastic", "network": "mlp"}
SEARCH |= {"hidden": (32,), "activation": "relu", "recurrent": False, "normalize_obs": True}
SEARCH |= {"keep_best": 1, "truncation_size": 16, "init_step": 0.3, "step_size": 0.05}
SEARCH |= {"step_size_anneal": 1.0, "sigma": 0.2, "learning_rate": 0.3, "weight_decay": 0.0}
SEARCH |= {"patience": 100, "emitter": "iso-line", "num_emitters": 4, "archive_learning_rate": 0.1}
SEARCH |= {"cell_iters": 40, "iso_sigma": 0.1, "line_sigma": 0.3, "bins": 10, "depth": 1}
SEARCH |= {"reevaluations": 0.0, "final_evaluations": 4, "save_gif": False, "num_tests": 250}
SEARCH |= {"test_interval": 10, "log_interval": 1, "top_paths": 0, "debug": False}
RENAMED = {
    r"^acktr/actor_kfac/": "learner/actor_optimizers/",
    r"^acktr/critics/(\d+)/mlp/": r"learner/critics/\1/network/",
    r"^acktr/critics/(\d+)/kfac/": r"learner/critics/\1/optimizer/",
    r"^acktr/": "learner/",
    r"^bc_kfac/": "cloning/",
    r"^opponent_kfac/": "opponent_optimizers/",
}


def is_old(header: Mapping[str, Any]) -> bool:
    return header["version"] < 3


def lacking_settings(header: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of the settings that the header may lack."""
    return {} if not is_old(header) else SEARCH if "fitness" in header else TRAINING


def new_header(header: dict[str, Any]) -> dict[str, Any]:
    """Return a run's or a checkpoint's header with the entries that version 3 adds."""
    if not is_old(header):
        return header
    algo, settings = header["algo"], dict(header["settings"])
    if algo != "gail":  # every adversarial method stored it
        settings.pop("logit_reward", None)
    if header["disc_type"]:
        settings["disc_type"] = header["disc_type"]
    if algo == "map-elites":
        settings.setdefault("emitter", SEARCH["emitter"])
    imitates = header["fitness"] != "return" if "fitness" in header else "mack" not in algo
    return header | {"settings": settings, "imitates": imitates}


def new_arrays(header: Mapping[str, Any], arrays: Arrays) -> Arrays:
    """Return the arrays of a checkpoint or a snapshot under the names of version 3."""
    if not is_old(header):
        return arrays
    for old, new in RENAMED.items():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    for name in list(arrays):
        if name.endswith("/obs_mean/0"):
            arrays |= describe_policy(header, arrays, name.removesuffix("/obs_mean/0"))
    if "search/cells" in arrays and "search/archive/members" not in arrays:
        arrays |= archive_of_elites(header, arrays)
    return arrays


def new_tracks(header: Mapping[str, Any], arrays: Arrays) -> Arrays:
    """Return the arrays of tracks.npz with those that its version 2 adds to each file."""
    if header["version"] > 1:
        return arrays
    added, files = {"map": "", "reading": "{}", "reused": 0}, {x.split("/")[0] for x in arrays}
    return {f"{file}/{k}": np.array(v) for file in files for k, v in added.items()} | arrays


def listed_arrays(arrays: Arrays, prefix: str) -> list[np.ndarray]:
    names = takewhile(arrays.__contains__, (f"{prefix}/{index}" for index in count()))
    return [arrays[name] for name in names]


def describe_network(arrays: Arrays, name: str, gru: list[np.ndarray]) -> dict[str, Any]:
    """Return a network's JSON. Version 1 stored an MLP's layers alone, and a GRU's apart."""
    if f"{name}/network" in arrays:
        return json.loads(str(arrays[f"{name}/network"]))
    layers = gru + (listed_arrays(arrays, name) or [arrays[f"{name}/0"]])
    inputs, *hidden = (layer.shape[1] - 1 for layer in layers[:1] + layers[1 + bool(gru) :])
    found = Architecture(inputs, tuple(hidden), layers[-1].shape[2], (), bool(gru))
    return json.loads(found.to_json())


def describe_policy(header: Mapping[str, Any], arrays: Arrays, prefix: str) -> Arrays:
    """Return a policy's networks, each with its description and its named head."""
    traits, found = list(map(str, listed_arrays(arrays, f"{prefix}/traits"))), Arrays()
    if not set(traits) <= {"tanh", "deterministic"}:
        raise ValueError(f"it has unknown traits, {traits}")
    for index, group in enumerate(stored_env(header).spec.groups):
        actor, model = f"{prefix}/actors/{index}", f"{prefix}/opponents/{index}"
        gru = listed_arrays(arrays, f"{prefix}/grus/{index}")
        own = {"head": head_for(group.action, "deterministic" in traits)}
        own |= {"activation": "tanh"} if "tanh" in traits else {}
        if "substitutes" in prefix and not group.action.choices and f"{actor}/0" not in arrays:
            arrays = arrays | {f"{actor}/0": np.zeros([group.size, group.obs_size + 1, 0])}
            own["head"] = UNIFORM  # random play had no actor
        found[f"{actor}/network"] = np.array(json.dumps(describe_network(arrays, actor, gru) | own))
        found |= {f"{actor}/{k}": each for k, each in enumerate(gru + listed_arrays(arrays, actor))}
        if f"{model}/0" in arrays:
            headless = describe_network(arrays, model, []) | {"head": ""}
            found[f"{model}/network"] = np.array(json.dumps(headless))
    return found


def archive_of_elites(header: Mapping[str, Any], arrays: Arrays) -> Arrays:
    """Return the archive of version 1, which has no descriptors: they are the cells' centres."""
    low, high = np.transpose([(each["low"], each["high"]) for each in header["descriptors"]])
    centres = low + (high - low) * (arrays["search/cells"] + 0.5) / arrays["search/bins"]
    entries = {name: arrays[f"search/{name}"] for name in ("members", "fitness")}
    entries |= {"descriptors": centres, "evaluations": np.ones(len(centres), int)}
    return {f"search/archive/{name}": array for name, array in entries.items()}
