"""The options of a policy's network, which runs of gradients and of evolution share."""

from collections.abc import Mapping
from typing import Any

from mairl.config.parts import option
from mairl.environments.registry import entities_of
from mairl.environments.spec import EnvId, Spec
from mairl.environments.symmetries import AUTO, Geometry
from mairl.errors import MairlError
from mairl.networks.encoder import Encoder
from mairl.networks.table import MLP, NETWORKS, encoders_for, parse_network, suited_to
from mairl.networks.team import Identical, check_identical
from mairl.utils.parsers import hidden_widths, listed, parse_bool

NETWORK = option(
    AUTO,
    "what reads an observation: mlp, attention, cnn, or a module:factory of a Keras layer; auto "
    "takes cnn for images and attention for a Sequence space",
    parse_network,
)
RECURRENT = option(False, "make the policy's first hidden layer a GRU")
IDENTICAL = option(
    None,
    "per agent, whether it shares weights with the one before, as in false,true,true",
    listed(parse_bool),
)
NORMALIZE_OBS = option(True, "standardise observations")


def hidden(default: tuple[int, ...]) -> Any:
    return option(default, "the policy's hidden widths, or 0 for a linear one", hidden_widths)


def check_actor(
    recurrent: bool, widths: tuple[int, ...], identical: Identical | None, spec: Spec
) -> None:
    if recurrent and not widths:
        raise MairlError("--recurrent needs a hidden layer to make a GRU of. Give --hidden 32.")
    if identical is not None:
        check_identical(identical, spec)


def network_name(env: EnvId, preset: str | None, given: str, init: Mapping[str, Any] | None) -> str:
    """Return the network's name: that of the policy of --init, if any, or what `given` means."""
    if init and given in NETWORKS and given != init["network"]:
        raise MairlError("--network cannot act with --init, whose policy settles it. Leave it out.")
    if init:
        return init["network"]
    return given if given != AUTO else MLP if preset == "paper" else suited_to(env)


def new_encoders(
    name: str, given: object, env: EnvId, declared: Geometry | None, distances: bool
) -> tuple[Encoder, ...]:
    """Return each group's encoder, or none for an MLP. `given` may be a Python object."""
    network = name if name in NETWORKS else given
    # Only the user, by asking for attention, can say that a Sequence is a set.
    ordered = given in (None, AUTO)
    encoders = encoders_for(network, env, entities_of(env, declared), distances, ordered)
    return () if name == MLP else encoders


def own_code(given: object) -> object:
    """Return an option's value if it is the user's code, and otherwise None."""
    return None if isinstance(given, str) and ":" not in given else given
