"""The options that a policy settles for a run that starts from it."""

from typing import Any

import numpy as np

from mairl.networks.table import MLP
from mairl.policies.policy import Policy


def network_settings(policy: Policy) -> dict[str, Any]:
    names = [getattr(each, "factory", each.name) for each in policy.encoders]
    actor = policy.actors[0].architecture
    return {
        "network": next((name for name in names if name != MLP), MLP),
        "recurrent": actor.recurrent,
        "hidden": actor.hidden,
        "normalize_obs": any((std != 1).any() for std in policy.obs_std),
    }


def shared_weights_of(policy: Policy) -> tuple[bool, ...] | None:
    """Return the value of --identical by which neighbours with equal weights keep sharing them."""
    found: list[bool] = []
    for actor in policy.actors:
        same = [(layer[1:] == layer[:-1]).all(axis=(1, 2)) for layer in actor.layers]
        found += [False, *np.all(same, axis=0).tolist()]
    return tuple(found) if any(found) else None
