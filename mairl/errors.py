"""What users are told when something is wrong."""

import difflib
import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class MairlError(Exception):
    """Bad input, or a run that cannot go on. The message names the cause and the fix."""


class UnreadableError(MairlError):
    """The system would not read a file, which may well be whole."""


class DivergedError(MairlError):
    """Training produced weights that are not finite."""


class EnvError(MairlError):
    """A user's env raised, or its worker died."""


class MairlWarning(UserWarning):
    """The work goes on, but its result may mislead."""


def unknown(kind: str, name: object, known: Iterable[str], guess: bool = True) -> MairlError:
    """The error for a wrong name, with the nearest right one or else all of them.

    Do not `guess` among methods: a near name there is another experiment, not a spelling.
    """
    choices = {choice.lstrip("-").lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lstrip("-").lower(), choices, n=1, cutoff=0.7)
    if guess and nearest:
        return MairlError(f"unknown {kind} {name!r}. Did you mean {choices[nearest[0]]!r}?")
    if len(choices) > 12:
        return MairlError(f"unknown {kind} {name!r}. See --help for those that exist.")
    return MairlError(f"unknown {kind} {name!r}. Choose from: {', '.join(choices.values())}.")


def refuse_keywords(options: Iterable[str], function: Callable[..., object]) -> None:
    """A misspelt keyword is bad input like any other, so it raises MairlError."""
    for option in options:
        parameters = inspect.signature(function).parameters.values()
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        raise unknown("option", option, [p.name for p in parameters if p.kind not in variadic])


@contextmanager
def blamed(what: str, kind: type[MairlError]) -> Iterator[None]:
    """Report an error in other people's code by its cause and place."""
    try:
        yield
    except MairlError as error:
        if kind is MairlError:
            raise
        raise kind(f"{what}: {str(error).rstrip('.')}.") from error
    except (Exception, SystemExit) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        ours = last.filename.startswith(("<", __file__.removesuffix("errors.py")))
        place = "" if ours else f" (at {last.filename}:{last.lineno})"
        cause = " ".join(str(error).split())[:400]
        raise kind(f"{what}: {type(error).__name__}: {cause}{place}.") from error
