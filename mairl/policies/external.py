"""A policy that is the user's own code: an object whose `act` maps dicts by agent."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mairl.data.checks import checked_vectors
from mairl.environments.spec import Spec
from mairl.errors import MairlError, reported_as
from mairl.utils.imports import import_object, importing_from, name_of


class Acts(Protocol):
    def act(self, obs: Any, /) -> Any: ...


def is_external(policy: object) -> bool:
    if isinstance(policy, str):
        return bool(re.fullmatch(r"([\w.]+|.+\.py):[\w.]+", policy)) and not Path(policy).exists()
    return hasattr(policy, "act") or callable(policy)


class ExternalPolicy:
    """The user's policy. It plays one episode at a time, so it may keep state until `reset`."""

    def __init__(self, given: Any) -> None:
        self.name, found = name_of(given), import_object(given) if isinstance(given, str) else given
        if isinstance(found, type) or (callable(found) and not hasattr(found, "act")):
            what = f"{self.name}() must make an object with a method act(obs), and failed"
            with reported_as(what, MairlError), importing_from(Path.cwd()):
                found = found()
        if not callable(getattr(found, "act", None)):
            raise MairlError(
                f"{self.name} gave a {type(found).__name__}, and a policy needs a method act(obs), "
                "from a dict by agent to a dict by agent."
            )
        self.policy = found

    def call(self, method: str, *arguments: Any) -> Any:
        with reported_as(f"{self.name} failed in {method}", MairlError), importing_from(Path.cwd()):
            return getattr(self.policy, method)(*arguments)

    def reset(self) -> None:
        if hasattr(self.policy, "reset"):
            self.call("reset")

    def act(
        self, spec: Spec, obs: Sequence[np.ndarray], alive: Sequence[bool], plays: Sequence[bool]
    ) -> list[np.ndarray]:
        """Return each agent's action vector, with zeros for those that it does not play."""
        present = zip(spec.agents, spec.observations, obs, alive, strict=True)
        chosen = self.call("act", {name: space.native(x) for name, space, x, on in present if on})
        asked = [name for name, *flags in zip(spec.agents, alive, plays, strict=True) if all(flags)]
        if not isinstance(chosen, Mapping) or not chosen.keys() >= set(asked):
            raise MairlError(
                f"{self.name} must return a dict with an action for each of {asked}, and returned "
                f"{chosen!r:.80}."
            )
        vectors = [np.zeros(size, np.float32) for size in spec.action_sizes]
        for index in map(spec.agents.index, asked):
            name, space = spec.agents[index], spec.actions[index]
            who = f"{self.name}'s action for {name}"
            [vectors[index]] = checked_vectors(chosen[name], space, who)
            if space.masked and (vectors[index] > (obs[index][-space.size :] > 0)).any():
                raise MairlError(f"{who} is one that the observation's mask forbids.")
        return vectors
