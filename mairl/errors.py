"""The errors and warnings that users see."""

import difflib
import inspect
import re
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import takewhile
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# The files that an error of the user's code passes through.
PACKAGE = re.escape(__file__.removesuffix("errors.py"))
NOT_USERS = re.compile(rf"^<|^{PACKAGE}|\Wtensorflow\W|\Wcontextlib\.py$")


class MairlError(Exception):
    """Bad input, or a run that cannot continue. The message names the cause and the fix.

    Example:
        try:
            mairl.expert("simple_sprad")
        except mairl.MairlError as error:
            print(error)  # ... Did you mean 'simple_spread'?
    """


class UnreadableError(MairlError):
    """The operating system could not read a file, which need not be damaged."""


class DivergedError(MairlError):
    """Training produced weights that are not finite."""


class EnvError(MairlError):
    """A user's env raised, or its worker died."""


class MairlWarning(UserWarning):
    """The work continues, but its result may mislead.

    Example:
        warnings.simplefilter("error", mairl.MairlWarning)  # stop instead
    """


def warn(*texts: str | None) -> list[str]:
    """Warn with each text that is not None, at the line of the user's call, and return those."""
    issued = [text for text in texts if text]
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    ours = list(takewhile(lambda name: name.startswith("mairl."), modules))
    for text in issued:
        warnings.warn(text, MairlWarning, stacklevel=len(ours) + 1)
    return issued


def unknown(kind: str, name: object, known: Iterable[str], guess: bool = True) -> MairlError:
    """Return the error for a wrong name, which suggests the nearest known one or lists them.

    Do not `guess` among methods: a similar name there is a different experiment, not a typo.
    """
    choices = {choice.lstrip("-").lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lstrip("-").lower(), choices, n=1, cutoff=0.7)
    if guess and nearest:
        return MairlError(f"unknown {kind} {name!r}. Did you mean {choices[nearest[0]]!r}?")
    if len(choices) > 12:
        return MairlError(f"unknown {kind} {name!r}. See --help for those that exist.")
    return MairlError(f"unknown {kind} {name!r}. Choose from: {', '.join(choices.values())}.")


def checks_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Return the function, made to raise MairlError for a keyword that its signature lacks."""
    parameters = inspect.signature(function).parameters.values()
    known = [p.name for p in parameters if p.kind != p.VAR_POSITIONAL and p.name != "self"]
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)

    @wraps(function)
    def checked(*positional: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for keyword in keywords:
            if keyword not in known and not takes_any:
                raise unknown("option", keyword, known)
        return function(*positional, **keywords)

    return checked


@contextmanager
def reported_as(what: str, kind: type[MairlError]) -> Iterator[None]:
    """Re-raise an error in the user's code as `kind`, with its cause, file and line."""
    try:
        yield
    except MairlError as error:
        if kind is MairlError:
            raise
        raise kind(f"{what}: {str(error).rstrip('.')}.") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        users = [each for each in frames if not NOT_USERS.search(each.filename)]
        place = f" (at {users[-1].filename}:{users[-1].lineno})" if users else ""
        cause = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())[:400]
        if type(error).__name__ == "OperatorNotAllowedInGraphError":  # it advises AutoGraph
            cause = "a tensor cannot be used in Python's `if`, `and` or `for`: use tf.where"
        raise kind(f"{what}: {type(error).__name__}: {cause}{place}.") from error
