"""The network that a run of gradients or of evolution gets."""

from collections.abc import Mapping
from typing import Any

from mairl.environments.registry import entities_of
from mairl.environments.spec import EnvId
from mairl.environments.symmetries import AUTO, Geometry
from mairl.errors import MairlError
from mairl.networks.encoder import Encoder
from mairl.networks.table import MLP, NETWORKS, encoders_for, suited_to


def network_name(
    env: EnvId, preset: str | None, given: dict[str, Any], first: Mapping[str, Any] | None
) -> str:
    """Takes it out of `given`. Beside --init, --network only names the user's code."""
    if first:
        if given.pop("network", None) in (AUTO, *NETWORKS):
            raise MairlError(
                "--network cannot act with --init, whose policy settles it. Leave it out."
            )
        return first["network"]
    name = given.pop("network", MLP if preset == "paper" else AUTO)
    return suited_to(env) if name == AUTO else name


def new_encoders(
    name: str, given: object, env: EnvId, declared: Geometry | None, distances: bool
) -> tuple[Encoder, ...]:
    """`given` is the option's own value, which may be a Python object. An MLP has none."""
    network = name if name in NETWORKS else given
    # Only the user, by asking for attention, can say that a Sequence is a set.
    ordered = given in (None, AUTO)
    encoders = encoders_for(network, env, entities_of(env, declared), distances, ordered)
    return () if name == MLP else encoders


def own_network(given: object) -> object:
    """The value of --network if it is the user's code, and otherwise None."""
    return None if isinstance(given, str) and ":" not in given else given
