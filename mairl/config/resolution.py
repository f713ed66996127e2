"""From a part and the options that a user gave, or a run stored, to a tree of parts."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from mairl.config.parts import Among, Ineffective, Part, Values
from mairl.errors import MairlError, unknown
from mairl.utils.parsers import flag

ALIASES = {"num_timesteps": "steps", "n_itr": "max_iter"}

Kind = TypeVar("Kind", bound=Part)


def assemble(root: Kind, options: Mapping[str, Any], is_stored: bool) -> tuple[Kind, Values]:
    """Return the tree of the chosen parts at their own defaults, and the other given options."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in vars(root).items():
        if value is not None and given.setdefault(name, value) != value:
            raise MairlError(f"{flag(name)} is given to {root.name}, and also apart. Keep one.")
    cls = root.variant(given)
    tree = object.__new__(cls)
    vars(tree).update({name: getattr(cls, name) for name in cls.options})
    for name, each in cls.options.items():
        if isinstance(each.parse, Among):
            usual = each.parse(flag(name), getattr(cls, name))
            find = each.parse.stored if is_stored and name in given else each.parse
            chosen = find(flag(name), given.pop(name, type(usual)))
            part, given = assemble(chosen, given, is_stored)
            # An attribute changes a default only of the part that the class itself has chosen.
            overridable = assemble(usual, {}, False)[0].all_options
            taken = {*cls.options, *(k for k in cls.attributes if k not in overridable)}
            if shared := [k for k in part.all_options if k in taken]:
                raise MairlError(f"{cls.name} and {part.name} both have {shared[0]}. Rename it.")
            own = {k: getattr(cls, k) for k in own_defaults(part) if hasattr(cls, k)}
            own |= vars(usual) if type(chosen) is type(usual) else {}
            setattr(tree, name, part.bind(**own))
    return tree, given


def parse_options(
    root: Kind, options: Mapping[str, Any], tables: Sequence[Among], is_stored: bool = False
) -> tuple[Kind, Values, Values]:
    """Return the tree at its defaults, and the other options as given and as parsed.

    An option that the tree lacks is refused, with the names of the parts in `tables` that have it.
    """
    tree, raw = assemble(root, options, is_stored)
    known = tree.all_options
    for alias, name in ALIASES.items():
        if alias in raw and name in raw:
            raise MairlError(f"{flag(name)} is given under two names. Keep one.")
    raw = {ALIASES.get(name, name): value for name, value in raw.items()}
    for name in raw:
        if name not in known:
            raise foreign_option(name, tree, tables)
    return tree, raw, {k: known[k].parse(flag(k), value) for k, value in raw.items()}


def foreign_option(name: str, tree: Part, tables: Sequence[Among]) -> MairlError:
    every = [each for among in tables for each in among.choices()]
    if not (owners := list(dict.fromkeys(words for words, cls in every if name in cls.options))):
        known = [*tree.all_options, *(key for among in tables for key in among.options)]
        return unknown("option", name, known)
    others = "" if tree.name in owners else f": it is for {', '.join(owners)}"
    held = tree.parts[-2:-1] if owners[0].startswith("--") else ()
    chosen = " with ".join([tree.label, *(part.name for part in held)])
    return MairlError(f"{flag(name)} cannot affect {chosen}{others}. Leave it out.")


def own_defaults(tree: Part) -> Values:
    """Return the parts' own defaults, without the options that choose parts."""
    options = tree.all_options
    return {k: v for k, v in tree.settings.items() if not isinstance(options[k].parse, Among)}


def preset_defaults(tree: Part, preset: str | None) -> Values:
    """Return the values that the parts give for a preset."""
    tables = [table for _, table in tree.definitions("presets")]
    names = list(dict.fromkeys(name for table in tables for name in table))
    names += ["aided-gpu"] * ("aided" in names)
    if preset not in (None, *names):
        raise unknown("preset", preset, names)
    chosen = ("aided", "gpu") if preset == "aided-gpu" else (preset,)
    layers = (table.get(name, {}) for name in chosen for table in tables)
    return {name: value for layer in layers for name, value in layer.items()}


def resolve(
    tree: Kind, given: Values, of_task: Sequence[Values], preset: str | None, fixed: Values
) -> tuple[Kind, Values]:
    """Return the tree with every value, and the given options that differ from their defaults.

    Only those have any effect. No layer changes the values that are `fixed`.
    """
    usual, known = own_defaults(tree), tree.all_options
    # What a user's class sets is the user's choice, so no kind of task overrules it.
    names = {name for part in tree.parts for name in part.set_by_class} & usual.keys()
    own = {k: usual[k] if usual[k] is None else known[k].parse(k, usual[k]) for k in names}
    for layer in (*of_task, own, preset_defaults(tree, preset), fixed):
        usual |= layer
    for layer in tree.bind(**usual | given).hooks("implied_defaults", usual):
        usual = usual | layer | fixed
    changed = {name: value for name, value in given.items() if value != usual[name]}
    refuse_ineffective(
        dict.fromkeys(fixed, (True, "with --init, whose policy settles it")), changed
    )
    return tree.bind(**usual | changed), changed


def refuse_ineffective(ineffective: Ineffective, changed: Mapping[str, Any]) -> None:
    for name, (has_no_effect, where) in ineffective.items():
        if name in changed and has_no_effect:
            raise MairlError(f"{flag(name)} cannot act {where}. Leave it out.")
