"""Parts: classes that declare their options, such as algorithms, learners and optimizers.

A part may hold others, as an algorithm holds its learner. The options of a whole tree share one
namespace, so each can be given as a flag, as a keyword, or to the part that declares it.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from mairl.errors import MairlError, unknown
from mairl.utils.imports import import_object, name_of
from mairl.utils.parsers import Parser, flag, parser_like

Values = dict[str, Any]
Ineffective = dict[str, tuple[bool, str]]  # for each option, whether it has no effect, and why

NAMED: dict[str, type["Part"]] = {}  # the user's own classes that this process has been given


class Option(NamedTuple):
    default: Any
    help: str
    parse: Parser
    is_tensor: bool


def option(
    default: Any, help: str = "", parse: Parser | None = None, *, tensor: bool = False
) -> Any:
    """Declare an option of a part. It becomes a flag, a keyword and a key of sweep files.

    Args:
        default: Its value unless another is given: a bool, a number, text, or a tuple of one kind.
        help: What `--help` says of it.
        parse: A function of a flag and a value that checks and returns the value (default: one
            for the type of `default`).
        tensor: Whether it is a tensor during an update. Runs of built-in parts that differ only in
            such options share their compiled graphs.

    Returns:
        The declaration, to assign in the body of a class. On an instance, that name has the value.

    Raises:
        MairlError: If `default` is of another type, and there is no `parse`.

    Example:
        class Smoothed(mairl.Bc):
            smoothing = mairl.option(0.1, "weight of the entropy")
    """
    return Option(default, help, parse or parser_like(default), tensor)


class Part:
    """A class with options. An instance holds only those given, until `configure` binds the rest.

    A subclass changes a default, its own parts' too, with a plain attribute of that name.
    `task_defaults`, `implied_defaults`, `ineffective`, `check` and `memory` are called for every
    base class that defines them, so none of them calls `super`.
    """

    name: ClassVar[str]
    options: ClassVar[dict[str, Option]] = {}
    without: ClassVar[tuple[str, ...]] = ()  # inherited options that are constants here
    presets: ClassVar[Mapping[str, Values]] = {}
    attributes: ClassVar[tuple[str, ...]] = ()  # the plain ones that a user's classes define

    def __init_subclass__(cls) -> None:
        own = {name: each for name, each in vars(cls).items() if isinstance(each, Option)}
        for name, each in own.items():
            setattr(cls, name, each.default)
        tables = (vars(base).get("options", {}) for base in cls.__mro__[:0:-1])
        inherited = {name: each for table in tables for name, each in table.items()}
        cls.options = {k: v for k, v in (inherited | own).items() if k not in cls.without}
        if not cls.__module__.startswith("mairl."):
            cls.name = name_of(cls)
            cls.attributes = (*cls.attributes, *vars(cls).keys() - own.keys())

    def __init__(self, **options: Any) -> None:
        vars(self).update(options)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), frozenset(vars(self).items())))

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({', '.join(given)})"

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Self]:
        """Return the class that these options ask for."""
        return cls

    def task_defaults(self) -> Values:
        """Return the defaults that differ for this kind of task."""
        return {}

    def implied_defaults(self, usual: Values) -> Values:
        """Return the defaults that follow from other options. `usual` has the values so far."""
        return {}

    def ineffective(self) -> Ineffective:
        """Return, for options that may have no effect, whether that is so here, and why."""
        return {}

    def check(self) -> None:
        """Raise MairlError if the options do not suit each other or the task."""

    def memory(self) -> dict[str, int]:
        """Return the least bytes that training needs, by the option that sets them."""
        return {}

    @property
    def label(self) -> str:
        """Return the name that error messages use."""
        return self.name

    @property
    def parts(self) -> list["Part"]:
        """Return the whole tree, with each part after those that it holds."""
        held = (each for each in vars(self).values() if isinstance(each, Part))
        return [*(part for each in held for part in each.parts), self]

    @property
    def own_parts(self) -> list["Part"]:
        """Return those of the tree that a user has written."""
        return [part for part in self.parts if part.attributes]

    @property
    def set_by_class(self) -> list[str]:
        """Return the names that a user's class sets: its own, and those of a part that it makes."""
        made = (
            (getattr(type(self), k), getattr(self, k)) for k in self.attributes if k in self.options
        )
        in_use = (own for own, held in made if isinstance(own, Part) and type(own) is type(held))
        return [*self.attributes, *(name for part in in_use for name in vars(part))]

    @property
    def all_options(self) -> dict[str, Option]:
        return {name: each for part in self.parts[::-1] for name, each in part.options.items()}

    @property
    def settings(self) -> Values:
        """Return the value of every option in the tree, with each part as its name."""
        found = {name: getattr(part, name) for part in self.parts[::-1] for name in part.options}
        return {k: v.name if isinstance(v, Part) else v for k, v in found.items()}

    def definitions(self, name: str) -> Iterator[tuple["Part", Any]]:
        """Yield (part, value) for each class in the tree that defines the name, bases first."""
        for part in self.parts:
            classes = reversed(type(part).__mro__)
            yield from ((part, vars(cls)[name]) for cls in classes if name in vars(cls))

    def hooks(self, name: str, *arguments: Any) -> list[Any]:
        """Call each definition of a method in the tree, and return the results."""
        return [hook(part, *arguments) for part, hook in self.definitions(name)]

    def bind(self, shared: Mapping[str, Any] = {}, /, **options: Any) -> Self:
        """Return a copy of the tree with these options. Every part gets what is `shared`."""
        new = copy.copy(self)
        held = {k: v.bind(shared, **options) for k, v in vars(self).items() if isinstance(v, Part)}
        own = {k: options[k] for k in self.all_options if k in options and hasattr(self, k)}
        vars(new).update(own | dict(shared) | held)
        return new


class Among:
    """A parser of a part: a built-in name, a module:Class, a class or an instance."""

    def __init__(self, base: type[Part], *built_in: type[Part]) -> None:
        self.base, self.table = base, {each.name: each for each in built_in}

    def __call__(self, name: str, value: Any) -> Any:
        found = value
        if isinstance(value, str):
            found = import_object(value) if ":" in value else self.find(value)
        if found is None:
            raise unknown(name.lstrip("-"), value, [*self.table, "module:Class"], guess=False)
        if not issubclass(cls := found if isinstance(found, type) else type(found), self.base):
            raise MairlError(
                f"{name} needs a subclass of mairl.{self.base.__name__}, not {name_of(value)}."
            )
        if lacking := sorted(getattr(cls, "__abstractmethods__", ())):
            raise MairlError(f"{name_of(cls)} must define {' and '.join(lacking)}.")
        if "__init__" in cls.attributes and cls.options:
            raise MairlError(f"{cls.name} has an __init__. Declare its settings with mairl.option.")
        NAMED[cls.name] = cls
        return cls() if found is cls else found

    def find(self, name: str) -> type[Part] | None:
        """Return the built-in part of that name, in which hyphens and underscores are alike."""
        return self.table.get(name.replace("-", "_")) or self.table.get(name.replace("_", "-"))

    def choices(self, chosen_by: str = "") -> Iterator[tuple[str, type[Part]]]:
        """Yield each built-in part, and those that it can hold, with the words that choose it."""
        for name, cls in self.table.items():
            yield f"{chosen_by} {name}".lstrip(), cls
            for key, each in cls.options.items():
                yield from each.parse.choices(flag(key)) if isinstance(each.parse, Among) else ()

    @property
    def options(self) -> dict[str, Option]:
        """Return the options of all built-in parts, with the defaults of the first to have each."""
        found: dict[str, Option] = {}
        for _, cls in self.choices():
            found |= {
                k: v._replace(default=getattr(cls, k)) for k, v in cls.options.items()
            } | found
        return found

    def stored(self, name: str, value: str) -> Any:
        """Return the part that a stored run names, without importing anything."""
        if ":" in value and value not in NAMED:
            raise MairlError(
                f"this needs your own {value}, and mairl imports only code that you name. If you "
                f"trust it, add {name} {value}."
            )
        return self(name, NAMED[value] if ":" in value else value)
