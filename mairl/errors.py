"""What users are told when something is wrong."""

import difflib
from collections.abc import Iterable


class MairlError(Exception):
    """Bad input, or a run that cannot go on. The message names the cause and the fix."""


class DivergedError(MairlError):
    """Training produced weights that are not finite."""


class MairlWarning(UserWarning):
    """The work goes on, but its result may mislead."""


def unknown(kind: str, name: object, known: Iterable[str]) -> MairlError:
    """The error for a misspelt name, with the nearest right one or else all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    if nearest:
        return MairlError(f"unknown {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return MairlError(f"unknown {kind} {name!r}. Choose from: {', '.join(choices) or '(none)'}.")
