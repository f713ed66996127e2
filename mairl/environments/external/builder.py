"""Calling a user's factory with optional keywords, such as render_mode, if it accepts them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mairl.environments.external.ant import LeanAnt, is_default_ant
from mairl.errors import MairlError


def make_registered(gymnasium_id: str, /, **keywords: Any) -> Any:
    import gymnasium

    try:
        env = gymnasium.make(gymnasium_id, **keywords)
    except gymnasium.error.Error as error:
        raise MairlError(f"cannot make gym/{gymnasium_id}: {error}") from None
    return LeanAnt(env) if is_default_ant(gymnasium_id, keywords) else env


def build(factory: Callable[..., Any], offered: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the env, and the offered keywords that the factory accepted."""
    try:
        parameters = dict(inspect.signature(factory).parameters)
    except ValueError:  # a factory written in C has no signature, so try every keyword
        parameters = {"": inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    taken = {name: value for name, value in offered.items() if takes_any or name in parameters}
    try:
        return factory(**taken), taken
    except TypeError as error:  # as from gymnasium.make, which passes its keywords on
        refused = [name for name in taken if f"keyword argument '{name}'" in str(error)]
        if not refused:
            raise
    return build(factory, {name: value for name, value in taken.items() if name not in refused})


@dataclass(frozen=True)
class Builder:
    """A factory with its arguments. Envs with equal builders share their compiled graphs."""

    factory: Callable[..., Any] = field(hash=False)
    args: Mapping[str, Any] = field(hash=False)
    offered: Mapping[str, Any] = field(hash=False)

    def __call__(self, **more: Any) -> Any:
        return build(partial(self.factory, **self.args), {**self.offered, **more})[0]
