"""Parsers of option values, given as text or from Python. Each takes the name to use in errors."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mairl.errors import MairlError, unknown

Parser = Callable[[str, Any], Any]
Pairs = Mapping[Any, Any] | Sequence[str] | str | None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def number(low: float = -math.inf, high: float = math.inf, above: bool = False) -> Parser:
    """Return a parser of finite numbers in [low, high], or in (low, high] if `above`."""

    def parse(name: str, value: Any) -> float:
        try:
            parsed = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            parsed = math.nan
        if not math.isfinite(parsed):
            raise MairlError(f"{name} must be a finite number, not {value!r}.")
        if parsed < low or (above and parsed == low):
            bound = "above" if above else "at least"
            raise MairlError(f"{name} must be {bound} {low:.12g}, not {value}.")
        if parsed > high:
            raise MairlError(f"{name} must be at most {high:.12g}, not {value}.")
        return parsed

    return parse


def whole(low: int, high: int = 2**31 - 1) -> Parser:
    """Return a parser of whole numbers, which may be written 5e7 or 100_000."""

    def parse(name: str, value: Any) -> int:
        parsed = number(low, high)(name, value)
        if not parsed.is_integer():
            raise MairlError(f"{name} must be a whole number, not {value}.")
        return int(parsed)

    return parse


def one_of(*choices: str) -> Parser:
    def parse(name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise unknown(name, value, choices, guess=False)
        return value

    return parse


def listed(item: Parser) -> Parser:
    """Return a parser of a sequence, or of text with commas between the items."""

    def parse(name: str, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = value.strip("[]() ").replace(",", " ").split()
        items = tuple(value) if hasattr(value, "__iter__") else (value,)
        if not items:
            raise MairlError(f"{name} needs at least one value.")
        return tuple(item(name, each) for each in items)

    return parse


def pairs(name: str, value: Pairs) -> dict[str, Any]:
    """Return a dict, from a dict or from strings of the form KEY=VALUE."""
    if value is None or isinstance(value, Mapping):
        return {str(key): item for key, item in (value or {}).items()}
    parsed: dict[str, Any] = {}
    for word in value if isinstance(value, list | tuple) else [value]:
        key, equals, item = str(word).partition("=")
        if not equals:
            raise MairlError(f"{name} takes KEY=VALUE, not {word!r}.")
        if key.strip() in parsed:
            raise MairlError(f"{name} gives {key!r} twice. Keep one.")
        parsed[key.strip()] = item
    return parsed


POSITIVE = number(0, 1e6, above=True)
NON_NEGATIVE = number(0, 1e6)
FRACTION = number(0, 1, above=True)
WIDTHS = listed(whole(1, 4096))
ROWS = whole(1, 10**6)


def hidden_widths(name: str, value: Any) -> tuple[int, ...]:
    """Return the widths, or none for 0 and for the empty list that a linear policy's run stores."""
    return () if str(value) in ("0", "[0]", "(0,)", "[]", "()") else WIDTHS(name, value)


BOOLEANS = dict.fromkeys(("true", "t", "yes", "1"), True)
BOOLEANS |= dict.fromkeys(("false", "f", "no", "0"), False)


def parse_bool(name: str, value: object) -> bool:
    if (word := str(value).strip().lower()) not in BOOLEANS:
        raise MairlError(f"{name} must be true or false, not {value!r}.")
    return BOOLEANS[word]


def as_array(name: str, value: Any, dtype: type, *shape: int | None) -> np.ndarray:
    """Return an array of that shape, in which None allows any size."""
    try:
        array: np.ndarray = np.asarray(value, dtype)
    except (TypeError, ValueError) as error:
        raise MairlError(f"{name} must be an array of numbers: {error}.") from None
    sizes = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, size) for wanted, size in sizes):
        shown = ", ".join("any" if each is None else str(each) for each in shape)
        raise MairlError(f"{name} must have the shape [{shown}], not {list(array.shape)}.")
    return array


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise MairlError(f"{name} must be text, not {value!r}.")
    return value


def parser_like(example: Any) -> Parser:
    """Return a parser of values of the example's type."""
    if isinstance(example, tuple) and example:
        return listed(parser_like(example[0]))
    parsers = {bool: parse_bool, int: whole(-(2**31)), float: number(), str: text}
    if type(example) not in parsers:
        raise MairlError(f"an option whose default is {example!r} needs a function to parse it.")
    return parsers[type(example)]


def refuse_given(where: str, **options: object) -> None:
    """Refuse options that mean nothing to this kind of input."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise MairlError(f"{flag(name)} cannot affect {where}. Leave it out.")
